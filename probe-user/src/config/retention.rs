//! What is kept, and for how long: the `[retention]` table and the profile.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Config,
    units::{GIB, KIB, Length, MIB, Size, TIB},
};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    #[default]
    Default,
    Audit,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    age: Option<Length>,
    size: Option<Size<MIB, { 64 * TIB }>>,
    traces: Option<Size<KIB, { 64 * TIB }>>,
}

#[derive(Clone, Copy)]
pub struct Keeping {
    pub age: Duration,
    pub bytes: u64,
    /// The part of that which packets and token times may take.
    pub trace_bytes: u64,
    pub is_audit: bool,
}

impl Config {
    pub fn keeping(&self) -> Keeping {
        let (Retention { age, size, traces }, is_audit) =
            (&self.retention, self.profile == Profile::Audit);
        let bytes = size.map_or(10 * GIB, |size| size.0);
        Keeping {
            age: age.map_or(DAY * if is_audit { 183 } else { 30 }, |age| age.0),
            bytes: bytes as u64,
            trace_bytes: traces.map_or(bytes / 10, |traces| traces.0.min(bytes / 2)) as u64,
            is_audit,
        }
    }

    /// The settings that an auditor needs to know, for the chain.
    pub fn for_evidence(&self) -> Value {
        let Keeping { age, bytes, is_audit, .. } = self.keeping();
        json!({
            "profile": if is_audit { "audit" } else { "default" },
            "content": self.keeps_content(),
            "content_limit_bytes": self.content_limit(),
            "retention_seconds": age.as_secs(),
            "retention_bytes": bytes,
            "has_scope_rules": self.rules() != Default::default(),
            "redaction_patterns": self.redact.patterns.len(),
        })
    }
}
