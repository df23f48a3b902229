//! A pathway cut down to what statistics over a whole store need. Its texts stay in the store.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Anchor, Edge, Id, Kind, Outcome, Span};

/// Marks the requests of `pathprobe lab trial`, so that a recording of them can tell their parts.
pub const TRIAL_HEADER: &str = "x-pathprobe-trial";

#[derive(Clone, Debug, Default)]
pub struct Sketch {
    pub id: Id,
    /// The ids of the pathways that were merged into it.
    pub former_ids: Vec<Id>,
    pub anchor: Anchor,
    pub steps: Vec<Brief>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Debug, Default)]
pub struct Brief {
    pub id: Id,
    pub run: u64,
    pub kind: Kind,
    pub agent: String,
    pub span: Span,
    pub outcome: Outcome,
    pub is_complete: bool,
    /// Whether it is a TLS connection that gave no plaintext.
    pub is_unreadable: bool,
    pub keys: BTreeMap<String, String>,
    /// Only for a model call that generates.
    pub call: Option<BriefCall>,
}

#[derive(Clone, Debug, Default)]
pub struct BriefCall {
    pub response_id: Option<String>,
    pub hit_token_limit: bool,
    /// Input and output together.
    pub tokens: Option<u64>,
    /// The same for requests with the same messages, model and settings. It needs content.
    pub request: Option<u64>,
    pub task: Option<Text>,
    /// One for each choice.
    pub answers: Vec<Text>,
    pub trial: Option<TrialPart>,
    pub pipeline: Option<String>,
    /// Whether it is the probes' view of a call that a trial has stored itself.
    pub is_copy: bool,
}

/// A text, or where the store has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Text {
    Given(String),
    Message(i64),
    /// The last thing that the user said in a list of messages.
    Question(i64),
}

/// The values of [`TRIAL_HEADER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialPart {
    /// A recorded request, sent again. It is no run of its agent alone.
    Repeat,
    #[serde(other)]
    Run,
}

impl TrialPart {
    pub fn name(self) -> &'static str {
        match self {
            TrialPart::Repeat => "repeat",
            TrialPart::Run => "run",
        }
    }
}
