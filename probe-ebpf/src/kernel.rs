//! Reads of kernel structures, at the offsets that the loader found in BTF, and of user memory.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::{
    Global,
    helpers::{
        bpf_get_prandom_u32, bpf_ktime_get_boot_ns, bpf_probe_read_kernel, bpf_probe_read_user,
        bpf_skc_to_tcp_sock,
    },
};
use pathprobe_abi::{Field, MISSING, Offsets, Settings, Tuple};

#[unsafe(no_mangle)]
static OFFSETS: Global<Offsets> = Global::new([MISSING; Field::ALL.len()]);

#[unsafe(no_mangle)]
static SETTINGS: Global<Settings> = Global::new(Settings {
    ring_bytes: 0,
    scope_is_cgroup: 0,
    pid_namespace: 0,
    net_namespace: 0,
    rules: 0,
    service_pid: 0,
    tracing: 0,
});

const AF_INET: u16 = 2;
const SOCK_STREAM: u16 = 1;
const IPPROTO_TCP: u16 = 6;

/// The address of a kernel structure.
#[derive(Clone, Copy)]
pub struct Object(pub u64);

impl Object {
    #[inline(always)]
    pub fn read<T>(self, field: Field) -> Option<T> {
        read_at(self.0 + offset(field)?)
    }

    /// Like `read`, without a helper call. Only for a pointer whose type the verifier knows, as it
    /// does for a BTF tracepoint's arguments.
    #[inline(always)]
    pub fn load<T>(self, field: Field) -> Option<T> {
        // SAFETY: the verifier checks the load against the type, and every `T` is an integer.
        Some(unsafe { ((self.0 + offset(field)?) as *const T).read_volatile() })
    }

    /// Whether two 32-bit members are equal. Comparing two `Option`s would read an unset register.
    #[inline(always)]
    pub fn same(self, a: Field, b: Field) -> bool {
        self.load(a).unwrap_or(0_u32) == self.load(b).unwrap_or(1)
    }

    /// The same socket, known to the verifier as a `tcp_sock`.
    #[inline(always)]
    pub fn as_tcp(self) -> Option<Object> {
        // SAFETY: the helper tests what kind of socket it is given.
        let tcp = unsafe { bpf_skc_to_tcp_sock(self.0 as *mut _) };
        (!tcp.is_null()).then_some(Object(tcp as u64))
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Option<Object> {
        self.read(field).map(Object)
    }
}

#[inline(always)]
pub fn read_at<T>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address, and every `T` read here is plain integers.
    unsafe { bpf_probe_read_kernel(address as *const T) }.ok()
}

/// Reads the current task's memory.
#[inline(always)]
pub fn read_user<T>(address: u64) -> Option<T> {
    // SAFETY: as in `read_at`.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

#[inline(always)]
pub fn offset(field: Field) -> Option<u64> {
    // SAFETY: `Global` is transparent and has a slot for every field. The read is volatile so that
    // the compiler does not fold in the value that the loader replaces.
    let offset = unsafe { (&raw const OFFSETS).cast::<u32>().add(field as usize).read_volatile() };
    (offset != MISSING).then_some(offset.into())
}

/// Reads one member of the settings, without copying the rest.
#[inline(always)]
pub fn setting<T: Copy>(member: impl Fn(&Settings) -> &T) -> T {
    // SAFETY: as in `offset`.
    unsafe { core::ptr::read_volatile(member(&*(&raw const SETTINGS).cast::<Settings>())) }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_boot_ns() }
}

/// Adds to a map value. Even a per-CPU one needs this, since uprobe programs can be preempted.
#[inline(always)]
pub fn atomic_add(slot: Option<*mut u64>, amount: u64) {
    if let Some(slot) = slot {
        // SAFETY: map values are aligned and outlive the program.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(slot, amount) };
    }
}

/// A socket or stream id: random, because a program cannot use the result of an atomic add.
#[inline(always)]
pub fn new_id() -> u64 {
    // SAFETY: the helper has no preconditions.
    let (high, low) = unsafe { (bpf_get_prandom_u32(), bpf_get_prandom_u32()) };
    u64::from(high) << 32 | u64::from(low) | 1
}

/// MPTCP and SCTP sockets pass through the same tracepoints, with other layouts.
#[inline(always)]
pub fn is_tcp(sock: Object) -> bool {
    sock.read(Field::SockProtocol) == Some(IPPROTO_TCP)
        && sock.read(Field::SockType) == Some(SOCK_STREAM)
}

#[inline(always)]
pub fn read_tuple(sock: Object, tuple: &mut Tuple) -> Option<()> {
    if sock.read::<u16>(Field::SockFamily)? == AF_INET {
        tuple.local = Tuple::mapped(sock.read(Field::SockLocalV4)?);
        tuple.remote = Tuple::mapped(sock.read(Field::SockRemoteV4)?);
    } else {
        tuple.local = sock.read(Field::SockLocalV6)?;
        tuple.remote = sock.read(Field::SockRemoteV6)?;
    }
    tuple.local_port = sock.read(Field::SockLocalPort)?;
    tuple.remote_port = u16::from_be(sock.read(Field::SockRemotePort)?);
    Some(())
}
