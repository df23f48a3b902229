//! Joins each step to the earlier steps that it has evidence of.

use std::{
    cell::LazyCell,
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use pathprobe_model::{BootTime, Edge, Evidence, Id, Message, Observed, Outcome, Side, Step};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    digest, history,
    texts::{TextKey, Texts},
    words::Words,
};

/// How many of the latest steps with one key are remembered. Two already make a key ambiguous.
const MAX_HOLDERS: usize = 16;
/// How many of one shell's commands can be joined to it.
const MAX_CHILDREN: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long after a step's end another may still be linked to it.
    pub idle: Duration,
    pub steps: usize,
    pub fingerprints: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { idle: Duration::from_secs(30 * 60), steps: 100_000, fingerprints: 1_500_000 }
    }
}

/// Where a step belongs.
#[derive(Debug)]
pub struct Links {
    pub pathway: Id,
    /// Pathways that this step has shown to be part of `pathway`.
    pub merged: Vec<Id>,
    pub edges: Vec<Edge>,
}

#[derive(Default)]
pub struct Linker {
    limits: Limits,
    /// Recent steps, in the order of linking. The first has the number `first`.
    nodes: VecDeque<Node>,
    first: usize,
    holders: FxHashMap<Key, Vec<usize>>,
    members: FxHashMap<Id, BTreeSet<usize>>,
    texts: Texts,
    /// Links that were not made because the evidence fitted more than one pathway.
    pub ambiguous: u64,
    /// Steps that were forgotten early, to stay within the limits.
    pub evicted: u64,
}

struct Node {
    step: Id,
    pathway: Id,
    answered: BootTime,
    keys: Vec<Key>,
    /// The agents that have been fed by this step.
    consumers: Vec<u64>,
}

/// Something that a later step may show again. Each side's steps link among themselves, and only
/// `Exchange` crosses over.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    History(Side, u64),
    ToolCall(Side, u64),
    /// A tool call that no step has carried out yet.
    Asked(Side, u64),
    Response(Side, u64),
    /// A command, and those that it started, by its step. Either may end first.
    Command(Id),
    Child(Id),
    Text(Side, TextKey),
    Exchange(Side, u64),
}

/// The step that is being linked.
struct Consumer {
    agent: u64,
    requested: BootTime,
    sources: Vec<(usize, Evidence)>,
}

impl Linker {
    pub fn new(limits: Limits) -> Linker {
        Linker { limits, ..Linker::default() }
    }

    /// Steps must come in the order in which they ended.
    pub fn link(&mut self, observed: &Observed) -> Links {
        let Observed { step, clues } = observed;
        self.forget_old(step.span.end);
        let agent = digest([step.agent.as_bytes()]);
        let mut consumer = Consumer { agent, requested: clues.requested, sources: Vec::new() };
        let mut keys = Vec::new();
        if let Some(exchange) = clues.exchange {
            let other = if step.side == Side::Client { Side::Server } else { Side::Client };
            let views = self.holders.get(&Key::Exchange(other, exchange)).into_iter().flatten();
            consumer.sources.extend(views.map(|&view| (view, Evidence::ServedBy)));
            keys.push(Key::Exchange(step.side, exchange));
        }
        if step.exec.is_some() {
            let relatives = [Some(Key::Child(step.id)), clues.parent.map(Key::Command)];
            let relatives =
                relatives.iter().flatten().filter_map(|key| self.holders.get(key)).flatten();
            consumer.sources.extend(relatives.map(|&relative| (relative, Evidence::Nested)));
            keys.extend([Key::Command(step.id)].into_iter().chain(clues.parent.map(Key::Child)));
        }
        // Where both ends are in scope, the client's view carries the links of the exchange.
        if step.side == Side::Client || clues.exchange.is_none() {
            keys.extend(self.link_content(observed, &mut consumer));
        }

        let mut edges = Vec::new();
        for &(source, evidence) in &consumer.sources {
            let node = &mut self.nodes[source - self.first];
            if evidence != Evidence::ServedBy && !node.consumers.contains(&agent) {
                node.consumers.push(agent);
            }
            let is_from_step = match evidence {
                Evidence::ServedBy => step.side == Side::Client,
                Evidence::Nested => clues.parent != Some(node.step),
                _ => false,
            };
            let (from, to) = if is_from_step { (step.id, node.step) } else { (node.step, step.id) };
            edges.push(Edge { from, to, evidence });
        }
        let (pathway, merged) = self.merge(&consumer.sources);
        let pathway = pathway.unwrap_or(Id(digest([&step.id.0.to_le_bytes()[..]])));
        self.remember(Node {
            step: step.id,
            pathway,
            answered: clues.answered,
            keys,
            consumers: Vec::new(),
        });
        Links { pathway, merged, edges }
    }

    /// Finds the step's sources, and returns the keys by which later steps can find it.
    fn link_content(
        &mut self,
        Observed { step, clues }: &Observed,
        consumer: &mut Consumer,
    ) -> Vec<Key> {
        let side = step.side;
        let llm = step.llm.as_ref();
        let request = [Message::new("user", clues.request_text.as_str())];
        let input = llm.map_or(&request[..], |llm| llm.input.as_deref().unwrap_or_default());
        let output = llm.and_then(|llm| llm.output());
        let prefixes = history::prefixes(input.iter().chain(&output));

        // What a shell starts is joined through the shell.
        for key in history::carried_out(step).into_iter().filter(|_| clues.parent.is_none()) {
            if let Some(source) = self.link_by(Key::Asked(side, key), Evidence::ToolCall, consumer)
            {
                self.holders
                    .entry(Key::Asked(side, key))
                    .or_default()
                    .retain(|&holder| holder != source);
            }
        }
        let response = |id: &String| Key::Response(side, digest([id.as_bytes()]));
        // A response that is made in the background is named again by each poll for it.
        let earlier = llm.and_then(|llm| {
            llm.previous_response_id
                .as_ref()
                .or(llm.response_id.as_ref().filter(|id| is_poll(step, id)))
        });
        if let Some(id) = earlier {
            self.link_by(response(id), Evidence::Continues, consumer);
        }

        let known = |&position: &usize| {
            input[position].role == "assistant"
                && !self.candidates(Key::History(side, prefixes[position]), consumer).is_empty()
        };
        let last_known = (0..input.len()).rfind(known);
        let fresh = last_known.map_or(0, |position| position + 1);
        for key in
            (fresh..input.len()).filter_map(|position| history::answered_call(input, position))
        {
            self.link_by(Key::ToolCall(side, key), Evidence::ToolResult, consumer);
        }
        if let Some(position) = last_known {
            self.link_by(Key::History(side, prefixes[position]), Evidence::Continues, consumer);
        }
        for (position, message) in input.iter().enumerate() {
            if position >= fresh || message.is_system() {
                let evidence =
                    if message.role == "tool" { Evidence::ToolResult } else { Evidence::Handoff };
                for text in self.texts.find(&fingerprints([message])) {
                    self.link_by(Key::Text(side, text), evidence, consumer);
                }
            }
        }

        let mut keys = Vec::new();
        let mut outputs = Vec::new();
        if let (Some(llm), Some(output)) = (llm, output) {
            keys.extend(
                prefixes.last().filter(|_| llm.input.is_some()).map(|&all| Key::History(side, all)),
            );
            keys.extend(
                output
                    .tool_calls
                    .iter()
                    .filter_map(history::tool_call)
                    .map(|call| Key::ToolCall(side, call)),
            );
            keys.extend(
                output
                    .tool_calls
                    .iter()
                    .flat_map(history::asked_for)
                    .map(|call| Key::Asked(side, call)),
            );
            keys.extend(llm.response_id.iter().map(response));
            outputs.extend(
                output
                    .tool_calls
                    .iter()
                    .flat_map(|call| strings(&call.arguments))
                    .map(str::to_owned),
            );
            outputs.extend(llm.other_choices.iter().cloned().chain([output.content]));
        } else if step.outcome == Outcome::Ok {
            outputs.push(clues.response_text.clone());
        }
        let seen = LazyCell::new(|| fingerprints(input));
        keys.extend(
            outputs
                .iter()
                .filter_map(|text| self.texts.add(text, || &seen))
                .map(|text| Key::Text(side, text)),
        );
        keys
    }

    /// The steps with `key` that had answered when the consumer's request began, oldest first.
    fn candidates(&self, key: Key, consumer: &Consumer) -> Vec<usize> {
        let holders = self.holders.get(&key).into_iter().flatten().copied();
        holders.filter(|&number| self.node(number).answered <= consumer.requested).collect()
    }

    /// Links to the one step that `key` points at. Among several, other evidence decides. Failing
    /// that, those that have already fed this agent are taken to be earlier runs of the same task.
    fn link_by(&mut self, key: Key, evidence: Evidence, consumer: &mut Consumer) -> Option<usize> {
        let all = self.candidates(key, consumer);
        let pathway = |number: usize| self.node(number).pathway;
        let is_joined = |&number: &usize| {
            consumer.sources.iter().any(|&(source, _)| pathway(source) == pathway(number))
        };
        let is_unused = |&number: &usize| !self.node(number).consumers.contains(&consumer.agent);
        let latest_if_agreed = |group: Vec<usize>| {
            group
                .last()
                .copied()
                .filter(|&last| group.iter().all(|&number| pathway(number) == pathway(last)))
        };
        let chosen = latest_if_agreed(all.clone())
            .or_else(|| latest_if_agreed(all.iter().copied().filter(is_joined).collect()))
            .or_else(|| latest_if_agreed(all.iter().copied().filter(is_unused).collect()));
        let Some(source) = chosen else {
            self.ambiguous += u64::from(!all.is_empty());
            return None;
        };
        // Text adds nothing where the step is a source already.
        let repeats = |&(known, how): &(usize, Evidence)| {
            known == source && (how == evidence || matches!(key, Key::Text(..)))
        };
        if !consumer.sources.iter().any(repeats) {
            consumer.sources.push((source, evidence));
        }
        Some(source)
    }

    /// Makes one pathway of those of `sources`. The largest keeps its id.
    fn merge(&mut self, sources: &[(usize, Evidence)]) -> (Option<Id>, Vec<Id>) {
        let pathways: BTreeSet<Id> =
            sources.iter().map(|&(source, _)| self.node(source).pathway).collect();
        let Some(&kept) = pathways.iter().max_by_key(|id| self.members[id].len()) else {
            return (None, Vec::new());
        };
        let merged: Vec<Id> = pathways.into_iter().filter(|&id| id != kept).collect();
        for id in &merged {
            let moved = self.members.remove(id).unwrap_or_default();
            moved.iter().for_each(|number| self.nodes[number - self.first].pathway = kept);
            self.members.entry(kept).or_default().extend(moved);
        }
        (Some(kept), merged)
    }

    fn remember(&mut self, node: Node) {
        let number = self.first + self.nodes.len();
        for &key in &node.keys {
            let holders = self.holders.entry(key).or_default();
            if holders.len()
                >= if matches!(key, Key::Child(_)) { MAX_CHILDREN } else { MAX_HOLDERS }
            {
                holders.remove(0);
            }
            holders.push(number);
        }
        self.members.entry(node.pathway).or_default().insert(number);
        self.nodes.push_back(node);
    }

    fn forget_old(&mut self, now: BootTime) {
        loop {
            let is_full = self.nodes.len() >= self.limits.steps
                || self.texts.fingerprints() > self.limits.fingerprints;
            let is_idle = |node: &Node| now - node.answered > self.limits.idle;
            let Some(node) = self.nodes.pop_front_if(|node| is_full || is_idle(node)) else {
                return;
            };
            self.evicted += u64::from(!is_idle(&node));
            for key in node.keys {
                if let Key::Text(_, text) = key {
                    self.texts.remove(text);
                }
                let holders = self.holders.entry(key).or_default();
                holders.retain(|&number| number != self.first);
                if holders.is_empty() {
                    self.holders.remove(&key);
                }
            }
            let members = self.members.entry(node.pathway).or_default();
            members.remove(&self.first);
            if members.is_empty() {
                self.members.remove(&node.pathway);
            }
            self.first += 1;
        }
    }

    fn node(&self, number: usize) -> &Node {
        &self.nodes[number - self.first]
    }
}

fn is_poll(step: &Step, response_id: &str) -> bool {
    step.http
        .as_ref()
        .and_then(|http| http.path.as_ref())
        .is_some_and(|path| path.ends_with(response_id))
}

fn fingerprints<'a>(messages: impl IntoIterator<Item = &'a Message>) -> FxHashSet<u64> {
    let mut all = FxHashSet::default();
    for message in messages {
        let arguments = message.tool_calls.iter().flat_map(|call| strings(&call.arguments));
        for text in arguments.chain([message.content.as_str()]) {
            all.extend(Words::of(text).fingerprints());
        }
    }
    all
}

/// Every string in a JSON value.
fn strings(value: &serde_json::Value) -> Vec<&str> {
    match value {
        serde_json::Value::String(text) => vec![text],
        serde_json::Value::Array(items) => items.iter().flat_map(strings).collect(),
        serde_json::Value::Object(members) => members.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
