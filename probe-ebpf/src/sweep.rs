//! Visits a network namespace's TCP sockets on request. It adopts those that are in scope but older
//! than the recording, and takes a fresh snapshot of those that are already followed.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_TCP_CLOSE, BPF_TCP_LISTEN, BPF_TCP_SYN_SENT},
    macros::map,
    maps::HashMap,
};
use pathprobe_abi::{Field, cause, role};

use crate::{kernel::Object, socket, tcp};

/// The sockets that processes in scope have open: the pid for each inode. The loader fills it.
#[map]
static SOCKET_OWNERS: HashMap<u64, u32> = HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);

/// `struct bpf_iter__tcp`
#[repr(C)]
struct Visit {
    _meta: u64,
    sock_common: u64,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/tcp")]
extern "C" fn tcp_sweep(ctx: *const Visit) -> i32 {
    // SAFETY: `ctx` is the program's context.
    let common = unsafe { (*ctx).sock_common };
    if common != 0 {
        let _ = Object(common).as_tcp().and_then(visit);
    }
    0
}

#[inline(always)]
fn visit(sock: Object) -> Option<()> {
    if socket::find(sock).is_some() {
        tcp::report_if_tracked(sock, cause::SAMPLE);
        return Some(());
    }
    let inode = socket::inode(sock)?;
    // SAFETY: the entry is copied at once.
    let pid = *unsafe { SOCKET_OWNERS.get(inode) }?;
    match sock.read::<u8>(Field::SockState)?.into() {
        BPF_TCP_CLOSE => {}
        BPF_TCP_LISTEN => socket::mark_listener(sock, pid),
        _ if !socket::has_admitted_peer(sock, role::UNKNOWN) => {}
        BPF_TCP_SYN_SENT => socket::insert(sock, pid)?.role = role::CLIENT,
        _ => {
            let socket = socket::insert(sock, pid)?;
            socket.start_streams(sock)?;
            socket.snapshot(sock, cause::ADOPTED);
        }
    }
    Some(())
}
