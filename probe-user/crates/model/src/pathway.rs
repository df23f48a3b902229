//! A pathway: the steps of one execution sequence, and the evidence that joins them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::{Anchor, Id, Outcome, Span, Step};

#[derive(Clone, Debug)]
pub struct Pathway {
    pub id: Id,
    pub run: u64,
    pub host: String,
    /// One anchor dates every step, so that a step of the wall clock cannot reorder them.
    pub anchor: Anchor,
    /// In order of start. Never empty.
    pub steps: Vec<Step>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Edge {
    pub from: Id,
    pub to: Id,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The request extends an earlier request and its answer.
    Continues,
    /// An MCP call or a command is what a model's tool call asked for.
    ToolCall,
    /// A tool call's id, or a tool's output, comes back in a later request.
    ToolResult,
    /// One step's output appears in another's input.
    Handoff,
    /// From the client's view of an exchange to the server's.
    ServedBy,
    /// From a shell's command to one that it started.
    Nested,
}

/// A fault on a pathway, placed on a layer of the failure stack.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub step: Id,
    pub layer: u8,
    pub kind: &'static str,
    pub summary: String,
}

impl Evidence {
    pub fn name(self) -> &'static str {
        match self {
            Evidence::Continues => "continues",
            Evidence::ToolCall => "tool_call",
            Evidence::Nested => "nested",
            Evidence::ToolResult => "tool_result",
            Evidence::Handoff => "handoff",
            Evidence::ServedBy => "served_by",
        }
    }

    pub fn named(name: &str) -> Option<Evidence> {
        use Evidence::*;
        [Continues, ToolCall, ToolResult, Handoff, ServedBy, Nested]
            .into_iter()
            .find(|evidence| evidence.name() == name)
    }
}

impl Pathway {
    pub fn span(&self) -> Span {
        let spans = || self.steps.iter().map(|step| step.span);
        Span {
            start: spans().map(|span| span.start).min().unwrap_or_default(),
            end: spans().map(|span| span.end).max().unwrap_or_default(),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.steps.iter().all(Step::is_complete)
    }

    /// The worst outcome among the steps that fed no other. A failure that the sequence went on
    /// from is a finding, not the outcome.
    pub fn outcome(&self) -> Outcome {
        // A shell's own status speaks for the commands that it started.
        let feeding = self.edges.iter().filter_map(|edge| match edge.evidence {
            Evidence::ServedBy => None,
            Evidence::Nested => Some(edge.to),
            _ => Some(edge.from),
        });
        let feeding: HashSet<Id> = feeding.collect();
        let last = self.exchanges().filter(|step| !feeding.contains(&step.id));
        let outcomes: Vec<Outcome> = last.map(|step| step.outcome).collect();
        [Outcome::Error, Outcome::Unknown]
            .into_iter()
            .find(|outcome| outcomes.contains(outcome))
            .unwrap_or(Outcome::Ok)
    }

    /// Each exchange once: the server's view is left out where the client's is there.
    pub fn exchanges(&self) -> impl Iterator<Item = &Step> {
        let served = self.edges.iter().filter(|edge| edge.evidence == Evidence::ServedBy);
        let served: HashSet<Id> = served.map(|edge| edge.to).collect();
        self.steps.iter().filter(move |step| !served.contains(&step.id))
    }
}
