//! Steps in; edges, names, findings and critical paths out.

mod agents;
mod analysis;
mod linking;
mod sharing;
mod structure;

use std::time::Duration;

use pathprobe_model::{
    BootTime, Clues, Edge,
    Evidence::{self, *},
    Http, Id, Kind, Llm, Mcp, Message, Observed, Outcome, Process, Side, Span, Step, ToolCall,
};
use pathprobe_pathway::{Limits, Linker};
use serde_json::{Value, json};

type Edges = Vec<(u64, u64, Evidence)>;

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
    let step = Step {
        kind: Kind::Llm,
        agent: agent.to_owned(),
        outcome: Outcome::Ok,
        llm: Some(llm),
        ..Step::default()
    };
    Observed { step, clues: Clues::default() }
}

fn llm(observed: &mut Observed) -> &mut Llm {
    observed.step.llm.as_mut().unwrap()
}

/// A model call that asks for a tool, and the next one, which has the tool's result.
fn tool_turn(question: &str, name: &str, arguments: Value, result: &str) -> [Observed; 2] {
    let tool = ToolCall { id: Some("call_0".to_owned()), name: name.to_owned(), arguments };
    let (mut asking, mut told) = (call("a", &[question, ""]), call("a", &[question, "Done."]));
    llm(&mut asking).tool_calls = vec![tool];
    let result =
        Message { tool_call_id: Some("call_0".to_owned()), ..Message::new("tool", result) };
    llm(&mut told).input.as_mut().unwrap().extend([llm(&mut asking).output().unwrap(), result]);
    [asking, told]
}

fn http(target: &str, request: &str, response: &str) -> Observed {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let http =
        Http { method: Some("POST".to_owned()), path: Some(path.to_owned()), ..Http::default() };
    let [query, request_text, response_text] = [query, request, response].map(str::to_owned);
    Observed {
        step: Step { outcome: Outcome::Ok, http: Some(http), ..Step::default() },
        clues: Clues { query, request_text, response_text, ..Clues::default() },
    }
}

fn mcp(tool: &str, arguments: Value, result: &str) -> Observed {
    let mut observed = http("/mcp", &arguments.to_string(), result);
    let [method, name] = ["tools/call", tool].map(|text| Some(text.to_owned()));
    observed.step.kind = Kind::Mcp;
    observed.step.mcp = Some(Mcp { method, name, arguments, ..Mcp::default() });
    observed
}

fn with(mut observed: Observed, change: impl FnOnce(&mut Observed)) -> Observed {
    change(&mut observed);
    observed
}

fn failed(observed: Observed, error: &str) -> Observed {
    with(observed, |it| it.step.fail(error))
}

/// In milliseconds.
fn at(start: u64, end: u64, mut observed: Observed) -> Observed {
    let [start, end] = [start, end].map(|ms| BootTime(ms * 1_000_000));
    observed.step.span = Span { start, end };
    (observed.clues.requested, observed.clues.answered) = (start, end);
    observed
}

/// Gives each step its position as its id. One with no time takes the second of that number.
fn numbered(steps: impl IntoIterator<Item = Observed>) -> Vec<Observed> {
    let number = |(position, observed): (u64, Observed)| {
        let has_time = observed.step.span.end.0 > 0;
        let timed =
            if has_time { observed } else { at(1000 * position, 1000 * position + 1000, observed) };
        with(timed, |it| it.step.id = Id(position))
    };
    (0..).zip(steps).map(number).collect()
}

/// Links the steps in the order in which they ended, and gives the edges by position.
fn edges_of(linker: &mut Linker, steps: impl IntoIterator<Item = Observed>) -> Edges {
    let (mut steps, mut links) = (numbered(steps), Vec::new());
    steps.sort_by_key(|observed| observed.step.span.end);
    for observed in steps {
        links.extend(linker.advance(observed.step.span.end));
        links.push(linker.link(&observed));
    }
    links.extend(linker.advance(BootTime(u64::MAX)));
    let edges = links.into_iter().flat_map(|links| links.edges);
    let mut edges: Edges = edges.map(|edge| (edge.from.0, edge.to.0, edge.evidence)).collect();
    edges.sort_unstable();
    edges
}

fn edges(steps: impl IntoIterator<Item = Observed>) -> Edges {
    edges_of(&mut Linker::default(), steps)
}
