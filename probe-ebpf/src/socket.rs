//! The table of sockets in scope, and the snapshots that describe them.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{
        BPF_F_CLONE, BPF_F_NO_PREALLOC, BPF_SK_STORAGE_GET_F_CREATE,
        bpf_map_type::BPF_MAP_TYPE_SK_STORAGE,
    },
    helpers::{bpf_get_socket_cookie, bpf_sk_storage_get},
    macros::{btf_map, map},
    maps::{HashMap, LruHashMap},
};
use bytemuck::Zeroable;
use pathprobe_abi::{
    Activity, BURST_PAUSE_NS, Burst, Field, Snapshot, Tuple, UNKNOWN_32, UNKNOWN_64, WireCounts,
    closer, counter, direction, kind, role, rules::PEERS,
};

use crate::{
    bulk::Spoken,
    kernel::{self, Object, now, setting},
    ring, rules, tc,
};

/// Keyed by socket cookie, which kprobes and packet programs can both find.
#[map]
pub static SOCKETS: HashMap<u64, Socket> = HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);

/// Connections whose first data came with the end of the handshake, before they had a socket.
#[map]
pub static EARLY_DATA: LruHashMap<u64, Streams> = LruHashMap::with_max_entries(4096, 0);

/// The owner of each listener in scope. The kernel copies it to the sockets that one accepts.
#[btf_map]
static LISTENERS: InheritedStorage = InheritedStorage {
    r#type: core::ptr::null(),
    key: core::ptr::null(),
    value: core::ptr::null(),
    max_entries: core::ptr::null(),
    map_flags: core::ptr::null(),
};

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Socket {
    pub streams: Streams,
    pub connecting: u64,
    pub established: u64,
    /// When the oldest unread data became ready, or 0.
    pub unread_since: u64,
    pub unread_ns: u64,
    /// When the first read since this end last sent data was made, or 0.
    pub turn_started: u64,
    pub last_snapshot: u64,
    burst: Burst,
    pub tuple: Tuple,
    pub namespace: u32,
    pub pid: u32,
    pub role: u8,
    pub listening: u8,
    /// Whether a task has used the socket. Until then `pid` is only the listener's owner.
    pub claimed: u8,
    pub closer: u8,
    /// The direction of the first data, and of the latest.
    ways: [u8; 2],
    _pad: [u8; 6],
}

/// How far each direction of a connection has got.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Streams {
    pub id: u64,
    /// The highest stream offset seen.
    pub offsets: [u64; 2],
    pub spoken: Spoken,
    /// The sequence numbers at the highest offsets.
    pub sequences: [u32; 2],
    /// The offsets at which the ClientHello's record starts and ends, and its direction.
    pub hello: [u16; 2],
    pub hello_way: u8,
    pub protocol: u8,
    /// Whether the connection was seen from its first byte.
    pub from_start: u8,
    _pad: u8,
}

/// A BTF map definition: aya's `SkStorage` cannot take `BPF_F_CLONE`.
#[repr(C)]
struct InheritedStorage {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    key: *const i32,
    value: *const u32,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; (BPF_F_NO_PREALLOC | BPF_F_CLONE) as usize],
}

// SAFETY: the pointers only carry type information, and are never followed.
unsafe impl Sync for InheritedStorage {}

/// The owner of the listener that `sock` is or came from, if that listener is in scope.
#[inline(always)]
pub fn listener_owner(sock: Object) -> Option<u32> {
    listener_slot(sock, 0).map(|owner| *owner)
}

#[inline(always)]
pub fn mark_listener(sock: Object, pid: u32) {
    match listener_slot(sock, BPF_SK_STORAGE_GET_F_CREATE.into()) {
        Some(owner) => *owner = pid,
        None => ring::count(counter::TABLE_FULL, 1),
    }
    if let Some(socket) = insert(sock, pid) {
        socket.listening = 1;
    }
}

#[inline(always)]
fn listener_slot(sock: Object, flags: u64) -> Option<&'static mut u32> {
    let map = (&raw const LISTENERS).cast_mut().cast();
    // SAFETY: the verifier checks that `sock` is a socket, and the value lives as long as it does.
    unsafe {
        let value = bpf_sk_storage_get(map, sock.0 as *mut c_void, core::ptr::null_mut(), flags);
        value.cast::<u32>().as_mut()
    }
}

#[inline(always)]
pub fn by_cookie(cookie: u64) -> Option<&'static mut Socket> {
    // Nobody has asked for this socket's cookie, so it is not ours.
    if cookie == 0 {
        return None;
    }
    // SAFETY: the entry stays valid until the program ends, and a race can only miscount.
    SOCKETS.get_ptr_mut(cookie).map(|socket| unsafe { &mut *socket })
}

#[inline(always)]
pub fn find(sock: Object) -> Option<&'static mut Socket> {
    by_cookie(sock.read(Field::SockCookie)?)
}

/// The number of a socket's inode, while some process has it open.
#[inline(always)]
pub fn inode(sock: Object) -> Option<u64> {
    let file = sock.follow(Field::SockSocket)?.follow(Field::SocketFile)?;
    file.follow(Field::FileInode)?.read(Field::InodeNumber)
}

/// Of a socket whose role is not known, either port may be the server's.
#[inline(never)]
pub fn has_admitted_peer(sock: Object, role: u8) -> bool {
    if !rules::has(PEERS) {
        return true;
    }
    let mut tuple = Tuple::zeroed();
    if kernel::read_tuple(sock, &mut tuple).is_none() {
        return false;
    }
    let ports = match role {
        role::CLIENT => [tuple.remote_port; 2],
        role::SERVER => [tuple.local_port; 2],
        _ => [tuple.remote_port, tuple.local_port],
    };
    rules::admit_peer(&tuple, ports)
}

#[inline(always)]
pub fn insert(sock: Object, pid: u32) -> Option<&'static mut Socket> {
    let mut socket = Socket::zeroed();
    socket.streams.id = kernel::new_id();
    socket.pid = pid;
    socket.namespace = sock.follow(Field::SockNet)?.read(Field::NetInode)?;
    // SAFETY: the verifier checks that `sock` is a socket.
    let cookie = unsafe { bpf_get_socket_cookie(sock.0 as *mut c_void) };
    if SOCKETS.insert(cookie, socket, 0).is_err() {
        ring::count(counter::TABLE_FULL, 1);
    }
    by_cookie(cookie)
}

impl Socket {
    /// Starts the streams at the socket's present sequence numbers.
    #[inline(always)]
    pub fn start_streams(&mut self, sock: Object) -> Option<()> {
        kernel::read_tuple(sock, &mut self.tuple)?;
        let received: u32 = sock.read(Field::TcpReceiveNext)?;
        let inbound = usize::from(direction::IN);
        self.streams.sequences[inbound] = received;
        let key = self.tuple.key();
        // SAFETY: the entry stays readable until the program ends.
        if let Some(early) = unsafe { EARLY_DATA.get(key) } {
            let start = early.sequences[inbound].wrapping_sub(early.offsets[inbound] as u32);
            if start == received {
                self.streams = *early;
                self.unread_since = now();
                self.note_data(direction::IN, early.offsets[inbound] as u32, self.unread_since);
            }
            let _ = EARLY_DATA.remove(key);
        }
        self.streams.sequences[usize::from(direction::OUT)] = sock.read(Field::TcpSendNext)?;
        tc::track(self, self.streams.sequences[inbound]);
        Some(())
    }

    /// Whether it is in the network namespace that has the TC programs.
    #[inline(always)]
    pub fn is_under_tc(&self) -> bool {
        self.namespace == setting(|settings| &settings.net_namespace)
    }

    /// Adds `len` new bytes to the burst, or begins the next with them.
    #[inline(never)]
    pub fn note_data(&mut self, way: u8, len: u32, time: u64) {
        if self.burst.start == 0 {
            self.burst.start = time;
            self.ways[0] = match self.role {
                role::CLIENT => direction::OUT,
                role::SERVER => direction::IN,
                _ => way,
            };
        } else if time.saturating_sub(self.burst.end) >= BURST_PAUSE_NS
            && way == self.ways[0]
            && way != self.ways[1]
        {
            if let Some(mut entry) = ring::reserve() {
                let (socket, burst) = (self.streams.id, self.burst);
                entry.write(Activity { kind: kind::ACTIVITY, _pad: [0; 7], socket, time, burst });
                ring::submit(entry);
            }
            self.burst = Burst { start: time, ..Burst::zeroed() };
        }
        self.burst.end = time;
        self.burst.bytes[usize::from(way & 1)] += u64::from(len);
        self.ways[1] = way;
    }

    /// Notes that an end has stopped, unless the other did first.
    #[inline(always)]
    pub fn note_closer(&mut self, way: u8) {
        if self.closer == closer::NEITHER {
            self.closer = if way == direction::OUT { closer::LOCAL } else { closer::PEER };
        }
    }

    #[inline(never)]
    pub fn snapshot(&mut self, sock: Object, cause: u8) {
        self.last_snapshot = now();
        let Some(mut entry) = ring::reserve::<Snapshot>() else {
            return;
        };
        // SAFETY: any bytes are a valid `Snapshot`, and every member is written below.
        let record = unsafe { entry.assume_init_mut() };
        record.kind = kind::SOCKET;
        record.cause = cause;
        record.role = self.role;
        record.protocol = self.streams.protocol;
        record.pid = self.pid;
        record.time = self.last_snapshot;
        record.socket = self.streams.id;
        record.connecting = self.connecting;
        record.established = self.established;
        record.unread_ns = self.unread_ns;
        record.tuple = self.tuple;
        record.namespace = self.namespace;
        record.burst = self.burst;
        record.closer = self.closer;
        record._pad = [0; 7];
        record.spurious = sock.read(Field::TcpSpurious).unwrap_or(UNKNOWN_32);
        record.bytes_acked = sock.read(Field::TcpBytesAcked).unwrap_or(UNKNOWN_64);
        record.bytes_received = sock.read(Field::TcpBytesReceived).unwrap_or(UNKNOWN_64);
        record.srtt_us_x8 = sock.read(Field::TcpSmoothedRtt).unwrap_or(UNKNOWN_32);
        record.retransmits = sock.read(Field::TcpRetransmits).unwrap_or(UNKNOWN_32);
        record.segments_out = sock.read(Field::TcpSegmentsOut).unwrap_or(UNKNOWN_32);
        match tc::counts(self) {
            Some(counts) => record.wire = *counts,
            None => record.wire = WireCounts::zeroed(),
        }
        ring::submit(entry);
    }
}
