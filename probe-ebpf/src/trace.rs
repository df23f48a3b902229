//! The packet trace. It is of a connection in scope only, and gives way to everything else in the ring.

use aya_ebpf::{
    bindings::{__sk_buff, BPF_RB_NO_WAKEUP},
    helpers::bpf_skb_load_bytes,
};
use pathprobe_abi::{Flow, Packet, kind, tracing};

use crate::{
    kernel::{now, setting},
    packet::Segment,
    ring,
};

/// A connection has this many packets traced in each period of 2^30 ns.
const PER_PERIOD: u32 = 4096;
/// Past that, the clock is read once in this many packets.
const CLOCK_STRIDE: u32 = 64;

#[repr(C)]
struct Filled<const N: usize> {
    head: Packet,
    data: [u8; N],
}

#[inline(always)]
pub fn packet(flow: &mut Flow, skb: *mut __sk_buff, segment: &Segment, way: u8) {
    if setting(|settings| &settings.tracing) == tracing::NONE {
        return;
    }
    if flow.trace.traced >= PER_PERIOD && !flow.trace.omitted.is_multiple_of(CLOCK_STRIDE) {
        flow.trace.omitted += 1;
    } else {
        send(flow, skb, segment, way);
    }
}

#[inline(never)]
fn send(flow: &mut Flow, skb: *mut __sk_buff, segment: &Segment, way: u8) {
    let (time, trace) = (now(), &mut flow.trace);
    if trace.period != (time >> 30) as u32 {
        (trace.period, trace.traced) = ((time >> 30) as u32, 0);
    }
    let len = segment.header_len + segment.payload_len;
    let is_full = setting(|settings| &settings.tracing) == tracing::FULL;
    let head = Packet {
        kind: kind::PACKET,
        direction: way,
        header_len: segment.header_len as u16,
        kept: if is_full { len.min(1 << 16) } else { segment.header_len },
        time,
        socket: flow.socket,
        len,
        omitted: trace.omitted,
    };
    let is_sent = trace.traced < PER_PERIOD
        && ring::is_mostly_empty()
        && match head.kept {
            ..=128 => copy::<128>(&head, skb, segment.start),
            129..=2048 => copy::<2048>(&head, skb, segment.start),
            _ => copy::<{ 1 << 16 }>(&head, skb, segment.start),
        };
    trace.traced += u32::from(is_sent);
    trace.omitted = if is_sent { 0 } else { trace.omitted.wrapping_add(1) };
}

#[inline(always)]
fn copy<const N: usize>(head: &Packet, skb: *mut __sk_buff, start: u32) -> bool {
    let Some(mut entry) = ring::try_reserve::<Filled<N>>() else {
        return false;
    };
    // The mask is for the verifier, as with a chunk.
    let len = (core::hint::black_box(u64::from(head.kept)).wrapping_sub(1) & (N as u64 - 1)) + 1;
    let filled = entry.as_mut_ptr();
    // SAFETY: `filled` points at the reservation, whose data holds `N` bytes.
    let is_copied = unsafe {
        (*filled).head = *head;
        bpf_skb_load_bytes(skb.cast(), start, (&raw mut (*filled).data).cast(), len as u32) == 0
    };
    if is_copied {
        ring::submit(entry);
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
    is_copied
}
