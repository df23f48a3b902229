//! TCP facts: a socket at one moment, and a connection's totals.

use std::{net::SocketAddr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{BootTime, Process, Side, SocketId, Span};

/// All that the kernel knows of a socket. Counters are cumulative.
#[derive(Clone, Debug)]
pub struct SocketFacts {
    pub id: SocketId,
    pub time: BootTime,
    pub pid: Option<u32>,
    pub side: Option<Side>,
    pub traffic: Traffic,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub connecting: Option<BootTime>,
    pub established: Option<BootTime>,
    /// The socket is older than the recording, and these are its counters so far.
    pub adopted: bool,
    pub reset_received: bool,
    pub reset_sent: bool,
    /// Both ends have finished sending. The counters can still change until it is closed.
    pub finished: bool,
    pub closed: bool,
    /// The end that stopped first, if no data was sent to it afterwards.
    pub closer: Option<End>,
    /// The latest, if there has been any data.
    pub burst: Option<Burst>,
    pub rtt: Option<Duration>,
    pub retransmits: Option<u32>,
    /// Those that the peer says it already had.
    pub spurious_retransmits: Option<u32>,
    pub segments_out: Option<u32>,
    pub bytes_acked: Option<u64>,
    pub bytes_received: Option<u64>,
    pub unread: Option<Duration>,
    /// `None` until a TC program has seen one of its packets.
    pub wire: Option<WireFacts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Local,
    Peer,
}

/// A run of data on a connection. The next begins when the client speaks again after a pause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Burst {
    pub span: Span,
    pub bytes_received: u64,
    pub bytes_sent: u64,
}

/// What a connection's first bytes looked like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    Unknown,
    Http,
    Tls,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WireFacts {
    /// The sum of the changes from one gap between arrivals to the next.
    pub jitter_sum_ns: u64,
    pub jitter_samples: u32,
    /// With segmentation offload, one may stand for many on the wire.
    pub packets_in: u32,
    pub inbound_gaps: u32,
    pub duplicates: u32,
    pub zero_windows_received: u32,
    pub zero_windows_sent: u32,
    /// Inbound packets that lay behind an earlier one. Only a capture file gives this.
    pub retransmits_received: Option<u32>,
}

/// A connection's totals over the recording, whatever it carried.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connection {
    pub id: SocketId,
    pub span: Span,
    pub pid: Option<u32>,
    pub process: Option<Process>,
    pub side: Option<Side>,
    pub traffic: Traffic,
    pub server_name: Option<String>,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// Whether `connect` ended without a connection.
    pub failed: bool,
    pub connect_ms: Option<f64>,
    /// The kernel's smoothed round-trip time when the connection was last seen.
    pub rtt_ms: Option<f64>,
    pub retransmits: Option<u32>,
    pub segments_out: Option<u32>,
    pub bytes_acked: Option<u64>,
    pub bytes_received: Option<u64>,
    pub resets_received: u32,
    pub resets_sent: u32,
    pub unread_ms: Option<f64>,
    pub wire: Option<WireFacts>,
    /// How long the inbound stream had a hole.
    pub inbound_gap_ms: Option<f64>,
}
