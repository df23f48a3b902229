//! A socket's life: who owns it, when it connected, what it retransmitted and how it ended.
//!
//! Most of these hooks can run in a softirq, on top of any task. So a socket enters the scope only
//! where its own task is known to run (`connect` and `listen`), or through its listener.

use aya_ebpf::{
    bindings::{
        BPF_TCP_CLOSE, BPF_TCP_CLOSE_WAIT, BPF_TCP_ESTABLISHED, BPF_TCP_FIN_WAIT1,
        BPF_TCP_FIN_WAIT2, BPF_TCP_LAST_ACK, BPF_TCP_LISTEN, BPF_TCP_SYN_RECV, BPF_TCP_SYN_SENT,
    },
    macros::{btf_tracepoint, kprobe, kretprobe, map},
    maps::{LruHashMap, PerCpuArray},
    programs::{BtfTracePointContext, ProbeContext, RetProbeContext},
};
use aya_log_ebpf::warn;
use pathprobe_abi::{Field, cause, counter, direction, kind, probe, role, rules::ON_TASKS};

use crate::{
    cost::metered,
    kernel::{self, Object, now},
    ring, rules, scope,
    socket::{self, SOCKETS, Socket},
    tc,
};

/// The socket of each `__tcp_retransmit_skb` call in progress, by stack pointer.
#[map]
static RETRANSMITTING: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1024, 0);

#[map]
static IN_TCP_STATE: PerCpuArray<u32> = PerCpuArray::with_max_entries(1, 0);

const MILLISECOND: u64 = 1_000_000;
/// Shorter waits are added to the socket's total, but get no record of their own.
const MIN_UNREAD_INTERVAL: u64 = MILLISECOND / 2;

/// `inet_sock_set_state(const struct sock *sk, int oldstate, int newstate)`
#[btf_tracepoint(function = "inet_sock_set_state")]
fn tcp_state(ctx: BtfTracePointContext) -> i32 {
    let Some(is_running) = IN_TCP_STATE.get_ptr_mut(0) else { return 0 };
    // SAFETY: the entry is this CPU's, and only this program writes it.
    unsafe { is_running.write_volatile(1) };
    metered(probe::SOCKETS, || change_state(&ctx));
    // SAFETY: as above.
    unsafe { is_running.write_volatile(0) };
    0
}

/// The kernel skips a program that is running on its CPU already, as when a softirq has interrupted
/// it. This one then takes its place.
#[btf_tracepoint(function = "inet_sock_set_state")]
fn tcp_state_nested(ctx: BtfTracePointContext) -> i32 {
    if IN_TCP_STATE.get(0) == Some(&1) {
        change_state(&ctx);
    }
    0
}

#[inline(always)]
fn change_state(ctx: &BtfTracePointContext) {
    let sock = Object(ctx.arg(0));
    let (old, new): (u32, u32) = (ctx.arg(1), ctx.arg(2));
    #[expect(clippy::collapsible_match, reason = "a guard should have no effects")]
    match new {
        BPF_TCP_LISTEN if scope::holds_current_task() && kernel::is_tcp(sock) => {
            socket::mark_listener(sock, scope::current_pid());
        }
        BPF_TCP_SYN_SENT if scope::holds_current_task() && kernel::is_tcp(sock) => {
            if is_wanted(sock, role::CLIENT) && connecting(sock).is_none() {
                warn!(ctx, "no room to follow a socket of pid {}", scope::current_pid());
            }
        }
        BPF_TCP_SYN_SENT if rules::is_undecided() && scope::encloses_current_task() => {
            ring::count(counter::UNDECIDED, 1);
        }
        BPF_TCP_ESTABLISHED => _ = established(sock, old),
        BPF_TCP_FIN_WAIT1 => _ = closing(sock, direction::OUT),
        BPF_TCP_CLOSE_WAIT => _ = closing(sock, direction::IN),
        BPF_TCP_LAST_ACK => report_if_tracked(sock, cause::FINISHED),
        BPF_TCP_CLOSE => _ = closed(sock, old),
        _ => {}
    }
}

#[inline(always)]
fn is_wanted(sock: Object, role: u8) -> bool {
    if !socket::has_admitted_peer(sock, role) {
        return false;
    }
    let is_shed = scope::is_shedding();
    if is_shed {
        ring::count(counter::SHED, 1);
    }
    !is_shed
}

#[inline(always)]
fn connecting(sock: Object) -> Option<()> {
    let socket = socket::insert(sock, scope::current_pid())?;
    socket.role = role::CLIENT;
    socket.claimed = 1;
    socket.connecting = now();
    Some(())
}

#[inline(always)]
fn established(sock: Object, old_state: u32) -> Option<()> {
    let socket = match socket::find(sock) {
        Some(socket) => socket,
        None if old_state == BPF_TCP_SYN_RECV => {
            let owner = socket::listener_owner(sock)?;
            let socket = socket::insert(sock, is_wanted(sock, role::SERVER).then_some(owner)?)?;
            socket.role = role::SERVER;
            socket
        }
        None => return None,
    };
    socket.established = now();
    socket.start_streams(sock)?;
    socket.streams.from_start = 1;
    socket.snapshot(sock, cause::ESTABLISHED);
    Some(())
}

#[inline(always)]
fn closing(sock: Object, way: u8) -> Option<()> {
    let socket = socket::find(sock)?;
    socket.note_closer(way);
    report(socket, sock, cause::SAMPLE);
    Some(())
}

#[inline(always)]
fn closed(sock: Object, old_state: u32) -> Option<()> {
    let socket = socket::find(sock)?;
    // Data after our FIN made this look like a half close, but the program has let go of the socket.
    if matches!(old_state, BPF_TCP_FIN_WAIT1 | BPF_TCP_FIN_WAIT2)
        && sock.read::<u64>(Field::SockSocket) == Some(0)
    {
        socket.note_closer(direction::OUT);
    }
    if socket.listening == 0 {
        report(socket, sock, cause::CLOSED);
        tc::forget(socket);
    }
    Some(())
}

/// `tcp_destroy_sock(struct sock *sk)`. An abortive close sends its reset after the change of
/// state, so the entry is kept until here.
#[btf_tracepoint(function = "tcp_destroy_sock")]
fn tcp_destroyed(ctx: BtfTracePointContext) -> i32 {
    metered(probe::SOCKETS, || destroyed(&ctx));
    0
}

/// As [`tcp_state_nested`]. Doing this twice does no harm.
#[btf_tracepoint(function = "tcp_destroy_sock")]
fn tcp_destroyed_nested(ctx: BtfTracePointContext) -> i32 {
    destroyed(&ctx);
    0
}

#[inline(always)]
fn destroyed(ctx: &BtfTracePointContext) {
    if let Some(cookie @ 1..) = Object(ctx.arg(0)).read::<u64>(Field::SockCookie) {
        socket::by_cookie(cookie).inspect(|socket| tc::forget(socket));
        let _ = SOCKETS.remove(cookie);
    }
}

/// A snapshot of a socket that may still be connecting, and so got its port after we first saw it.
#[inline(always)]
fn report(socket: &mut Socket, sock: Object, cause: u8) {
    if socket.tuple.local_port == 0 {
        let _ = kernel::read_tuple(sock, &mut socket.tuple);
    }
    socket.snapshot(sock, cause);
}

#[inline(always)]
pub fn report_if_tracked(sock: Object, cause: u8) {
    if let Some(socket) = socket::find(sock)
        && socket.listening == 0
    {
        report(socket, sock, cause);
    }
}

/// `tcp_rcv_space_adjust(struct sock *sk)`, which runs after each copy to the reading task.
#[btf_tracepoint(function = "tcp_rcv_space_adjust")]
fn tcp_read(ctx: BtfTracePointContext) -> i32 {
    metered(probe::READS, || {
        let sock = Object(ctx.arg(0));
        let Some(socket) = sock.load(Field::SockCookie).and_then(socket::by_cookie) else {
            return;
        };
        if socket.claimed == 0 && rules::has(ON_TASKS) && !scope::holds_current_task() {
            disown(socket, sock);
            return;
        }
        let time = now();
        if socket.unread_since != 0 {
            let waited = time.saturating_sub(socket.unread_since);
            socket.unread_ns += waited;
            if waited >= MIN_UNREAD_INTERVAL {
                ring::send_interval(kind::UNREAD, socket.streams.id, socket.unread_since, time, 1);
            }
            let drained =
                sock.as_tcp().is_none_or(|tcp| tcp.same(Field::TcpCopied, Field::TcpReceiveNext));
            socket.unread_since = if drained { 0 } else { time };
        }
        if socket.turn_started == 0 {
            socket.turn_started = time;
        }
        // Snapshots thin out as a response goes on: a few dozen cover all but its last ninth.
        let spacing =
            (time.saturating_sub(socket.turn_started) / 8).clamp(MILLISECOND, 1000 * MILLISECOND);
        if claim(socket) || time.saturating_sub(socket.last_snapshot) >= spacing {
            socket.snapshot(sock, cause::SAMPLE);
        }
    });
    0
}

/// Lets go of a socket that a listener in scope has passed on, as systemd does to the units it starts.
#[inline(always)]
fn disown(socket: &mut Socket, sock: Object) {
    socket.snapshot(sock, cause::DISOWNED);
    tc::forget(socket);
    if let Some(cookie) = sock.read::<u64>(Field::SockCookie) {
        let _ = SOCKETS.remove(cookie);
    }
}

/// Makes the current task an accepted socket's owner. Returns whether that changed the owner.
#[inline(always)]
fn claim(socket: &mut Socket) -> bool {
    if socket.claimed != 0 || !scope::holds_current_task() {
        return false;
    }
    socket.claimed = 1;
    let previous = core::mem::replace(&mut socket.pid, scope::current_pid());
    previous != socket.pid
}

/// `struct sock *inet_csk_accept(...)`. Names the owner of a socket that is never read.
#[kretprobe]
fn tcp_accepted(ctx: RetProbeContext) -> u32 {
    metered(probe::SOCKETS, || {
        let sock = Object(ctx.ret());
        if let Some(socket) = socket::find(sock)
            && claim(socket)
        {
            socket.snapshot(sock, cause::SAMPLE);
            // A server may hand the socket to a worker, so the first reader has the last word.
            socket.claimed = 0;
        }
    });
    0
}

/// `__tcp_retransmit_skb(struct sock *sk, struct sk_buff *skb, int segs)`
///
/// Unlike the tracepoint, this also sees the sends that fail, which the kernel counts too.
#[kprobe]
fn tcp_resend_entry(ctx: ProbeContext) -> u32 {
    metered(probe::RETRANSMITS, || {
        if let Some(sock) = ctx.arg::<u64>(0)
            && socket::find(Object(sock)).is_some()
        {
            // SAFETY: `regs` is the program's context.
            let _ = RETRANSMITTING.insert(unsafe { (*ctx.regs).rsp }, sock, 0);
        }
    });
    0
}

#[kretprobe]
fn tcp_resend_return(ctx: RetProbeContext) -> u32 {
    metered(probe::RETRANSMITS, || {
        // SAFETY: `regs` is the program's context. Returning has popped the return address.
        let frame = unsafe { (*ctx.regs).rsp } - 8;
        // SAFETY: the entry stays readable until the program ends.
        if let Some(&sock) = unsafe { RETRANSMITTING.get(frame) } {
            let _ = RETRANSMITTING.remove(frame);
            report_if_tracked(Object(sock), cause::SAMPLE);
        }
    });
    0
}

/// `tcp_retransmit_skb(const struct sock *sk, ...)`, for kernels without kprobes. Sends that fail
/// show in the next snapshot, whose count is the kernel's own total.
#[btf_tracepoint(function = "tcp_retransmit_skb")]
fn tcp_resent(ctx: BtfTracePointContext) -> i32 {
    metered(probe::RETRANSMITS, || {
        report_if_tracked(Object(ctx.arg(0)), cause::SAMPLE);
    });
    0
}

/// `tcp_receive_reset(struct sock *sk)`
#[btf_tracepoint(function = "tcp_receive_reset")]
fn tcp_reset_in(ctx: BtfTracePointContext) -> i32 {
    metered(probe::SOCKETS, || {
        report_if_tracked(Object(ctx.arg(0)), cause::RESET_RECEIVED);
    });
    0
}

/// `tcp_send_reset(const struct sock *sk, ...)`, where `sk` may be null.
#[btf_tracepoint(function = "tcp_send_reset")]
fn tcp_reset_out(ctx: BtfTracePointContext) -> i32 {
    metered(probe::SOCKETS, || {
        let sock = Object(ctx.arg(0));
        if sock.0 != 0 {
            report_if_tracked(sock, cause::RESET_SENT);
        }
    });
    0
}
