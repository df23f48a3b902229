//! Keys and values of the maps that the user side reads or writes.

use bytemuck::{Pod, Zeroable};

use crate::{Tuple, WireCounts};

/// Settings fixed at load time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub ring_bytes: u64,
    /// 1 when the scope is the `SCOPE_CGROUP` subtree, 0 when it is `SCOPE_PIDS`.
    pub scope_is_cgroup: u32,
    /// The pid namespace in which pids are given, or 0 for the initial one.
    pub pid_namespace: u32,
    /// The network namespace whose interfaces the TC programs sit on.
    pub net_namespace: u32,
    /// Bits of [`rules`](crate::rules).
    pub rules: u32,
    /// The service's own process, which is never in scope. With 0, costs are not measured.
    pub service_pid: u32,
    /// One of [`tracing`].
    pub tracing: u32,
}

/// How much of each packet goes into the packet trace.
pub mod tracing {
    pub const NONE: u32 = 0;
    pub const HEADERS: u32 = 1;
    pub const FULL: u32 = 2;
}

/// Indexes into the per-CPU `TALLIES` array.
pub mod probe {
    pub const PROCESSES: u32 = 0;
    pub const SOCKETS: u32 = 1;
    pub const PLAINTEXT: u32 = 2;
    pub const READS: u32 = 3;
    pub const RETRANSMITS: u32 = 4;
    pub const WIRE: u32 = 5;
    pub const STDIO: u32 = 6;
    pub const TLS: u32 = 7;
    /// At an instruction that the kernel single-steps.
    pub const TLS_STEPPED: u32 = 8;
    pub const COUNT: u32 = 9;
}

/// The runs of one family of programs on one CPU.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub runs: u64,
    pub timed_runs: u64,
    pub timed_ns: u64,
    pub next_timed: u64,
    /// When the run that is being timed began, or 0.
    pub began: u64,
}

/// Set in the attach cookie of a uprobe that the kernel single-steps.
pub const STEPPED_SITE: u64 = 1 << 32;

/// Indexes into the per-CPU `COUNTERS` array.
pub mod counter {
    /// Records that did not fit the ring.
    pub const RING_FULL: u32 = 0;
    /// Copies that failed because a page of the buffer was absent.
    pub const COPY_FAILED: u32 = 1;
    /// Calls, sockets or processes that a kernel table had no room for.
    pub const TABLE_FULL: u32 = 2;
    /// Stream bytes that were not delivered, for any reason.
    pub const LOST_BYTES: u32 = 3;
    /// Stream bytes that were left in the kernel on request.
    pub const SKIPPED_BYTES: u32 = 4;
    /// Connections that were not followed while `SHEDDING` was set.
    pub const SHED: u32 = 5;
    /// Connections made in a cgroup that the rules had not been applied to yet.
    pub const UNDECIDED: u32 = 6;
    pub const COUNT: u32 = 7;
}

pub const MAX_TLS_SITES: u32 = 1024;

/// A member of a library's connection structure, at most one pointer away from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SslMember {
    /// Where the pointer to follow is, or [`MISSING`](crate::MISSING) for none.
    pub pointer: u32,
    pub offset: u32,
}

/// How to read the call at one probe site. The probe's attach cookie indexes `TLS_SITES`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TlsSite {
    /// Set once every site of the library is attached, so that no stream is seen in part.
    pub armed: u8,
    pub direction: u8,
    /// The argument (3 or 4, from 0) that points at the byte count, or 0 if the count is returned.
    pub count_argument: u8,
    /// The bits of the byte at `is_server` that are set for a server.
    pub server_mask: u8,
    pub client_random: SslMember,
    pub is_server: SslMember,
    /// Where a byte is set while writes are only being queued, to be written again later, or
    /// [`MISSING`](crate::MISSING).
    pub corked: u32,
    /// 1 if Go's `Read` is known to leave its arguments in its caller's frame.
    pub spills_arguments: u32,
}

/// The cookie of a return site that other functions' calls pass through too.
pub const SHARED_SITE: u32 = u32::MAX;

/// Bytes that the decoder has no use for: the value of `SKIPS`, keyed by [`Skip::key`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Skip {
    /// The stream offset at which they end.
    pub until: u64,
    /// They also end once the other direction has said more than this.
    pub opposite: u64,
    /// 1 if HTTP/2 window updates in the other direction do not count as saying more.
    pub multiplexed: u32,
    /// 1 if they also end at the last chunk of a chunked body.
    pub chunked: u32,
}

impl Skip {
    /// Every stream id is odd.
    #[inline(always)]
    pub fn key(stream: u64, direction: u8) -> u64 {
        stream ^ u64::from(direction)
    }
}

/// The key of `LOSSES`, whose value is the offset at which the stream's latest loss ended.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LossKey {
    pub stream: u64,
    pub socket: u64,
    pub pid: u32,
    pub direction: u8,
    pub source: u8,
    pub _pad: [u8; 2],
}

/// Holes that one connection times separately. Further ones are counted, and timed with the last.
pub const MAX_OPEN_HOLES: usize = 4;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct OpenHole {
    pub opened: u64,
    /// The sequence number after the missing bytes.
    pub end: u32,
    /// 0 for a free slot.
    pub count: u32,
}

/// The wire's state for one connection: the value of `FLOWS`. The key is [`Tuple::key`], or the
/// socket's id in a network namespace that has no TC programs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Flow {
    pub socket: u64,
    /// When the last data packet came, or 0 if this host has sent data since.
    pub last_arrival: u64,
    pub last_gap: u64,
    pub counts: WireCounts,
    /// The end of the highest inbound sequence range seen.
    pub highest: u32,
    /// What this host has acknowledged.
    pub acknowledged: u32,
    /// Where inbound packets are first seen. Stacked interfaces show each of them again.
    pub interface: u32,
    pub window_closed: [u8; 2],
    pub has_holes: u8,
    /// How many packets in a row the peer has numbered consecutively, up to a limit.
    pub in_step: u8,
    /// When the last data packet came, or the flow began.
    pub last_data: u64,
    /// The IPv4 id that the peer's next packet would have.
    pub next_id: u16,
    pub _pad: [u8; 6],
    pub holes: [OpenHole; MAX_OPEN_HOLES],
    pub trace: FlowTrace,
}

/// What the packet trace keeps for one connection.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FlowTrace {
    /// The period of about a second that `traced` counts in.
    pub period: u32,
    pub traced: u32,
    /// Since the last packet that was traced.
    pub omitted: u32,
    /// Where outbound packets are first seen, and the end of the highest sequence range among them.
    pub interface: u32,
    pub sent: u32,
    pub _pad: u32,
}

impl Tuple {
    /// A 64-bit hash, which a map finds faster than the tuple's 36 bytes.
    #[inline(always)]
    pub fn key(&self) -> u64 {
        let mix = |state: u64, low: u32, high: u32| {
            let word = u64::from(low) | u64::from(high) << 32;
            let product = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ (product >> 32)
        };
        let mut state = mix(0, self.local_port.into(), self.remote_port.into());
        state = mix(state, self.local[0], self.local[1]);
        state = mix(state, self.local[2], self.local[3]);
        state = mix(state, self.remote[0], self.remote[1]);
        mix(state, self.remote[2], self.remote[3])
    }

    /// An index into `FLOW_PORTS`, which counts flows so that most other packets skip the hash.
    #[inline(always)]
    pub fn port_slot(&self) -> u32 {
        u32::from(self.local_port ^ self.remote_port)
    }

    /// The IPv4-mapped form of an address in network order.
    #[inline(always)]
    pub const fn mapped(address: u32) -> [u32; 4] {
        [0, 0, 0xffff_u32.to_be(), address]
    }
}
