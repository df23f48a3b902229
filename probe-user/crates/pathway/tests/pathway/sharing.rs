//! Text that several steps have: one task's, or everybody's.

use crate::*;

fn ticket(number: u64) -> String {
    format!("My kettle in order {} leaks at the base", 48200 + number)
}

#[test]
fn agents_that_are_given_one_task_are_joined() {
    let reviews = ["style", "facts", "law"].map(|agent| at(0, 900, call(agent, &[ESSAY, "OK"])));
    assert_eq!(edges(reviews), [(1, 0, SameTask), (2, 0, SameTask)]);

    let routed = |number| {
        [call("router", &[&ticket(number), "repairs"]), call("fixer", &[&ticket(number), "OK"])]
    };
    let expected: Edges = (0..20).map(|number| (2 * number, 2 * number + 1, SameTask)).collect();
    assert_eq!(edges((0..20).flat_map(routed)), expected);
}

#[test]
fn a_shared_document_a_common_question_or_a_late_repeat_is_no_task() {
    let at_once = |inputs: &[(&str, String)]| {
        edges(inputs.iter().map(|(agent, text)| at(0, 900, call(agent, &[text, "OK"]))))
    };
    let asked = |question: &str| format!("{ESSAY}\n{question}");
    assert_eq!(at_once(&[("a", asked("Why?")), ("a", asked("When?")), ("b", asked("How?"))]), []);
    assert_eq!(at_once(&[("a", asked(&ticket(1))), ("b", asked(&ticket(2)))]), []);
    assert_eq!(
        at_once(&["a", "b"].map(|agent| (agent, "What is the capital of France?".to_owned()))),
        []
    );
    assert_eq!(edges([call("a", &[ESSAY, "OK"]), at(9000, 9900, call("b", &[ESSAY, "OK"]))]), []);
}

#[test]
fn a_short_answer_is_followed_together_with_its_task() {
    let labels = (0..20).map(|number| call("router", &[&ticket(number), "repairs"]));
    let answers = (0..20)
        .map(|number| call("fixer", &[&format!("Topic: repairs\n{}", ticket(number)), "OK"]));
    let expected: Edges = (0..20).map(|number| (number, number + 20, Handoff)).collect();
    assert_eq!(edges(labels.chain(answers)), expected);
}

#[test]
fn one_document_that_every_sequence_retrieves_goes_to_the_one_that_asked() {
    let searches =
        (0..50).map(|number| http("/search", &json!({"q": ticket(number)}).to_string(), ESSAY));
    let answers =
        (0..50).rev().map(|number| call("a", &[&format!("{ESSAY}\n{}", ticket(number)), "OK"]));
    let expected: Edges = (0..50).map(|number| (number, 99 - number, Handoff)).collect();
    assert_eq!(edges(searches.chain(answers)), expected);
}

#[test]
fn a_cached_document_does_not_join_its_readers_to_the_one_search() {
    let search = http("/search", &json!({"q": ticket(3)}).to_string(), ESSAY);
    let answers = (0..6).map(|number| call("a", &[&format!("{ESSAY}\n{}", ticket(number)), "OK"]));
    assert_eq!(edges([search].into_iter().chain(answers)), [(0, 4, Handoff)]);

    let [asking, told] = tool_turn("one", "read", json!({"page": "tides"}), ESSAY);
    let [other, other_told] = tool_turn("two", "recall", json!({}), ESSAY);
    let found =
        edges([asking, other, mcp("read", json!({"page": "tides"}), ESSAY), other_told, told]);
    assert!(
        found.contains(&(2, 4, ToolResult)) && !found.contains(&(2, 3, ToolResult)),
        "{found:?}"
    );
}

#[test]
fn an_answer_may_fan_out_to_a_few_workers_but_not_to_everybody() {
    let fed = |workers: u64, is_in_instructions: bool| {
        let worker = |number| {
            let mut observed = at(
                1000 + number,
                2000 + number,
                call("worker", &[&format!("part {number}"), "OK"]),
            );
            llm(&mut observed).input.as_mut().unwrap()[usize::from(!is_in_instructions)].content +=
                &format!(" {ESSAY}");
            observed
        };
        edges([call("planner", &["plan", ESSAY])].into_iter().chain((0..workers).map(worker))).len()
    };
    assert_eq!([fed(8, false), fed(100, false), fed(8, true)], [8, 1, 1]);
}

#[test]
fn a_common_ending_is_told_apart_by_a_name_in_the_instructions() {
    let turn = |name: &str, turns: &[&str]| {
        with(call("a", turns), |it| {
            llm(it).input.as_mut().unwrap()[0].content = format!("You are talking to {name}.")
        })
    };
    let (first, second) = (["Thanks", "OK"], ["Thanks", "OK", "Bye", "OK"]);
    let steps =
        [turn("Ada", &first), turn("Bo", &first), turn("Bo", &second), turn("Ada", &second)];
    assert_eq!(edges(steps), [(0, 3, Continues), (1, 2, Continues)]);
}

#[test]
fn a_filled_in_template_is_followed_by_most_of_its_words() {
    let filled = |name: &str| format!("{ESSAY} Written for {name}");
    let drafts = ["Ada", "Bo"]
        .map(|name| call("a", &[name, &format!("Dear {name}, hello. {}", filled(name))]));
    let edits = ["Bo", "Cy", "Ada"].map(|name| call("b", &[&filled(name), "OK"]));
    assert_eq!(edges(drafts.into_iter().chain(edits)), [(0, 4, Handoff), (1, 2, Handoff)]);
}

#[test]
fn a_document_that_a_model_copies_from_an_earlier_turn_is_still_no_evidence() {
    for said in [ESSAY.to_owned(), format!("Here is that text again, word for word: {ESSAY}")] {
        let steps = [
            call("a", &[ESSAY, "OK"]),
            call("a", &[ESSAY, "OK", "Again?", &said]),
            call("a", &[&format!("{ESSAY} Why?"), "no"]),
        ];
        assert_eq!(edges(steps), [(0, 1, Continues)]);
    }
}

#[test]
fn a_template_does_not_belong_to_the_first_answer_that_has_it() {
    let filled = |case: u64| format!("{ESSAY} That closes case {case} for today.");
    let run = |case: u64| {
        [
            call("a", &[&format!("case {case}"), &filled(case)]),
            call(&format!("b{case}"), &[&filled(case), "fine"]),
        ]
    };
    let expected: Edges = (0..5).map(|case| (2 * case, 2 * case + 1, Handoff)).collect();
    assert_eq!(edges((0..5).flat_map(run)), expected);
}
