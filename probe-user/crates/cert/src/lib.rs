//! CERT coordination metrics, from J. Marín, "CERT: Coordination Pipeline Observability for
//! Multi-Agent LLM Systems". There is no I/O and no clock here, and all that is random is seeded.
//!
//! A figure that the data cannot give is null with a reason, never a default.

mod broken_off;
mod chains;
mod check;
mod consistency;
mod data;
mod definitions;
mod draws;
mod drift;
mod figure;
mod quality;
mod recorded;
mod report;
mod scores;
mod statistics;
mod subjects;
mod verdict;
mod window;

pub use check::{Check, Checked};
pub use consistency::Vectors;
pub use data::{Answer, Context, Cost, Data, Run, Scorer, Selection, Sighting};
pub use drift::{Change, Drift};
pub use figure::{Figure, Subject};
pub use quality::Terms;
pub use recorded::{Case, Chain, Recorded};
pub use report::{Figures, Options, Ratio, Report, TooManyWindows};
pub use scores::{Error, Keyed, Scores, parse_score, pipeline_name};

/// Fewer runs than this may agree by chance, and a test's p cannot be trusted far out in its tail.
const MIN_RUNS: usize = 5;
/// The paper's factor for what each further stage costs.
pub const DEFAULT_ALPHA: f64 = 0.93;
/// The chance that a comparison of two like windows raises any alarm.
pub const DEFAULT_FALSE_ALARM_RATE: f64 = 0.01;
