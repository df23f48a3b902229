//! Steps that were given the same distinctive input: `same_task`, and the `handoff` of an answer
//! that is too short or too common to be evidence by itself.
//!
//! Input is distinctive as long as no role has had it in two pathways. A prompt template or a
//! retrieved document stops being so with its second sequence.

use std::{collections::BTreeMap, time::Duration};

use pathprobe_model::{Evidence, Links, Side};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Linker,
    draft::Draft,
    graph::{Key, Node, Number, Tag},
    quotes::QUOTE_WORDS,
    said::Passage,
    texts::Text,
};

/// The longest pause between two steps of one task.
const CLOSE_IN_TIME: Duration = Duration::from_secs(2);
const MIN_SHARED: usize = 3;
/// Steps that each have more fingerprints of their own than this have different tasks.
const MAX_OWN: usize = 12;
/// A common output is taken to be in an input if this many of its fingerprints are.
const MIN_ECHOED: usize = 8;
const MAX_EXAMINED: usize = 16;

/// How much distinctive input a step has in common with some other.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shared {
    pub identifiers: usize,
    pub fingerprints: usize,
}

/// What is looked for.
#[derive(Default)]
pub struct Sought {
    fingerprints: FxHashSet<u64>,
    identifiers: FxHashSet<u64>,
    /// Whether it counts in a step's instructions and tools' results too.
    pub anywhere: bool,
}

impl Sought {
    pub fn in_passages(passages: &[Passage]) -> Sought {
        let parts = || passages.iter().flat_map(|passage| &passage.parts);
        Sought {
            fingerprints: parts().flat_map(|part| part.fingerprints()).collect(),
            identifiers: parts().flat_map(|part| part.identifiers.iter().copied()).collect(),
            anywhere: false,
        }
    }
}

impl Linker {
    pub(super) fn tasks<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Text> {
        node.inputs.iter().take(node.tasks).filter_map(|&key| self.inputs.get(key))
    }

    /// The steps, among those that `counts`, whose input has a distinctive part of `sought`.
    pub(super) fn relatives(
        &self,
        sought: &Sought,
        side: Side,
        counts: impl Fn(&Node) -> bool,
    ) -> BTreeMap<Number, Shared> {
        let mut by_owners: FxHashMap<&[u64], Shared> = FxHashMap::default();
        for owners in sought.fingerprints.iter().filter_map(|&it| self.inputs.owners(it)) {
            by_owners.entry(owners).or_default().fingerprints += 1;
        }
        for owners in sought.identifiers.iter().filter_map(|&it| self.inputs.owners(it)) {
            by_owners.entry(owners).or_default().identifiers += 1;
        }
        let mut relatives: BTreeMap<Number, Shared> = BTreeMap::new();
        for (owners, shared) in by_owners {
            let keys = || owners.iter().map(|&text| Key::new(Tag::Input, side, text));
            if keys().any(|key| self.graph.holders(key).is_some_and(|it| it.is_crowded)) {
                continue;
            }
            let holders = keys().flat_map(|key| self.graph.holding(key));
            let mut holders: Vec<Number> = holders.filter(|&it| counts(&self.graph[it])).collect();
            holders.sort_unstable();
            holders.dedup();
            self.graph.prefer_this_recording(&mut holders);
            if !self.graph.are_one_task(&holders) {
                continue;
            }
            // Agents that work together share instructions and tools' results without sharing a task.
            let is_its_task = |number: &&Number| {
                let node = &self.graph[**number];
                node.inputs.iter().take(node.tasks).any(|text| owners.contains(text))
            };
            for number in holders.iter().filter(|number| sought.anywhere || is_its_task(number)) {
                let total = relatives.entry(*number).or_default();
                total.fingerprints += shared.fingerprints;
                total.identifiers += shared.identifiers;
            }
        }
        relatives
    }

    /// The relatives of a step's task, with the step itself. What some step produced is left out:
    /// that is followed from its producer.
    fn relatives_of(&self, number: Number) -> (Shared, BTreeMap<Number, Shared>) {
        let (node, mut sought) = (&self.graph[number], Sought::default());
        for text in self.tasks(node) {
            sought.fingerprints.extend(text.sample.iter().filter(|&&it| !self.outputs.has(it)));
            sought.identifiers.extend(&text.identifiers);
        }
        let mut relatives = self.relatives(&sought, node.side, |_| true);
        (relatives.remove(&number).unwrap_or_default(), relatives)
    }

    /// Whether what a step shares is too much to have been written twice.
    fn is_telling(&self, node: &Node, shared: Shared) -> bool {
        let words = self.tasks(node).map(|text| text.words(shared.fingerprints)).min().unwrap_or(0);
        shared.fingerprints >= MIN_SHARED && (shared.identifiers > 0 || words >= QUOTE_WORDS)
    }

    /// Links to the steps whose task and whose answer are both in this one's input.
    pub(super) fn link_echoes(&self, draft: &mut Draft, passages: &[Passage]) {
        let (was_anchored, requested) = (draft.is_anchored(), draft.node.requested);
        let relatives = self.relatives(&Sought::in_passages(passages), draft.step.side, |_| true);
        let has_history = passages.iter().any(|passage| passage.role == "assistant");
        let is_possible = |&(number, shared): &(Number, Shared)| {
            let node = &self.graph[number];
            node.answered <= requested
                && !draft.has_source(number)
                && (node.role != draft.node.role || has_history)
                && (!was_anchored || self.is_telling(node, shared))
        };
        let mut possible: Vec<(Number, Shared)> =
            relatives.into_iter().filter(is_possible).collect();
        possible.sort_by_key(|&(number, shared)| std::cmp::Reverse((shared, number)));
        for (number, shared) in possible.into_iter().take(MAX_EXAMINED) {
            let node = &self.graph[number];
            let Some(passage) = passages.iter().rfind(|it| self.holds_output(node, it)) else {
                continue;
            };
            let (own, _) = self.relatives_of(number);
            let is_whole = |text: &Text| {
                passages
                    .iter()
                    .any(|it| text.present_in(&it.fingerprints).count() == text.sample.len())
            };
            let has_most =
                shared.fingerprints >= MIN_SHARED && shared.fingerprints * 2 >= own.fingerprints;
            let has_task = shared.identifiers >= own.identifiers
                && (shared.identifiers > 0 || has_most || self.tasks(node).all(is_whole));
            if has_task && !draft.is_joined(&self.graph, number) {
                let evidence = match passage.role {
                    "assistant" if node.role == draft.node.role => Evidence::Continues,
                    "tool" => Evidence::ToolResult,
                    _ => Evidence::Handoff,
                };
                draft.add_source(number, evidence);
            }
        }
    }

    /// A history may be trimmed to an ending that many have, such as "Thanks" and "OK". What else is
    /// distinctive in the input, such as a name in the instructions, can then tell whose it is.
    pub(super) fn link_ending(&self, draft: &mut Draft, passages: &[Passage]) {
        if draft.follows.is_none() || draft.is_anchored() {
            return;
        }
        let sought = Sought { anywhere: true, ..Sought::in_passages(passages) };
        let relatives = self.relatives(&sought, draft.step.side, |_| true).into_keys();
        let is_before = |&it: &Number| {
            self.graph[it].ending == draft.follows
                && self.graph[it].answered <= draft.node.requested
        };
        if let Some(number) = self.graph.agreed(relatives.filter(is_before)) {
            draft.add_source(number, Evidence::Continues);
        }
    }

    fn holds_output(&self, node: &Node, passage: &Passage) -> bool {
        let mut outputs = node.outputs.iter().filter_map(|&key| self.outputs.get(key));
        // Instructions name the tools and the answers that are expected.
        (passage.role != "system" && node.briefs.iter().any(|brief| passage.has_words(brief)))
            || outputs.any(|text| text.present_in(&passage.fingerprints).count() >= MIN_ECHOED)
    }

    /// Joins a step to the others that were given its task, now that they have had time to end.
    pub(super) fn link_same_task(&mut self, number: Number) -> Vec<Links> {
        if !self.graph.range().contains(&number) || self.graph[number].tasks == 0 {
            return Vec::new();
        }
        let (own, relatives) = self.relatives_of(number);
        let mut links = Vec::new();
        for (other, shared) in relatives {
            let (node, other_node) = (&self.graph[number], &self.graph[other]);
            let (first, second) = if other_node.requested <= node.requested {
                (other, number)
            } else {
                (number, other)
            };
            if self.graph.together(number, other)
                || other_node.is_restored
                || self.graph[second].span.start - self.graph[first].span.end > CLOSE_IN_TIME
                || !self.is_telling(node, shared)
            {
                continue;
            }
            let (theirs, their_relatives) = self.relatives_of(other);
            let back = their_relatives.get(&number).copied().unwrap_or_default();
            let is_covered = |own: Shared, shared: Shared| {
                own.identifiers <= shared.identifiers
                    && own.fingerprints <= shared.fingerprints + MAX_OWN
            };
            if is_covered(own, shared)
                || (back.fingerprints >= MIN_SHARED && is_covered(theirs, back))
            {
                links.push(self.link_late(first, second, Evidence::SameTask));
            }
        }
        links
    }
}
