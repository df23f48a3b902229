//! One captured connection, followed as the kernel programs would follow it at its client.

use std::{collections::VecDeque, time::Duration};

use pathprobe_abi::BURST_PAUSE_NS;
use pathprobe_model::{
    BootTime, Burst, Chunk, Direction, End, Event, Id, Packet, Side, SocketFacts, Source, Span,
    Stream, Traffic, WireFacts,
};

use super::packet::Segment;

/// No TCP window is larger, so a packet further off than this is not part of the stream.
const MAX_WINDOW: u32 = 1 << 30;
/// How far into a stream a ClientHello may start, as it does after CONNECT or STARTTLS.
const HELLO_WINDOW: u64 = 4096;
const MAX_OPEN_HOLES: usize = 1024;
/// Facts are handed over at most this often while nothing but data flows.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(1);

pub struct Flow {
    facts: SocketFacts,
    wire: WireFacts,
    ways: [Way; 2],
    /// When each hole in the inbound stream opened, and the offset at which it ends.
    holes: VecDeque<(BootTime, u64)>,
    /// The offsets of the ClientHello's record.
    hello: std::ops::Range<u64>,
    last_direction: Direction,
    /// When inbound data last came, and the gap before that, within one response.
    arrival: Option<(BootTime, Option<Duration>)>,
    reported: Option<BootTime>,
    was_reset: bool,
}

#[derive(Default)]
struct Way {
    /// The sequence number of its first byte.
    first: Option<u32>,
    /// The offsets up to which it has been seen, and acknowledged.
    highest: u64,
    acknowledged: u64,
    has_syn: bool,
    has_fin: bool,
    window_closed: bool,
}

impl Way {
    fn offset(&mut self, sequence: u32) -> Option<u64> {
        let at_highest = self.first.get_or_insert(sequence).wrapping_add(self.highest as u32);
        let ahead = sequence.wrapping_sub(at_highest) as i32;
        self.highest.checked_add_signed(ahead.into()).filter(|_| ahead.unsigned_abs() <= MAX_WINDOW)
    }
}

impl Flow {
    /// With no handshake to tell, the client is the end that asks, or that has the higher port.
    pub fn new(id: Id, first: &Segment) -> Flow {
        let from_client = match first.payload {
            _ if first.syn => first.acknowledged.is_none(),
            [b'H', b'T', b'T', b'P', b'/', ..] => false,
            [b'G', b'E', b'T', b' ', ..] | [b'P', b'O', b'S', b'T', b' ', ..] => true,
            _ => first.source.port() > first.destination.port(),
        };
        let mut ends = [first.source, first.destination];
        ends.rotate_left(usize::from(!from_client));
        Flow {
            facts: SocketFacts {
                id,
                time: first.time,
                pid: None,
                side: Some(Side::Client),
                traffic: Traffic::Unknown,
                local: ends[0],
                remote: ends[1],
                connecting: (first.syn && from_client).then_some(first.time),
                established: None,
                adopted: false,
                reset_received: false,
                reset_sent: false,
                finished: false,
                closed: false,
                closer: None,
                burst: None,
                rtt: None,
                retransmits: Some(0),
                spurious_retransmits: None,
                segments_out: Some(0),
                bytes_acked: Some(0),
                bytes_received: Some(0),
                unread: None,
                wire: None,
            },
            wire: WireFacts { retransmits_received: Some(0), ..WireFacts::default() },
            ways: Default::default(),
            holes: VecDeque::new(),
            hello: 0..0,
            last_direction: Direction::Out,
            arrival: None,
            reported: None,
            was_reset: false,
        }
    }

    pub fn last_seen(&self) -> BootTime {
        self.facts.time
    }

    pub fn is_over(&self) -> bool {
        self.was_reset || self.facts.finished
    }

    /// Whether `segment` opens a new connection between the same two ends.
    pub fn is_replaced_by(&self, segment: &Segment) -> bool {
        let way = &self.ways[self.direction(segment) as usize];
        segment.syn
            && segment.acknowledged.is_none()
            && way.first != Some(segment.sequence.wrapping_add(1))
    }

    pub fn finish(mut self, handle: &mut impl FnMut(Event)) {
        self.facts.closed = self.is_over();
        self.report(handle);
    }

    pub fn add(&mut self, segment: &Segment, handle: &mut impl FnMut(Event)) {
        let (direction, time) = (self.direction(segment), segment.time.max(self.facts.time));
        self.facts.time = time;
        if self.reported.is_none() {
            self.report(handle);
        }
        let (header_len, socket) = (segment.headers.len(), self.facts.id);
        let (len, data) =
            (header_len as u32 + segment.len, [segment.headers, segment.payload].concat());
        let packet = Packet { time, socket, direction, len, omitted: 0, data };
        handle(Event::Packet { packet, header_len });
        let start = segment.sequence.wrapping_add(segment.syn.into());
        let Some(offset) = self.ways[direction as usize].offset(start) else { return };
        let mut is_notable = self.count(segment, direction, offset);
        is_notable |= self.follow_state(segment, direction);
        if let Some(acknowledged) = segment.acknowledged.filter(|_| !segment.rst) {
            self.acknowledge(direction.opposite(), acknowledged, handle);
        }
        if segment.len > 0 && !segment.rst {
            self.carry(segment, direction, offset, handle);
        }
        if is_notable || self.reported.is_none_or(|last| time - last >= SAMPLE_INTERVAL) {
            self.report(handle);
        }
    }

    fn direction(&self, segment: &Segment) -> Direction {
        if segment.source == self.facts.local { Direction::Out } else { Direction::In }
    }

    /// Counts a packet. Returns whether it was sent again.
    fn count(&mut self, segment: &Segment, direction: Direction, offset: u64) -> bool {
        let way = &mut self.ways[direction as usize];
        let end = offset + u64::from(segment.len);
        // A keep-alive probe repeats one acknowledged byte.
        let is_probe = segment.len == 1 && end == way.highest && end <= way.acknowledged;
        let is_repeat = (segment.len > 0 && offset < way.highest && !is_probe)
            || (segment.syn && way.has_syn)
            || (segment.fin && way.has_fin);
        let window_closed = segment.window_closed && !(segment.syn || segment.fin || segment.rst);
        let closes_window = u32::from(window_closed && !way.window_closed);
        way.window_closed = window_closed;
        let add = |count: &mut Option<u32>, more: bool| {
            *count = count.map(|n| n.saturating_add(more.into()))
        };
        if direction == Direction::Out {
            add(&mut self.facts.segments_out, true);
            add(&mut self.facts.retransmits, is_repeat);
            self.wire.zero_windows_sent += closes_window;
            return is_repeat;
        }
        self.wire.packets_in = self.wire.packets_in.saturating_add(1);
        self.wire.zero_windows_received += closes_window;
        self.wire.duplicates += u32::from(segment.len > 1 && end <= way.acknowledged);
        add(&mut self.wire.retransmits_received, is_repeat);
        if offset > way.highest + u64::from(way.has_fin) && (segment.len > 0 || segment.fin) {
            self.wire.inbound_gaps += 1;
            if self.holes.len() < MAX_OPEN_HOLES {
                self.holes.push_back((self.facts.time, offset));
            }
        }
        is_repeat
    }

    /// Follows the handshake and the close. Returns whether either moved on.
    fn follow_state(&mut self, segment: &Segment, direction: Direction) -> bool {
        let facts = &mut self.facts;
        let end = if direction == Direction::Out { End::Local } else { End::Peer };
        if segment.fin && !self.ways.iter().any(|way| way.has_fin) {
            facts.closer = Some(end);
        }
        self.ways[direction as usize].has_syn |= segment.syn;
        self.ways[direction as usize].has_fin |= segment.fin;
        facts.finished = self.ways.iter().all(|way| way.has_fin);
        self.was_reset |= segment.rst;
        facts.reset_sent = segment.rst && end == End::Local;
        facts.reset_received = segment.rst && end == End::Peer;
        // From the SYN to the handshake's last packet is one round trip, wherever they were captured.
        let ends_handshake = facts.established.is_none()
            && self.ways[Direction::In as usize].has_syn
            && direction == Direction::Out
            && !(segment.syn || segment.rst);
        if ends_handshake {
            facts.established = Some(facts.time);
            let was_repeated =
                facts.retransmits > Some(0) || self.wire.retransmits_received > Some(0);
            facts.rtt = facts.connecting.filter(|_| !was_repeated).map(|start| facts.time - start);
        }
        ends_handshake || segment.fin || segment.rst
    }

    fn acknowledge(&mut self, direction: Direction, number: u32, handle: &mut impl FnMut(Event)) {
        let way = &mut self.ways[direction as usize];
        let Some(offset) = way.offset(number) else { return };
        // A FIN takes a number, and the capture may have missed it.
        let offset = if offset == way.highest + 1 { way.highest } else { offset };
        way.acknowledged = way.acknowledged.max(offset);
        while let Some((start, _)) =
            self.holes.pop_front_if(|(_, end)| direction == Direction::In && *end <= offset)
        {
            handle(Event::Hole {
                socket: self.facts.id,
                span: Span { start, end: self.facts.time },
                count: 1,
            });
        }
    }

    fn carry(
        &mut self,
        segment: &Segment,
        direction: Direction,
        offset: u64,
        handle: &mut impl FnMut(Event),
    ) {
        let (end, time, socket) = (offset + u64::from(segment.len), self.facts.time, self.facts.id);
        let way = &mut self.ways[direction as usize];
        let new = end.saturating_sub(way.highest);
        way.highest += new;
        if new > 0 {
            self.add_to_burst(direction, new, handle);
        }
        self.classify(segment.payload, direction, offset);
        if direction == Direction::Out && self.hello.contains(&offset) {
            let offset = (offset - self.hello.start) as usize;
            handle(Event::Hello { socket, offset, data: segment.payload });
        }
        if self.facts.traffic == Traffic::Tls {
            return;
        }
        // The decoder tells HTTP from the rest, as there is no kernel here to spare.
        let stream =
            Stream { id: socket, socket: Some(socket), pid: None, source: Source::Packets };
        let [here, there] =
            [direction, direction.opposite()].map(|way| self.ways[way as usize].acknowledged);
        let (opposite, outstanding, data) = (there, offset.saturating_sub(here), segment.payload);
        handle(Event::Chunk(Chunk {
            stream,
            direction,
            time,
            offset,
            opposite,
            outstanding,
            data,
        }));
    }

    fn classify(&mut self, payload: &[u8], direction: Direction, offset: u64) {
        let is_undecided = self.facts.traffic == Traffic::Unknown;
        self.facts.traffic = match *payload {
            [0x16, 3, _, high, low, 1, ..]
                if direction == Direction::Out
                    && offset < HELLO_WINDOW
                    && self.hello.is_empty() =>
            {
                self.hello = offset..offset + 5 + u64::from(u16::from_be_bytes([high, low]));
                Traffic::Tls
            }
            [0x17, 3, 3, ..=0x41, ..] if is_undecided && self.facts.connecting.is_none() => {
                Traffic::Tls
            }
            _ => self.facts.traffic,
        };
    }

    fn add_to_burst(&mut self, direction: Direction, new: u64, handle: &mut impl FnMut(Event)) {
        let (time, facts) = (self.facts.time, &mut self.facts);
        let asks_again = direction == Direction::Out && self.last_direction == Direction::In;
        let is_over = |burst: &mut Burst| {
            asks_again && time - burst.span.end >= Duration::from_nanos(BURST_PAUSE_NS)
        };
        if let Some(burst) = facts.burst.take_if(is_over) {
            handle(Event::Activity { socket: facts.id, burst, time });
        }
        let burst = facts
            .burst
            .get_or_insert(Burst { span: Span { start: time, end: time }, ..Burst::default() });
        burst.span.end = time;
        self.last_direction = direction;
        facts.closer.take_if(|closer| (*closer == End::Local) == (direction == Direction::In));
        if direction == Direction::Out {
            burst.bytes_sent += new;
            return self.arrival = None;
        }
        burst.bytes_received += new;
        let gap = self.arrival.map(|(last, _)| time - last);
        if let (Some(gap), Some((_, Some(before)))) = (gap, self.arrival) {
            self.wire.jitter_sum_ns =
                self.wire.jitter_sum_ns.saturating_add(gap.abs_diff(before).as_nanos() as u64);
            self.wire.jitter_samples = self.wire.jitter_samples.saturating_add(1);
        }
        self.arrival = Some((time, gap));
    }

    fn report(&mut self, handle: &mut impl FnMut(Event)) {
        let [inbound, outbound] = &self.ways;
        self.facts.bytes_acked = Some(outbound.acknowledged);
        self.facts.bytes_received = Some(inbound.highest);
        self.facts.wire = Some(self.wire);
        self.reported = Some(self.facts.time);
        handle(Event::Socket(self.facts.clone()));
        (self.facts.reset_sent, self.facts.reset_received) = (false, false);
    }
}
