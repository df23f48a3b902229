//! The IP and TCP headers of a packet, on any kind of link.

use core::mem::MaybeUninit;

use aya_ebpf::{bindings::__sk_buff, helpers::bpf_skb_load_bytes};
use pathprobe_abi::{Tuple, direction};

const ETHERNET_LEN: u32 = 14;
const ETHERTYPE_IPV4: u32 = 0x0800_u16.to_be() as u32;
const ETHERTYPE_IPV6: u32 = 0x86dd_u16.to_be() as u32;
const IPPROTO_TCP: u8 = 6;
const FRAGMENT_BITS: u16 = 0x3fff_u16.to_be();

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

/// One TCP packet. With segmentation offload it stands for many on the wire.
pub struct Segment {
    pub tuple: Tuple,
    pub sequence: u32,
    pub acknowledged: u32,
    /// Where its IP header is.
    pub start: u32,
    /// The IP and TCP headers together.
    pub header_len: u32,
    pub payload_len: u32,
    /// The IPv4 id, in network order. 0 in IPv6.
    pub id: u16,
    pub flags: u8,
    pub window_closed: bool,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Tcp {
    source: u16,
    destination: u16,
    sequence: u32,
    acknowledged: u32,
    data_offset: u8,
    flags: u8,
    window: u16,
}

#[repr(C)]
struct Ipv4AndTcp {
    version_and_length: u8,
    _service: u8,
    total_len: u16,
    id: u16,
    fragment: u16,
    _ttl: u8,
    protocol: u8,
    _checksum: u16,
    source: u32,
    destination: u32,
    tcp: Tcp,
}

#[repr(C)]
struct Ipv6AndTcp {
    _flow: u32,
    payload_len: u16,
    next_header: u8,
    _hop_limit: u8,
    source: [u32; 4],
    destination: [u32; 4],
    tcp: Tcp,
}

/// Whether sequence number `a` comes after `b`.
#[inline(always)]
pub fn after(a: u32, b: u32) -> bool {
    a.wrapping_sub(b) as i32 > 0
}

/// Parses a packet that has `link_len` bytes before its IP header.
#[inline(always)]
pub fn parse(skb: *mut __sk_buff, way: u8, link_len: u32) -> Option<Segment> {
    // SAFETY: `skb` is the program's context.
    let (ethertype, skb_len) = unsafe { ((*skb).protocol, (*skb).len) };
    let (source, destination, ip_len, total_len, tcp, id);
    if ethertype == ETHERTYPE_IPV4 {
        let ip: Ipv4AndTcp = load(skb, link_len)?;
        if ip.protocol != IPPROTO_TCP || ip.fragment & FRAGMENT_BITS != 0 {
            return None;
        }
        ip_len = u32::from(ip.version_and_length & 0xf) * 4;
        tcp = if ip_len == 20 { ip.tcp } else { load(skb, link_len + ip_len)? };
        (source, destination) = (Tuple::mapped(ip.source), Tuple::mapped(ip.destination));
        (total_len, id) = (u32::from(u16::from_be(ip.total_len)), ip.id);
    } else if ethertype == ETHERTYPE_IPV6 {
        let ip: Ipv6AndTcp = load(skb, link_len)?;
        if ip.next_header != IPPROTO_TCP {
            return None;
        }
        (source, destination, ip_len, tcp, id) = (ip.source, ip.destination, 40, ip.tcp, 0);
        total_len = match u16::from_be(ip.payload_len) {
            0 => 0,
            len => ip_len + u32::from(len),
        };
    } else {
        return None;
    }

    // The IP header of a packet over 64 KiB holds no length.
    let total_len = if total_len == 0 { skb_len.wrapping_sub(link_len) } else { total_len };
    segment([source, destination], &tcp, way, [link_len, ip_len, total_len], id)
}

#[inline(always)]
fn segment(
    [source, destination]: [[u32; 4]; 2],
    tcp: &Tcp,
    way: u8,
    [start, ip_len, total_len]: [u32; 3],
    id: u16,
) -> Option<Segment> {
    let (from, to) = (u16::from_be(tcp.source), u16::from_be(tcp.destination));
    let tuple = if way == direction::IN {
        Tuple { local: destination, remote: source, local_port: to, remote_port: from }
    } else {
        Tuple { local: source, remote: destination, local_port: from, remote_port: to }
    };
    let header_len = ip_len + u32::from(tcp.data_offset >> 4) * 4;
    Some(Segment {
        tuple,
        sequence: u32::from_be(tcp.sequence),
        acknowledged: u32::from_be(tcp.acknowledged),
        start,
        header_len,
        payload_len: total_len.checked_sub(header_len)?,
        id,
        flags: tcp.flags,
        window_closed: tcp.window == 0,
    })
}

/// The commonest frame, read in place: Ethernet, then whole IPv4 without options, then TCP.
pub struct Plain(&'static Ipv4AndTcp);

impl Plain {
    #[inline(always)]
    pub fn of(skb: *mut __sk_buff) -> Option<Plain> {
        // SAFETY: `skb` is the program's context, and the reads are within its bounds.
        let (ethertype, ip) = unsafe {
            let ip = (*skb).data as usize + ETHERNET_LEN as usize;
            if ip + size_of::<Ipv4AndTcp>() > (*skb).data_end as usize {
                return None;
            }
            (*((ip - 2) as *const u16), &*(ip as *const Ipv4AndTcp))
        };
        let is_plain = u32::from(ethertype) == ETHERTYPE_IPV4
            && ip.version_and_length == 0x45
            && ip.protocol == IPPROTO_TCP
            && ip.fragment & FRAGMENT_BITS == 0
            && ip.total_len != 0;
        is_plain.then_some(Plain(ip))
    }

    #[inline(always)]
    pub fn segment(self, way: u8) -> Option<Segment> {
        let Plain(ip) = self;
        let ends = [ip.source, ip.destination].map(Tuple::mapped);
        segment(ends, &ip.tcp, way, [ETHERNET_LEN, 20, u16::from_be(ip.total_len).into()], ip.id)
    }
}

/// The length of a packet's link header: Ethernet's, or none, as on a tunnel.
#[inline(always)]
pub fn link_len(skb: *mut __sk_buff) -> u32 {
    // SAFETY: `skb` is the program's context.
    let ethertype = unsafe { (*skb).protocol };
    match load::<u16>(skb, ETHERNET_LEN - 2) {
        // In an IP header these bytes are part of the source address, which is seldom 8.0.x.x.
        Some(found) if u32::from(found) == ethertype => ETHERNET_LEN,
        _ => 0,
    }
}

/// Reads in place, unless the driver has left the headers outside the packet's linear part.
#[inline(always)]
fn load<T>(skb: *mut __sk_buff, offset: u32) -> Option<T> {
    // SAFETY: `skb` is the program's context, the read in place is within its bounds, and the
    // helper fills all of `header` or fails. Every `T` here is plain integers.
    unsafe {
        let start = (*skb).data as usize + offset as usize;
        if start + size_of::<T>() <= (*skb).data_end as usize {
            return Some((start as *const T).read());
        }
        let mut header = MaybeUninit::<T>::uninit();
        let (to, len) = (header.as_mut_ptr().cast(), size_of::<T>() as u32);
        (bpf_skb_load_bytes(skb.cast(), offset, to, len) == 0).then(|| header.assume_init())
    }
}
