//! The types that cross pathprobe's stages: events, steps, pathways and the record of a run.
//!
//! Unknown is `None`, never zero.

mod connection;
mod event;
mod id;
mod message;
mod pathway;
mod protocols;
mod run;
mod saved;
mod step;
mod time;

pub use connection::{Burst, Connection, End, SocketFacts, Traffic, WireFacts};
pub use event::{Chunk, Direction, Event, Exec, Skip, SocketId, Source, Stream};
pub use id::{Id, InvalidId};
pub use message::{Message, ToolCall};
pub use pathway::{Edge, Evidence, Finding, Pathway};
pub use protocols::{A2a, Command, Grpc, Mcp, WebSocket};
pub use run::{FeatureStatus, Library, Run, Status, Unreadable};
pub use saved::decode_text;
pub use step::{
    Clues, Http, Incomplete, Kind, Llm, Observed, Operation, Origin, Outcome, Process, Side, Step,
    Tcp, TokenGaps, Waits,
};
pub use time::{Anchor, BootTime, Span, milliseconds};
