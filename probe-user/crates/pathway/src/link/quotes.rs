//! `handoff`: an earlier step's output in this one's input.
//!
//! Text that many sequences share is no evidence, but its first few users look like any others. So
//! a doubtful use is held back as a claim, and judged once the other users have shown themselves.

use std::time::Duration;

use pathprobe_model::{BootTime, Evidence, Links};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{
    Linker,
    draft::{Candidates, Draft},
    graph::{Key, Node, Number, Tag},
    said::Passage,
    texts::{Fingerprints, Text},
};

/// A part of an output counts if it has about this many words of its own,
pub const QUOTE_WORDS: usize = 21;
/// or this many, and half of the whole.
const HALF_WORDS: usize = 8;
/// In a sampled output one match stands for many words, so a few are always required.
const MIN_MATCHES: usize = 3;
/// One agent may be given an answer this many times, this close together. More is boilerplate.
const MAX_FAN_OUT: usize = 16;
const FAN_OUT_TIME: Duration = Duration::from_secs(5);
const MAX_USES: usize = 64;

/// That a step has fed another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Use {
    pub role: u64,
    /// Which part of its output, if it was found by its text.
    pub part: Option<u64>,
    pub time: BootTime,
}

/// A use that is still to be judged.
#[derive(Clone, Copy)]
pub struct Claim {
    pub source: Number,
    pub part: u64,
    pub evidence: Evidence,
    /// Whether it counts only if other evidence turns out to join the two.
    pub is_weak: bool,
}

/// What was found of one step's quotes.
#[derive(Default)]
pub struct Quotes {
    pub parts: FxHashMap<Number, u64>,
    pub claims: Vec<Claim>,
}

impl Linker {
    /// The outputs that appear, whole or in a large part, in a text with these fingerprints.
    /// Words that outputs of different pathways share do not count.
    pub(super) fn quoted_in(
        &self,
        input: &Fingerprints,
        side: pathprobe_model::Side,
    ) -> Vec<&Text> {
        let mut shared: FxHashMap<&[u64], Vec<u64>> = FxHashMap::default();
        for &fingerprint in input {
            self.outputs
                .owners(fingerprint)
                .into_iter()
                .for_each(|owners| shared.entry(owners).or_default().push(fingerprint));
        }
        let (mut telling, mut texts) = (Fingerprints::default(), FxHashSet::default());
        for (owners, fingerprints) in shared {
            let holding = |&text: &u64| self.graph.holding(Key::new(Tag::Output, side, text));
            let mut producers = owners.iter().flat_map(holding).collect();
            self.graph.prefer_this_recording(&mut producers);
            let is_theirs = |text: &u64| holding(text).any(|it| producers.contains(&it));
            let owners: Vec<u64> = owners.iter().copied().filter(is_theirs).collect();
            if owners.len() == 1 || self.graph.agreed(producers.iter().copied()).is_some() {
                telling.extend(fingerprints);
                texts.extend(owners);
            }
        }
        let appearing = texts.into_iter().filter_map(|key| {
            let text = self.outputs.get(key)?;
            let count = |part: &[u64]| part.iter().filter(|it| telling.contains(it)).count();
            let (present, own) = (text.present_in(input).count(), count(&text.sample[..text.own]));
            let is_whole =
                present == text.sample.len() && count(&text.sample[..text.own + text.borrowed]) > 0;
            let words = text.words(own);
            let is_large =
                words >= QUOTE_WORDS || (words >= HALF_WORDS && present * 2 >= text.sample.len());
            // A filled-in template has few words of its own.
            let is_most =
                present * 4 >= text.sample.len() * 3 && text.words(present) >= QUOTE_WORDS;
            (is_whole || (is_large && own >= MIN_MATCHES) || (is_most && own > 0)).then_some(text)
        });
        let mut found: Vec<&Text> = appearing.collect();
        found.sort_unstable_by_key(|text| text.key);
        found
    }

    pub(super) fn link_quotes(&mut self, draft: &mut Draft, passages: &[Passage]) -> Quotes {
        let mut found = Vec::new();
        for passage in passages {
            for text in self.quoted_in(&passage.fingerprints, draft.step.side) {
                let part = text.present_in(&passage.fingerprints).min().unwrap_or_default();
                found.push((passage, part, draft.candidates(&self.graph, Tag::Output, text.key)));
            }
        }
        // What is sure comes first, as it may decide the rest.
        found.sort_by_key(|(_, _, candidates)| candidates.only(&self.graph).is_none());
        let mut quotes = Quotes::default();
        for (passage, part, mut candidates) in found {
            let is_confirmed = |it: Number| self.is_confirmed(draft, it, passage, passages);
            self.narrow(&mut candidates, is_confirmed);
            let Some(source) = draft.choose(&self.graph, &candidates) else {
                self.ambiguous += u64::from(!candidates.numbers.is_empty() && !draft.is_anchored());
                continue;
            };
            let node = &self.graph[source];
            let evidence = match passage.role {
                "tool" => Evidence::ToolResult,
                "assistant" if node.role == draft.node.role => Evidence::Continues,
                _ => Evidence::Handoff,
            };
            let earlier = || node.uses.iter().filter(|used| used.part.is_none_or(|it| it == part));
            let (is_used, is_used_alike) =
                (earlier().next().is_some(), earlier().any(|it| it.role == draft.node.role));
            let is_in_instructions = passage.role == "system" && is_used;
            let is_sure = draft.is_joined(&self.graph, source)
                || (!is_used_alike
                    && !is_in_instructions
                    && (node.is_generated || is_confirmed(source)));
            if !is_sure {
                let is_weak = is_in_instructions || (node.was_asked && draft.is_anchored());
                quotes.claims.push(Claim { source, part, evidence, is_weak });
            } else if !draft.has_source(source) {
                let asker = node.askers.iter().find(|&&asker| draft.has_source(asker));
                draft.settled.extend(asker.map(|&asker| (asker, source, Evidence::ToolCall)));
                draft.add_source(source, evidence);
                quotes.parts.insert(source, part);
            }
        }
        self.drop_inner_sources(draft, &quotes);
        quotes
    }

    fn narrow(&self, candidates: &mut Candidates, is_confirmed: impl Fn(Number) -> bool) {
        let is_likely = |&it: &Number| self.graph[it].is_generated || is_confirmed(it);
        if candidates.numbers.iter().any(is_likely) {
            candidates.numbers.retain(is_likely);
        } else if candidates.only(&self.graph).is_none() {
            candidates.numbers.clear();
        }
    }

    /// Many sequences may look up one document. This says whether `source` looked it up for this one.
    fn is_confirmed(
        &self,
        draft: &Draft,
        source: Number,
        passage: &Passage,
        all: &[Passage],
    ) -> bool {
        let node = &self.graph[source];
        let is_present =
            |fingerprint: &u64| all.iter().any(|it| it.fingerprints.contains(fingerprint));
        let has_request = |text: &Text| {
            let present = text.sample.iter().filter(|it| is_present(it)).count();
            let is_named = !text.identifiers.is_empty() && text.identifiers.iter().all(is_present);
            is_named || (present > 0 && present * 10 >= text.sample.len() * 9)
        };
        draft.is_joined(&self.graph, source)
            || node.askers.iter().any(|&asker| draft.has_source(asker))
            || (passage.role == "tool"
                && !(node.was_asked && draft.is_anchored())
                && node.uses.is_empty())
            || (!node.was_asked && self.tasks(node).any(has_request))
    }

    /// An answer that came through another agent's server is taken from the call to that server.
    fn drop_inner_sources(&self, draft: &mut Draft, quotes: &Quotes) {
        let is_inner =
            |it: Number| self.graph[it].is_nested && self.graph[it].pid != draft.node.pid;
        let outer: Vec<Number> = draft.neighbours().filter(|&it| !is_inner(it)).collect();
        draft.sources.retain(|&(it, _)| {
            !(is_inner(it)
                && quotes.parts.contains_key(&it)
                && outer.iter().any(|&other| self.graph.together(it, other)))
        });
    }

    /// Judges all the claims on one part of one output. Each comes with the step that made it.
    pub(super) fn judge_claims(&mut self, claims: &[(Number, Claim)]) -> Vec<Links> {
        let live = self.graph.range();
        let Some(&(_, Claim { source, part, .. })) =
            claims.first().filter(|it| live.contains(&it.1.source))
        else {
            return Vec::new();
        };
        let node = &self.graph[source];
        let first_use = node.uses.iter().find(|used| used.part.is_none_or(|it| it == part));
        let apart = claims.iter().filter(|&&(it, _)| !self.graph.together(it, source));
        let roles: Vec<u64> = apart.map(|&(it, _)| self.graph[it].role).collect();
        let are_few = if node.is_generated {
            roles.len() < MAX_FAN_OUT
        } else {
            first_use.is_none() && roles.iter().collect::<FxHashSet<_>>().len() == roles.len()
        };
        let is_timely = |claimant: &Node| {
            first_use.is_none_or(|first| claimant.requested - first.time <= FAN_OUT_TIME)
        };
        let holds = |&&(it, claim): &&(Number, Claim)| {
            self.graph.together(it, source)
                || (are_few && !claim.is_weak && is_timely(&self.graph[it]))
        };
        let held: Vec<(Number, Claim)> = claims.iter().filter(holds).copied().collect();
        let link = |(claimant, claim): (Number, Claim)| {
            let Node { role, requested: time, .. } = self.graph[claimant];
            note_use(&mut self.graph[source], Use { role, part: Some(part), time });
            self.link_late(source, claimant, claim.evidence)
        };
        held.into_iter().map(link).collect()
    }
}

pub fn note_use(node: &mut Node, used: Use) {
    let is_known = node.uses.iter().any(|it| (it.role, it.part) == (used.role, used.part));
    if !is_known && node.uses.len() < MAX_USES {
        node.uses.push(used);
    }
}
