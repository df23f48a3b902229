//! A bundle: some entries of the chain, with their content and all that proves them, as JSON Lines.
//! docs/evidence-format.md defines it. It has no paths, and is read a line at a time.

mod check;
mod choose;
mod cover;
mod import;
mod write;

use pathprobe_model::Id;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::{
    check::Checker,
    choose::Choice,
    write::{Progress, Written},
};
use crate::{
    Range,
    chain::{Bytes, Digest, Head, Kind, Salt, Times},
};

const FORMAT: u32 = 1;

/// A line has one spelling, which is how this serialises. A body comes last, as it was hashed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Line<'a> {
    PathprobeBundle {
        format: u32,
        range: Option<Range>,
    },
    Key {
        signature: Bytes<64>,
        handover: Option<Bytes<64>>,
        #[serde(borrow)]
        body: &'a RawValue,
    },
    Checkpoint {
        signature: Bytes<64>,
        #[serde(borrow)]
        body: &'a RawValue,
    },
    Message {
        digest: Digest,
        salt: Salt,
        #[serde(borrow)]
        body: &'a RawValue,
    },
    Turn {
        digest: Digest,
        previous: Option<Digest>,
        message: Digest,
    },
    #[serde(borrow)]
    Entry(Entry<'a>),
    /// An entry of which a range bundle shows only that it is not of the range.
    Outside {
        times: Option<Times>,
        digest: Digest,
    },
    /// Entries of which nothing is shown.
    Hidden {
        entries: i64,
        hash: Digest,
    },
    End {
        sha256: Digest,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<'a> {
    number: i64,
    kind: Kind,
    run: Option<i64>,
    pathway: Option<Id>,
    times: Option<Times>,
    salt: Salt,
    digest: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Digest>,
    /// What `content` is the digest of. One that has been erased has an `erasure` instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<[Option<Digest>; 4]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    erasure: Option<i64>,
    #[serde(borrow)]
    body: &'a RawValue,
}

impl Entry<'_> {
    fn head(&self) -> Head {
        let Entry { kind, run, pathway, times, content, .. } = *self;
        Head { kind, run, pathway, times, content }
    }
}

/// Whether a file that starts with these bytes is meant to be a bundle.
pub fn is_bundle(start: &[u8]) -> bool {
    memchr::memmem::find(&start[..start.len().min(32)], b"\"pathprobe_bundle\"").is_some()
}
