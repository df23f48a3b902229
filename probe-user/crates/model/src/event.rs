//! What capture hands to decode.

use crate::{BootTime, Burst, Id, Origin, Packet, SocketFacts, Span};

pub type SocketId = Id;

/// One record from the kernel, or its like from a capture file.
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
    /// For the packet trace. Nothing is decoded from it.
    Packet {
        packet: Packet,
        header_len: usize,
    },
    /// The socket has turned out to be out of scope. What was seen of it is to be forgotten.
    Disowned(SocketId),
    /// Part of the TLS record that holds a socket's ClientHello.
    Hello {
        socket: SocketId,
        offset: usize,
        data: &'a [u8],
    },
    /// A burst is over, as the next began at `time`.
    Activity {
        socket: SocketId,
        burst: Burst,
        time: BootTime,
    },
    /// The inbound stream waited for `count` missing segments.
    Hole {
        socket: SocketId,
        span: Span,
        count: u32,
    },
    /// Nothing arrived, because what the peer sent was lost. `is_tail` if that left no hole.
    Silence {
        socket: SocketId,
        span: Span,
        is_tail: bool,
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
    /// A process has left the scope, and runs on.
    Excluded {
        pid: u32,
    },
    Exit {
        pid: u32,
        time: BootTime,
        /// As `wait` gives it.
        status: u32,
    },
    /// A process has TLS libraries that cannot be probed. `reason` names them, and the remedy.
    ForeignTls {
        pid: u32,
        reason: &'a str,
    },
}

/// Seen from the process in scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// Both directions of one connection's plaintext, or one end of a pipe.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub id: Id,
    /// `None` for a TLS connection whose hello was not seen.
    pub socket: Option<SocketId>,
    /// `None` for bytes taken from packets, which belong to the socket's owner.
    pub pid: Option<u32>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Packets,
    Tls,
    /// With a number that both ends of the pipe or Unix socket share.
    Pipe(u64),
}

/// The decoder's word that it has no use for some bytes, so that they can stay in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skip {
    /// The stream offset at which they end.
    pub until: u64,
    /// They also end once the other direction has said more than this.
    pub opposite: u64,
    /// Whether HTTP/2 window updates in the other direction do not count as saying more.
    pub multiplexed: bool,
    /// Whether they also end at the last chunk of a chunked body.
    pub chunked: bool,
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

#[derive(Clone, Debug, Default)]
pub struct Exec {
    pub pid: u32,
    /// `None` if the program was already running.
    pub time: Option<BootTime>,
    pub started: Option<BootTime>,
    pub exe: String,
    /// The command line, which may hold secrets.
    pub arguments: Vec<String>,
    /// Whether `arguments` is only its start.
    pub is_truncated: bool,
    pub origin: Origin,
}
