//! Joins each step to the others that it has evidence of. Each kind of evidence has a file here.

mod draft;
mod graph;
mod history;
mod memo;
mod nesting;
mod quotes;
mod request;
mod retries;
mod said;
mod tasks;
mod texts;
mod tools;
mod traces;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use pathprobe_model::{BootTime, Edge, Evidence, Id, Links, Observed, Side};

use self::{
    draft::Draft,
    graph::{Graph, Number, Tag},
    quotes::{Claim, Quotes, Use},
    texts::Texts,
};
pub use self::{request::identity as request_identity, traces::context as trace_context};
use crate::digest;

/// How long doubtful evidence is held back, so that the other users of its text can show themselves.
const DELAY: Duration = Duration::from_secs(5);
/// Claims on one text beyond this many are dropped: it is boilerplate long before.
const MAX_CLAIMS: usize = 1024;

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

#[derive(Default)]
pub struct Linker {
    limits: Limits,
    graph: Graph,
    inputs: Texts,
    outputs: Texts,
    /// The oldest step that still has its texts.
    first_with_texts: Number,
    /// The first step that has not been tried for `same_task`.
    first_untried: Number,
    /// By output and part, each with the step that made it.
    claims: BTreeMap<(Number, u64), Vec<(Number, Claim)>>,
    /// Each claim's time, its place in `claims`, and how many were there with it.
    claim_times: VecDeque<(BootTime, (Number, u64), usize)>,
    latest_uses: Vec<(Number, Use)>,
    latest_asker: Option<Number>,
    /// Links that were not made because the evidence fitted more than one pathway.
    pub ambiguous: u64,
    /// Steps that were forgotten early, or whose texts were, to stay within the limits.
    pub evicted: u64,
}

impl Linker {
    pub fn new(limits: Limits) -> Linker {
        Linker { limits, ..Linker::default() }
    }

    /// Steps must come in the order in which they ended.
    pub fn link(&mut self, observed: &Observed) -> Links {
        let Observed { step, clues } = observed;
        self.forget_old(step.span.end);
        let (mut draft, mut quotes) = (Draft::new(observed), Quotes::default());
        nesting::link_views(&self.graph, &mut draft);
        self.link_served(&mut draft);
        // Where both ends are in scope, the client's view carries the links of the exchange.
        if step.side == Side::Client || clues.exchange.is_none() {
            quotes = self.link_content(&mut draft);
        } else if let Some([_, span]) = traces::hashes(clues) {
            draft.hold(Tag::TraceSpan, span);
        }
        nesting::link_command(&self.graph, &mut draft);
        draft.hold(Tag::Process, draft.node.pid.into());
        if clues.serves_one {
            draft.hold(Tag::Serving, draft.node.pid.into());
        }
        self.commit(draft, quotes)
    }

    /// The agent whose tool call the step that was linked last carried out.
    pub fn asker(&self) -> Option<&str> {
        self.latest_asker.map(|asker| self.graph[asker].agent.as_str())
    }

    /// The links that were held back and are due by `now`. The end of time gives them all.
    pub fn advance(&mut self, now: BootTime) -> Vec<Links> {
        let mut links = Vec::new();
        while let Some((_, place, count)) =
            self.claim_times.pop_front_if(|(time, ..)| *time + DELAY <= now)
        {
            // While claims keep coming, the last of them stands for all.
            if self.claims.get(&place).is_some_and(|claims| claims.len() == count) {
                let claims = self.claims.remove(&place).unwrap_or_default();
                links.extend(self.judge_claims(&claims));
            }
        }
        self.first_untried = self.first_untried.max(self.graph.range().start);
        while let Some(number) =
            Some(self.first_untried).filter(|it| self.graph.range().contains(it))
            && self.graph[number].span.end + DELAY <= now
        {
            self.first_untried += 1;
            if !self.graph[number].is_restored {
                links.extend(self.link_same_task(number));
            }
        }
        links
    }

    /// The surest evidence comes first, as it decides between the candidates of the rest.
    fn link_content(&mut self, draft: &mut Draft) -> Quotes {
        history::link_by_names(&self.graph, draft);
        let input = draft.step.llm.as_ref().map(|llm| llm.input.as_deref().unwrap_or_default());
        let fresh = input.map_or(0, |input| history::link(&self.graph, draft, input));
        tools::link(&mut self.graph, draft);
        draft.settle_doubts(&self.graph, false);

        let passages = said::passages(draft, fresh);
        let quotes = self.link_quotes(draft, &passages);
        self.link_ending(draft, &passages);
        self.link_echoes(draft, &passages);
        traces::link(&self.graph, draft);
        let doubts = draft.settle_doubts(&self.graph, true);
        retries::link(&mut self.graph, draft);
        if !draft.is_anchored() {
            self.ambiguous += doubts.min(1);
        }

        tools::bring_back(&mut self.graph, draft);
        tools::offer(draft);
        self.index(draft, &passages);
        quotes
    }

    fn commit(&mut self, draft: Draft, quotes: Quotes) -> Links {
        let own = Id(digest([&draft.step.id.0.to_le_bytes()[..]]));
        let (pathway, merged) = self.graph.merge(draft.neighbours()).unwrap_or((own, Vec::new()));
        let Draft { mut node, sources, targets, settled, .. } = draft;
        node.pathway = pathway;
        node.is_nested = sources.iter().any(|&(_, evidence)| evidence == Evidence::Nested);

        let used = |source| Use {
            role: node.role,
            part: quotes.parts.get(&source).copied(),
            time: node.requested,
        };
        let feeding = sources.iter().filter(|(_, evidence)| evidence.feeds());
        self.latest_uses = feeding.map(|&(source, _)| (source, used(source))).collect();
        for &(source, used) in &self.latest_uses {
            quotes::note_use(&mut self.graph[source], used);
        }
        self.latest_asker = sources.iter().find(|it| it.1 == Evidence::ToolCall).map(|it| it.0);
        for &(target, evidence) in &targets {
            self.graph[target].is_nested |= evidence == Evidence::Nested;
            // What an agent serves is written for the request, as a model's answer is.
            let holds_model = self.graph[target].is_generated
                && matches!(evidence, Evidence::Nested | Evidence::ServedBy);
            node.is_generated |= holds_model;
        }
        for &(source, _) in sources.iter().filter(|it| it.1 == Evidence::ServedBy) {
            self.graph[source].is_generated |= node.is_generated;
        }

        let (ended, number) = (node.span.end, self.graph.add(node));
        for claim in quotes
            .claims
            .into_iter()
            .filter(|it| sources.iter().all(|source| source.0 != it.source))
        {
            let place = (claim.source, claim.part);
            let claims = self.claims.entry(place).or_default();
            if claims.len() < MAX_CLAIMS && claims.last().is_none_or(|last| last.0 != number) {
                claims.push((number, claim));
                self.claim_times.push_back((ended, place, claims.len()));
            }
        }
        let edges = sources.into_iter().map(|(source, evidence)| (source, number, evidence));
        let edges =
            edges.chain(targets.into_iter().map(|(target, evidence)| (number, target, evidence)));
        let edges = edges.chain(settled).map(|(from, to, evidence)| self.edge(from, to, evidence));
        Links { pathway, merged, edges: edges.collect() }
    }

    fn link_late(&mut self, from: Number, to: Number, evidence: Evidence) -> Links {
        let (pathway, merged) = self.graph.merge([from, to]).unwrap_or_default();
        Links { pathway, merged, edges: vec![self.edge(from, to, evidence)] }
    }

    fn edge(&self, from: Number, to: Number, evidence: Evidence) -> Edge {
        Edge { from: self.graph[from].step, to: self.graph[to].step, evidence }
    }

    /// A step's texts take the most room, so they go first. Its other keys still work then.
    fn forget_old(&mut self, now: BootTime) {
        while self.inputs.size() + self.outputs.size() > self.limits.fingerprints
            && self.graph.range().contains(&self.first_with_texts)
        {
            self.evicted += u64::from(self.forget_texts());
        }
        while let Some(oldest) = self.graph.range().next() {
            let is_idle = now - self.graph[oldest].answered > self.limits.idle;
            if !is_idle && self.graph.len() < self.limits.steps {
                return;
            }
            self.evicted += u64::from(!is_idle && !self.graph[oldest].is_restored);
            if self.first_with_texts == oldest {
                self.forget_texts();
            }
            self.graph.forget_oldest();
        }
    }

    /// Returns whether they were of this recording.
    fn forget_texts(&mut self) -> bool {
        let node = &mut self.graph[self.first_with_texts];
        std::mem::take(&mut node.inputs).into_iter().for_each(|key| self.inputs.remove(key));
        std::mem::take(&mut node.outputs).into_iter().for_each(|key| self.outputs.remove(key));
        self.first_with_texts += 1;
        !node.is_restored
    }
}
