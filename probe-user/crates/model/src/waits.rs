//! Where a step's time went.

use serde::{Deserialize, Serialize};

/// The parts add up to the step's duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub connect: f64,
    pub network: f64,
    pub server: f64,
    pub client: f64,
    pub unattributed: f64,
}

impl Waits {
    pub fn parts(self) -> [(&'static str, f64); 5] {
        [
            ("connect", self.connect),
            ("network", self.network),
            ("server", self.server),
            ("client", self.client),
            ("unattributed", self.unattributed),
        ]
    }

    pub fn total(self) -> f64 {
        self.parts().iter().map(|(_, ms)| ms).sum()
    }
}

/// A pause in a token stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// From the start of the step.
    pub offset_ms: f64,
    pub duration_ms: f64,
    pub cause: StallCause,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StallCause {
    InboundLoss,
    Client,
    Server,
    Unknown,
}
