//! The TCP segment in a captured packet.

use std::net::{IpAddr, SocketAddr};

use etherparse::{EtherType, IpNumber, LaxNetSlice, LaxSlicedPacket, TcpSlice};
use pathprobe_model::BootTime;

use super::file::Record;

pub struct Segment<'a> {
    pub time: BootTime,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub rst: bool,
    pub window_closed: bool,
    /// The length of its data, of which `payload` is what was captured.
    pub len: u32,
    pub payload: &'a [u8],
    /// Its IP and TCP headers.
    pub headers: &'a [u8],
}

pub enum Unusable {
    Link,
    NotTcp,
    Damaged,
}

pub fn parse<'a>(record: &Record<'a>, time: BootTime) -> Result<Segment<'a>, Unusable> {
    let data = record.data;
    let ip_after = |len: usize| LaxSlicedPacket::from_ip(data.get(len..)?).ok();
    let typed = |type_at: usize, len: usize| {
        let ether_type = EtherType(u16::from_be_bytes(*data.get(type_at..)?.first_chunk()?));
        Some(LaxSlicedPacket::from_ether_type(ether_type, data.get(len..)?))
    };
    let packet = match record.link {
        // Ethernet, and Linux cooked v1 and v2. VLAN tags are passed over in each.
        1 => typed(12, 14),
        113 => typed(14, 16),
        276 => typed(0, 20),
        // BSD loopback, and raw IP under its several numbers.
        0 | 108 => ip_after(4),
        12 | 14 | 101 | 228 | 229 => ip_after(0),
        _ => return Err(Unusable::Link),
    };
    let packet = packet.ok_or(Unusable::Damaged)?;
    let (ends, ip, first): ([IpAddr; 2], _, _) = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => (
            [ip.header().source_addr(), ip.header().destination_addr()].map(Into::into),
            ip.payload(),
            ip.header().slice().as_ptr(),
        ),
        Some(LaxNetSlice::Ipv6(ip)) => (
            [ip.header().source_addr(), ip.header().destination_addr()].map(Into::into),
            ip.payload(),
            ip.header().slice().as_ptr(),
        ),
        None if packet.stop_err.is_some() => return Err(Unusable::Damaged),
        _ => return Err(Unusable::NotTcp),
    };
    if ip.ip_number != IpNumber::TCP {
        return Err(Unusable::NotTcp);
    }
    let tcp = TcpSlice::from_slice(ip.payload)
        .ok()
        .filter(|_| !ip.fragmented)
        .ok_or(Unusable::Damaged)?;
    // What was cut off may be only the link's padding, in which case the IP packet is whole.
    let cut = if ip.incomplete { record.cut.min(1 << 20) } else { 0 };
    let [start, end] =
        [first, tcp.payload().as_ptr()].map(|at| at.addr().wrapping_sub(data.as_ptr().addr()));
    Ok(Segment {
        headers: data.get(start..end).ok_or(Unusable::Damaged)?,
        time,
        source: (ends[0], tcp.source_port()).into(),
        destination: (ends[1], tcp.destination_port()).into(),
        sequence: tcp.sequence_number(),
        acknowledged: tcp.ack().then(|| tcp.acknowledgment_number()),
        syn: tcp.syn(),
        fin: tcp.fin(),
        rst: tcp.rst(),
        window_closed: tcp.window_size() == 0,
        len: tcp.payload().len() as u32 + cut,
        payload: tcp.payload(),
    })
}
