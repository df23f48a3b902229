//! Splits a pathway's graph into chains of agents.
//!
//! An agent's tool loop or conversation is one stage. A link that a longer route implies is left
//! out, so an agent that is given both of the earlier answers still ends the chain a>b>c.

use std::collections::{BTreeMap, HashMap};

use pathprobe_model::{Evidence, Outcome, Pathway, Step};

/// Fan-in multiplies chains. No step ends more than this many.
const MAX_CHAINS: usize = 64;

#[derive(Clone, PartialEq)]
pub struct Chain<'a> {
    pub agents: Vec<&'a str>,
    /// Whether every call succeeded on the wire. `None` if none failed and one was not seen whole.
    pub succeeded: Option<bool>,
    /// Links whose receiving call succeeded, and links whose receiving call has a known result.
    pub handoffs: (u64, u64),
}

/// A model call, and the chains that end with it.
pub struct Ending<'a> {
    pub step: &'a Step,
    pub chains: Vec<Chain<'a>>,
    /// Whether it fed no other model call.
    pub is_last: bool,
}

pub fn endings(pathway: &Pathway) -> Vec<Ending<'_>> {
    // A source has answered before its consumer has, so this order is topological.
    let mut steps: Vec<&Step> = pathway.exchanges().collect();
    steps.sort_by_key(|step| step.span.end);
    let positions: HashMap<_, usize> =
        steps.iter().enumerate().map(|(position, step)| (step.id, position)).collect();
    // Each source, and whether the only evidence is a handoff.
    let mut sources: Vec<BTreeMap<usize, bool>> = vec![BTreeMap::new(); steps.len()];
    for edge in pathway.edges.iter().filter(|edge| edge.evidence.feeds()) {
        if let (Some(&from), Some(&to)) = (positions.get(&edge.from), positions.get(&edge.to))
            && from < to
        {
            *sources[to].entry(from).or_insert(true) &= edge.evidence == Evidence::Handoff;
        }
    }

    let mut endings: Vec<Ending> = Vec::new();
    let mut ancestors: Vec<Vec<u64>> = Vec::new();
    for (position, step) in steps.iter().enumerate() {
        // What passed through a tool came from the calls that fed the tool.
        for (source, is_handoff) in sources[position].clone() {
            if !steps[source].is_generation() {
                sources[position].remove(&source);
                for earlier in sources[source].clone().into_keys() {
                    sources[position].entry(earlier).or_insert(is_handoff);
                }
            }
        }
        let mut reached = vec![0_u64; position.div_ceil(64)];
        let mut chains = Vec::new();
        for (&source, &is_handoff) in sources[position].iter().rev() {
            if !step.is_generation() || reached[source / 64] >> (source % 64) & 1 == 1 {
                continue;
            }
            reached[source / 64] |= 1 << (source % 64);
            reached.iter_mut().zip(&ancestors[source]).for_each(|(word, more)| *word |= more);
            endings[source].is_last = false;
            let is_new_stage = is_handoff || steps[source].agent != step.agent;
            for chain in
                endings[source].chains.iter().map(|chain| chain.extended(step, is_new_stage))
            {
                // Parallel calls of one agent make one run of the pipeline, not several.
                if chains.len() < MAX_CHAINS && !chains.contains(&chain) {
                    chains.push(chain);
                }
            }
        }
        if chains.is_empty() {
            chains.push(Chain {
                agents: vec![&step.agent],
                succeeded: succeeded(step),
                handoffs: (0, 0),
            });
        }
        ancestors.push(reached);
        endings.push(Ending { step, chains, is_last: true });
    }
    endings.retain(|ending| ending.step.is_generation());
    endings
}

impl<'a> Chain<'a> {
    fn extended(&self, step: &'a Step, is_new_stage: bool) -> Chain<'a> {
        let (mut chain, result) = (self.clone(), succeeded(step));
        if is_new_stage {
            chain.agents.push(&step.agent);
            chain.handoffs.0 += u64::from(result == Some(true));
            chain.handoffs.1 += u64::from(result.is_some());
        }
        chain.succeeded = match (self.succeeded, result) {
            (Some(false), _) | (_, Some(false)) => Some(false),
            (before, now) => before.and(now),
        };
        chain
    }
}

/// Wire success: no HTTP or stream error, and no truncation.
fn succeeded(step: &Step) -> Option<bool> {
    match step.outcome {
        Outcome::Ok => Some(!step.llm.as_ref().is_some_and(|llm| llm.hit_token_limit())),
        Outcome::Error => Some(false),
        Outcome::Unknown => None,
    }
}
