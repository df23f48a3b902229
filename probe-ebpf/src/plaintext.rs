//! The packets of sockets in scope: plain HTTP and ClientHellos are copied out, and all other bytes
//! stay in the kernel. Both programs always let the packet pass.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::__sk_buff,
    helpers::{bpf_get_socket_cookie, bpf_skb_load_bytes, bpf_tcp_sock},
    macros::cgroup_skb,
    programs::SkBuffContext,
};
use bytemuck::Zeroable;
use pathprobe_abi::{Chunk, closer, direction, kind, probe, protocol, source};

use crate::{
    bulk,
    cost::metered,
    kernel::{self, now},
    packet::{self, RST, SYN, Segment, after},
    ring::{self, Source},
    rules, scope,
    socket::{self, EARLY_DATA, Socket, Streams},
    tc::{self, MAX_WINDOW},
    tls::{self, StreamKey, known_by},
};

const PASS: i32 = 1;
/// How far into a stream a ClientHello may start, as it does after CONNECT or STARTTLS.
const HELLO_WINDOW: u64 = 4096;
/// The record and handshake headers, the version, and the first half of the random.
const HELLO_RANDOM_TAIL: u64 = 5 + 4 + 2 + 16;

const MAX_ALERT: u32 = 31;

#[derive(Clone, Copy)]
struct Payload<'a> {
    skb: *mut __sk_buff,
    segment: &'a Segment,
}

impl Payload<'_> {
    #[inline(always)]
    fn bytes(&self) -> PacketBytes {
        PacketBytes { skb: self.skb, start: self.segment.header_len }
    }
}

#[derive(Clone, Copy)]
struct PacketBytes {
    skb: *mut __sk_buff,
    start: u32,
}

impl Source for PacketBytes {
    #[inline(always)]
    fn send_piece(self, head: &Chunk, skip: u64, left: u64) -> u64 {
        // SAFETY: `head` is a reference.
        unsafe { send_packet_piece(self.skb, head, self.start, skip, left) }
    }

    #[inline(always)]
    unsafe fn copy(self, skip: u64, to: *mut c_void, len: u32) -> bool {
        let offset = self.start + skip as u32;
        // SAFETY: the caller gives room for `len` bytes.
        unsafe { bpf_skb_load_bytes(self.skb.cast(), offset, to, len) == 0 }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn send_packet_piece(
    skb: *mut __sk_buff,
    head: *const Chunk,
    start: u32,
    skip: u64,
    left: u64,
) -> u64 {
    // SAFETY: the caller gives a valid pointer.
    unsafe { head.as_ref() }
        .map_or(0, |head| ring::send_tail(head, PacketBytes { skb, start }, skip, left))
}

#[cgroup_skb(ingress)]
fn plaintext_in(ctx: SkBuffContext) -> i32 {
    metered(probe::PLAINTEXT, || {
        let _ = on_packet(ctx.skb.skb, direction::IN);
    });
    PASS
}

#[cgroup_skb(egress)]
fn plaintext_out(ctx: SkBuffContext) -> i32 {
    metered(probe::PLAINTEXT, || {
        let _ = on_packet(ctx.skb.skb, direction::OUT);
    });
    PASS
}

#[inline(always)]
fn on_packet(skb: *mut __sk_buff, way: u8) -> Option<()> {
    // SAFETY: `skb` is the program's context.
    let socket = socket::by_cookie(unsafe { bpf_get_socket_cookie(skb.cast()) })?;
    let segment = packet::parse(skb, way, 0)?;
    if segment.flags & SYN != 0 {
        return None;
    }
    if !socket.is_under_tc() {
        tc::follow_at_socket(socket, skb, &segment, way);
    }
    if segment.payload_len == 0 || segment.flags & RST != 0 {
        return None;
    }
    let payload = Payload { skb, segment: &segment };
    let mut early = Streams::zeroed();
    let mut outstanding = 0;
    let (listening, owner) = (socket.listening != 0, socket.pid);
    let streams = if listening {
        // The packet that ends a handshake is filtered as the listener's, even when it has data.
        if way != direction::IN
            || scope::is_shedding()
            || !rules::admit_peer(&segment.tuple, [segment.tuple.local_port; 2])
        {
            return None;
        }
        early.id = kernel::new_id();
        early.from_start = 1;
        early.sequences[usize::from(way)] = segment.sequence;
        &mut early
    } else {
        outstanding = on_data(socket, &payload, way)?;
        &mut socket.streams
    };
    on_payload(streams, &payload, way, outstanding, owner)?;
    if listening {
        EARLY_DATA.insert(segment.tuple.key(), early, 0).ok()?;
    }
    Some(())
}

/// Times a packet's data. Returns how many bytes before it are yet to come, unless it is all old.
#[inline(always)]
fn on_data(socket: &mut Socket, payload: &Payload, way: u8) -> Option<u32> {
    let Payload { skb, segment } = *payload;
    let (end, time) = (segment.sequence.wrapping_add(segment.payload_len), now());
    let mut outstanding = 0;
    if way == direction::OUT {
        socket.turn_started = 0;
    } else {
        let expected = receive_next(skb)?;
        if !after(end, expected) {
            return None;
        } else if after(segment.sequence, expected) {
            outstanding = segment.sequence.wrapping_sub(expected);
        } else if socket.unread_since == 0 {
            socket.unread_since = time;
        }
    }
    let new = end.wrapping_sub(socket.streams.sequences[usize::from(way)]);
    if (1..=MAX_WINDOW).contains(&new) {
        socket.note_data(way, new, time);
        // An end that has only stopped sending is still there to receive.
        if segment.payload_len <= MAX_ALERT && is_alert(payload) {
            socket.note_closer(way);
        } else {
            socket.closer = closer::NEITHER;
        }
    }
    Some(outstanding)
}

/// A TLS server may close with an alert, and leave the FIN to its client. In TLS 1.3 an alert is
/// known only by its length.
#[inline(never)]
fn is_alert(payload: &Payload) -> bool {
    matches!(payload.bytes().load::<[u8; 5]>(0), Some([0x15, 3, 3, 0, _] | [0x17, 3, 3, 0, 19]))
}

#[inline(always)]
fn receive_next(skb: *mut __sk_buff) -> Option<u32> {
    // SAFETY: `skb` is the program's context, and each pointer is tested before it is followed.
    unsafe {
        let sock = (*skb).__bindgen_anon_2.sk;
        if sock.is_null() {
            return None;
        }
        Some(bpf_tcp_sock(sock).as_ref()?.rcv_nxt)
    }
}

#[inline(always)]
fn on_payload(
    streams: &mut Streams,
    payload: &Payload,
    way: u8,
    outstanding: u32,
    owner: u32,
) -> Option<()> {
    let (index, segment) = (usize::from(way), payload.segment);
    let ahead = segment.sequence.wrapping_sub(streams.sequences[index]) as i32;
    if ahead.unsigned_abs() > MAX_WINDOW {
        return None;
    }
    let offset = streams.offsets[index].checked_add_signed(ahead.into())?;
    let end = offset + u64::from(segment.payload_len);
    if end > streams.offsets[index] {
        streams.offsets[index] = end;
        streams.sequences[index] = segment.sequence.wrapping_add(segment.payload_len);
    } else if way == direction::OUT {
        return None;
    }

    // These are two functions because the stack has no room for both at once.
    let is_undecided = streams.protocol == protocol::UNKNOWN;
    let starts_hello =
        (offset < HELLO_WINDOW || is_undecided) && note_hello(streams, payload, way, offset);
    if is_undecided && !starts_hello {
        classify(streams, payload, offset);
    }
    let [hello_start, hello_end] = streams.hello.map(u64::from);
    let is_hello = way == streams.hello_way && (hello_start..hello_end).contains(&offset);
    // If a new connection's first packet is late, those that overtook it may be HTTP.
    let may_be_http =
        streams.protocol == protocol::UNKNOWN && streams.from_start != 0 && outstanding > 0;
    if !(is_hello || may_be_http || streams.protocol == protocol::HTTP) {
        return Some(());
    }
    let mut head = Chunk {
        kind: kind::CHUNK,
        direction: way,
        source: source::PACKETS,
        time: now(),
        stream: streams.id,
        socket: streams.id,
        offset,
        opposite: acknowledged_offset(streams, segment, way),
        outstanding,
        ..Chunk::zeroed()
    };
    let mut len = segment.payload_len.into();
    if is_hello {
        (head.source, head.offset, head.pid) = (source::HELLO, offset - hello_start, owner);
        len = end.min(hello_end) - offset;
    }
    bulk::send_unless_skipped(&head, payload.bytes(), len, &mut streams.spoken);
    Some(())
}

/// Binds the connection if the packet starts a TLS hello, and returns whether it does.
#[inline(never)]
fn note_hello(streams: &mut Streams, payload: &Payload, way: u8, offset: u64) -> bool {
    let mut key = StreamKey::zeroed();
    let Some([0x16, 3, _, high, low, message @ (1 | 2), 0, _]) = payload.bytes().load::<[u8; 8]>(0)
    else {
        return false;
    };
    // SAFETY: the room is the member's own size.
    if !unsafe { payload.bytes().copy(HELLO_RANDOM_TAIL, key.random.as_mut_ptr().cast(), 16) } {
        return false;
    }
    key.known_by = match (message, way) {
        (1, direction::OUT) if streams.protocol != protocol::TLS => known_by::HELLO_SENT,
        (1, _) if streams.protocol != protocol::TLS => known_by::HELLO_RECEIVED,
        (2, direction::OUT) => known_by::SERVER_HELLO_SENT,
        _ => return true,
    };
    if message == 1 {
        let end = offset + 5 + u64::from(u16::from_be_bytes([high, low]));
        streams.hello = [offset, end].map(|at| at.min(u16::MAX.into()) as u16);
        (streams.protocol, streams.hello_way) = (protocol::TLS, way);
    }
    tls::bind(&key, streams.id);
    true
}

/// Judges a connection by a packet's first bytes. One that was joined late may be in the middle of
/// anything, so it stays undecided until some packet starts a message.
#[inline(never)]
fn classify(streams: &mut Streams, payload: &Payload, offset: u64) {
    let start: [u8; 8] = payload.bytes().load(0).unwrap_or([0; 8]);
    if starts_like_http(start) {
        streams.protocol = protocol::HTTP;
    } else if streams.from_start == 0 {
        streams.protocol = match start {
            // An HTTP/2 HEADERS frame, and a TLS record of application data.
            [0, _, _, 1, 0x04 | 0x05 | 0x24 | 0x25, 0, ..] => protocol::HTTP,
            [0x17, 3, 3, ..=0x41, ..] => protocol::TLS,
            _ => protocol::UNKNOWN,
        };
    } else if offset == 0 {
        // A first packet that is too short for a method is judged by its first letter.
        let is_short = payload.segment.payload_len < start.len() as u32;
        let has_initial =
            matches!(payload.bytes().load(0), Some(b'C' | b'D' | b'G' | b'H' | b'O' | b'P'));
        // An HTTP/2 server may send its SETTINGS before the client has spoken.
        let is_settings = matches!(start, [0, 0, _, 4, 0, 0, 0, 0]);
        let is_http = is_settings || (is_short && has_initial);
        streams.protocol = if is_http { protocol::HTTP } else { protocol::OTHER };
    }
}

/// The offset that a segment acknowledges in the other direction. A FIN takes no room.
#[inline(always)]
fn acknowledged_offset(streams: &Streams, segment: &Segment, way: u8) -> u64 {
    let other = usize::from(!way & 1);
    let behind = streams.sequences[other].wrapping_sub(segment.acknowledged) as i32;
    streams.offsets[other].saturating_sub(behind.max(0) as u64)
}

#[inline(always)]
fn starts_like_http(start: [u8; 8]) -> bool {
    let [a, b, c, d, ..] = start;
    const fn word(text: &[u8; 4]) -> u32 {
        u32::from_le_bytes(*text)
    }
    const STARTS: [u32; 10] = [
        word(b"POST"),
        word(b"GET "),
        word(b"HTTP"),
        word(b"PUT "),
        word(b"HEAD"),
        word(b"DELE"),
        word(b"PATC"),
        word(b"OPTI"),
        word(b"CONN"),
        word(b"PRI "),
    ];
    let first = word(&[a, b, c, d]);
    let mut found = false;
    let mut index = 0;
    while index < STARTS.len() {
        found |= first == STARTS[index];
        index += 1;
    }
    found
}
