//! The records in the event ring. Each starts with its kind.

use bytemuck::{Pod, Zeroable};

/// The first byte of a record.
pub mod kind {
    pub const CHUNK: u8 = 1;
    pub const SOCKET: u8 = 2;
    /// An [`Interval`](super::Interval) in which the inbound byte stream had a hole.
    pub const HOLE: u8 = 3;
    /// An [`Interval`](super::Interval) in which data lay in the socket, ready and unread.
    pub const UNREAD: u8 = 4;
    pub const EXEC: u8 = 5;
    pub const FORK: u8 = 6;
    pub const EXIT: u8 = 7;
    pub const ACTIVITY: u8 = 8;
    /// An [`Interval`](super::Interval) in which the peer's packets were all lost. Its count is 1 if
    /// it ends with a retransmit, and 0 if with a packet that opens a hole.
    pub const SILENCE: u8 = 9;
    /// A process has run a program, and the rules keep it out.
    pub const EXCLUDED: u8 = 10;
    pub const PACKET: u8 = 11;
}

/// Where a chunk's bytes were taken.
pub mod source {
    pub const PACKETS: u8 = 0;
    pub const TLS: u8 = 1;
    /// A pipe or a Unix socket. `socket` is then a number that both of its ends share.
    pub const PIPE: u8 = 2;
    /// Packets that hold a ClientHello. `offset` counts from the start of its record.
    pub const HELLO: u8 = 3;
}

/// Which end of a connection stopped first, with no data sent to it afterwards.
pub mod closer {
    pub const NEITHER: u8 = 0;
    pub const LOCAL: u8 = 1;
    pub const PEER: u8 = 2;
}

/// Which way bytes flow, seen from the process in scope. Also an array index.
pub mod direction {
    pub const IN: u8 = 0;
    pub const OUT: u8 = 1;
}

/// Which end opened a connection.
pub mod role {
    pub const UNKNOWN: u8 = 0;
    pub const CLIENT: u8 = 1;
    pub const SERVER: u8 = 2;
}

/// What a socket's first bytes looked like.
pub mod protocol {
    pub const UNKNOWN: u8 = 0;
    pub const HTTP: u8 = 1;
    pub const TLS: u8 = 2;
    pub const OTHER: u8 = 3;
}

/// Why a [`Snapshot`] was taken.
pub mod cause {
    pub const ESTABLISHED: u8 = 1;
    /// The socket is older than the recording, and so are its counters.
    pub const ADOPTED: u8 = 2;
    pub const SAMPLE: u8 = 3;
    pub const RESET_RECEIVED: u8 = 4;
    pub const RESET_SENT: u8 = 5;
    pub const CLOSED: u8 = 6;
    /// Both ends have finished, and only the last acknowledgement is awaited.
    pub const FINISHED: u8 = 7;
    /// It came from a listener in scope, but its reader is a process that the rules keep out.
    pub const DISOWNED: u8 = 8;
}

/// A 32-bit figure that could not be read.
pub const UNKNOWN_32: u32 = u32::MAX;
/// A 64-bit figure that could not be read.
pub const UNKNOWN_64: u64 = u64::MAX;

/// The head of a run of stream bytes. `len` bytes follow, then unused space.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    pub kind: u8,
    pub direction: u8,
    pub source: u8,
    pub _pad: u8,
    pub len: u32,
    pub time: u64,
    pub stream: u64,
    /// 0 when the stream is bound to no socket.
    pub socket: u64,
    pub offset: u64,
    /// How far the other direction had got. A loss there is then known before these bytes are read.
    pub opposite: u64,
    /// How many bytes before `offset` the network may still deliver. Earlier ones never come.
    pub outstanding: u32,
    /// 0 when the bytes came from a packet, unless they are a hello.
    pub pid: u32,
}

/// The two ends of a connection. IPv4 addresses are IPv4-mapped; words are in network order.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tuple {
    pub local: [u32; 4],
    pub remote: [u32; 4],
    pub local_port: u16,
    pub remote_port: u16,
}

/// What the TC programs have counted for one connection.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WireCounts {
    /// The sum of the changes from one gap between arrivals to the next.
    pub jitter_sum_ns: u64,
    pub jitter_samples: u32,
    pub packets_in: u32,
    pub holes: u32,
    pub duplicates: u32,
    /// Indexed by the direction of the packet that advertised the zero window.
    pub zero_windows: [u32; 2],
}

/// A run of data on a connection. The next begins when the client speaks again after a pause.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Burst {
    /// 0 until there has been data.
    pub start: u64,
    pub end: u64,
    /// By direction, each byte once.
    pub bytes: [u64; 2],
}

/// The pause after which a client's next data begins a new [`Burst`].
pub const BURST_PAUSE_NS: u64 = 1_000_000_000;

/// A burst that is over.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Activity {
    pub kind: u8,
    pub _pad: [u8; 7],
    pub socket: u64,
    pub time: u64,
    pub burst: Burst,
}

/// All that is known of a socket. Counters are cumulative, so a lost snapshot loses no count.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Snapshot {
    pub kind: u8,
    pub cause: u8,
    pub role: u8,
    pub protocol: u8,
    pub pid: u32,
    pub time: u64,
    pub socket: u64,
    /// When `connect` was called, or 0.
    pub connecting: u64,
    /// When the handshake ended, or 0.
    pub established: u64,
    pub bytes_acked: u64,
    pub bytes_received: u64,
    pub unread_ns: u64,
    /// The latest.
    pub burst: Burst,
    pub wire: WireCounts,
    pub tuple: Tuple,
    pub namespace: u32,
    /// Eight times the smoothed round-trip time, as the kernel keeps it.
    pub srtt_us_x8: u32,
    pub retransmits: u32,
    pub segments_out: u32,
    /// Segments that the peer says it got twice.
    pub spurious: u32,
    pub closer: u8,
    pub _pad: [u8; 7],
}

/// A stretch of time on a socket.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Interval {
    pub kind: u8,
    pub _pad: [u8; 3],
    /// How many holes this stands for.
    pub count: u32,
    pub socket: u64,
    pub start: u64,
    pub end: u64,
}

/// The head of a traced packet. `kept` bytes follow, from its IP header on, then unused space.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    pub kind: u8,
    pub direction: u8,
    pub header_len: u16,
    pub kept: u32,
    pub time: u64,
    pub socket: u64,
    pub len: u32,
    /// How many of its connection's packets were not traced, since the last that was.
    pub omitted: u32,
}

/// A fork, an exit, or the head of an [`Exec`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessChange {
    pub kind: u8,
    pub _pad: [u8; 3],
    pub pid: u32,
    pub time: u64,
    pub started: u64,
    /// The forking process.
    pub parent: u32,
    /// For an exit, the status as `wait` gives it.
    pub status: u32,
}

/// The start of the command line follows, with NUL after each argument, and then unused space.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Exec {
    pub change: ProcessChange,
    pub cgroup: u64,
    pub arguments_len: u32,
    /// The length of the whole command line.
    pub arguments_total: u32,
    /// NUL-terminated.
    pub path: [u8; 512],
}

/// The most that is kept of a command line.
pub const MAX_ARGUMENTS: usize = 32 << 10;

const _: () = {
    assert!(size_of::<Chunk>() == 56);
    assert!(size_of::<Snapshot>() == 192);
    assert!(size_of::<Interval>() == 32);
    assert!(size_of::<Activity>() == 56);
    assert!(size_of::<Exec>() == 560);
};
