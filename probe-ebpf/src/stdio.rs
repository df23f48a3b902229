//! JSON-RPC on pipes and Unix sockets, which is how MCP servers are mostly reached.
//!
//! A descriptor is followed from the first read or write that looks like JSON-RPC, whatever its
//! number: some servers move their standard streams. Nothing else on a pipe leaves the kernel.

use aya_ebpf::{
    bindings::pt_regs,
    macros::{btf_tracepoint, map},
    maps::{Array, LruHashMap},
    programs::BtfTracePointContext,
};
use bytemuck::Zeroable;
use pathprobe_abi::{Chunk, Field, counter, direction, kind, probe, source};

use crate::{
    cost::metered,
    kernel::{self, Object, now, read_user},
    ring::{self, Source, UserMemory},
    scope,
};

/// By pid, descriptor and direction.
#[map]
static PIPES: LruHashMap<u64, Pipe> = LruHashMap::with_max_entries(16384, 0);

/// The pipes that are followed at either end.
#[map]
static CHANNELS: LruHashMap<u64, u8> = LruHashMap::with_max_entries(16384, 0);

/// Until there are any, most system calls need no lookup.
#[map]
static HAS_CHANNELS: Array<u8> = Array::with_max_entries(1, 0);

const MIN_MESSAGE: u64 = br#"{"jsonrpc""#.len() as u64;
/// How much of each end of a message is searched for the protocol's name. SDKs write that member
/// first, or last but for the id.
const EDGE: usize = 64;
const MARK: u64 = u64::from_le_bytes(*b"\"jsonrpc");
/// The buffers of one vectored call that are read. The bytes of any others are counted as lost.
const MAX_BUFFERS: u64 = 64;
const MSG_PEEK: u64 = 2;
const AF_UNIX: u16 = 1;
const FILE_TYPE: u16 = 0o170_000;
const FIFO: u16 = 0o010_000;
const SOCKET: u16 = 0o140_000;

#[derive(Clone, Copy)]
#[repr(C)]
struct Pipe {
    stream: u64,
    inode: u64,
    channel: u64,
    offset: u64,
}

/// A buffer's address and length, as in `struct iovec`.
type Buffer = [u64; 2];

/// `sys_exit(struct pt_regs *regs, long result)`, for every system call on the host.
#[btf_tracepoint(function = "sys_exit")]
fn stdio_transfer(ctx: BtfTracePointContext) -> i32 {
    metered(probe::STDIO, || {
        let (regs, moved): (*const pt_regs, i64) = (ctx.arg(0), ctx.arg(1));
        if moved > 0 {
            let _ = transfer(regs, moved as u64);
        }
    });
    0
}

#[inline(always)]
fn transfer(regs: *const pt_regs, moved: u64) -> Option<()> {
    // SAFETY: the verifier knows the type of `regs`. The loads are volatile so that each keeps its
    // own constant offset.
    let (call, descriptor, pointer, third, fourth) = unsafe {
        let load = |register: *const u64| register.read_volatile();
        let (third, fourth) = (load(&raw const (*regs).rdx), load(&raw const (*regs).r10));
        ((*regs).orig_rax, (*regs).rdi as u32, (*regs).rsi, third, fourth)
    };
    let way = match call {
        // read, readv, recvfrom, recvmsg
        0 | 19 => direction::IN,
        45 if fourth & MSG_PEEK == 0 => direction::IN,
        47 if third & MSG_PEEK == 0 => direction::IN,
        // write, writev, sendto, sendmsg
        1 | 20 | 44 | 46 => direction::OUT,
        _ => return None,
    };
    if !scope::holds_current_task() {
        return None;
    }
    let vector = match call {
        19 | 20 => pointer,
        // `msghdr.msg_iov`
        46 | 47 => read_user(pointer + 16)?,
        _ => 0,
    };
    let first: Buffer = if vector == 0 { [pointer, moved] } else { read_user(vector)? };
    let (data, len) = (first[0], first[1].min(moved));
    let is_at = |address, byte| read_user(address).unwrap_or(0_u8) == byte;
    let is_opening = len >= MIN_MESSAGE && is_at(data, b'{');
    if !is_opening && *HAS_CHANNELS.get(0)? == 0 {
        return None;
    }
    let pid = scope::current_pid();
    let key = u64::from(pid) << 33 | u64::from(descriptor) << 1 | u64::from(way);
    // A read may begin with other things that the server printed before its first message.
    let may_be_message = is_opening
        || PIPES.get_ptr(key).is_some()
        || (way == direction::IN && is_at(data + len - 1, b'\n'));
    if !may_be_message || !follow_pipe(key, descriptor, data, len) {
        return None;
    }

    // SAFETY: the entry stays valid until the program ends, and a race can only misplace bytes
    // that the process itself has interleaved.
    let pipe = unsafe { &mut *PIPES.get_ptr_mut(key)? };
    let mut head = Chunk {
        kind: kind::CHUNK,
        direction: way,
        source: source::PIPE,
        time: now(),
        stream: pipe.stream,
        socket: pipe.channel,
        offset: pipe.offset,
        pid,
        ..Chunk::zeroed()
    };
    pipe.offset += moved;
    let end = head.offset + moved;
    let mut buffer = first;
    for index in 1..=MAX_BUFFERS {
        // SAFETY: `head` is a reference.
        if unsafe { send_buffer(&mut head, buffer[0], buffer[1], end) } == 0 {
            return Some(());
        }
        let Some(next) = read_user(vector + 16 * index) else { break };
        buffer = next;
    }
    ring::count(counter::COPY_FAILED, 1);
    ring::note_loss(&head, end, end - head.offset);
    None
}

/// Sends what a buffer holds before the offset `end`, and returns how many bytes are left.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn send_buffer(head: *mut Chunk, address: u64, len: u64, end: u64) -> u64 {
    // SAFETY: the caller gives a valid pointer.
    let Some(head) = (unsafe { head.as_mut() }) else {
        return 0;
    };
    let len = len.min(end - head.offset);
    if len > 0 {
        ring::send_bytes(head, UserMemory(address), len);
        head.offset += len;
    }
    end - head.offset
}

/// Whether `PIPES` now has an entry for the file that the descriptor stands for.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn follow_pipe(key: u64, descriptor: u32, data: u64, len: u64) -> bool {
    let Some((inode, channel)) = pipe_of(descriptor) else {
        let _ = PIPES.remove(key);
        return false;
    };
    // SAFETY: the entry stays readable until the program ends.
    if unsafe { PIPES.get(key) }.is_some_and(|pipe| pipe.inode == inode) {
        return true;
    }
    let edge = len.min(EDGE as u64);
    let is_rpc = CHANNELS.get_ptr(channel).is_some()
        || (read_user(data).unwrap_or(0) == b'{'
            && (has_mark(data, edge) || has_mark(data + len - edge, edge)));
    if !is_rpc {
        let _ = PIPES.remove(key);
        return false;
    }
    let _ = HAS_CHANNELS.set(0, 1, 0);
    let _ = CHANNELS.insert(channel, 0, 0);
    PIPES.insert(key, Pipe { stream: kernel::new_id(), inode, channel, offset: 0 }, 0).is_ok()
}

/// The stack can be read only in aligned words, so each place is made from two of them.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn has_mark(data: u64, len: u64) -> bool {
    let mut words = [0_u64; EDGE / 8 + 1];
    let len = len.min(EDGE as u64) as u32;
    // SAFETY: `words` has room for `EDGE` bytes.
    unsafe { UserMemory(data).copy(0, words.as_mut_ptr().cast(), len) };
    for index in 0..EDGE / 8 {
        let (mut low, mut high) = (words[index], words[index + 1]);
        for _ in 0..8 {
            if low == MARK {
                return true;
            }
            (low, high) = (low >> 8 | high << 56, high >> 8);
        }
    }
    false
}

/// The inode of a pipe or a Unix socket, and a number that its other end has too.
#[inline(always)]
fn pipe_of(descriptor: u32) -> Option<(u64, u64)> {
    let table = scope::current_task().follow(Field::TaskFiles)?.follow(Field::FilesTable)?;
    let slot = table.follow(Field::TableFiles)?.0 + 8 * u64::from(descriptor);
    let file = Object(kernel::read_at(slot)?);
    let inode = file.follow(Field::FileInode)?;
    let number: u64 = inode.read(Field::InodeNumber)?;
    match inode.read::<u16>(Field::InodeMode)? & FILE_TYPE {
        FIFO => Some((number, number)),
        SOCKET => {
            let sock = file.follow(Field::FilePrivate)?.follow(Field::SocketSock)?;
            (sock.read::<u16>(Field::SockFamily)? == AF_UNIX).then_some(())?;
            let peer = sock.follow(Field::UnixPeer).and_then(crate::socket::inode);
            Some((number, number.min(peer.unwrap_or(number))))
        }
        _ => None,
    }
}
