//! CERT coordination metrics, from J. Marín, "CERT: Coordination Pipeline Observability for
//! Multi-Agent LLM Systems". There is no I/O and no clock here, and the bootstrap is seeded.
//!
//! A figure that the data cannot give is null with a reason, never a default.

mod chains;
mod figures;
mod report;
mod runs;
mod scores;
mod statistics;

pub use figures::Figure;
pub use report::{Agent, Pipeline, Ratio, Report, Summary};
pub use runs::{Recorded, Trial};
pub use scores::{Error, Keyed, Scores};

/// The paper's factor for what each further stage costs.
pub const DEFAULT_ALPHA: f64 = 0.93;
