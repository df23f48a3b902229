//! Splits a step's time by what it was waiting for. Time with no evidence is unattributed.

use std::time::Duration;

use pathprobe_model::{BootTime, Side, Span, Waits};

/// What the socket showed in the course of a step.
#[derive(Default)]
pub struct Delays {
    pub rtt: Option<Duration>,
    pub holes: Vec<Span>,
    pub retransmits: Vec<BootTime>,
    pub unread: Vec<Span>,
    /// Whether every probe that could show a delay was watching. Only then is the rest the server's.
    pub all_watched: bool,
}

/// The moments of an exchange within its step's span.
pub struct Moments {
    pub requested: BootTime,
    pub request_ended: Option<BootTime>,
    pub response_began: Option<BootTime>,
}

pub fn split(side: Side, span: Span, moments: &Moments, delays: Delays) -> Waits {
    let exchange = Span { start: moments.requested, end: span.end };
    let mut stalls = delays.holes;
    // Until a request's last retransmit, the server did not have all of it.
    let unanswered = Span { end: moments.response_began.unwrap_or(span.end), ..exchange };
    let resent =
        delays.retransmits.iter().rfind(|&&time| side == Side::Client && unanswered.contains(time));
    stalls.extend(resent.map(|&end| Span { end, ..exchange }));
    let mut network = covered(&stalls, exchange);

    // On a server, data that lies unread is waiting for the server.
    stalls.extend(delays.unread.into_iter().filter(|_| side == Side::Client));
    let client = covered(&stalls, exchange) - network;

    let serving = Span { start: moments.request_ended.unwrap_or(span.end), ..exchange };
    let mut server = serving.duration() - covered(&stalls, serving);
    if side == Side::Client {
        let round_trip =
            delays.rtt.filter(|_| moments.response_began.is_some()).unwrap_or_default().min(server);
        network += round_trip;
        server = if delays.all_watched { server - round_trip } else { Duration::ZERO };
    }

    let [connect, network, server, client] =
        [moments.requested - span.start, network, server, client].map(|part| part.as_micros());
    let unattributed =
        span.duration().as_micros().saturating_sub(connect + network + server + client);
    let [connect, network, server, client, unattributed] =
        [connect, network, server, client, unattributed]
            .map(|microseconds| microseconds as f64 / 1000.0);
    Waits { connect, network, server, client, unattributed }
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
