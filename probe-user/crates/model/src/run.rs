//! One recording, and the account of all that it could not see.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub host: String,
    /// Runs with the same one share a clock, and pathways can span them. `None` for an import.
    pub boot_id: Option<String>,
    pub kernel: String,
    pub version: String,
    pub scope: String,
    pub content: bool,
    pub started: Timestamp,
    /// `None` while recording, or if the recorder was killed.
    pub ended: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Provenance>,
    #[serde(flatten)]
    pub status: Status,
}

/// The bundle that a run was imported from. It verified then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The run's number there.
    pub run: u64,
    pub sha256: String,
    pub signer: String,
    pub signer_checked: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub steps: u64,
    pub incomplete_steps: u64,
    pub connections: u64,
    /// TLS connections that gave no plaintext.
    pub unreadable_connections: u64,
    /// Stream bytes that reached the decoder, each once.
    pub captured_bytes: u64,
    /// Bytes of downloads and the like, which were left in the kernel as no step needs them.
    pub skipped_bytes: u64,
    pub lost_events: u64,
    pub lost_bytes: u64,
    /// Counts of what was dropped or left out, by reason.
    pub losses: BTreeMap<String, u64>,
    pub unreadable: Vec<Unreadable>,
    pub features: Vec<FeatureStatus>,
    pub libraries: Vec<Library>,
    pub interfaces: Vec<String>,
}

impl Status {
    /// Takes over the account of what was attached.
    pub fn set_attachments(&mut self, from: &Status) {
        self.features.clone_from(&from.features);
        self.libraries.clone_from(&from.libraries);
        self.interfaces.clone_from(&from.interfaces);
    }

    pub fn add_loss(&mut self, reason: &str, count: u64) {
        if count > 0 {
            *self.losses.entry(reason.to_owned()).or_default() += count;
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreadable {
    pub pid: Option<u32>,
    pub exe: Option<String>,
    /// Why, and what to do about it.
    pub reason: String,
}

/// One family of probes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeatureStatus {
    pub name: String,
    pub available: bool,
    /// How it is done, or what is lost and why.
    pub detail: String,
}

/// A file with a TLS library in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    /// `openssl` (which includes its forks), `gnutls` or `go`.
    pub stack: String,
    /// Whether returns are probed at `ret` instructions, and not with a uretprobe.
    pub return_sites: bool,
    pub sites: u32,
    /// Sites that the kernel emulates. It single-steps the others, which costs far more.
    pub emulated_sites: u32,
    pub problem: Option<String>,
}
