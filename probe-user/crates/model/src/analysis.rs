//! What is worked out from a pathway when it is read: its faults, and where its time went.

use serde::{Deserialize, Serialize};

use crate::{BootTime, Fault, Id, Waits};

#[derive(Clone, Debug, Default)]
pub struct Analysis {
    /// In order of time.
    pub findings: Vec<Finding>,
    pub cascades: Vec<Cascade>,
    pub critical_path: CriticalPath,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub step: Id,
    pub kind: Fault,
    pub time: BootTime,
    pub summary: String,
}

/// A finding that takes many pathways to see, kept on a step of one of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Raised {
    pub step: Id,
    pub kind: Fault,
    pub summary: String,
}

/// How one finding bears on another. Each is given by its place in the list of findings.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cascade {
    pub from: usize,
    pub to: usize,
    pub relation: Relation,
    pub evidence: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Caused,
    /// They overlap in time, and nothing more is known.
    During,
}

/// The run of work that set a pathway's duration.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CriticalPath {
    /// In order, and without gaps.
    pub segments: Vec<Segment>,
    /// With `agent_ms`, these add up to the pathway's duration.
    pub wait_ms: Waits,
    /// The time between steps.
    pub agent_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Segment {
    /// `None` for time that an agent spent between steps.
    pub step: Option<Id>,
    /// From the start of the pathway.
    pub offset_ms: f64,
    pub duration_ms: f64,
}
