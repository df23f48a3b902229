//! The fine grain of a step: its packets, and when its tokens came.

use serde::{Deserialize, Serialize};

use crate::{BootTime, Direction, SocketId};

#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub time: BootTime,
    pub socket: SocketId,
    pub direction: Direction,
    /// From its IP header on. With segmentation offload it stands for many on the wire.
    pub len: u32,
    /// How many of its connection's packets were not kept, since the last that was.
    pub omitted: u32,
    /// Its IP and TCP headers, and its payload if that is kept.
    pub data: Vec<u8>,
}

/// How much of each packet is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tracing {
    None,
    #[default]
    Headers,
    /// With the payload, if that is TLS. Any other may hold secrets.
    Full,
}

/// Times are milliseconds from the start of the step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// When stream events with content came. Of a long stream, every second or fourth, and so on.
    pub tokens: Vec<f32>,
    /// The start and the end of each wait for a segment that was lost on the way in.
    pub losses: Vec<[f32; 2]>,
    /// When this host sent a segment again.
    pub retransmits: Vec<f32>,
}
