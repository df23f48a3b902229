//! What capture hands to decode.

use crate::{BootTime, Id, SocketFacts, Span};

pub type SocketId = Id;

/// One record from the kernel.
#[derive(Clone, Debug)]
pub enum Event<'a> {
    Chunk(Chunk<'a>),
    /// Whatever has not been delivered below `end` is lost.
    Gap {
        stream: Stream,
        direction: Direction,
        end: u64,
        time: BootTime,
    },
    Socket(SocketFacts),
    /// The inbound stream waited for `count` missing segments.
    Hole {
        socket: SocketId,
        span: Span,
        count: u32,
    },
    /// Data lay in the socket, ready and unread.
    Unread {
        socket: SocketId,
        span: Span,
    },
    /// A process runs a new program, or was already running one.
    Exec(Exec),
    Fork {
        pid: u32,
        parent: u32,
        started: BootTime,
    },
    Exit {
        pid: u32,
    },
}

/// Seen from the process in scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

impl Direction {
    pub fn opposite(self) -> Direction {
        match self {
            Direction::In => Direction::Out,
            Direction::Out => Direction::In,
        }
    }
}

/// Both directions of one connection's plaintext.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub id: Id,
    /// `None` for a TLS connection whose hello was not seen.
    pub socket: Option<SocketId>,
    /// `None` for bytes taken from packets, which belong to the socket's owner.
    pub pid: Option<u32>,
    pub tls: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub stream: Stream,
    pub direction: Direction,
    pub time: BootTime,
    pub offset: u64,
    /// How far the other direction had got.
    pub opposite: u64,
    /// How many bytes before `offset` the network may still deliver. Earlier ones never come.
    pub outstanding: u64,
    pub data: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct Exec {
    pub pid: u32,
    pub started: Option<BootTime>,
    pub exe: String,
    /// The start of the command line. It may hold secrets, and is never stored.
    pub arguments: Vec<String>,
}
