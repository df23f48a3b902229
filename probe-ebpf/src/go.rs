//! Plaintext in Go's `crypto/tls`, whose functions take their arguments in registers.
//!
//! Go moves a goroutine's stack as it grows, and a uretprobe's trampoline on that stack would crash
//! the program. So a read is taken at the function's own `ret` instructions, and a write at the
//! entry of the function that makes its records.

use aya_ebpf::{
    macros::{map, uprobe},
    maps::LruHashMap,
    programs::ProbeContext,
};
use bytemuck::Zeroable;
use pathprobe_abi::{counter, direction};

use crate::{
    cost::metered,
    kernel::{now, read_user},
    ring, scope,
    tls::{self, StreamKey, known_by},
};

/// By pid and `*Conn`. A `Conn` does not keep its random, so it is noted as its hello is written.
#[map]
static GO_CONNECTIONS: LruHashMap<[u64; 2], StreamKey> = LruHashMap::with_max_entries(65536, 0);

/// The latest `Read` from each [`frame`].
#[map]
static GO_READS: LruHashMap<[u64; 2], Read> = LruHashMap::with_max_entries(65536, 0);

const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;
/// The handshake header, the version, and the first half of the random.
const RANDOM_TAIL: u64 = 4 + 2 + 16;

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Read {
    connection: u64,
    /// An address, or for a buffer on the stack, how far it is below the top.
    buffer: u64,
    on_stack: u64,
}

/// The first members of a goroutine's `g`, which Go's own assembly relies on.
#[derive(Clone, Copy)]
#[repr(C)]
struct Stack {
    bottom: u64,
    top: u64,
}

/// `(*Conn).writeRecordLocked(typ recordType, data []byte)`, after its check for stack space, which
/// may run twice. It writes all of `data`, or the connection is broken for good.
#[uprobe]
fn go_record(ctx: ProbeContext) -> u32 {
    metered(tls::kind_of_site(&ctx), || {
        if !scope::holds_current_task() || tls::armed_site(&ctx).is_none() {
            return;
        }
        // SAFETY: `regs` is the program's context.
        let (connection, kind, data, len) =
            unsafe { ((*ctx.regs).rax, (*ctx.regs).rbx as u8, (*ctx.regs).rcx, (*ctx.regs).rdi) };
        if kind == APPLICATION_DATA && len > 0 {
            deliver(connection, direction::OUT, data, len);
        } else if kind == HANDSHAKE && len >= RANDOM_TAIL + 16 {
            let _ = note_hello(connection, data);
        }
    });
    0
}

#[inline(always)]
fn note_hello(connection: u64, message: u64) -> Option<()> {
    let known_by = match read_user(message)? {
        CLIENT_HELLO => known_by::HELLO_SENT,
        SERVER_HELLO => known_by::SERVER_HELLO_SENT,
        _ => return None,
    };
    let key = StreamKey { random: read_user(message + RANDOM_TAIL)?, known_by };
    GO_CONNECTIONS.insert([scope::current_pid().into(), connection], key, 0).ok()
}

/// `(*Conn).Read(b []byte)`, with the stack pointer on the return address. It runs again if the
/// stack has to grow first, which does no harm.
#[uprobe]
fn go_read_entry(ctx: ProbeContext) -> u32 {
    metered(tls::kind_of_site(&ctx), || {
        if scope::holds_current_task()
            && let Some((frame, stack)) = frame(&ctx)
        {
            // SAFETY: `regs` is the program's context.
            let (connection, buffer) = unsafe { ((*ctx.regs).rax, (*ctx.regs).rbx) };
            let on_stack = (stack.bottom..stack.top).contains(&buffer);
            let buffer = if on_stack { stack.top - buffer } else { buffer };
            let read = Read { connection, buffer, on_stack: on_stack.into() };
            match GO_READS.get_ptr_mut(frame) {
                // SAFETY: the entry stays valid until the program ends, and is this goroutine's.
                Some(slot) => unsafe { *slot = read },
                None => _ = GO_READS.insert(frame, read, 0),
            }
        }
    });
    0
}

/// Each `ret` of `Read`, where the count is in the first register.
#[uprobe]
fn go_read_return(ctx: ProbeContext) -> u32 {
    metered(tls::kind_of_site(&ctx), || {
        // SAFETY: `regs` is the program's context.
        let (count, stack_pointer) = unsafe { ((*ctx.regs).rax as i64, (*ctx.regs).rsp) };
        if count <= 0 || !scope::holds_current_task() {
            return;
        }
        let Some((_, site)) = tls::armed_site(&ctx) else { return };
        let arguments = frame(&ctx).and_then(|(frame, stack)| {
            // SAFETY: the entry stays readable until the program ends.
            match unsafe { GO_READS.get(frame) } {
                Some(read) if read.on_stack != 0 => {
                    Some([read.connection, stack.top - read.buffer])
                }
                Some(read) => Some([read.connection, read.buffer]),
                // An idle connection is always in a `Read`, which may be older than the probes.
                None if site.spills_arguments != 0 => read_user(stack_pointer + 8),
                None => None,
            }
        });
        match arguments {
            Some([connection, buffer]) => deliver(connection, direction::IN, buffer, count as u64),
            None => ring::count(counter::TABLE_FULL, 1),
        }
    });
    0
}

/// A goroutine and a depth of its stack, which stays the same when the stack moves.
#[inline(always)]
fn frame(ctx: &ProbeContext) -> Option<([u64; 2], Stack)> {
    // SAFETY: `regs` is the program's context.
    let (goroutine, stack_pointer) = unsafe { ((*ctx.regs).r14, (*ctx.regs).rsp) };
    let stack: Stack = read_user(goroutine)?;
    let depth = stack.top.wrapping_sub(stack_pointer) as u32;
    Some(([u64::from(scope::current_pid()) << 32 | u64::from(depth), goroutine], stack))
}

#[inline(always)]
fn deliver(connection: u64, way: u8, buffer: u64, len: u64) {
    let pid = scope::current_pid();
    let address = [pid.into(), connection];
    // SAFETY: the entry is copied at once.
    let key = match unsafe { GO_CONNECTIONS.get(address) } {
        Some(key) => *key,
        None => StreamKey { random: address, known_by: known_by::ADDRESS },
    };
    if let Some(stream) = tls::stream(&key) {
        stream.send(way, now(), pid, buffer, len);
    }
}
