//! Plaintext at a TLS library's read and write functions.
//!
//! A connection is known by its client random and its role, both read from the library's structure.
//! The ClientHello on a socket shows the same two things, and that is what binds the two: it holds
//! with memory BIOs, across threads and forks, and when an `SSL *` or a descriptor is reused.

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_ANY, BPF_NOEXIST, pt_regs},
    helpers::{bpf_get_attach_cookie, bpf_get_current_pid_tgid},
    macros::{map, uprobe, uretprobe},
    maps::{Array, LruHashMap},
    programs::{ProbeContext, RetProbeContext},
};
use aya_log_ebpf::debug;
use bytemuck::Zeroable;
use pathprobe_abi::{
    Chunk, MAX_TLS_SITES, MISSING, STEPPED_SITE, SslMember, TlsSite, counter, direction, kind,
    probe, rules::PEERS, source,
};

use crate::{
    bulk::{self, Spoken},
    cost::metered,
    kernel::{self, now, read_user},
    ring::{self, UserMemory},
    rules, scope,
};

#[map]
static TLS_SITES: Array<TlsSite> = Array::with_max_entries(MAX_TLS_SITES, 0);

/// The latest call from each [`frame`]. Entries are reused in place, which costs far less than
/// adding and removing one for every call, and age out.
#[map]
static TLS_CALLS: LruHashMap<u64, Call> = LruHashMap::with_max_entries(32768, 0);

/// Entries outlive their sockets, because a memory BIO can be read after the socket has closed.
#[map]
static TLS_STREAMS: LruHashMap<StreamKey, Stream> = LruHashMap::with_max_entries(65536, 0);

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Call {
    ssl: u64,
    /// Cleared when the call returns.
    is_running: u64,
    buffer: u64,
    count: u64,
    entered: u64,
    site: u64,
    /// Whether this is a write, and its connection's [`Writing`] was set.
    is_announced: u64,
    /// The connection of the last call that moved bytes, and its `SSL *`.
    known: StreamKey,
    known_ssl: u64,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct StreamKey {
    /// The second half: TLS 1.2 may put a time in the first.
    pub random: [u64; 2],
    pub known_by: u64,
}

/// Whose random a [`StreamKey`] holds.
pub mod known_by {
    pub const HELLO_SENT: u64 = 0;
    pub const HELLO_RECEIVED: u64 = 1;
    pub const SERVER_HELLO_SENT: u64 = 2;
    /// None: it holds a pid and an address.
    pub const ADDRESS: u64 = 3;
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Stream {
    id: u64,
    socket: u64,
    offsets: [u64; 2],
    spoken: Spoken,
    writing: Writing,
}

/// A write that has not returned. Another thread may read the answer to it before it does, and then
/// sends these bytes first. The decoder drops the second copy.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Writing {
    buffer: u64,
    /// Zero if there is none.
    len: u64,
    offset: u64,
    entered: u64,
}

/// The most in one TLS record. A longer write may be taken in part.
const MAX_RECORD: u64 = 16 << 10;

/// Notes the socket on which a hello was seen.
///
/// A TCP proxy in scope repeats the hello on two more sockets. The true sender is the first to send
/// it, and the true receiver is the last to receive it.
#[inline(always)]
pub fn bind(key: &StreamKey, socket: u64) {
    let stream = Stream { id: kernel::new_id(), socket, ..Stream::zeroed() };
    let mode = if key.known_by == known_by::HELLO_RECEIVED { BPF_ANY } else { BPF_NOEXIST };
    let _ = TLS_STREAMS.insert(key, &stream, mode.into());
}

/// `(SSL *ssl, void *buffer, size, ...)`, at an instruction where the arguments are untouched and
/// the stack pointer still points at the return address.
#[uprobe]
fn tls_entry(ctx: ProbeContext) -> u32 {
    metered(kind_of_site(&ctx), || {
        if scope::holds_current_task() {
            let _ = enter(&ctx);
        }
    });
    0
}

#[inline(always)]
fn enter(ctx: &ProbeContext) -> Option<()> {
    let (index, site) = armed_site(ctx)?;
    // SAFETY: `regs` is the program's context. Two loads are volatile so that each keeps its own
    // constant offset, which the verifier requires.
    let (stack, ssl, buffer, size, fourth, fifth) = unsafe {
        let regs = ctx.regs;
        let fourth = (&raw const (*regs).rcx).read_volatile();
        let fifth = (&raw const (*regs).r8).read_volatile();
        ((*regs).rsp, (*regs).rdi, (*regs).rsi, (*regs).rdx as u32, fourth, fifth)
    };
    let frame = frame(bpf_get_current_pid_tgid(), stack);
    let call = call_at(frame).or_else(|| {
        TLS_CALLS.insert(frame, Call::zeroed(), 0).ok().and_then(|()| call_at(frame))
    })?;
    (call.is_running, call.ssl, call.buffer, call.site) = (1, ssl, buffer, index);
    call.count = if site.count_argument == 3 { fourth } else { fifth };
    (call.entered, call.is_announced) = (0, 0);
    if site.direction == direction::OUT {
        // A write is stamped at entry, so that it comes before the answer to it.
        call.entered = now();
        if u64::from(size) <= MAX_RECORD && !is_queued(call, site)? {
            identify(call, site)?;
            let stream = existing(&call.known)?;
            let offset = stream.offsets[usize::from(direction::OUT)];
            stream.writing = Writing { buffer, len: 0, offset, entered: call.entered };
            // SAFETY: it is a reference. The store is volatile so that it comes last.
            unsafe { (&raw mut stream.writing.len).write_volatile(size.into()) };
            call.is_announced = 1;
        }
    }
    Some(())
}

/// Copies at the return, when it is known how many bytes the call took or gave.
#[uretprobe]
fn tls_return(ctx: RetProbeContext) -> u32 {
    metered(kind_of_site(&ctx), || {
        // Returning has popped the return address.
        leave(&ctx, ctx.regs, 8);
    });
    0
}

/// The same at a `ret` instruction, where a uretprobe would not be safe.
#[uprobe]
fn tls_return_site(ctx: ProbeContext) -> u32 {
    metered(kind_of_site(&ctx), || {
        leave(&ctx, ctx.regs, 0);
    });
    0
}

#[inline(always)]
fn leave(ctx: &impl EbpfContext, regs: *mut pt_regs, popped: u64) {
    if !scope::holds_current_task() {
        return;
    }
    // SAFETY: `regs` is the program's context.
    let (result, stack) = unsafe { ((*regs).rax as i32, (*regs).rsp - popped) };
    let thread = bpf_get_current_pid_tgid();
    let Some(call) = call_at(frame(thread, stack)).filter(|call| call.is_running != 0) else {
        if result > 0 && armed_site(ctx).is_some() {
            ring::count(counter::TABLE_FULL, 1);
        }
        return;
    };
    if result > 0 && capture(call, result as u64, scope::pid_of_thread(thread)).is_none() {
        ring::count(counter::COPY_FAILED, 1);
        debug!(ctx, "cannot read the TLS structure of pid {}", scope::current_pid());
    }
    if call.is_announced != 0
        && let Some(stream) = existing(&call.known)
    {
        stream.writing.len = 0;
    }
    call.is_running = 0;
}

/// A thread and a depth of its stack, which tells nested calls apart, as in TLS over a TLS proxy.
/// A thread id has 22 bits.
#[inline(always)]
fn frame(thread: u64, stack: u64) -> u64 {
    thread << 42 | (stack >> 3) & ((1 << 42) - 1)
}

#[inline(always)]
fn call_at(frame: u64) -> Option<&'static mut Call> {
    // SAFETY: the entry stays valid until the program ends, and only its own thread uses it.
    TLS_CALLS.get_ptr_mut(frame).map(|call| unsafe { &mut *call })
}

/// The tally that the current uprobe counts in.
#[inline(always)]
pub fn kind_of_site(ctx: &impl EbpfContext) -> u32 {
    // SAFETY: the pointer is the program's context.
    let cookie = unsafe { bpf_get_attach_cookie(ctx.as_ptr()) };
    probe::TLS + (cookie / STEPPED_SITE) as u32
}

#[inline(always)]
pub fn armed_site(ctx: &impl EbpfContext) -> Option<(u64, &'static TlsSite)> {
    // SAFETY: the pointer is the program's context.
    let index = unsafe { bpf_get_attach_cookie(ctx.as_ptr()) };
    Some((index, TLS_SITES.get(index as u32).filter(|site| site.armed != 0)?))
}

#[inline(always)]
fn capture(call: &mut Call, result: u64, pid: u32) -> Option<()> {
    let site = TLS_SITES.get(call.site as u32)?;
    let len = if site.count_argument == 0 { result } else { read_user(call.count)? };
    if len == 0 || is_queued(call, site)? {
        return Some(());
    }
    if call.is_announced == 0 {
        identify(call, site)?;
    }
    let Some(stream) = stream(&call.known) else { return Some(()) };
    if core::mem::take(&mut call.is_announced) != 0 {
        stream.writing.len = 0;
    } else if site.direction == direction::IN && stream.writing.len != 0 {
        stream.send_ahead(pid);
    }
    let time = if call.entered != 0 { call.entered } else { now() };
    stream.send(site.direction, time, pid, call.buffer, len);
    Some(())
}

#[inline(always)]
fn is_queued(call: &Call, site: &TlsSite) -> Option<bool> {
    Some(site.corked != MISSING && read_user::<u8>(call.ssl + u64::from(site.corked))? != 0)
}

/// Brings `call.known` up to date.
#[inline(always)]
fn identify(call: &mut Call, site: &TlsSite) -> Option<()> {
    let [first, second]: [u64; 2] = read_user(address_of(site.client_random, call.ssl)? + 16)?;
    // While the random stays the same, so does the role.
    if (call.known_ssl, call.known.random[0], call.known.random[1]) != (call.ssl, first, second) {
        let role = read_user::<u8>(address_of(site.is_server, call.ssl)?)? & site.server_mask;
        let known_by = if role == 0 { known_by::HELLO_SENT } else { known_by::HELLO_RECEIVED };
        call.known = StreamKey { random: [first, second], known_by };
        call.known_ssl = call.ssl;
    }
    Some(())
}

/// A connection whose hello was not seen gets a stream that is bound to no socket, unless its socket
/// may have been left out on purpose.
#[inline(always)]
pub fn stream(key: &StreamKey) -> Option<&'static mut Stream> {
    existing(key).or_else(|| {
        if rules::has(PEERS) || scope::is_shedding() {
            return None;
        }
        let unbound = Stream { id: kernel::new_id(), ..Stream::zeroed() };
        let _ = TLS_STREAMS.insert(key, &unbound, BPF_NOEXIST.into());
        let stream = existing(key);
        if stream.is_none() {
            ring::count(counter::TABLE_FULL, 1);
        }
        stream
    })
}

#[inline(always)]
fn existing(key: &StreamKey) -> Option<&'static mut Stream> {
    // SAFETY: the entry stays valid until the program ends, and every library allows only one call
    // at a time in each direction of a connection.
    TLS_STREAMS.get_ptr_mut(key).map(|stream| unsafe { &mut *stream })
}

impl Stream {
    #[inline(always)]
    pub fn send(&mut self, way: u8, time: u64, pid: u32, buffer: u64, len: u64) {
        let position = &mut self.offsets[usize::from(way & 1)];
        let offset = *position;
        *position += len;
        let head = self.head(way, offset, time, pid);
        bulk::send_unless_skipped(&head, UserMemory(buffer), len, &mut self.spoken);
    }

    #[inline(never)]
    fn send_ahead(&mut self, pid: u32) {
        let Writing { buffer, len, offset, entered } = self.writing;
        self.writing.len = 0;
        if (1..=MAX_RECORD).contains(&len) {
            ring::send_bytes(
                &self.head(direction::OUT, offset, entered, pid),
                UserMemory(buffer),
                len,
            );
        }
    }

    #[inline(always)]
    fn head(&self, way: u8, offset: u64, time: u64, pid: u32) -> Chunk {
        Chunk {
            kind: kind::CHUNK,
            direction: way,
            source: source::TLS,
            time,
            stream: self.id,
            socket: self.socket,
            offset,
            opposite: self.offsets[usize::from(!way & 1)],
            pid,
            ..Chunk::zeroed()
        }
    }
}

#[inline(always)]
fn address_of(member: SslMember, ssl: u64) -> Option<u64> {
    let base = match member.pointer {
        MISSING => ssl,
        pointer => read_user(ssl + u64::from(pointer))?,
    };
    Some(base + u64::from(member.offset))
}
