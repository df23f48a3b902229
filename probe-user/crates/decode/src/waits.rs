//! Splits a step's time by what it was waiting for. Time with no evidence is unattributed.

use std::time::Duration;

use pathprobe_model::{BootTime, Side, Span, Waits};

/// What the socket showed in the course of a step.
#[derive(Default)]
pub struct Delays {
    pub rtt: Option<Duration>,
    pub holes: Vec<Span>,
    /// Nothing arrived, because what the peer sent was lost.
    pub silences: Vec<Span>,
    pub retransmits: Vec<BootTime>,
    pub unread: Vec<Span>,
    /// From the end of the TCP handshake to the first data.
    pub unused: Option<Span>,
    /// Whether every probe that could show a delay was watching. Only then is the rest the server's.
    pub all_watched: bool,
}

/// The moments of an exchange within its step's span.
pub struct Moments {
    pub requested: BootTime,
    pub request_ended: Option<BootTime>,
    pub response_began: Option<BootTime>,
}

pub fn split(side: Side, span: Span, moments: &Moments, delays: &Delays) -> Waits {
    let exchange = Span { start: moments.requested, end: span.end };
    let mut held = [&delays.holes[..], &delays.silences].concat();
    held.extend(resending(moments, exchange, &delays.retransmits).filter(|_| side == Side::Client));
    let mut network = covered(&held, exchange);

    // On a server, data that lies unread is waiting for the server.
    let mut idle = if side == Side::Client { delays.unread.clone() } else { Vec::new() };
    held.extend(&idle);
    idle.extend(delays.unused);
    let handshakes = Span { start: span.start, end: moments.requested };
    let connect = handshakes.duration() - covered(&idle, handshakes);
    let client = covered(&held, exchange) - network + covered(&idle, handshakes);

    let serving = Span { start: moments.request_ended.unwrap_or(span.end), ..exchange };
    let mut server = serving.duration() - covered(&held, serving);
    if side == Side::Client {
        let round_trip =
            delays.rtt.filter(|_| moments.response_began.is_some()).unwrap_or_default().min(server);
        network += round_trip;
        server = if delays.all_watched { server - round_trip } else { Duration::ZERO };
    }

    let [connect, network, server, client] =
        [connect, network, server, client].map(|part| part.as_micros());
    let unattributed =
        span.duration().as_micros().saturating_sub(connect + network + server + client);
    let [connect, network, server, client, unattributed] =
        [connect, network, server, client, unattributed]
            .map(|microseconds| microseconds as f64 / 1000.0);
    Waits { connect, network, server, client, unattributed }
}

/// Until a request's last retransmit, the server did not have all of it.
fn resending(moments: &Moments, exchange: Span, retransmits: &[BootTime]) -> Option<Span> {
    let unanswered = Span { end: moments.response_began.unwrap_or(exchange.end), ..exchange };
    let &last = retransmits.iter().rfind(|&&time| unanswered.contains(time))?;
    // The wait between retransmits doubles, so with no answer the next was not yet due.
    let is_still_lost =
        moments.response_began.is_none() && exchange.end - last <= 2 * (last - exchange.start);
    Some(Span { end: if is_still_lost { exchange.end } else { last }, ..exchange })
}

/// How much of `window` lies in at least one of `spans`.
pub fn covered(spans: &[Span], window: Span) -> Duration {
    let mut spans = spans.to_vec();
    spans.sort_by_key(|span| span.start);
    let (mut total, mut reached) = (Duration::ZERO, window.start);
    for span in spans {
        let end = span.end.min(window.end);
        total += end - span.start.max(reached);
        reached = reached.max(end);
    }
    total
}
