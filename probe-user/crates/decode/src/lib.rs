//! From events to steps. There is no I/O and no clock here: the same events give the same steps.
//!
//! Bytes go through `reassembly`, then `http`, then `exchange`, which reads each body as it
//! streams. A finished exchange waits a moment for its last TCP facts, and becomes a step.

mod body;
mod decoder;
mod exchange;
mod http;
mod llm;
mod processes;
mod reassembly;
mod socket;
mod sse;
mod waits;

pub use decoder::{Decoded, Decoder};

/// Past one of these, the step is marked with the reason and the rest go on.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A request line or status line with its headers.
    pub head_bytes: usize,
    /// A model call's request, its response if that is not streamed, or one event if it is.
    pub body_bytes: usize,
    /// The generated text that is kept of one answer. Usage and times are read to the end.
    pub content_bytes: usize,
    /// All that is held for exchanges in progress.
    pub buffer_bytes: usize,
    pub connections: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            head_bytes: 256 << 10,
            body_bytes: 64 << 20,
            content_bytes: 32 << 20,
            buffer_bytes: 256 << 20,
            connections: 65536,
        }
    }
}
