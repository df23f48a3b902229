//! The recent steps: which pathway each is in, and the keys by which each can be found.

use std::collections::{BTreeSet, VecDeque};

use pathprobe_model::{BootTime, Id, Side, Span};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{quotes::Use, tools::Values, traces::Progress};
use crate::words::mix;

/// A step's place in the order of linking.
pub type Number = usize;

/// What later steps need to know of a step. It holds hashes, and no text that was said.
#[derive(Default, Serialize, Deserialize)]
pub struct Node {
    pub step: Id,
    pub agent: String,
    /// The agent and the kind of call. One sequence seldom has a role twice without a link.
    pub role: u64,
    /// The host and the model that it asked.
    pub endpoint: u64,
    pub pid: u32,
    pub side: Side,
    pub span: Span,
    pub requested: BootTime,
    pub answered: BootTime,
    /// Whether its output was written for it, and not looked up.
    pub is_generated: bool,
    /// Whether a tool call asked for it.
    pub was_asked: bool,
    /// The pid of the command that it is.
    pub command: Option<u32>,
    pub keys: Vec<Key>,
    /// The texts of its new input. The first `tasks` are neither instructions nor tools' results.
    pub inputs: Vec<u64>,
    pub tasks: usize,
    pub outputs: Vec<u64>,
    /// The words of each output that is too short to be found by itself.
    pub briefs: Vec<Vec<u64>>,
    /// The arguments of each tool call that has had no result yet.
    pub calls: Vec<Values>,
    /// A hash of its last input message and its answer.
    pub ending: Option<u64>,
    pub trace: Option<Progress>,
    #[serde(skip)]
    pub pathway: Id,
    #[serde(skip)]
    pub uses: Vec<Use>,
    /// The steps that carried out its tool calls.
    #[serde(skip)]
    pub carriers: Vec<Number>,
    /// The steps that may have asked for it, when there are several.
    #[serde(skip)]
    pub askers: Vec<Number>,
    #[serde(skip)]
    pub is_nested: bool,
    /// Whether it is from an earlier recording.
    #[serde(skip)]
    pub is_restored: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(pub Tag, u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Tag {
    History,
    /// A response, a task or a conversation, by its id.
    Name,
    ToolCall,
    /// A tool call that nothing has carried out yet, whole or by one of its arguments.
    Asked,
    Input,
    Output,
    Exchange,
    /// A command, and those that it started, by its step. Either may end first.
    Command,
    Child,
    Process,
    /// A call that its process made while it served just one request.
    Serving,
    Request,
    Failure,
    Trace,
    TraceSpan,
}

impl Key {
    /// Each side's steps link among themselves, or an exchange that is seen twice would be ambiguous.
    pub fn new(tag: Tag, side: Side, hash: u64) -> Key {
        Key(tag, mix(side as u64 + 1, hash))
    }

    /// How many of the latest steps with this key are remembered.
    fn room(self) -> usize {
        if matches!(self.0, Tag::Child | Tag::Process | Tag::Serving) { 4096 } else { 32 }
    }
}

/// The steps that have one key, oldest first.
#[derive(Clone, Default)]
pub struct Holders {
    pub numbers: SmallVec<[Number; 1]>,
    /// Whether one that could still be meant has been dropped for want of room.
    pub is_crowded: bool,
}

#[derive(Default)]
pub struct Graph {
    nodes: VecDeque<Node>,
    first: Number,
    holders: FxHashMap<Key, Holders>,
    members: FxHashMap<Id, BTreeSet<Number>>,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn range(&self) -> std::ops::Range<Number> {
        self.first..self.first + self.nodes.len()
    }

    pub fn holders(&self, key: Key) -> Option<&Holders> {
        self.holders.get(&key)
    }

    pub fn holding(&self, key: Key) -> impl DoubleEndedIterator<Item = Number> {
        self.holders(key).into_iter().flat_map(|holders| holders.numbers.iter().copied())
    }

    pub fn members(&self, pathway: Id) -> impl DoubleEndedIterator<Item = Number> {
        self.members.get(&pathway).into_iter().flatten().copied()
    }

    pub fn together(&self, one: Number, other: Number) -> bool {
        self[one].pathway == self[other].pathway
    }

    /// The latest of `numbers`, if they are all in one pathway.
    pub fn agreed(&self, numbers: impl IntoIterator<Item = Number>) -> Option<Number> {
        let mut numbers = numbers.into_iter();
        let first = numbers.next()?;
        numbers.try_fold(first, |latest, next| self.together(first, next).then(|| latest.max(next)))
    }

    /// An earlier recording of the same program would make everything ambiguous.
    pub fn prefer_this_recording(&self, numbers: &mut Vec<Number>) {
        if numbers.iter().any(|&number| !self[number].is_restored) {
            numbers.retain(|&number| !self[number].is_restored);
        }
    }

    /// Whether no role is among `numbers` in two pathways. What they share is then one task's.
    pub fn are_one_task(&self, numbers: &[Number]) -> bool {
        let mut seen = FxHashMap::default();
        let mut nodes = numbers.iter().map(|&number| &self[number]);
        nodes.all(|node| *seen.entry(node.role).or_insert(node.pathway) == node.pathway)
    }

    /// Makes one pathway of those of `numbers`. Returns the largest's id, and the others'.
    pub fn merge(&mut self, numbers: impl IntoIterator<Item = Number>) -> Option<(Id, Vec<Id>)> {
        let pathways: BTreeSet<Id> = numbers.into_iter().map(|it| self[it].pathway).collect();
        let &kept = pathways.iter().max_by_key(|id| self.members[id].len())?;
        let merged: Vec<Id> = pathways.into_iter().filter(|&id| id != kept).collect();
        for id in &merged {
            let moved = self.members.remove(id).unwrap_or_default();
            moved.iter().for_each(|&number| self[number].pathway = kept);
            self.members.entry(kept).or_default().extend(moved);
        }
        Some((kept, merged))
    }

    pub fn add(&mut self, node: Node) -> Number {
        let number = self.range().end;
        for &key in &node.keys {
            let holders = self.holders.entry(key).or_default();
            if holders.numbers.len() >= key.room() {
                let is_spent = |&held: &Number| {
                    self.nodes.get(held - self.first).is_some_and(|held| {
                        held.is_restored
                            || held.pathway == node.pathway
                            || (key.0 != Tag::Input && !held.uses.is_empty())
                    })
                };
                let spent = holders.numbers.iter().take(32).position(is_spent);
                holders.is_crowded |= spent.is_none();
                holders.numbers.remove(spent.unwrap_or(0));
            }
            holders.numbers.push(number);
        }
        self.members.entry(node.pathway).or_default().insert(number);
        self.nodes.push_back(node);
        number
    }

    /// Takes `key` from a step, once.
    pub fn release(&mut self, key: Key, number: Number) {
        let Some(holders) = self.holders.get_mut(&key) else { return };
        if let Ok(position) = holders.numbers.binary_search(&number) {
            holders.numbers.remove(position);
        }
        if holders.numbers.is_empty() {
            self.holders.remove(&key);
        }
    }

    pub fn forget_oldest(&mut self) {
        let Some(node) = self.nodes.pop_front() else { return };
        node.keys.iter().for_each(|&key| self.release(key, self.first));
        let members = self.members.entry(node.pathway).or_default();
        members.remove(&self.first);
        if members.is_empty() {
            self.members.remove(&node.pathway);
        }
        self.first += 1;
    }
}

impl std::ops::Index<Number> for Graph {
    type Output = Node;

    fn index(&self, number: Number) -> &Node {
        &self.nodes[number - self.first]
    }
}

impl std::ops::IndexMut<Number> for Graph {
    fn index_mut(&mut self, number: Number) -> &mut Node {
        &mut self.nodes[number - self.first]
    }
}
