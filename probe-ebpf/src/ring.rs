//! The event ring, and the count of all that does not get into it.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated::bpf_probe_read_user,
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
/// One call can always deliver `STEP` of these, which is 64 MiB.
const VAST: usize = HUGE * STEP;

/// Memory that stream bytes are copied from.
pub trait Source: Copy {
    /// Sends the next chunk of a long run, which has `left` bytes after the first `skip`. Returns how
    /// many went.
    ///
    /// It should call an exported function. That is verified once, by itself, and not again for each
    /// way of reaching it, which older kernels run out of steps for. Its arguments must be numbers, the
    /// program's context, or pointers that it tests.
    fn send_piece(self, head: &Chunk, skip: u64, left: u64) -> u64;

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
    #[inline(always)]
    fn send_piece(self, head: &Chunk, skip: u64, left: u64) -> u64 {
        // SAFETY: `head` is a reference.
        unsafe { send_user_piece(head, self.0, skip, left) }
    }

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
    let entry = try_reserve();
    if entry.is_none() {
        count(counter::RING_FULL, 1);
    }
    entry
}

/// The same for a record whose loss is counted in another way.
#[inline(always)]
pub fn try_reserve<T>() -> Option<RingBufEntry<T>> {
    EVENTS.reserve(0)
}

#[inline(always)]
pub fn is_mostly_empty() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) < setting(|settings| &settings.ring_bytes) / 4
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

#[inline(never)]
fn send_many(head: &Chunk, source: impl Source, total: u64) -> u64 {
    let mut sent = 0;
    for _ in 0..3 * STEP {
        let piece = source.send_piece(head, sent, total - sent);
        sent += piece;
        if piece == 0 || sent == total {
            return sent;
        }
    }
    count(counter::RING_FULL, 1);
    sent
}

/// Sends the largest chunk that `left` bytes can fill, or else all of them.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn send_user_piece(
    head: *const Chunk,
    address: u64,
    skip: u64,
    left: u64,
) -> u64 {
    // SAFETY: the caller gives a valid pointer.
    let Some(head) = (unsafe { head.as_ref() }) else {
        return 0;
    };
    let source = UserMemory(address);
    match left as usize {
        VAST.. => send_chunk::<_, VAST>(head, source, skip, VAST as u64),
        HUGE.. => send_chunk::<_, HUGE>(head, source, skip, HUGE as u64),
        _ => send_tail(head, source, skip, left),
    }
}

/// Sends `len` bytes, or the first `LARGE` of them.
#[inline(always)]
pub fn send_tail<S: Source>(head: &Chunk, source: S, skip: u64, len: u64) -> u64 {
    match len {
        ..=64 => send_chunk::<S, 64>(head, source, skip, len),
        65..=256 => send_chunk::<S, 256>(head, source, skip, len),
        257..=512 => send_chunk::<S, 512>(head, source, skip, len),
        513..=2048 => send_chunk::<S, 2048>(head, source, skip, len),
        _ => send_chunk::<S, LARGE>(head, source, skip, len.min(LARGE as u64)),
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
