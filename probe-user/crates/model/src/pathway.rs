//! A pathway: the steps of one execution sequence, and the evidence that joins them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::{Anchor, Id, LogLine, Outcome, Raised, Resources, Span, Step};

#[derive(Clone, Debug, Default)]
pub struct Pathway {
    pub id: Id,
    /// The recording in which it began.
    pub run: u64,
    pub host: String,
    /// One anchor dates every step, so that a step of the wall clock cannot reorder them.
    pub anchor: Anchor,
    /// In order of start. Never empty.
    pub steps: Vec<Step>,
    pub edges: Vec<Edge>,
    /// Whether its next step may still be under way.
    pub is_open: bool,
    /// In order of time.
    pub logs: Vec<LogLine>,
    /// Lines of its processes and time that are past the limit on `logs`.
    pub logs_omitted: u64,
    pub resources: Vec<Resources>,
    pub raised: Vec<Raised>,
}

/// What the linker has found out about a pathway.
#[derive(Clone, Debug, Default)]
pub struct Links {
    pub pathway: Id,
    /// Pathways that have turned out to be part of `pathway`.
    pub merged: Vec<Id>,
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
    /// The request extends an earlier request and its answer, or names it.
    Continues,
    /// A call or a command is what a model's tool call asked for.
    ToolCall,
    /// A tool call's id, or a tool's output, comes back in a later request.
    ToolResult,
    /// One step's output appears in another's input.
    Handoff,
    /// Different agents were given one distinctive input, close in time.
    SameTask,
    /// The same request again after a failure.
    Retry,
    /// From the client's view of an exchange to the server's.
    ServedBy,
    /// From a request that was being served, or a command, to a step taken in its course.
    Nested,
    /// Both requests had the same W3C trace id.
    Traceparent,
}

impl Evidence {
    const NAMES: [(Evidence, &str); 9] = [
        (Evidence::Continues, "continues"),
        (Evidence::ToolCall, "tool_call"),
        (Evidence::ToolResult, "tool_result"),
        (Evidence::Handoff, "handoff"),
        (Evidence::SameTask, "same_task"),
        (Evidence::Retry, "retry"),
        (Evidence::ServedBy, "served_by"),
        (Evidence::Nested, "nested"),
        (Evidence::Traceparent, "traceparent"),
    ];

    pub fn name(self) -> &'static str {
        Evidence::NAMES[self as usize].1
    }

    pub fn named(name: &str) -> Option<Evidence> {
        Evidence::NAMES.iter().find(|(_, known)| *known == name).map(|&(evidence, _)| evidence)
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Evidence::Continues => "the later request goes on from the earlier one and its answer",
            Evidence::ToolCall => "the later step is what the model's tool call asked for",
            Evidence::ToolResult => "the tool's result comes back in the later request",
            Evidence::Handoff => "the earlier step's output is in the later one's input",
            Evidence::SameTask => "both were given one distinctive input, close in time",
            Evidence::Retry => "the same request was sent again, after a failure",
            Evidence::ServedBy => "they are the client's and the server's views of one exchange",
            Evidence::Nested => "the inner step was taken in the course of the outer one",
            Evidence::Traceparent => "both requests had the same W3C trace id",
        }
    }

    /// Whether the later step took something from the earlier one's answer.
    pub fn feeds(self) -> bool {
        use Evidence::*;
        matches!(self, Continues | ToolCall | ToolResult | Handoff)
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
        let outcomes: Vec<Outcome> = self.last_steps().map(|step| step.outcome).collect();
        [Outcome::Error, Outcome::Unknown]
            .into_iter()
            .find(|outcome| outcomes.contains(outcome))
            .unwrap_or(Outcome::Ok)
    }

    /// The steps that the sequence did not go on from.
    pub fn last_steps(&self) -> impl Iterator<Item = &Step> {
        // A served request, or a shell, speaks for the steps that were taken in its course.
        let feeding = self.edges.iter().filter_map(|edge| match edge.evidence {
            Evidence::Nested => Some(edge.to),
            evidence => (evidence.feeds() || evidence == Evidence::Retry).then_some(edge.from),
        });
        let feeding: HashSet<Id> = feeding.collect();
        self.exchanges().filter(move |step| !feeding.contains(&step.id))
    }

    /// Each exchange once: the server's view is left out where the client's is there.
    pub fn exchanges(&self) -> impl Iterator<Item = &Step> {
        let served = self.edges.iter().filter(|edge| edge.evidence == Evidence::ServedBy);
        let served: HashSet<Id> = served.map(|edge| edge.to).collect();
        self.steps.iter().filter(move |step| !served.contains(&step.id))
    }
}
