//! Splits a pathway's graph into chains of agents.
//!
//! An agent's tool loop or conversation is one stage. A link that a longer route implies is left
//! out, so an agent that is given both of the earlier answers still ends the chain a>b>c.

use std::{collections::BTreeMap, time::Duration};

use pathprobe_model::{Brief, Evidence, Outcome, Sketch, milliseconds};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Cost;

/// Fan-in multiplies chains. No step ends more than this many.
const MAX_CHAINS: usize = 64;

pub struct Graph<'a> {
    /// Each exchange once, sources first.
    pub nodes: Vec<Node<'a>>,
    /// A number for each sequence of agents: by the sequence before, and the agent that follows.
    routes: FxHashMap<(Option<usize>, &'a str), usize>,
}

pub struct Node<'a> {
    pub step: &'a Brief,
    /// The chains that end here. Only a model call has any.
    pub chains: Vec<End>,
    /// Whether it fed no other model call.
    pub is_last: bool,
    pub is_retried: bool,
    /// A bit for each earlier call that it draws on.
    ancestors: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct End {
    route: usize,
    /// The node and the chain that end the stage before.
    pub previous: Option<(usize, usize)>,
    /// Whether every call succeeded on the wire. `None` if none failed and one was not seen whole.
    pub succeeded: Option<bool>,
    pub handoffs: (u64, u64),
}

impl<'a> Graph<'a> {
    pub fn of(sketch: &'a Sketch) -> Graph<'a> {
        let of_kind = |kind| sketch.edges.iter().filter(move |edge| edge.evidence == kind);
        let served: FxHashSet<_> = of_kind(Evidence::ServedBy).map(|edge| edge.to).collect();
        let retried: FxHashSet<_> = of_kind(Evidence::Retry).map(|edge| edge.from).collect();
        let mut steps: Vec<&Brief> =
            sketch.steps.iter().filter(|it| !served.contains(&it.id)).collect();
        // A source has answered before its consumer has, so this order is topological.
        steps.sort_by_key(|step| (step.span.end, step.span.start, step.id));
        let places: FxHashMap<_, usize> =
            steps.iter().zip(0..).map(|(step, place)| (step.id, place)).collect();
        // Each source, and whether the only evidence is a handoff.
        let mut sources: Vec<BTreeMap<usize, bool>> = vec![BTreeMap::new(); steps.len()];
        let mut tool_failed = vec![false; steps.len()];
        for edge in sketch.edges.iter().filter(|edge| edge.evidence.feeds()) {
            if let (Some(&from), Some(&to)) = (places.get(&edge.from), places.get(&edge.to))
                && from < to
            {
                *sources[to].entry(from).or_insert(true) &= edge.evidence == Evidence::Handoff;
                let has_failed = steps[to].outcome == Outcome::Error && !retried.contains(&edge.to);
                tool_failed[from] |= edge.evidence == Evidence::ToolCall && has_failed;
            }
        }

        let mut graph =
            Graph { nodes: Vec::with_capacity(steps.len()), routes: FxHashMap::default() };
        for (place, &step) in steps.iter().enumerate() {
            // What passed through a tool came from the calls that fed the tool.
            for (source, is_handoff) in sources[place].clone() {
                if steps[source].call.is_none() {
                    sources[place].remove(&source);
                    for earlier in sources[source].clone().into_keys() {
                        sources[place].entry(earlier).or_insert(is_handoff);
                    }
                }
            }
            let is_retried = retried.contains(&step.id);
            let mut node =
                Node { step, chains: Vec::new(), is_last: true, is_retried, ancestors: Vec::new() };
            if step.call.is_some() {
                graph.extend_chains(&mut node, &sources[place], tool_failed[place]);
            }
            graph.nodes.push(node);
        }
        graph
    }

    fn extend_chains(
        &mut self,
        node: &mut Node<'a>,
        sources: &BTreeMap<usize, bool>,
        tool_failed: bool,
    ) {
        let (step, answered) = (node.step, succeeded(node.step));
        let result = if tool_failed { Some(false) } else { answered };
        let mut route = |before| {
            let next = self.routes.len();
            *self.routes.entry((before, &step.agent)).or_insert(next)
        };
        node.ancestors = vec![0; sources.keys().next_back().map_or(0, |last| last / 64 + 1)];
        for (&place, &is_handoff) in sources.iter().rev() {
            if node.has_ancestor(place) {
                continue;
            }
            let source = &mut self.nodes[place];
            source.is_last = false;
            node.ancestors[place / 64] |= 1 << (place % 64);
            node.ancestors.iter_mut().zip(&source.ancestors).for_each(|(word, more)| *word |= more);
            for (number, mut end) in source.chains.iter().copied().enumerate() {
                if is_handoff || source.step.agent != step.agent {
                    (end.route, end.previous) = (route(Some(end.route)), Some((place, number)));
                    end.handoffs.0 += u64::from(answered == Some(true));
                    end.handoffs.1 += u64::from(answered.is_some());
                }
                end.succeeded = both(end.succeeded, result);
                // Parallel calls of one agent make one run of the pipeline, not several.
                let has_room = node.chains.len() < MAX_CHAINS;
                match node.chains.iter_mut().find(|known| known.route == end.route) {
                    Some(known) => known.succeeded = both(known.succeeded, end.succeeded),
                    None if has_room => node.chains.push(end),
                    None => {}
                }
            }
        }
        if node.chains.is_empty() {
            node.chains.push(End {
                route: route(None),
                previous: None,
                succeeded: result,
                handoffs: (0, 0),
            });
        }
    }

    /// The node of each stage's last call, first stage first.
    pub fn stages(&self, place: usize, chain: usize) -> Vec<usize> {
        let before = |&(place, chain): &(usize, usize)| self.nodes[place].chains[chain].previous;
        let mut stages: Vec<usize> =
            std::iter::successors(Some((place, chain)), before).map(|it| it.0).collect();
        stages.reverse();
        stages
    }

    /// Of a call and all the calls that it draws on.
    pub fn cost(&self, place: usize) -> Cost {
        let node = &self.nodes[place];
        let places = (0..place).filter(|&earlier| node.has_ancestor(earlier)).chain([place]);
        let steps = || places.clone().map(|place| self.nodes[place].step);
        // A trial's run may wait between its calls, for a rate limit or to be resumed.
        let latency: Duration = match node.step.call.as_ref().and_then(|call| call.trial) {
            Some(_) => steps().map(|step| step.span.duration()).sum(),
            None => {
                node.step.span.end - steps().map(|step| step.span.start).min().unwrap_or_default()
            }
        };
        let add = |sum: u64, step: &Brief| Some(sum.saturating_add(step.call.as_ref()?.tokens?));
        Cost { tokens: steps().try_fold(0, add), latency_ms: Some(milliseconds(latency)) }
    }
}

impl Node<'_> {
    fn has_ancestor(&self, place: usize) -> bool {
        self.ancestors.get(place / 64).is_some_and(|word| word >> (place % 64) & 1 == 1)
    }
}

fn both(a: Option<bool>, b: Option<bool>) -> Option<bool> {
    if a == Some(false) || b == Some(false) { Some(false) } else { a.and(b) }
}

/// Wire success: no HTTP or stream error, and no truncation.
fn succeeded(step: &Brief) -> Option<bool> {
    match step.outcome {
        Outcome::Ok => Some(!step.call.as_ref().is_some_and(|call| call.hit_token_limit)),
        Outcome::Error => Some(false),
        Outcome::Unknown => None,
    }
}
