//! Packets as pcapng (draft-ietf-opsawg-pcapng): one section with one interface of raw IP.

use std::io::{self, Write};

use etherparse::{LaxSlicedPacket, TransportSlice};
use jiff::Timestamp;
use pathprobe_model::{Direction, Packet};

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const ENHANCED_PACKET: u32 = 6;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;
const LINKTYPE_RAW: u32 = 101;

const COMMENT: u16 = 1;
const APPLICATION: u16 = 4;
const TIME_RESOLUTION: u16 = 9;
const FLAGS: u16 = 2;
const DROPPED: u16 = 4;

pub fn write_head(to: &mut dyn Write) -> io::Result<()> {
    let application = concat!("pathprobe ", env!("CARGO_PKG_VERSION"));
    // Version 1.0, and a length that is not known.
    let section = [BYTE_ORDER, 1, u32::MAX, u32::MAX];
    write_block(to, SECTION, &section, &[], &[(APPLICATION, application.as_bytes())])?;
    write_block(to, INTERFACE, &[LINKTYPE_RAW, 0], &[], &[(TIME_RESOLUTION, &[9])])
}

pub fn write_packet(
    to: &mut dyn Write,
    (packet, time): (&Packet, Timestamp),
    comments: &[String],
    has_payload: bool,
) -> io::Result<()> {
    let data = if has_payload { &packet.data[..] } else { headers(&packet.data) };
    let (time, len) = (time.as_nanosecond() as u64, data.len() as u32);
    let flags = if packet.direction == Direction::In { 1u32 } else { 2 }.to_le_bytes();
    let dropped = u64::from(packet.omitted).to_le_bytes();
    let mut options: Vec<(u16, &[u8])> =
        comments.iter().map(|it| (COMMENT, it.as_bytes())).collect();
    options.push((FLAGS, &flags));
    options.extend((packet.omitted > 0).then_some((DROPPED, &dropped[..])));
    let fields = [0, (time >> 32) as u32, time as u32, len, packet.len.max(len)];
    write_block(to, ENHANCED_PACKET, &fields, data, &options)
}

fn headers(data: &[u8]) -> &[u8] {
    match LaxSlicedPacket::from_ip(data).ok().and_then(|packet| packet.transport) {
        Some(TransportSlice::Tcp(tcp)) => {
            &data[..tcp.payload().as_ptr().addr() - data.as_ptr().addr()]
        }
        // As much as the shortest headers have.
        _ => &data[..data.len().min(40)],
    }
}

fn write_block(
    to: &mut dyn Write,
    kind: u32,
    fields: &[u32],
    data: &[u8],
    options: &[(u16, &[u8])],
) -> io::Result<()> {
    let mut body: Vec<u8> = fields.iter().flat_map(|field| field.to_le_bytes()).collect();
    let mut add = |head: &[u8], value: &[u8]| {
        body.extend(head.iter().chain(value));
        body.resize(body.len().next_multiple_of(4), 0);
    };
    add(&[], data);
    for &(code, value) in options.iter().chain([&(0, &[][..])]) {
        add([code, value.len() as u16].map(u16::to_le_bytes).as_flattened(), value);
    }
    let len = (body.len() as u32 + 12).to_le_bytes();
    to.write_all(&[&kind.to_le_bytes()[..], &len, &body, &len].concat())
}
