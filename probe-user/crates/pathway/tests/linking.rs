//! Steps in, edges out.

use std::time::Duration;

use pathprobe_model::{
    BootTime, Clues,
    Evidence::{self, *},
    Id, Llm, Message, Observed, Outcome, Process, Side, Span, Step, ToolCall,
};
use pathprobe_pathway::{AgentRule, Agents, Limits, Linker};
use regex::Regex;
use serde_json::json;

const ESSAY: &str = "Tides rise twice a day because the Moon pulls the near ocean harder than it pulls the Earth, \
    and the Earth harder than the far ocean.\n\"Spring\" tides come when the Sun lines up with it; at the quarters \
    they work against each other, and the range shrinks. Coastlines then shape the result: a funnel such as Fundy \
    multiplies it, while an enclosed sea like the Baltic barely stirs, whatever the calendar says about it.";

/// A call by `agent`. Turns alternate from the user's, and the last is the answer.
fn call(agent: &str, turns: &[&str]) -> Observed {
    let (answer, turns) = turns.split_last().unwrap();
    let turns = turns
        .iter()
        .zip(["user", "assistant"].into_iter().cycle())
        .map(|(text, role)| Message::new(role, *text));
    let input = [Message::new("system", "Shared rules: answer in one short and polite sentence.")]
        .into_iter()
        .chain(turns);
    let llm = Llm {
        input: Some(input.collect()),
        output_text: Some((*answer).to_owned()),
        ..Llm::default()
    };
    let step =
        Step { agent: agent.to_owned(), outcome: Outcome::Ok, llm: Some(llm), ..Step::default() };
    Observed { step, clues: Clues::default() }
}

fn llm(observed: &mut Observed) -> &mut Llm {
    observed.step.llm.as_mut().unwrap()
}

/// Links steps that ran one after another, a second each, and gives the edges by position.
fn edges_of(
    linker: &mut Linker,
    steps: impl IntoIterator<Item = Observed>,
) -> Vec<(u64, u64, Evidence)> {
    let mut edges = Vec::new();
    for (position, mut observed) in (0..).zip(steps) {
        let [start, end] = [position, position + 1].map(|second| BootTime(second * 1_000_000_000));
        (observed.step.id, observed.step.span) = (Id(position), Span { start, end });
        (observed.clues.requested, observed.clues.answered) = (start, end);
        edges.extend(
            linker.link(&observed).edges.iter().map(|edge| (edge.from.0, edge.to.0, edge.evidence)),
        );
    }
    edges.sort_unstable();
    edges
}

fn edges(steps: impl IntoIterator<Item = Observed>) -> Vec<(u64, u64, Evidence)> {
    edges_of(&mut Linker::default(), steps)
}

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
fn agents_in_one_process_are_told_apart_and_keep_their_names() {
    let step = |instructions: &str, tools: &[&str]| {
        let tools = tools.iter().map(|&tool| tool.to_owned()).collect();
        let llm = Llm {
            input: Some(vec![Message::new("system", instructions)]),
            tools,
            ..Llm::default()
        };
        Step {
            llm: Some(llm),
            process: Some(Process { service: "app.py".to_owned(), ..Process::default() }),
            ..Step::default()
        }
    };
    let rule = AgentRule {
        name: "judge".to_owned(),
        instructions: Regex::new("verdict").ok(),
        model: None,
        tool: None,
        service: None,
    };
    let agents = Agents { rules: vec![rule], quote_instructions: true };
    let planner = agents.name(&step("You are a travel planner. Today is 2026-01-05.", &["a", "b"]));
    assert!(planner.starts_with("app.py/travel-planner-today-"), "{planner}");
    assert_eq!(
        planner,
        agents.name(&step("You are a travel planner. Today is 2027-11-30.", &["b", "a"]))
    );
    assert_ne!(
        planner,
        agents.name(&step("You are a travel planner. Today is 2026-01-05.", &["a"]))
    );
    assert_eq!(agents.name(&step("Give a verdict.", &[])), "judge");
    assert_eq!(agents.name(&step("", &[])), "app.py");
}
