//! Retries, trace context, named conversations, and steps inside others.

use pathprobe_model::{A2a, Command};

use crate::*;

fn served(observed: Observed) -> Observed {
    with(observed, |it| it.step.side = Side::Server)
}

fn traced(trace: u8, span: u8, observed: Observed) -> Observed {
    with(observed, |it| {
        it.clues.headers.push(("traceparent".to_owned(), format!("00-{trace:032x}-{span:016x}-01")))
    })
}

fn in_process(pid: u32, observed: Observed) -> Observed {
    with(observed, |it| it.step.process = Some(Process { pid, ..Process::default() }))
}

#[test]
fn a_retry_is_the_same_request_from_the_same_process_after_a_failure() {
    let ask = |text: &str| call("a", &[text, "OK"]);
    let steps = [
        failed(ask("one"), "HTTP 429"),
        failed(ask("two"), "HTTP 429"),
        in_process(7, ask("one")),
        failed(ask("one"), "HTTP 429"),
        ask("two"),
        ask("one"),
        ask("one"),
    ];
    assert_eq!(edges(steps), [(0, 3, Retry), (1, 4, Retry), (3, 5, Retry)]);

    let mut linker = Linker::default();
    let [first, second] = numbered([failed(ask("one"), "gave up"), ask("one")]).try_into().unwrap();
    linker.link(&second);
    assert_eq!(linker.link(&first).edges, [Edge { from: Id(0), to: Id(1), evidence: Retry }]);
}

#[test]
fn a_trace_links_unless_it_is_repeated_old_or_overused() {
    let ask = |trace, span| traced(trace, span, call("a", &["hi", "OK"]));
    assert_eq!(
        edges([ask(1, 1), ask(2, 1), ask(1, 2), ask(2, 1), ask(0, 3), ask(0, 4)]),
        [(0, 2, Traceparent)]
    );
    assert_eq!(edges([ask(1, 1), at(700_000, 701_000, ask(1, 2))]), []);
    assert_eq!(edges((1..100).map(|span| ask(1, span))).len(), 32);
}

#[test]
fn a2a_tasks_and_contexts_and_stored_conversations_continue_by_name() {
    let send = |task: &str, context: &str, reference: &[&str]| {
        let [task_id, context_id] = [task, context].map(|id| Some(id.to_owned()));
        let reference_task_ids = reference.iter().map(|&id| id.to_owned()).collect();
        with(http("/", "", ""), |it| {
            it.step.a2a = Some(A2a { task_id, context_id, reference_task_ids, ..A2a::default() })
        })
    };
    let stored = |id: &str| {
        with(call("a", &["hi", "OK"]), |it| it.clues.outline = json!({"conversation": id}))
    };
    let steps = [
        send("1", "x", &[]),
        send("2", "y", &[]),
        send("3", "x", &[]),
        send("4", "z", &["2"]),
        stored("c"),
        stored("d"),
        stored("c"),
    ];
    assert_eq!(edges(steps), [(0, 2, Continues), (1, 3, Continues), (4, 6, Continues)]);
}

#[test]
fn calls_are_nested_in_the_request_that_they_were_made_for() {
    let question =
        |city: &str| format!("Please tell me how to get from {city} to the coast by train");
    let request =
        |city: &str| served(http("/ask", &json!({"q": question(city)}).to_string(), "{}"));
    let steps = [
        at(0, 900, request("Oslo")),
        at(0, 950, request("Rome")),
        at(0, 960, served(http("/ask", "{}", ESSAY))),
        at(0, 970, traced(1, 1, served(http("/ask", "{}", "{}")))),
        at(100, 200, call("a", &[&question("Rome"), "OK"])),
        at(100, 300, call("a", &[&question("Oslo"), "OK"])),
        at(400, 500, call("a", &[&question("Oslo"), "OK", "more", "OK"])),
        at(100, 500, call("a", &["tides?", ESSAY])),
        at(100, 500, traced(1, 2, call("a", &["hi", "OK"]))),
        at(100, 500, call("a", &["Tidy up the cache in the background", "OK"])),
        at(100, 500, in_process(7, call("b", &["from Oslo to the", "OK"]))),
    ];
    let expected = [
        (0, 5, Nested),
        (0, 6, Nested),
        (1, 4, Nested),
        (2, 7, Nested),
        (3, 8, Nested),
        (5, 6, Continues),
    ];
    assert_eq!(edges(steps), expected);
}

#[test]
fn a_command_holds_its_programs_calls_unless_they_are_many_sequences() {
    let command = with(Observed::default(), |it| {
        it.step.exec = Some(Command { pid: 7, ..Command::default() })
    });
    let inner = |text| at(100, 200, in_process(7, call("a", &[text, "OK"])));
    assert_eq!(edges([at(0, 900, command.clone()), inner("one")]), [(0, 1, Nested)]);
    assert_eq!(edges([at(0, 900, command), inner("one"), inner("two")]), []);
}
