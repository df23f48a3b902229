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
use pathprobe_abi::{Chunk, MAX_TLS_SITES, MISSING, SslMember, TlsSite, counter, direction, kind};

use crate::{
    kernel::{self, now},
    ring::{self, Source},
    scope,
};

#[map]
static TLS_SITES: Array<TlsSite> = Array::with_max_entries(MAX_TLS_SITES, 0);

/// Calls in progress. A thread that is killed in one leaves its entry to age out.
#[map]
static TLS_CALLS: LruHashMap<Frame, Call> = LruHashMap::with_max_entries(32768, 0);

/// Entries outlive their sockets, because a memory BIO can be read after the socket has closed.
#[map]
static TLS_STREAMS: LruHashMap<StreamKey, Stream> = LruHashMap::with_max_entries(65536, 0);

/// The stack pointer tells nested calls apart, as in TLS over a TLS proxy.
#[repr(C)]
struct Frame {
    thread: u64,
    stack: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    ssl: u64,
    buffer: u64,
    count: u64,
    entered: u64,
}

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
    let Some(site) = armed_site(&ctx) else {
        return 0;
    };
    // SAFETY: `regs` is the program's context. Each load is volatile so that it keeps its own
    // constant offset, which the verifier requires.
    let (stack, ssl, buffer, fourth, fifth) = unsafe {
        let regs = ctx.regs;
        let fourth = (&raw const (*regs).rcx).read_volatile();
        let fifth = (&raw const (*regs).r8).read_volatile();
        ((*regs).rsp, (*regs).rdi, (*regs).rsi, fourth, fifth)
    };
    let call = Call {
        ssl,
        buffer,
        count: if site.count_argument == 3 { fourth } else { fifth },
        // A write is stamped at entry, so that it comes before the answer to it.
        entered: if site.direction == direction::OUT { now() } else { 0 },
    };
    let _ = TLS_CALLS.insert(Frame { thread: bpf_get_current_pid_tgid(), stack }, call, 0);
    0
}

/// Copies at the return, when it is known how many bytes the call took or gave.
#[uretprobe]
fn tls_return(ctx: RetProbeContext) -> u32 {
    let Some(site) = armed_site(&ctx) else {
        return 0;
    };
    // SAFETY: `regs` is the program's context. Returning has popped the return address.
    let frame = Frame { thread: bpf_get_current_pid_tgid(), stack: unsafe { (*ctx.regs).rsp } - 8 };
    // SAFETY: the entry is copied before it is removed.
    let call = unsafe { TLS_CALLS.get(&frame) }.copied();
    let _ = TLS_CALLS.remove(&frame);
    let result: i32 = ctx.ret();
    if result <= 0 {
        return 0;
    }
    let Some(call) = call else {
        ring::count(counter::TABLE_FULL, 1);
        return 0;
    };
    if capture(site, &call, result as u64).is_none() {
        ring::count(counter::COPY_FAILED, 1);
        debug!(&ctx, "cannot read the SSL structure of pid {}", scope::current_pid());
    }
    0
}

#[inline(always)]
fn armed_site(ctx: &impl EbpfContext) -> Option<&'static TlsSite> {
    if !scope::holds_current_task() {
        return None;
    }
    // SAFETY: the pointer is the program's context.
    let index = unsafe { bpf_get_attach_cookie(ctx.as_ptr()) };
    TLS_SITES.get(index as u32).filter(|site| site.armed != 0)
}

#[inline(always)]
fn capture(site: &TlsSite, call: &Call, result: u64) -> Option<()> {
    let len = if site.count_argument == 0 { result } else { read_user(call.count)? };
    if len == 0 {
        return Some(());
    }
    let stream = stream_of(site, call.ssl)?;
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
        pid: scope::current_pid(),
    };
    ring::send_bytes(&head, UserMemory(call.buffer), len);
    Some(())
}

/// The stream of an `SSL *`. One whose hello was not seen is bound to no socket.
#[inline(always)]
fn stream_of(site: &TlsSite, ssl: u64) -> Option<&'static mut Stream> {
    let key = StreamKey {
        random: read_user(address_of(site.client_random, ssl)? + 16)?,
        is_server: (read_user::<u8>(address_of(site.is_server, ssl)?)? != 0).into(),
    };
    let stream = match TLS_STREAMS.get_ptr_mut(&key) {
        Some(stream) => stream,
        None => {
            let unbound = Stream { id: kernel::new_id(), socket: 0, offsets: [0; 2] };
            let _ = TLS_STREAMS.insert(&key, unbound, BPF_NOEXIST.into());
            TLS_STREAMS.get_ptr_mut(&key)?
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
