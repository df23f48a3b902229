//! The types that cross pathprobe's stages: events, steps, pathways and the record of a run.
//!
//! Unknown is `None`, never zero.

mod analysis;
mod clues;
mod connection;
mod event;
mod fault;
mod id;
mod message;
mod pathway;
mod protocols;
mod run;
mod saved;
mod service;
mod sketch;
mod step;
mod surroundings;
mod time;
mod trace;
mod waits;

pub use analysis::{Analysis, Cascade, CriticalPath, Finding, Raised, Relation, Segment};
pub use clues::{Clues, Observed};
pub use connection::{Burst, Connection, End, SocketFacts, Traffic, WireFacts};
pub use event::{Chunk, Direction, Event, Exec, Skip, SocketId, Source, Stream};
pub use fault::Fault;
pub use id::{Id, InvalidId};
pub use message::{Message, ToolCall};
pub use pathway::{Edge, Evidence, Links, Pathway};
pub use protocols::{A2a, Command, Grpc, Mcp, WebSocket};
pub use run::{FeatureStatus, Library, Provenance, Run, Status, Unreadable};
pub use saved::decode_text;
pub use service::{Outage, OutageKind, ProbeCost, TcpTotals};
pub use sketch::{Brief, BriefCall, Sketch, TRIAL_HEADER, Text, TrialPart};
pub use step::{
    Http, Incomplete, Kind, Llm, Operation, Origin, Outcome, Process, Side, Signs, Step, Tcp,
    TokenGaps, discreet_name, is_token_limit,
};
pub use surroundings::{LogLine, Resources, Usage};
pub use time::{Anchor, BootTime, Span, milliseconds, time_in_words};
pub use trace::{Packet, Timeline, Tracing};
pub use waits::{Stall, StallCause, Waits};
