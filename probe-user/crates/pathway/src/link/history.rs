//! `continues` and `tool_result`: a request that resends a conversation, or names one.

use std::collections::BTreeMap;

use pathprobe_model::{Evidence, Message, Step, ToolCall};

use super::{
    draft::{Candidates, Draft},
    graph::{Graph, Tag},
};
use crate::{digest, words::mix};

/// A trimmed history is known by this many of its last messages, tried in this order.
const ENDINGS: [usize; 4] = [6, 4, 3, 2];
/// A shorter ending, such as "yes" and "OK", could be that of any conversation.
const MIN_ENDING: usize = 12;
/// A tool call's id is enough by itself if it is this long. `call_0` is not.
const MIN_CALL_ID: usize = 16;
/// A longer tool result is hashed as it is.
const MAX_WRAPPED: usize = 1024;

/// Links by ids that the server gave out. They are never ambiguous, and may be used before the
/// step that brought them has ended, as when a task is polled while it streams.
pub fn link_by_names(graph: &Graph, draft: &mut Draft) {
    let (named, held) = names(draft);
    for hash in named {
        let mut holders = graph.holding(draft.key(Tag::Name, hash));
        if let Some(number) = holders.next_back().filter(|&it| !draft.is_joined(graph, it)) {
            let is_earlier = graph[number].requested <= draft.node.requested;
            let side = if is_earlier { &mut draft.sources } else { &mut draft.targets };
            side.push((number, Evidence::Continues));
        }
    }
    held.into_iter().for_each(|hash| draft.hold(Tag::Name, hash));
}

/// The names that a step refers to, and those by which a later one may refer to it.
fn names(Draft { step, clues, .. }: &Draft) -> (Vec<u64>, Vec<u64>) {
    let host = step.http.as_ref().and_then(|http| http.host.as_deref()).unwrap_or_default();
    let name = |kind: &str, id: &str| digest([kind, host, id].map(str::as_bytes));
    let (mut named, mut held) = (Vec::new(), Vec::new());
    if let Some(llm) = &step.llm {
        let response = |id: &String| digest([id.as_bytes()]);
        named.extend(llm.previous_response_id.iter().map(response));
        named.extend(llm.response_id.iter().filter(|id| is_poll(step, id)).map(response));
        held.extend(llm.response_id.iter().map(response));
        let conversation = &clues.outline["conversation"];
        if let Some(id) = conversation.as_str().or(conversation["id"].as_str()) {
            named.push(name("conversation", id));
            held.push(name("conversation", id));
        }
    }
    if let Some(a2a) = &step.a2a {
        let own = a2a.task_id.iter().map(|id| name("task", id));
        held.extend(own.chain(a2a.context_id.iter().map(|id| name("context", id))));
        named.extend(a2a.reference_task_ids.iter().map(|id| name("task", id)).chain(held.clone()));
    }
    (named, held)
}

/// A response that is made in the background is named again by each poll for it.
fn is_poll(step: &Step, response_id: &str) -> bool {
    let path = step.http.as_ref().and_then(|http| http.path.as_ref());
    path.is_some_and(|path| path.ends_with(response_id))
}

/// Links a model call by what it resends. Returns where its new messages begin.
pub fn link(graph: &Graph, draft: &mut Draft, input: &[Message]) -> usize {
    let output = draft.step.llm.as_ref().and_then(|llm| llm.output());
    let turns = Turns::of(input.iter().chain(&output));
    let answers = || {
        turns.0.iter().enumerate().rev().filter(|(_, turn)| {
            input.get(turn.position).is_some_and(|message| message.role == "assistant")
        })
    };
    let find = |hash| {
        Some(draft.candidates(graph, Tag::History, hash)).filter(|it| !it.numbers.is_empty())
    };
    let whole = answers().find_map(|(_, turn)| {
        Some((turn.position, turn.verbatim().and_then(find).or_else(|| find(turn.prefix))?))
    });
    let trimmed = answers()
        .next()
        .and_then(|(last, turn)| Some((turn.position, turns.endings(last).find_map(find)?)));

    draft.follows = answers().next().and_then(|(last, _)| turns.pair(last));
    let mut fresh = 0;
    let known: Option<(usize, Candidates)> = match (whole, trimmed) {
        (Some(whole), Some(trimmed)) if trimmed.0 > whole.0 => Some(trimmed),
        (whole, trimmed) => whole.or(trimmed),
    };
    if let Some((position, mut candidates)) = known {
        // Of identical conversations, the one that is held with the same model goes on.
        let is_alike = |&it: &usize| graph[it].endpoint == draft.node.endpoint;
        if candidates.only(graph).is_none() && candidates.numbers.iter().any(is_alike) {
            candidates.numbers.retain(is_alike);
        }
        // The earlier messages may yet tell the candidates apart.
        fresh = if candidates.only(graph).is_some() { position + 1 } else { 0 };
        let is_answered = |later: &usize| *later > position;
        link_results(graph, draft, input, (0..input.len()).filter(is_answered));
        draft.consider(graph, candidates, Evidence::Continues);
    } else {
        link_results(graph, draft, input, 0..input.len());
    }

    if let Some((output, last)) = output.zip(turns.0.len().checked_sub(1)) {
        draft.node.ending = turns.pair(last);
        let all = turns
            .endings(last)
            .chain([turns.0[last].prefix])
            .chain(turns.0[last].verbatim())
            .filter(|_| !input.is_empty());
        all.for_each(|hash| draft.hold(Tag::History, hash));
        for call in &output.tool_calls {
            let by_id = call.id.as_deref().and_then(by_id);
            by_call(call).into_iter().chain(by_id).for_each(|hash| draft.hold(Tag::ToolCall, hash));
        }
    }
    fresh
}

fn link_results(
    graph: &Graph,
    draft: &mut Draft,
    input: &[Message],
    positions: impl Iterator<Item = usize>,
) {
    for position in positions {
        let Some(id) = input[position].tool_call_id.as_deref() else { continue };
        let mut earlier = input[..position].iter().rev().flat_map(|message| &message.tool_calls);
        let call = earlier.find(|call| call.id.as_deref() == Some(id));
        if let Some(hash) = call.map_or_else(|| by_id(id), by_call) {
            let candidates = draft.candidates(graph, Tag::ToolCall, hash);
            draft.consider(graph, candidates, Evidence::ToolResult);
        }
    }
}

/// The name and arguments are part of the key, because some servers number calls from 0 each time.
fn by_call(call: &ToolCall) -> Option<u64> {
    let arguments = call.arguments.to_string();
    Some(digest([call.id.as_ref()?, &call.name, &arguments].map(|part| part.as_bytes())))
}

fn by_id(id: &str) -> Option<u64> {
    (id.len() >= MIN_CALL_ID).then(|| digest([id.as_bytes()]))
}

/// The text of an object's only member.
fn unwrap(json: &str) -> Option<String> {
    let mut members: BTreeMap<String, String> = serde_json::from_str(json).ok()?;
    members.pop_first().map(|(_, text)| text).filter(|_| members.is_empty())
}

/// A conversation as hashes. System messages are left out, since an agent may rewrite them between
/// turns, and so are tool-call ids, which a client may have to invent.
struct Turns(Vec<Turn>);

struct Turn {
    position: usize,
    own: u64,
    /// Of the conversation up to and with this message.
    prefix: u64,
    len: usize,
    /// The white space around it, which many clients trim.
    padding: usize,
}

impl Turn {
    fn verbatim(&self) -> Option<u64> {
        (self.padding > 0).then(|| mix(self.prefix, self.padding as u64))
    }
}

impl Turns {
    fn of<'a>(messages: impl Iterator<Item = &'a Message>) -> Turns {
        let turn = |prefix: &mut u64, (position, message): (usize, &Message)| {
            let calls = message.tool_calls.iter();
            let calls: String = calls.map(|it| format!("{}({})", it.name, it.arguments)).collect();
            let content = message.content.trim();
            // Some APIs take a tool's result only inside an object.
            let is_wrapped =
                message.role == "tool" && content.starts_with('{') && content.len() <= MAX_WRAPPED;
            let unwrapped = is_wrapped.then(|| unwrap(content)).flatten();
            let own = digest(
                [&message.role, unwrapped.as_deref().unwrap_or(content), &calls].map(str::as_bytes),
            );
            *prefix = mix(*prefix, own);
            Some(Turn {
                position,
                own,
                prefix: *prefix,
                len: content.len() + calls.len(),
                padding: message.content.len() - content.len(),
            })
        };
        Turns(messages.enumerate().filter(|(_, it)| !it.is_system()).scan(0, turn).collect())
    }

    fn pair(&self, last: usize) -> Option<u64> {
        Some(mix(self.0[last.checked_sub(1)?].own, self.0[last].own))
    }

    fn endings(&self, last: usize) -> impl Iterator<Item = u64> {
        let endings = ENDINGS
            .into_iter()
            .filter_map(move |count| Some(&self.0[(last + 1).checked_sub(count)?..=last]));
        endings
            .filter(|turns| turns.iter().map(|turn| turn.len).sum::<usize>() >= MIN_ENDING)
            .map(|turns| turns.iter().map(|turn| turn.own).fold(1, mix))
    }
}
