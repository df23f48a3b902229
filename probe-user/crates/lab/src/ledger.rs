//! What a trial may spend, and what it has spent, over all its attempts.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub struct Budget {
    pub calls: u64,
    pub tokens: u64,
    pub concurrency: usize,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Requests sent, retries included.
    pub calls: u64,
    /// A call counts as the most that it can use, until its reply says what it did use.
    pub tokens: u64,
    pub answered: u64,
    /// Calls that the server refused for good.
    pub failed: u64,
    pub not_before: Option<Timestamp>,
}
