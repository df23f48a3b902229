//! `tool_call`: the MCP call, HTTP call or command that carries out what a model asked for.

use std::time::Duration;

use pathprobe_model::{Evidence, Step, ToolCall};
use rustc_hash::FxHashSet;
use serde_json::Value;

use super::{
    draft::{Candidates, Draft},
    graph::{Graph, Number, Tag},
    request,
};
use crate::{
    digest, json,
    words::{Words, mix},
};

/// Shorter arguments, such as `{"n":1}` or `ls`, could be those of any call.
const MIN_ARGUMENTS: usize = 16;
const MIN_COMMAND: usize = 4;
const MIN_VALUE: usize = 3;
/// A call is looked for by this many of its longest arguments.
const MAX_VALUES: usize = 8;
/// How long a tool call may wait to be carried out.
const PENDING: Duration = Duration::from_secs(600);
const MAX_CARRIERS: usize = 1024;

/// A hash of each argument of a call, with its number of letters.
pub type Values = Vec<(u64, usize)>;

/// Lets the steps that carry out a model's tool calls find it.
pub fn offer(draft: &mut Draft) {
    for call in draft.step.llm.iter().flat_map(|llm| &llm.tool_calls) {
        let (values, pid) = (values(call), draft.node.pid.into());
        let by_value = values.iter().map(|&(value, _)| mix(pid, value));
        asked_for(call).into_iter().chain(by_value).for_each(|hash| draft.hold(Tag::Asked, hash));
        draft.node.calls.push(values);
    }
}

/// What a shell starts is joined through the shell.
pub fn link(graph: &mut Graph, draft: &mut Draft) {
    if draft.clues.parent.is_some() || (draft.step.llm.is_some() && draft.step.is_generation()) {
        return;
    }
    let mut exact =
        carried_out(draft.step).into_iter().map(|hash| (hash, pending(graph, draft, hash)));
    let (hash, candidates) = match exact.find(|(_, found)| !found.numbers.is_empty()) {
        Some((hash, candidates)) => (Some(hash), candidates),
        None => (None, by_values(graph, draft)),
    };
    draft.node.was_asked = !candidates.numbers.is_empty();
    let Some(asker) = candidates.only(graph) else {
        draft.node.askers = candidates.numbers;
        return;
    };
    draft.add_source(asker, Evidence::ToolCall);
    // A tool may make several HTTP calls, but it is itself called once.
    hash.into_iter().for_each(|hash| graph.release(draft.key(Tag::Asked, hash), asker));
    let own = graph.range().end;
    if graph[asker].carriers.len() < MAX_CARRIERS {
        graph[asker].carriers.push(own);
    }
}

/// The calls that this step continues have had their results.
pub fn bring_back(graph: &mut Graph, draft: &mut Draft) {
    let is_continued = |how| matches!(how, Evidence::Continues | Evidence::ToolResult);
    for (asker, _) in draft.sources.clone().into_iter().filter(|&(_, how)| is_continued(how)) {
        if std::mem::take(&mut graph[asker].calls).is_empty() {
            continue;
        }
        let asked = graph[asker].keys.iter().filter(|key| key.0 == Tag::Asked);
        asked.copied().collect::<Vec<_>>().into_iter().for_each(|key| graph.release(key, asker));
        for carrier in std::mem::take(&mut graph[asker].carriers) {
            if graph[carrier].answered <= draft.node.requested {
                draft.add_source(carrier, Evidence::ToolResult);
            }
        }
    }
}

fn pending(graph: &Graph, draft: &Draft, hash: u64) -> Candidates {
    let mut candidates = draft.candidates(graph, Tag::Asked, hash);
    candidates.numbers.retain(|&it| draft.node.requested - graph[it].answered <= PENDING);
    candidates
}

/// The pending calls of this process that have the most of their arguments in the request, and at
/// least half.
fn by_values(graph: &Graph, draft: &Draft) -> Candidates {
    let mut parts = request::values(draft.step, draft.clues);
    parts.extend(request::url(draft.step, draft.clues));
    let words = parts.iter().map(|part| Words::of(part)).filter(|it| it.letters >= MIN_VALUE);
    let sent: FxHashSet<u64> = words.map(|words| words.digest()).collect();
    let found = sent.iter().map(|&value| pending(graph, draft, mix(draft.node.pid.into(), value)));
    let mut numbers: Vec<Number> =
        found.filter(|it| !it.is_crowded).flat_map(|it| it.numbers).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let matched = |values: &Values| {
        let letters = |only_sent: bool| -> usize {
            values
                .iter()
                .filter(|(value, _)| !only_sent || sent.contains(value))
                .map(|it| it.1)
                .sum()
        };
        Some(letters(true)).filter(|&matched| matched > 0 && matched * 2 >= letters(false))
    };
    let score = |number: &Number| graph[*number].calls.iter().filter_map(matched).max();
    let best = numbers.iter().filter_map(score).max();
    numbers.retain(|number| best.is_some() && score(number) == best);
    Candidates { numbers, is_crowded: false }
}

/// A call with no arguments is known by its name.
fn values(call: &ToolCall) -> Values {
    let value = |text: &str| {
        let words = Words::of(text);
        (words.digest(), words.letters)
    };
    let mut values: Values = json::leaves(&call.arguments).iter().map(|it| value(it)).collect();
    values.retain(|&(_, letters)| letters >= MIN_VALUE);
    values.sort_by_key(|&(value, letters)| (std::cmp::Reverse(letters), value));
    values.dedup();
    values.truncate(MAX_VALUES);
    if values.is_empty() { vec![value(&call.name)] } else { values }
}

/// The keys by which the MCP call or the command that carries out a tool call can find it. A
/// framework may put the server's name before the tool's, so long arguments are enough.
fn asked_for(call: &ToolCall) -> Vec<u64> {
    let lines =
        call.arguments.as_object().into_iter().flatten().filter_map(|(_, value)| match value {
            Value::String(line) => Some(line.clone()),
            Value::Array(words) => {
                Some(words.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(" "))
            }
            _ => None,
        });
    invocation(&call.name, &call.arguments)
        .into_iter()
        .chain(lines.filter_map(|line| command(&line)))
        .collect()
}

/// The keys of the tool call that a step may be carrying out.
fn carried_out(step: &Step) -> Vec<u64> {
    let tool = step.mcp.as_ref().filter(|mcp| mcp.method.as_deref() == Some("tools/call"));
    if let Some((name, mcp)) = tool.and_then(|mcp| mcp.name.as_ref().zip(tool)) {
        return invocation(name, &mcp.arguments);
    }
    let Some(arguments) = step.exec.as_ref().and_then(|exec| exec.arguments.as_deref()) else {
        return Vec::new();
    };
    let script = arguments.windows(2).find(|pair| ["-c", "-lc", "-e"].contains(&pair[0].as_str()));
    [script.map(|pair| pair[1].clone()), Some(arguments.join(" "))]
        .iter()
        .flatten()
        .filter_map(|line| command(line))
        .collect()
}

fn invocation(name: &str, arguments: &Value) -> Vec<u64> {
    let arguments = arguments.to_string();
    let names = [Some(name), (arguments.len() >= MIN_ARGUMENTS).then_some("")];
    names
        .into_iter()
        .flatten()
        .map(|name| digest([name.as_bytes(), arguments.as_bytes()]))
        .collect()
}

fn command(line: &str) -> Option<u64> {
    (line.trim().len() >= MIN_COMMAND).then(|| digest([line.trim().as_bytes()]))
}
