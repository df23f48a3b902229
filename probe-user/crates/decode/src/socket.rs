//! One socket's recent history, from which each step takes the part that falls in its time.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use pathprobe_model::{
    BootTime, Connection, End, Id, Incomplete, Side, SocketFacts, SocketId, Span, Tcp, Traffic,
    WireFacts, milliseconds,
};

use crate::{hello::Hello, processes::Running, waits::Delays};

/// Entries of each kind that are kept for the steps in progress. Older counts are folded forward.
const MAX_HISTORY: usize = 1024;
/// A request this soon after the handshake is what the connection was opened for. It leaves room
/// for a TLS handshake that loses a packet.
const PROMPTLY: Duration = Duration::from_secs(1);

pub struct Socket {
    pub facts: SocketFacts,
    /// The first facts. If the socket was adopted, its counters are from before the recording.
    first: SocketFacts,
    pub owner: Option<Rc<Running>>,
    /// Whether no more bytes can come.
    pub has_ended: bool,
    /// The other end, if that is in scope too.
    pub peer: Option<SocketId>,
    pub streams: Vec<Id>,
    pub hello: Hello,
    pub tunnel_to: Option<String>,
    /// Whether it has carried an exchange. If not, its activity makes `tcp` steps.
    pub is_decoded: bool,
    /// Whether it has been counted as unreadable.
    pub is_unreadable: bool,
    resets_received: u32,
    resets_sent: u32,
    first_reset: Option<(BootTime, End)>,
    hole_time: Duration,
    first_request: Option<BootTime>,
    samples: VecDeque<Sample>,
    request_starts: VecDeque<BootTime>,
    retransmits: Log,
    holes: Log,
    unread: Log,
}

struct Sample {
    time: BootTime,
    rtt: Option<Duration>,
    wire: WireFacts,
}

#[derive(Default)]
struct Log(VecDeque<(Span, u32)>);

impl Log {
    fn push(&mut self, span: Span, count: u32) {
        self.0.push_back((span, count));
        if self.0.len() > MAX_HISTORY
            && let Some((_, oldest)) = self.0.pop_front()
        {
            self.0[0].1 = self.0[0].1.saturating_add(oldest);
        }
    }

    /// Returns those that reach into `window`. Unless the connection is shared, all that began
    /// before its end are removed.
    fn take(&mut self, window: Span, shared: bool) -> (Vec<Span>, u32) {
        let count = self.0.iter().take_while(|(span, _)| span.start <= window.end).count();
        let taken = self.0.range(..count).filter(|(span, _)| span.end >= window.start);
        let (spans, counts): (Vec<Span>, Vec<u32>) = taken.copied().unzip();
        if !shared {
            self.0.drain(..count);
        }
        (spans, counts.into_iter().fold(0, u32::saturating_add))
    }
}

impl Socket {
    pub fn new(facts: &SocketFacts) -> Socket {
        let retransmits =
            if facts.adopted { facts.retransmits } else { facts.retransmits.map(|_| 0) };
        Socket {
            facts: SocketFacts { retransmits, closed: false, ..facts.clone() },
            first: facts.clone(),
            owner: None,
            has_ended: false,
            peer: None,
            streams: Vec::new(),
            resets_received: 0,
            resets_sent: 0,
            first_reset: None,
            hole_time: Duration::ZERO,
            first_request: None,
            hello: Hello::default(),
            tunnel_to: None,
            is_decoded: false,
            is_unreadable: false,
            samples: VecDeque::new(),
            request_starts: VecDeque::new(),
            retransmits: Log::default(),
            holes: Log::default(),
            unread: Log::default(),
        }
    }

    pub fn update(&mut self, facts: SocketFacts) {
        self.resets_received += u32::from(facts.reset_received);
        self.resets_sent += u32::from(facts.reset_sent);
        if facts.reset_received || facts.reset_sent {
            self.first_reset
                .get_or_insert((facts.time, if facts.reset_sent { End::Local } else { End::Peer }));
        }
        // The kernel may clear a closed socket's counters.
        if self.facts.closed {
            return;
        }
        self.has_ended |= facts.finished || facts.closed;
        let new =
            facts.retransmits.unwrap_or(0).saturating_sub(self.facts.retransmits.unwrap_or(0));
        if new > 0 {
            self.retransmits.push(Span { start: facts.time, end: facts.time }, new);
        }
        if self.samples.len() >= MAX_HISTORY {
            // The first is what the step in progress is measured from.
            self.samples.remove(1);
        }
        self.samples.push_back(Sample {
            time: facts.time,
            rtt: facts.rtt,
            wire: facts.wire.unwrap_or_default(),
        });
        self.facts = facts;
    }

    pub fn add_hole(&mut self, span: Span, count: u32) {
        // Holes overlap, and are reported in the order in which they close.
        let covered = self.holes.0.back().map_or(span.start, |(last, _)| last.end.max(span.start));
        self.hole_time += span.end - covered;
        self.holes.push(span, count);
    }

    pub fn add_unread(&mut self, span: Span) {
        self.unread.push(span, 1);
    }

    /// Why an exchange that the close interrupted is not whole.
    pub fn cut(&self) -> Incomplete {
        // Data that reaches an end which has really gone leads to a reset.
        let by_reset = self.first_reset.map(|(_, end)| end);
        match (self.facts.closer.or(by_reset), self.facts.side) {
            (Some(End::Local), Some(Side::Client)) | (Some(End::Peer), Some(Side::Server)) => {
                Incomplete::Cancelled
            }
            _ => Incomplete::CutShort,
        }
    }

    /// A capture file leaves it to us to tell HTTP from the rest.
    pub fn traffic(&self) -> Traffic {
        match self.facts.traffic {
            Traffic::Unknown if self.is_decoded => Traffic::Http,
            Traffic::Unknown if self.facts.burst.is_some() && self.facts.established.is_some() => {
                Traffic::Other
            }
            known => known,
        }
    }

    pub fn add_request(&mut self, start: BootTime) {
        self.first_request.get_or_insert(start);
        if self.request_starts.len() < MAX_HISTORY {
            self.request_starts.push_back(start);
        }
    }

    /// The facts for the next step, which is `span` from request to last byte. The start of the span
    /// moves back to `connect` if the connection was opened for this step.
    /// `shared` says that other steps may still need the same part of the history.
    pub fn measure(
        &mut self,
        side: Side,
        span: &mut Span,
        shared: bool,
        settled: BootTime,
    ) -> (Tcp, Delays) {
        let requested = span.start;
        let is_first = *self.first_request.get_or_insert(requested) == requested;
        if let (true, Side::Client, Some(connecting), Some(established)) =
            (is_first, side, self.facts.connecting, self.facts.established)
            && requested - established <= PROMPTLY + 4 * self.first.rtt.unwrap_or_default()
        {
            span.start = connecting;
        }
        while self.request_starts.pop_front_if(|start| *start <= requested).is_some() {}
        // A server's request was on the wire before it was read, and its answer after it was written.
        let window = match (side, self.request_starts.front()) {
            (Side::Client, _) => *span,
            (Side::Server, _) if shared => *span,
            (Side::Server, next) => {
                Span { start: BootTime(0), end: next.map_or(settled, |&next| next.min(settled)) }
            }
        };

        let before = self.samples.iter().rposition(|sample| sample.time <= requested).unwrap_or(0);
        let first = if shared {
            before
        } else {
            self.samples.drain(..before);
            0
        };
        // A plain response is timed on arrival, and sampled when it is read.
        let until = self
            .request_starts
            .front()
            .map_or(settled, |&next| next.clamp(span.end, settled.max(span.end)));
        let last =
            self.samples.iter().rfind(|sample| sample.time <= until).or(self.samples.front());
        let jitter = self
            .samples
            .get(first)
            .zip(last)
            .and_then(|(first, last)| mean_jitter(&first.wire, &last.wire));
        let rtt = last.and_then(|sample| sample.rtt).or(self.facts.rtt);

        let (retransmits, retransmit_count) = self.retransmits.take(window, shared);
        let (holes, hole_count) = self.holes.take(window, shared);
        let is_watched = self.facts.wire.is_some();
        let tcp = Tcp {
            connection_id: self.facts.id,
            shared,
            local: self.facts.local,
            remote: self.facts.remote,
            traffic: self.traffic(),
            server_name: self.hello.server_name.clone(),
            tunnel_to: self.tunnel_to.clone(),
            bytes_sent: None,
            bytes_received: None,
            rtt_ms: rtt.map(milliseconds),
            jitter_ms: jitter.map(milliseconds),
            retransmits: self.facts.retransmits.map(|_| retransmit_count),
            inbound_gaps: is_watched.then_some(hole_count),
            inbound_gap_ms: is_watched.then(|| milliseconds(crate::waits::covered(&holes, window))),
            reset: self.first_reset.is_some_and(|(time, _)| time <= until),
        };
        let delays = Delays {
            rtt,
            holes,
            retransmits: retransmits.into_iter().map(|span| span.start).collect(),
            unread: self.unread.take(*span, shared).0,
            all_watched: is_watched
                // Packets are timed as they arrive, however late they are read.
                && (self.facts.unread.is_some() || self.traffic() == Traffic::Http)
                && self.facts.retransmits.is_some(),
        };
        (tcp, delays)
    }

    pub fn into_connection(self) -> Connection {
        let (traffic, facts, first) = (self.traffic(), self.facts, self.first);
        fn since<T: Copy + Default + Ord + std::ops::Sub<Output = T>>(
            now: Option<T>,
            before: Option<T>,
            adopted: bool,
        ) -> Option<T> {
            let before = before.filter(|_| adopted).unwrap_or_default();
            now.map(|now| now.max(before) - before)
        }
        let handshake = facts.connecting.zip(facts.established);
        Connection {
            id: facts.id,
            span: Span { start: facts.connecting.unwrap_or(first.time), end: facts.time },
            pid: facts.pid,
            process: self.owner.map(|owner| owner.process.clone()),
            side: facts.side,
            traffic,
            server_name: self.hello.server_name,
            local: facts.local,
            remote: facts.remote,
            failed: facts.closed && facts.connecting.is_some() && facts.established.is_none(),
            connect_ms: handshake.map(|(start, end)| milliseconds(end - start)),
            rtt_ms: facts.rtt.map(milliseconds),
            retransmits: since(facts.retransmits, first.retransmits, first.adopted),
            segments_out: since(facts.segments_out, first.segments_out, first.adopted),
            bytes_acked: since(facts.bytes_acked, first.bytes_acked, first.adopted),
            bytes_received: since(facts.bytes_received, first.bytes_received, first.adopted),
            resets_received: self.resets_received,
            resets_sent: self.resets_sent,
            unread_ms: facts.unread.map(milliseconds),
            inbound_gap_ms: facts.wire.map(|_| milliseconds(self.hole_time)),
            wire: facts.wire,
        }
    }
}

fn mean_jitter(from: &WireFacts, to: &WireFacts) -> Option<Duration> {
    let samples = to.jitter_samples.checked_sub(from.jitter_samples)?;
    to.jitter_sum_ns
        .checked_sub(from.jitter_sum_ns)?
        .checked_div(samples.into())
        .map(Duration::from_nanos)
}
