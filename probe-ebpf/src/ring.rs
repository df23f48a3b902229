//! The event ring, and the count of all that does not get into it.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user},
    macros::map,
    maps::{LruHashMap, PerCpuArray, RingBuf, ring_buf::RingBufEntry},
};
use bytemuck::Zeroable;
use pathprobe_abi::{Chunk, Interval, LossKey, counter, source};

use crate::kernel::{atomic_add, setting};

/// The loader sets the size.
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::COUNT, 0);

/// Streams that lost bytes. A later chunk's offset shows a loss too, but there may be none.
#[map]
static LOSSES: LruHashMap<LossKey, u64> = LruHashMap::with_max_entries(16384, 0);

const LARGE: usize = 16 << 10;
/// Each class of chunk above `LARGE` is this many times the one below.
const STEP: usize = 16;
const HUGE: usize = LARGE * STEP;
/// `STEP` of these, which is 64 MiB, and smaller ones, are the most that one call can deliver.
const VAST: usize = HUGE * STEP;

/// Memory that stream bytes are copied from.
pub trait Source: Copy {
    /// The most that there can be at once. The verifier is spared the classes that are too large.
    const MAX: usize;

    /// Copies `len` bytes, starting `skip` bytes in.
    ///
    /// # Safety
    ///
    /// `to` must have room for `len` bytes.
    unsafe fn copy(self, skip: u64, to: *mut c_void, len: u32) -> bool;

    #[inline(always)]
    fn load<T: Zeroable>(self, skip: u64) -> Option<T> {
        let mut value = T::zeroed();
        // SAFETY: `value` has room for its own size.
        unsafe { self.copy(skip, (&raw mut value).cast(), size_of::<T>() as u32) }.then_some(value)
    }
}

/// An address in the current task.
#[derive(Clone, Copy)]
pub struct UserMemory(pub u64);

impl Source for UserMemory {
    const MAX: usize = usize::MAX;

    #[inline(always)]
    unsafe fn copy(self, skip: u64, to: *mut c_void, len: u32) -> bool {
        // SAFETY: the caller gives room for `len` bytes, and the helper checks the source.
        unsafe { bpf_probe_read_user(to, len, (self.0 + skip) as *const c_void) == 0 }
    }
}

#[repr(C)]
struct Filled<const N: usize> {
    head: Chunk,
    data: [u8; N],
}

#[inline(always)]
pub fn count(index: u32, amount: u64) {
    atomic_add(COUNTERS.get_ptr_mut(index), amount);
}

/// Room for a record other than a chunk, to be given to [`submit`].
#[inline(always)]
pub fn reserve<T>() -> Option<RingBufEntry<T>> {
    let entry = EVENTS.reserve(0);
    if entry.is_none() {
        count(counter::RING_FULL, 1);
    }
    entry
}

/// The reader drains the ring on a timer, so the workload does not pay for waking it.
#[inline(always)]
pub fn submit<T>(entry: RingBufEntry<T>) {
    entry.submit(BPF_RB_NO_WAKEUP.into());
}

#[inline(always)]
pub fn send_interval(kind: u8, socket: u64, start: u64, end: u64, count: u32) {
    if let Some(mut entry) = reserve() {
        entry.write(Interval { kind, _pad: [0; 3], count, socket, start, end });
        submit(entry);
    }
}

/// Sends `total` bytes as chunks that follow `head`. Those that cannot be sent are counted.
///
/// Bytes go straight into the ring, in constant size classes: a reservation's size must be
/// constant, and per-CPU scratch space is unsafe in a program that can be preempted.
#[inline(always)]
pub fn send_bytes<S: Source>(head: &Chunk, source: S, total: u64) {
    let sent = if total <= LARGE as u64 {
        send_tail(head, source, 0, total)
    } else {
        send_many(head, source, total)
    };
    if sent < total {
        note_loss(head, head.offset + total, total - sent);
    }
}

/// Counts `lost` bytes of a stream, which end at the offset `end`.
#[inline(always)]
pub fn note_loss(head: &Chunk, end: u64, lost: u64) {
    let key = LossKey {
        stream: head.stream,
        socket: head.socket,
        pid: head.pid,
        direction: head.direction,
        source: head.source,
        _pad: [0; 2],
    };
    let _ = LOSSES.insert(key, end, 0);
    // The reader looks at `LOSSES` when this count rises, so it comes second.
    count(counter::LOST_BYTES, lost);
}

/// Sends `len` bytes if one chunk can hold them, and returns whether they went.
#[inline(always)]
pub fn send_one<S: Source>(head: &Chunk, source: S, len: u64) -> bool {
    let sent = match len {
        ..=512 => send_chunk::<S, 512>(head, source, 0, len),
        _ if len <= LARGE as u64 => send_chunk::<S, LARGE>(head, source, 0, len),
        _ if len <= HUGE as u64 => send_chunk::<S, HUGE>(head, source, 0, len),
        _ if len <= VAST as u64 => send_chunk::<S, VAST>(head, source, 0, len),
        _ => 0,
    };
    sent != 0
}

/// Stops at the first failure, and returns how many bytes went before it.
#[inline(never)]
fn send_many<S: Source>(head: &Chunk, source: S, total: u64) -> u64 {
    let (mut sent, total) = (0, forget(total));
    let went = send_whole_chunks::<S, VAST>(head, source, &mut sent, total)
        && send_whole_chunks::<S, HUGE>(head, source, &mut sent, total)
        && send_whole_chunks::<S, LARGE>(head, source, &mut sent, total);
    match total - sent {
        rest if went && rest > LARGE as u64 => count(counter::RING_FULL, 1),
        rest if went && rest > 0 => sent += send_tail(head, source, sent, rest),
        _ => {}
    }
    forget(sent)
}

#[inline(always)]
fn send_whole_chunks<S: Source, const N: usize>(
    head: &Chunk,
    source: S,
    sent: &mut u64,
    total: u64,
) -> bool {
    for _ in 0..STEP.min(S::MAX / N) {
        if total - *sent < N as u64 {
            break;
        }
        if send_chunk::<S, N>(head, source, *sent, N as u64) == 0 {
            return false;
        }
        *sent = forget(*sent + N as u64);
    }
    true
}

/// The same number, with nothing known about it. The verifier walks what follows once for each
/// value that it can tell apart, and older kernels run out of steps.
#[inline(always)]
pub fn forget(value: u64) -> u64 {
    let mut copy = 0_u64;
    // SAFETY: both are eight bytes on the stack.
    unsafe { bpf_probe_read_kernel((&raw mut copy).cast(), 8, (&raw const value).cast()) };
    copy
}

#[inline(always)]
fn send_tail<S: Source>(head: &Chunk, source: S, skip: u64, len: u64) -> u64 {
    match len {
        ..=64 => send_chunk::<S, 64>(head, source, skip, len),
        65..=256 => send_chunk::<S, 256>(head, source, skip, len),
        257..=512 => send_chunk::<S, 512>(head, source, skip, len),
        513..=2048 => send_chunk::<S, 2048>(head, source, skip, len),
        _ => send_chunk::<S, LARGE>(head, source, skip, len),
    }
}

/// Returns `len`, which is from 1 to `N`, or 0 on failure.
#[inline(never)]
fn send_chunk<S: Source, const N: usize>(head: &Chunk, source: S, skip: u64, len: u64) -> u64 {
    // Chunks leave a sixteenth of the ring to the records that say whose bytes they were.
    let size = setting(|settings| &settings.ring_bytes);
    let used = EVENTS.query(BPF_RB_AVAIL_DATA.into());
    let wanted = used + size_of::<Filled<N>>() as u64;
    if wanted > size - size / 16 {
        count(counter::RING_FULL, 1);
        return 0;
    }
    let Some(mut entry) = reserve::<Filled<N>>() else {
        return 0;
    };
    // The length is masked so that the verifier can bound the copy. The compiler knows more than
    // the verifier, and must not see that the mask changes nothing.
    let bounded = (core::hint::black_box(len).wrapping_sub(1) & (N as u64 - 1)) as u32 + 1;
    let filled = entry.as_mut_ptr();
    // SAFETY: `filled` points at the reservation, whose data holds `N` bytes.
    let copied = unsafe {
        (*filled).head = Chunk { len: bounded, offset: head.offset + skip, ..*head };
        source.copy(skip, (&raw mut (*filled).data).cast(), bounded)
    };
    if !copied {
        entry.discard(BPF_RB_NO_WAKEUP.into());
        count(counter::COPY_FAILED, 1);
        return 0;
    }
    // A burst wakes the reader each time that it fills another sixteenth. So does a hello, since its
    // process may have a TLS library that is not probed yet.
    let wake = (used ^ wanted) >= size / 16 || head.source == source::HELLO;
    entry.submit(if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
    len
}
