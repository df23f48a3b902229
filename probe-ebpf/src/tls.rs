//! Plaintext at a TLS library's read and write functions.
//!
//! A connection is known by its client random and its role, both read from the `SSL` structure.
//! The ClientHello on a socket shows the same two things, and that is what binds the two: it holds
//! with memory BIOs, across threads and forks, and when an `SSL *` or a descriptor is reused.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_ANY, BPF_NOEXIST},
    helpers::{bpf_get_attach_cookie, bpf_get_current_pid_tgid, bpf_probe_read_user, generated},
    macros::{map, uprobe, uretprobe},
    maps::{Array, LruHashMap},
    programs::{ProbeContext, RetProbeContext},
};
use aya_log_ebpf::debug;
use bytemuck::Zeroable;
use pathprobe_abi::{Chunk, MAX_TLS_SITES, MISSING, SslMember, TlsSite, counter, direction, kind};

use crate::{
    kernel::{self, now},
    ring::{self, Source},
    scope,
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
    /// 0 once the call has returned.
    buffer: u64,
    count: u64,
    entered: u64,
    site: u64,
    /// The connection of the last call that moved bytes, and its `SSL *`.
    known: StreamKey,
    known_ssl: u64,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct StreamKey {
    /// The second half: TLS 1.2 may put a time in the first.
    random: [u64; 2],
    is_server: u64,
}

#[repr(C)]
struct Stream {
    id: u64,
    socket: u64,
    offsets: [u64; 2],
}

#[derive(Clone, Copy)]
struct UserMemory(u64);

impl Source for UserMemory {
    const MAX: usize = usize::MAX;

    #[inline(always)]
    unsafe fn copy(self, skip: u64, to: *mut c_void, len: u32) -> bool {
        // SAFETY: the caller gives room for `len` bytes, and the helper checks the source.
        unsafe { generated::bpf_probe_read_user(to, len, (self.0 + skip) as *const c_void) == 0 }
    }
}

/// Notes the socket on which a ClientHello was seen.
///
/// A TCP proxy in scope repeats the hello on two more sockets. The true client is the first to
/// send it, and the true server is the last to receive it.
#[inline(always)]
pub fn bind(random: [u64; 2], is_server: bool, socket: u64) {
    let key = StreamKey { random, is_server: is_server.into() };
    let stream = Stream { id: kernel::new_id(), socket, offsets: [0; 2] };
    let mode = if is_server { BPF_ANY } else { BPF_NOEXIST };
    let _ = TLS_STREAMS.insert(key, stream, mode.into());
}

/// `(SSL *ssl, void *buffer, size, ...)`, at an instruction where the arguments are untouched and
/// the stack pointer still points at the return address.
#[uprobe]
fn tls_entry(ctx: ProbeContext) -> u32 {
    if scope::holds_current_task() {
        let _ = enter(&ctx);
    }
    0
}

#[inline(always)]
fn enter(ctx: &ProbeContext) -> Option<()> {
    let (index, site) = armed_site(ctx)?;
    // SAFETY: `regs` is the program's context. Two loads are volatile so that each keeps its own
    // constant offset, which the verifier requires.
    let (stack, ssl, buffer, fourth, fifth) = unsafe {
        let regs = ctx.regs;
        let fourth = (&raw const (*regs).rcx).read_volatile();
        let fifth = (&raw const (*regs).r8).read_volatile();
        ((*regs).rsp, (*regs).rdi, (*regs).rsi, fourth, fifth)
    };
    let frame = frame(bpf_get_current_pid_tgid(), stack);
    let call = call_at(frame).or_else(|| {
        TLS_CALLS.insert(frame, Call::zeroed(), 0).ok().and_then(|()| call_at(frame))
    })?;
    (call.ssl, call.buffer, call.site) = (ssl, buffer, index);
    call.count = if site.count_argument == 3 { fourth } else { fifth };
    // A write is stamped at entry, so that it comes before the answer to it.
    call.entered = if site.direction == direction::OUT { now() } else { 0 };
    Some(())
}

/// Copies at the return, when it is known how many bytes the call took or gave.
#[uretprobe]
fn tls_return(ctx: RetProbeContext) -> u32 {
    if !scope::holds_current_task() {
        return 0;
    }
    let (thread, result): (u64, i32) = (bpf_get_current_pid_tgid(), ctx.ret());
    // SAFETY: `regs` is the program's context. Returning has popped the return address.
    let call = call_at(frame(thread, unsafe { (*ctx.regs).rsp } - 8));
    let Some(call) = call.filter(|call| call.buffer != 0) else {
        if result > 0 && armed_site(&ctx).is_some() {
            ring::count(counter::TABLE_FULL, 1);
        }
        return 0;
    };
    if result > 0 && capture(call, result as u64, scope::pid_of_thread(thread)).is_none() {
        ring::count(counter::COPY_FAILED, 1);
        debug!(&ctx, "cannot read the SSL structure of pid {}", scope::current_pid());
    }
    call.buffer = 0;
    0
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

#[inline(always)]
fn armed_site(ctx: &impl EbpfContext) -> Option<(u64, &'static TlsSite)> {
    // SAFETY: the pointer is the program's context.
    let index = unsafe { bpf_get_attach_cookie(ctx.as_ptr()) };
    Some((index, TLS_SITES.get(index as u32).filter(|site| site.armed != 0)?))
}

#[inline(always)]
fn capture(call: &mut Call, result: u64, pid: u32) -> Option<()> {
    let site = TLS_SITES.get(call.site as u32)?;
    let len = if site.count_argument == 0 { result } else { read_user(call.count)? };
    if len == 0 {
        return Some(());
    }
    let stream = stream_of(site, call)?;
    let position = &mut stream.offsets[usize::from(site.direction & 1)];
    let offset = *position;
    *position += len;
    let head = Chunk {
        kind: kind::CHUNK,
        direction: site.direction,
        tls: 1,
        _pad: 0,
        len: 0,
        time: if call.entered != 0 { call.entered } else { now() },
        stream: stream.id,
        socket: stream.socket,
        offset,
        opposite: stream.offsets[usize::from(!site.direction & 1)],
        outstanding: 0,
        pid,
    };
    ring::send_bytes(&head, UserMemory(call.buffer), len);
    Some(())
}

/// The stream of an `SSL *`. One whose hello was not seen is bound to no socket.
#[inline(always)]
fn stream_of(site: &TlsSite, call: &mut Call) -> Option<&'static mut Stream> {
    let [first, second]: [u64; 2] = read_user(address_of(site.client_random, call.ssl)? + 16)?;
    // While the random stays the same, so does the role.
    if (call.known_ssl, call.known.random[0], call.known.random[1]) != (call.ssl, first, second) {
        let is_server = read_user::<u8>(address_of(site.is_server, call.ssl)?)? != 0;
        call.known = StreamKey { random: [first, second], is_server: is_server.into() };
        call.known_ssl = call.ssl;
    }
    let key = &call.known;
    let stream = match TLS_STREAMS.get_ptr_mut(key) {
        Some(stream) => stream,
        None => {
            let unbound = Stream { id: kernel::new_id(), socket: 0, offsets: [0; 2] };
            let _ = TLS_STREAMS.insert(key, unbound, BPF_NOEXIST.into());
            TLS_STREAMS.get_ptr_mut(key)?
        }
    };
    // SAFETY: the entry stays valid until the program ends, and OpenSSL allows only one call at a
    // time on a connection.
    Some(unsafe { &mut *stream })
}

#[inline(always)]
fn address_of(member: SslMember, ssl: u64) -> Option<u64> {
    let base = match member.pointer {
        MISSING => ssl,
        pointer => read_user(ssl + u64::from(pointer))?,
    };
    Some(base + u64::from(member.offset))
}

#[inline(always)]
fn read_user<T>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address, and every `T` read here is plain integers.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}
