//! What the service has to say of itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A time in which the service recorded less than its scope, or nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub kind: OutageKind,
    pub start: Timestamp,
    /// `None` while it lasts.
    pub end: Option<Timestamp>,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutageKind {
    Stopped,
    /// It was killed or crashed, or its host went down.
    Killed,
    Paused,
    /// The probes were attached afresh.
    Reattached,
    OverBudget,
    Overloaded,
    StoreFailed,
}

impl OutageKind {
    pub fn name(self) -> &'static str {
        match self {
            OutageKind::Stopped => "stopped",
            OutageKind::Killed => "killed",
            OutageKind::Paused => "paused",
            OutageKind::Reattached => "reattached",
            OutageKind::OverBudget => "over_budget",
            OutageKind::Overloaded => "overloaded",
            OutageKind::StoreFailed => "store_failed",
        }
    }
}

/// The CPU time that one family of probes took from the workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeCost {
    pub probe: String,
    pub runs: u64,
    pub seconds: f64,
}

/// The sums over every connection so far, open or closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TcpTotals {
    pub segments_sent: u64,
    pub retransmits: u64,
    pub packets_received: u64,
    pub inbound_gaps: u64,
    pub duplicates: u64,
    pub zero_windows: u64,
    pub resets: u64,
}
