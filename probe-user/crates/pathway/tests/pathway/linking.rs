//! Conversations, tool calls and handoffs.

use crate::*;

#[test]
fn interleaved_conversations_with_identical_answers_stay_apart() {
    let steps = [
        ["cats", "OK"].as_slice(),
        &["dogs", "OK"],
        &["dogs", "OK", "more", "OK"],
        &["cats", "OK", "more", "OK"],
    ];
    assert_eq!(edges(steps.map(|turns| call("a", turns))), [(0, 3, Continues), (1, 2, Continues)]);
}

#[test]
fn a_tool_result_finds_its_call_when_ids_repeat_and_history_is_trimmed() {
    let tool = |city: &str| ToolCall {
        id: Some("call_0".to_owned()),
        name: "weather".to_owned(),
        arguments: json!({"city": city}),
    };
    let ask = |city: &str| {
        let mut step = call("a", &[city, ""]);
        llm(&mut step).tool_calls = vec![tool(city)];
        step
    };
    let answer = |city: &str| {
        let mut step = call("a", &["sunny"]);
        let asked = Message { tool_calls: vec![tool(city)], ..Message::new("assistant", "") };
        let result =
            Message { tool_call_id: Some("call_0".to_owned()), ..Message::new("tool", "21") };
        llm(&mut step).input = Some(vec![asked, result]);
        step
    };
    assert_eq!(
        edges([ask("Oslo"), ask("Rome"), answer("Oslo"), answer("Rome")]),
        [(0, 2, ToolResult), (1, 3, ToolResult)]
    );
}

#[test]
fn a_handoff_is_found_whole_quoted_trimmed_or_escaped() {
    let chinese = "潮汐每天涨落两次，因为月球的引力作用于海洋。";
    let escaped: String = chinese.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let quoted: String = ESSAY.lines().map(|line| format!("> {line}\n")).collect();
    for (output, input, is_linked) in [
        (ESSAY, format!("Review this:\n{ESSAY}\nThanks"), true),
        (ESSAY, quoted, true),
        (ESSAY, ESSAY[..200].to_owned(), true),
        (ESSAY, json!({"note": json!({"draft": ESSAY}).to_string()}).to_string(), true),
        (chinese, format!("{{\"draft\": \"{escaped}\"}}"), true),
        (ESSAY, "Is it true that tides rise twice a day because the Moon pulls?".to_owned(), false),
        ("Yes, it is.", "Yes, it is.".to_owned(), false),
    ] {
        let found = edges([call("a", &["tides?", output]), call("b", &[&input, "fine"])]);
        assert_eq!(found == [(0, 1, Handoff)], is_linked, "{input}: {found:?}");
    }
}

#[test]
fn text_that_sequences_share_is_not_evidence() {
    // A model repeats the document that every sequence is given.
    assert_eq!(
        edges([call("a", &[ESSAY, ESSAY]), call("a", &[&format!("{ESSAY} Why?"), "no"])]),
        []
    );

    let filled = |case: u64| format!("{ESSAY} That closes case {case} for today.");
    let drafts = (0..30).map(|case| call("a", &[&format!("case {case}"), &filled(case)]));
    let reviews = (0..30).map(|case| call("b", &[&filled(case), "fine"]));
    assert_eq!(
        edges(drafts.chain(reviews)),
        (0..30).map(|case| (case, case + 30, Handoff)).collect::<Vec<_>>()
    );
}

#[test]
fn identical_runs_link_in_turn_and_not_when_they_overlap() {
    let (draft, review) = (call("a", &["tides?", ESSAY]), call("b", &[ESSAY, "fine"]));
    let in_turn = (0..20).flat_map(|_| [draft.clone(), review.clone()]);
    assert_eq!(
        edges(in_turn),
        (0..20).map(|run| (2 * run, 2 * run + 1, Handoff)).collect::<Vec<_>>()
    );

    let mut linker = Linker::default();
    assert_eq!(edges_of(&mut linker, [draft.clone(), draft, review.clone(), review]), []);
    assert_eq!(linker.ambiguous, 2);
}

#[test]
fn an_agent_that_only_forwards_is_still_a_link_in_the_chain() {
    let steps =
        [call("a", &["tides?", ESSAY]), call("b", &[ESSAY, ESSAY]), call("c", &[ESSAY, "fine"])];
    assert_eq!(edges(steps), [(0, 1, Handoff), (1, 2, Handoff)]);
}

#[test]
fn an_answer_feeds_only_what_began_after_it() {
    let mut linker = Linker::default();
    let (mut first, mut second) = (call("a", &["tides?", ESSAY]), call("b", &[ESSAY, "fine"]));
    (first.clues.answered, second.clues.requested) = (BootTime(5), BootTime(4));
    linker.link(&first);
    assert_eq!(linker.link(&second).edges, []);
}

#[test]
fn fan_in_merges_pathways_and_both_views_join_them() {
    let mut linker = Linker::default();
    let (left, right) = ESSAY.split_at(190);
    let mut steps = [
        call("a", &["one", left]),
        call("a", &["two", right]),
        call("b", &[ESSAY, "ok"]),
        call("b", &[ESSAY, "ok"]),
    ];
    steps[2].step.side = Side::Server;
    (steps[2].clues.exchange, steps[3].clues.exchange) = (Some(7), Some(7));
    (0..).zip(&mut steps).for_each(|(number, observed)| observed.step.id = Id(number));
    let links = steps.each_ref().map(|observed| linker.link(observed));
    let mut ids: Vec<Id> = links[3].merged.iter().copied().chain([links[3].pathway]).collect();
    ids.sort_by_key(|id| links.iter().position(|earlier| earlier.pathway == *id));
    assert_eq!(ids, [links[0].pathway, links[1].pathway, links[2].pathway]);
    assert!(
        links[3]
            .edges
            .iter()
            .any(|edge| (edge.from, edge.to, edge.evidence) == (Id(3), Id(2), ServedBy))
    );
}

#[test]
fn old_steps_are_forgotten_and_early_evictions_are_counted() {
    let steps = || {
        [
            call("a", &["q", ESSAY]),
            call("a", &["x", "y"]),
            call("a", &["z", "y"]),
            call("b", &[ESSAY, "fine"]),
        ]
    };
    for (limits, evicted) in [
        (Limits { idle: Duration::from_secs(2), ..Limits::default() }, 0),
        (Limits { steps: 2, ..Limits::default() }, 2),
    ] {
        let mut linker = Linker::new(limits);
        assert_eq!((edges_of(&mut linker, steps()), linker.evicted), (vec![], evicted));
    }
}

#[test]
fn a_trimmed_history_of_short_answers_is_known_by_its_ending() {
    let steps = [
        ["My kettle leaks", "OK"].as_slice(),
        &["My lamp flickers", "OK"],
        &["My lamp flickers", "OK", "Thanks", "OK"],
        &["My kettle leaks", "OK", "Thanks", "OK"],
        &["My kettle leaks", "OK", "Thanks", "OK", "It is a red one", "OK"],
        &["Thanks", "OK", "It is a red one", "OK", "Bye", "OK"],
        &["Thanks", "OK", "Bye", "OK"],
    ];
    let expected = [(0, 3, Continues), (1, 2, Continues), (3, 4, Continues), (4, 5, Continues)];
    assert_eq!(edges(steps.map(|turns| call("a", turns))), expected);
}

#[test]
fn a_summary_joins_the_conversation_before_it_to_the_one_after() {
    let question = "Hello, my red kettle from last spring leaks at the base";
    let summary = "The customer has a kettle that leaks.";
    let resumed = with(call("a", &["Go on", "OK"]), |it| {
        llm(it).input.as_mut().unwrap()[0].content += summary
    });
    let steps = [
        call("a", &[question, "OK"]),
        call("summariser", &[&format!("User: {question}\nAgent: OK"), summary]),
        resumed,
    ];
    assert_eq!(edges(steps), [(0, 1, Handoff), (1, 2, Handoff)]);
}

#[test]
fn an_http_call_is_matched_by_its_arguments_and_a_short_result_comes_back() {
    let [[oslo, oslo_told], [rio, rio_told]] = ["Oslo", "São Paulo"]
        .map(|city| tool_turn(city, "weather", json!({"city": city, "unit": "C"}), "21"));
    let steps = [
        oslo,
        rio,
        http("/weather?city=S%C3%A3o+Paulo", "", "21"),
        http("/weather/Oslo", "", "21"),
        oslo_told,
        rio_told,
        http("/weather/Oslo", "", "21"),
    ];
    let mut found = edges(steps);
    found.retain(|edge| edge.2 != Continues);
    let expected = [
        (0, 3, ToolCall),
        (0, 4, ToolResult),
        (1, 2, ToolCall),
        (1, 5, ToolResult),
        (2, 5, ToolResult),
        (3, 4, ToolResult),
    ];
    assert_eq!(found, expected);
}

#[test]
fn identical_tool_calls_are_settled_by_their_results_or_not_at_all() {
    let play = |results: [&str; 2]| {
        let [[one, one_told], [two, two_told]] =
            [0, 1].map(|it| tool_turn(["one", "two"][it], "next", json!({}), results[it]));
        let tools = [1, 0].map(|it| mcp("next", json!({}), results[it]));
        let mut found = edges([one, two].into_iter().chain(tools).chain([one_told, two_told]));
        found.retain(|edge| edge.2 == ToolCall);
        found
    };
    let (left, right) = ESSAY.split_at(190);
    assert_eq!(play([left, right]), [(0, 3, ToolCall), (1, 2, ToolCall)]);
    assert_eq!(play([left, left]), []);
}

#[test]
fn a_recording_links_to_the_one_before_it_and_a_rerun_does_not() {
    let first = [call("a", &["tides?", ESSAY]), call("a", &["cats", "OK"])];
    let second = [call("b", &[ESSAY, "fine"]), call("a", &["cats", "OK", "more", "OK"])];
    let mut earlier = Linker::default();
    let memo = |observed: &Observed| (earlier.link(observed).pathway, earlier.memo());
    let memos: Vec<(Id, Vec<u8>)> = numbered(first.clone()).iter().map(memo).collect();
    assert!(!memos.iter().any(|(_, memo)| String::from_utf8_lossy(memo).contains("Moon")));

    let resume = |steps: Vec<Observed>| {
        let mut linker = Linker::default();
        linker.restore(memos.clone().into_iter().chain([(Id(9), vec![0xff; 9])]));
        let link = |(number, observed)| {
            linker.link(&with(at(number * 1000, number * 1000 + 1, observed), |it| {
                it.step.id = Id(number)
            }))
        };
        let links: Vec<_> = (10..).zip(steps).map(link).collect();
        let edges =
            links.iter().flat_map(|links| &links.edges).map(|edge| (edge.from.0, edge.to.0));
        (edges.collect::<Vec<_>>(), links[0].pathway)
    };
    assert_eq!(resume(second.to_vec()), (vec![(0, 10), (1, 11)], memos[0].0));
    assert_eq!(resume([first, second].concat()).0, [(10, 12), (11, 13)]);
}
