//! From steps to pathways, and what can be said of a pathway. There is no I/O and no clock here.
//!
//! A link is made only on evidence in the messages. Unlinked is better than wrong: a shared
//! process, connection or system prompt is no link, and nor is evidence that fits two pathways.

mod agent;
mod critical_path;
mod findings;
mod json;
mod keys;
mod link;
mod phrases;
mod shape;
mod signs;
mod template;
mod words;

use pathprobe_model::{Analysis, Pathway};

pub use agent::{AgentRule, Agents, Alias};
pub use keys::{KeyRule, note_keys};
pub use link::{Limits, Linker};
pub use phrases::fault_in_log;
pub use signs::{ServedModels, note_signs};

pub fn analyse(pathway: &Pathway) -> Analysis {
    let shape = shape::Shape::of(pathway);
    let (findings, cascades) = findings::find(&shape);
    Analysis { findings, cascades, critical_path: critical_path::of(&shape) }
}

/// The first 64 bits of a hash of `parts`, which cannot run into one another.
fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes()).update(part);
    }
    let mut first = [0; 8];
    hasher.finalize_xof().fill(&mut first);
    u64::from_le_bytes(first)
}
