//! One socket's recent history, from which each step takes the part that falls in its time.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use pathprobe_model::{
    BootTime, Connection, End, Id, Incomplete, Side, SocketFacts, SocketId, Span, Tcp, TcpTotals,
    Traffic, WireFacts, milliseconds,
};

use crate::{hello::Hello, processes::Running, waits::Delays};

/// Entries of each kind that are kept for the steps in progress. Older counts are folded forward.
const MAX_HISTORY: usize = 1024;
/// No step ends this far back when it is measured, unless its response lies unread.
const RECENT: Duration = Duration::from_secs(4);
/// A request this soon after the handshakes is what the connection was opened for.
const PROMPTLY: Duration = Duration::from_secs(1);
/// No segment is sent again on a timer sooner than this after a request.
const MIN_TIMEOUT: Duration = Duration::from_millis(200);
/// A shorter wait for a connection's first data is part of connecting.
const MIN_UNUSED: Duration = Duration::from_millis(5);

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
    /// When either end first began to close it.
    pub closing: Option<BootTime>,
    first_data: Option<BootTime>,
    hole_time: Duration,
    first_request: Option<BootTime>,
    samples: VecDeque<Sample>,
    request_starts: VecDeque<BootTime>,
    retransmits: Log,
    holes: Log,
    silences: Log,
    unread: Log,
}

struct Sample {
    time: BootTime,
    rtt: Option<Duration>,
    wire: WireFacts,
    spurious: Option<u32>,
    /// Whether it is the last before a request, which is measured from it.
    is_baseline: bool,
}

#[derive(Default)]
struct Log(VecDeque<(Span, u32)>);

impl Log {
    fn push(&mut self, span: Span, count: u32) {
        // Every open stream has some, so a short log grows by little.
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(8.max(self.0.len() / 4));
        }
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
            closing: None,
            first_data: None,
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
            silences: Log::default(),
            unread: Log::default(),
        }
    }

    /// Adds to `totals` what `facts` have that the last ones had not.
    pub fn add_changes(&self, facts: &SocketFacts, totals: &mut TcpTotals) {
        totals.resets += u64::from(facts.reset_received) + u64::from(facts.reset_sent);
        let counts = |facts: &SocketFacts| {
            let wire = facts.wire.unwrap_or_default();
            let closed_windows = wire.zero_windows_received.saturating_add(wire.zero_windows_sent);
            let [sent, again] =
                [facts.segments_out, facts.retransmits].map(Option::unwrap_or_default);
            [sent, again, wire.packets_in, wire.inbound_gaps, wire.duplicates, closed_windows]
        };
        let TcpTotals {
            segments_sent,
            retransmits,
            packets_received,
            inbound_gaps,
            duplicates,
            zero_windows,
            ..
        } = totals;
        let sums =
            [segments_sent, retransmits, packets_received, inbound_gaps, duplicates, zero_windows];
        for (sum, (now, before)) in
            sums.into_iter().zip(counts(facts).into_iter().zip(counts(&self.facts)))
        {
            *sum += u64::from(now.saturating_sub(before)) * u64::from(!self.facts.closed);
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
        if self.has_ended || facts.closer.is_some() || self.first_reset.is_some() {
            self.closing.get_or_insert(facts.time);
        }
        self.first_data = self.first_data.or(facts.burst.map(|burst| burst.span.start));
        let new =
            facts.retransmits.unwrap_or(0).saturating_sub(self.facts.retransmits.unwrap_or(0));
        if new > 0 {
            self.retransmits.push(Span { start: facts.time, end: facts.time }, new);
        }
        if self.is_decoded && self.samples.len() == self.samples.capacity() {
            self.thin_samples(facts.time - RECENT);
        }
        if self.samples.len() >= MAX_HISTORY {
            // The first is what the step in progress is measured from.
            self.samples.remove(1);
        }
        self.samples.push_back(Sample {
            time: facts.time,
            rtt: facts.rtt,
            wire: facts.wire.unwrap_or_default(),
            spurious: facts.spurious_retransmits,
            is_baseline: false,
        });
        self.facts = facts;
    }

    /// Drops those from the middle of a long response. The first and the last before `time` stay.
    fn thin_samples(&mut self, time: BootTime) {
        let old = self.samples.iter().take_while(|sample| sample.time <= time).count();
        let mut index = 0;
        self.samples.retain(|sample| {
            index += 1;
            index == 1 || index >= old || sample.is_baseline
        });
    }

    pub fn add_hole(&mut self, span: Span, count: u32) {
        // Holes overlap, and are reported in the order in which they close.
        let covered = self.holes.0.back().map_or(span.start, |(last, _)| last.end.max(span.start));
        self.hole_time += span.end - covered;
        self.holes.push(span, count);
    }

    pub fn add_silence(&mut self, span: Span, is_tail: bool) {
        self.silences.push(span, is_tail.into());
    }

    /// Whether a response that arrived over `span` has surely not been read yet. Reads are sampled
    /// at least once in each ninth of a response.
    pub fn lies_unread(&self, span: Span) -> bool {
        let sampled = self.samples.back().map_or(span.end, |sample| sample.time);
        let slack = span.duration() / 8 + Duration::from_millis(1);
        let was_read = self.unread.0.back().is_some_and(|(unread, _)| unread.end >= span.end);
        self.facts.unread.is_some() && !self.facts.closed && !was_read && sampled + slack < span.end
    }

    /// When the program read what had arrived by `time`.
    pub fn read_by(&self, time: BootTime) -> BootTime {
        let unread = self.unread.0.iter().find(|(unread, _)| unread.contains(time));
        unread.map_or(time, |(unread, _)| unread.end)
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
        if let Some(sample) = self.samples.iter_mut().rfind(|sample| sample.time <= start) {
            sample.is_baseline = true;
        }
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
        let mut unused = None;
        if let (true, Side::Client, Some(connecting), Some(established)) =
            (is_first, side, self.facts.connecting, self.facts.established)
        {
            // The last read before the request is that of the TLS handshake's end.
            let ready = self.samples.iter().rfind(|sample| sample.time <= requested);
            let ready = ready.map_or(established, |sample| sample.time.max(established));
            if requested - ready <= PROMPTLY + 4 * self.first.rtt.unwrap_or_default() {
                span.start = connecting;
                let first_data = self.first_data.map(|end| Span { start: established, end });
                unused = first_data.filter(|idle| idle.duration() >= MIN_UNUSED);
            }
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
        let spurious = self
            .samples
            .get(first)
            .zip(last)
            .and_then(|(first, last)| last.spurious?.checked_sub(first.spurious?));
        let rtt = last.and_then(|sample| sample.rtt).or(self.facts.rtt);

        let (mut retransmits, retransmit_count) = self.retransmits.take(window, shared);
        // A probe for an acknowledgement that was merely delayed held nothing up.
        retransmits.retain(|sent| {
            spurious < Some(retransmit_count) || sent.start - requested >= MIN_TIMEOUT
        });
        let (holes, hole_count) = self.holes.take(window, shared);
        // A jump in the ids that comes sooner is from a lost acknowledgement.
        let soon = Span { start: requested, end: (requested + MIN_TIMEOUT).min(span.end) };
        if side == Side::Client && !shared {
            self.silences.0.retain(|&(silence, tails)| tails == 0 || !soon.contains(silence.end));
        }
        let (silences, tail_count) = self.silences.take(window, shared);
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
            spurious_retransmits: spurious.map(|count| count.min(retransmit_count)),
            inbound_gaps: is_watched.then_some(hole_count),
            inbound_gap_ms: is_watched.then(|| milliseconds(crate::waits::covered(&holes, window))),
            inbound_tail_losses: (is_watched
                && self.facts.remote.ip().to_canonical().is_ipv4()
                && self.facts.unread.is_some())
            .then_some(tail_count),
            reset: self.first_reset.is_some_and(|(time, _)| time <= until),
        };
        let delays = Delays {
            rtt,
            holes,
            silences,
            unused,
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
