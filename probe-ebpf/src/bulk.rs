//! Leaves in the kernel the bytes that the decoder has said it has no use for, such as a download.

use aya_ebpf::{macros::map, maps::LruHashMap};
use pathprobe_abi::{Chunk, Skip, counter};

use crate::ring::{self, Source};

#[map]
static SKIPS: LruHashMap<u64, Skip> = LruHashMap::with_max_entries(4096, 0);

/// Smaller runs, which tokens are, never pay for the lookup.
const MIN_LEN: u64 = 1024;
/// One run in this many bytes is still sent, so that the decoder knows how far a body has got.
const PROGRESS: u64 = 16 << 20;
const WINDOW_UPDATE_LEN: u64 = 13;

/// The end of the last run in each direction that was more than HTTP/2 window updates.
pub type Spoken = [u64; 2];

/// Sends the `len` bytes that follow `head`, unless they are to be skipped.
#[inline(always)]
pub fn send_unless_skipped(head: &Chunk, source: impl Source, len: u64, spoken: &mut Spoken) {
    if !len.is_multiple_of(WINDOW_UPDATE_LEN) {
        spoken[usize::from(head.direction & 1)] = head.offset + len;
    }
    let opposite = spoken[usize::from(!head.direction & 1)];
    if len >= MIN_LEN && is_skipped(head, source, len, opposite) {
        ring::count(counter::SKIPPED_BYTES, len);
    } else {
        ring::send_bytes(head, source, len);
    }
}

#[inline(never)]
fn is_skipped(head: &Chunk, source: impl Source, len: u64, spoken_opposite: u64) -> bool {
    // SAFETY: the entry stays readable until the program ends.
    let Some(skip) = (unsafe { SKIPS.get(Skip::key(head.stream, head.direction)) }) else {
        return false;
    };
    let end = head.offset + len;
    let opposite = if skip.multiplexed != 0 { spoken_opposite } else { head.opposite };
    let is_last_chunk = || source.load(len - 8).unwrap_or(0_u64) >> 8 == LAST_CHUNK;
    end < skip.until
        && opposite <= skip.opposite
        && (head.offset ^ end) < PROGRESS
        && !(skip.chunked != 0 && is_last_chunk())
}

const LAST_CHUNK: u64 = u64::from_le_bytes(*b"\r\n0\r\n\r\n\0");
