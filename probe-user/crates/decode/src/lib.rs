//! From events to steps. There is no I/O and no clock here: the same events give the same steps.
//!
//! Bytes go through `reassembly` to a `conversation` in one of the transports, whose each `exchange`
//! reads its bodies as they stream. What is finished waits a moment for its last TCP facts in
//! `settle`, and becomes a step.

mod body;
mod conversation;
mod decoder;
mod exchange;
mod hello;
mod http;
mod http2;
mod json;
mod llm;
mod media;
mod packets;
mod processes;
mod reading;
mod reassembly;
mod rpc;
mod serving;
mod settle;
mod socket;
mod stalls;
mod timeline;
mod waits;
mod websocket;

pub use decoder::{Decoded, Decoder};
pub use http2::Hpack;

/// Past one of these, the step is marked with the reason and the rest go on.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A request line or status line with its headers.
    pub head_bytes: usize,
    /// A decoded call's request, its response if that is not streamed, or one event if it is.
    pub body_bytes: usize,
    /// How many times its own size a compressed body may expand, beyond `body_bytes`.
    pub expansion: usize,
    /// The generated text that is kept of one answer. Usage and times are read to the end.
    pub content_bytes: usize,
    /// All that is held for exchanges in progress.
    pub buffer_bytes: usize,
    pub connections: usize,
    /// Exchanges in progress on one connection.
    pub streams: usize,
    pub tracing: pathprobe_model::Tracing,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            head_bytes: 256 << 10,
            body_bytes: 64 << 20,
            expansion: 200,
            content_bytes: 32 << 20,
            buffer_bytes: 256 << 20,
            connections: 65536,
            streams: 4096,
            tracing: pathprobe_model::Tracing::default(),
        }
    }
}

fn digest(parts: &[u64]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.to_le_bytes());
    }
    first_word(&hasher)
}

fn digest_text(parts: &[&str]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
    }
    first_word(&hasher)
}

fn first_word(hasher: &blake3::Hasher) -> u64 {
    let mut first = [0; 8];
    hasher.finalize_xof().fill(&mut first);
    u64::from_le_bytes(first)
}
