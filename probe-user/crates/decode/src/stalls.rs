//! Gives each stall in a token stream its cause.

use std::time::Duration;

use pathprobe_model::{Side, Span, Stall, StallCause, Step, milliseconds, time_in_words};

use crate::waits::{Delays, covered};

/// A stall is at least this long, and this many times the stream's median gap.
pub const MIN_STALL: Duration = Duration::from_millis(100);
const TIMES_THE_MEDIAN: f64 = 5.0;
/// Of one stream, this many of the longest are kept.
pub const MAX_STALLS: usize = 64;
/// With fewer events, the median gap may be the stall itself.
const EVENTS_FOR_MEDIAN: u64 = 4;

/// `pauses` are the stream's long gaps.
pub fn explain(step: &Step, mut pauses: Vec<Span>, delays: &Delays) -> Vec<Stall> {
    let Some(llm) = step.llm.as_ref().filter(|llm| llm.streamed) else { return Vec::new() };
    let gaps = llm.token_gap_ms.filter(|_| llm.content_events >= Some(EVENTS_FOR_MEDIAN));
    let usual = gaps.map_or(0.0, |gaps| gaps.p50 * TIMES_THE_MEDIAN);
    // Plain HTTP is timed on arrival, so a client that is late to read shows in no gap.
    if step.side == Side::Client && step.http.as_ref().is_some_and(|http| !http.tls) {
        let late = delays.unread.iter().filter(|unread| unread.duration() >= MIN_STALL);
        let late = late.filter(|&&unread| !pauses.iter().any(|pause| pause.overlaps(unread)));
        pauses.extend(late.take(MAX_STALLS).copied().collect::<Vec<_>>());
    }
    pauses.retain(|pause| milliseconds(pause.duration()) >= usual);
    pauses.sort_by_key(|pause| pause.start);
    let stall = |pause: Span| {
        let (cause, evidence) = cause(step.side, pause, delays);
        let [offset_ms, duration_ms] =
            [pause.start - step.span.start, pause.duration()].map(milliseconds);
        Stall { offset_ms, duration_ms, cause, evidence }
    };
    pauses.into_iter().map(stall).collect()
}

fn cause(side: Side, pause: Span, delays: &Delays) -> (StallCause, String) {
    if side == Side::Server {
        return (StallCause::Server, "this server wrote nothing".to_owned());
    }
    let lost = [&delays.holes[..], &delays.silences].concat();
    let [lost, unread, either] = [&lost, &delays.unread, &[&lost[..], &delays.unread].concat()]
        .map(|spans| covered(spans, pause));
    let words = |duration| time_in_words(milliseconds(duration));
    let rest = pause.duration() - either;
    if lost >= rest && lost >= unread {
        let evidence = match covered(&delays.holes, pause) {
            hole if hole * 2 >= lost => format!("the stream had a hole for {}", words(hole)),
            _ => "the server's packet ids jumped".to_owned(),
        };
        (StallCause::InboundLoss, format!("segment lost on the way in ({evidence})"))
    } else if unread >= rest {
        (StallCause::Client, format!("the client was busy (data lay unread for {})", words(unread)))
    } else if delays.all_watched {
        let evidence = "the server sent nothing (no loss or unread data explains it)";
        (StallCause::Server, evidence.to_owned())
    } else {
        (StallCause::Unknown, "cause unknown (its socket was not watched)".to_owned())
    }
}
