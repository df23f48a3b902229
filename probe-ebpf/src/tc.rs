//! What only the wire shows: holes in the inbound stream, duplicates, jitter and zero windows.
//!
//! A segment lost on its way here is retransmitted by the peer, so no probe on this host's sockets
//! sees it. Ingress sees the hole open, and egress sees the acknowledgement that closes it.
//! Both always return `TC_ACT_UNSPEC`, which hands the packet to the next classifier.
//!
//! A socket in another network namespace, as in a container, gets the same from its cgroup's hooks.

use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_NO_PREALLOC, TC_ACT_UNSPEC},
    macros::{classifier, map},
    maps::{Array, HashMap},
    programs::TcContext,
};
use bytemuck::Zeroable;
use pathprobe_abi::{Flow, MAX_OPEN_HOLES, WireCounts, counter, direction, kind, probe};

use crate::{
    cost::metered,
    kernel::{atomic_add, now},
    packet::{self, ACK, FIN, Plain, RST, SYN, Segment, after},
    ring,
    socket::Socket,
    trace,
};

#[map]
static FLOWS: HashMap<u64, Flow> = HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);

#[map]
static FLOW_PORTS: Array<u64> = Array::with_max_entries(65536, 0);

/// No TCP window is larger, so a packet further ahead than this is not part of the stream.
pub const MAX_WINDOW: u32 = 1 << 30;

/// Linux waits at least this long before it sends an unanswered segment again, and then twice as long.
const MIN_TIMEOUT: u64 = 200_000_000;
/// A longer jump in the ids shows that the peer does not number a connection's packets in order.
const MAX_MISSING: u16 = 64;
/// A longer payload with no count of segments may have been merged from several by a hypervisor.
const MAX_UNMERGED: u32 = 1460;

/// Starts to follow a connection that has received up to `received`.
#[inline(never)]
pub fn track(socket: &Socket, received: u32) {
    let mut flow = Flow::zeroed();
    (flow.socket, flow.highest, flow.acknowledged) = (socket.streams.id, received, received);
    flow.last_data = now();
    match FLOWS.insert(key(socket), flow, 0) {
        Ok(()) => count_port(socket, 1),
        Err(_) => ring::count(counter::TABLE_FULL, 1),
    }
}

#[inline(always)]
pub fn forget(socket: &Socket) {
    if counts(socket).is_some() && FLOWS.remove(key(socket)).is_ok() {
        count_port(socket, 1_u64.wrapping_neg());
    }
}

#[inline(always)]
pub fn counts(socket: &Socket) -> Option<&'static WireCounts> {
    // SAFETY: the entry stays readable until the program ends.
    let flow = unsafe { FLOWS.get(key(socket)) }?;
    // A later socket may have taken over the tuple.
    (flow.socket == socket.streams.id).then_some(&flow.counts)
}

/// Follows a packet of a socket that is not under TC.
#[inline(never)]
pub fn follow_at_socket(socket: &Socket, skb: *mut __sk_buff, segment: &Segment, way: u8) {
    // SAFETY: as in `follow`.
    if let Some(flow) = FLOWS.get_ptr_mut(socket.streams.id).map(|flow| unsafe { &mut *flow }) {
        observe(flow, skb, segment, way, 0);
    }
}

#[inline(always)]
fn key(socket: &Socket) -> u64 {
    if socket.is_under_tc() { socket.tuple.key() } else { socket.streams.id }
}

#[inline(always)]
fn count_port(socket: &Socket, change: u64) {
    if socket.is_under_tc() {
        atomic_add(FLOW_PORTS.get_ptr_mut(socket.tuple.port_slot()), change);
    }
}

#[classifier]
fn pathprobe_in(ctx: TcContext) -> i32 {
    metered(probe::WIRE, || classify::<{ direction::IN }>(ctx.skb.skb));
    TC_ACT_UNSPEC
}

#[classifier]
fn pathprobe_out(ctx: TcContext) -> i32 {
    metered(probe::WIRE, || classify::<{ direction::OUT }>(ctx.skb.skb));
    TC_ACT_UNSPEC
}

/// Never attached. The benchmark times it, to tell the test runner's cost from ours.
#[classifier]
fn pathprobe_empty(_: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

/// The commonest frame gets a copy of the code to itself, which reads only what it needs.
#[inline(always)]
fn classify<const WAY: u8>(skb: *mut __sk_buff) {
    match Plain::of(skb) {
        Some(plain) => _ = follow::<WAY>(skb, plain.segment(WAY)),
        None => follow_any::<WAY>(skb),
    }
}

#[inline(never)]
fn follow_any<const WAY: u8>(skb: *mut __sk_buff) {
    let _ = follow::<WAY>(skb, packet::parse(skb, WAY, packet::link_len(skb)));
}

#[inline(always)]
fn follow<const WAY: u8>(skb: *mut __sk_buff, segment: Option<Segment>) -> Option<()> {
    let segment = segment?;
    if *FLOW_PORTS.get(segment.tuple.port_slot())? == 0 || segment.flags & SYN != 0 {
        return None;
    }
    // SAFETY: `skb` is the program's context, and the entry stays valid until the program ends. One
    // connection's packets seldom run on two CPUs at once, and a race can only miscount.
    let (flow, interface) =
        unsafe { (&mut *FLOWS.get_ptr_mut(segment.tuple.key())?, (*skb).ifindex) };
    observe(flow, skb, &segment, WAY, interface);
    Some(())
}

#[inline(always)]
fn observe(flow: &mut Flow, skb: *mut __sk_buff, segment: &Segment, way: u8, interface: u32) {
    let is_first_sight = if segment.flags & RST != 0 {
        let usual = if way == direction::IN { flow.interface } else { flow.trace.interface };
        usual == interface || usual == 0
    } else if way == direction::IN {
        arrived(flow, skb, segment, interface)
    } else {
        let is_first_sight = leaves_here(flow, segment, interface);
        departed(flow, segment);
        is_first_sight
    };
    if is_first_sight {
        trace::packet(flow, skb, segment, way);
    }
}

/// False for a packet that an interface above this one has shown.
#[inline(always)]
fn leaves_here(flow: &mut Flow, segment: &Segment, interface: u32) -> bool {
    let (end, trace) = (segment.sequence.wrapping_add(segment.payload_len), &mut flow.trace);
    let has_more = trace.interface == 0 || after(end, trace.sent);
    if has_more {
        trace.sent = end;
    }
    if has_more || after(segment.acknowledged, flow.acknowledged) {
        trace.interface = interface;
    }
    trace.interface == interface
}

/// False for a packet that is not of the stream, or that an interface below this one has shown.
#[inline(always)]
fn arrived(flow: &mut Flow, skb: *mut __sk_buff, segment: &Segment, interface: u32) -> bool {
    let len = segment.payload_len + u32::from(segment.flags & FIN);
    let end = segment.sequence.wrapping_add(len);
    let is_new = after(end, flow.highest);
    if is_new && end.wrapping_sub(flow.highest) > MAX_WINDOW {
        return false;
    }
    if interface != flow.interface {
        if !is_new && flow.interface != 0 {
            return false;
        }
        flow.interface = interface;
    }
    flow.counts.packets_in += 1;
    note_window(flow, segment, direction::IN);

    let (id, leaves_hole) = (u16::from_be(segment.id), after(segment.sequence, flow.highest));
    if id == flow.next_id {
        flow.in_step = flow.in_step.saturating_add(1);
    } else {
        note_jump(flow, id.wrapping_sub(flow.next_id), is_new, leaves_hole);
    }
    // SAFETY: `skb` is the program's context.
    let segments = unsafe { (*skb).gso_segs };
    flow.next_id = id.wrapping_add(segments.max(1) as u16);
    if segments == 0 && segment.payload_len > MAX_UNMERGED {
        flow.in_step = 0;
    }

    if leaves_hole {
        open_hole(flow, segment.sequence);
    }
    if is_new {
        flow.highest = end;
    }
    // A keep-alive probe repeats one acknowledged byte.
    if segment.payload_len > 1 && !after(end, flow.acknowledged) {
        flow.counts.duplicates += 1;
    }
    if segment.payload_len > 0 {
        time_arrival(flow);
    }
    true
}

#[inline(always)]
fn time_arrival(flow: &mut Flow) {
    let time = now();
    if flow.last_arrival != 0 {
        let gap = time.saturating_sub(flow.last_arrival);
        if flow.last_gap != 0 {
            flow.counts.jitter_sum_ns += gap.abs_diff(flow.last_gap);
            flow.counts.jitter_samples += 1;
        }
        flow.last_gap = gap;
    }
    (flow.last_arrival, flow.last_data) = (time, time);
}

/// The peer's packet ids have jumped by `missing`. A lost segment that nothing follows leaves no hole
/// in the stream, so this is the only sign of it here.
#[inline(never)]
fn note_jump(flow: &mut Flow, missing: u16, is_new: bool, leaves_hole: bool) {
    if missing > MAX_MISSING {
        flow.in_step = 0;
        return;
    }
    // A new connection's first answer follows just one packet, which acknowledged the request.
    let is_numbered = flow.in_step > 0 || (flow.counts.packets_in == 2 && missing <= 2);
    if !is_numbered || !is_new || flow.has_holes != 0 {
        return;
    }
    let time = now();
    let silence = time.saturating_sub(flow.last_data);
    // The peer may have had nothing to send for part of the silence, so only as much of it is
    // counted as the lost packets explain.
    let explained = if leaves_hole {
        flow.last_gap * u64::from(missing)
    } else if silence >= MIN_TIMEOUT {
        (MIN_TIMEOUT << missing.min(10)) - MIN_TIMEOUT
    } else {
        flow.in_step = 0;
        return;
    };
    let start = time.saturating_sub(explained.min(silence));
    ring::send_interval(kind::SILENCE, flow.socket, start, time, u32::from(!leaves_hole));
}

#[inline(always)]
fn departed(flow: &mut Flow, segment: &Segment) {
    note_window(flow, segment, direction::OUT);
    if segment.payload_len > 0 {
        // The pause between a request and its response is not jitter.
        (flow.last_arrival, flow.last_gap) = (0, 0);
    }
    if segment.flags & ACK == 0 || !after(segment.acknowledged, flow.acknowledged) {
        return;
    }
    flow.acknowledged = segment.acknowledged;
    if after(flow.acknowledged, flow.highest) {
        flow.highest = flow.acknowledged;
    }
    if flow.has_holes != 0 {
        close_holes(flow);
    }
}

#[inline(always)]
fn note_window(flow: &mut Flow, segment: &Segment, way: u8) {
    let (way, closed) = (usize::from(way), u8::from(segment.window_closed));
    if closed != flow.window_closed[way] {
        flow.window_closed[way] = closed;
        flow.counts.zero_windows[way] += u32::from(closed);
    }
}

#[inline(never)]
fn open_hole(flow: &mut Flow, end: u32) {
    flow.counts.holes += 1;
    flow.has_holes = 1;
    for (index, hole) in flow.holes.iter_mut().enumerate() {
        if hole.count == 0 {
            hole.opened = now();
        } else if index < MAX_OPEN_HOLES - 1 {
            continue;
        }
        hole.end = end;
        hole.count += 1;
        return;
    }
}

#[inline(never)]
fn close_holes(flow: &mut Flow) {
    flow.has_holes = 0;
    for hole in &mut flow.holes {
        if hole.count == 0 {
            continue;
        }
        if after(hole.end, flow.acknowledged) {
            flow.has_holes = 1;
        } else {
            ring::send_interval(kind::HOLE, flow.socket, hole.opened, now(), hole.count);
            hole.count = 0;
        }
    }
}
