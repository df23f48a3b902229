//! The faults that a step shows by itself.

use std::time::Duration;

use pathprobe_model::{
    BootTime, Evidence, Fault, Incomplete, Kind, Stall, Step, Tcp, Traffic, milliseconds,
    time_in_words,
};

use super::Found;
use crate::{shape::Shape, signs};

/// A client that leaves after waiting this long for nothing has timed out.
const GAVE_UP_MS: f64 = 500.0;
/// A shorter stall is on its step, and is no finding.
const NOTABLE_STALL_MS: f64 = 250.0;
/// A retransmit that comes sooner is a probe, which a busy peer on a sound link provokes too.
const RETRANSMIT_TIMEOUT_MS: f64 = 200.0;
const GRPC_DEADLINE_EXCEEDED: u32 = 4;

pub fn find(shape: &Shape, place: usize) -> Vec<Found> {
    let step = &shape.steps[place];
    let mut found = Vec::new();
    let mut add = |kind, time, summary: String| found.push(Found::new(place, kind, time, summary));
    if let Some(tcp) = &step.tcp {
        on_the_wire(step, tcp, &mut add);
    }
    for reason in step.incomplete_reasons.iter().filter(|reason| !reason.is_failure()) {
        add(Fault::Incomplete, step.span.end, reason.explanation().to_owned());
    }
    // Both views of an exchange show the same of what was said.
    if shape.outer_view(place) != place {
        return found;
    }

    if step.kind == Kind::Tcp && step.tcp.as_ref().is_some_and(|tcp| tcp.traffic == Traffic::Tls) {
        add(
            Fault::Unreadable,
            step.span.start,
            "this TLS connection gave no plaintext; see `pathprobe status`".to_owned(),
        );
    }
    if let Some(stall) = longest_stall(step).filter(|stall| stall.duration_ms >= NOTABLE_STALL_MS) {
        let summary = format!("{}: {}", time_in_words(stall.duration_ms), stall.evidence);
        add(
            Fault::Stall,
            step.span.start + Duration::from_secs_f64(stall.offset_ms.max(0.0) / 1000.0),
            summary,
        );
    }
    if step.llm.as_ref().is_some_and(|llm| llm.hit_token_limit()) {
        add(
            Fault::TruncatedOutput,
            step.span.end,
            "the answer stopped at the token limit".to_owned(),
        );
    }
    for (kind, summary) in &step.signs.faults {
        let is_on_tool = |source: usize| {
            let tool = &shape.steps[source];
            tool.llm.is_none() && (tool.error.is_some() || tool.signs.has(*kind))
        };
        match kind {
            Fault::RateLimit | Fault::Timeout => {}
            Fault::ToolError | Fault::FailedRetrieval | Fault::EmptyRetrieval
                if step.llm.is_some() =>
            {
                if !shape.from(place, Evidence::ToolResult).any(is_on_tool) {
                    add(*kind, step.span.start, summary.clone());
                }
            }
            _ => add(*kind, step.span.end, summary.clone()),
        }
    }
    if let Some((kind, summary)) = failure(shape, place) {
        add(kind, step.span.end, summary);
    }
    found
}

pub fn longest_stall(step: &Step) -> Option<&Stall> {
    step.stalls.iter().max_by(|a, b| a.duration_ms.total_cmp(&b.duration_ms))
}

/// A step keeps no time for each loss, so they are dated at its start.
fn on_the_wire(step: &Step, tcp: &Tcp, add: &mut impl FnMut(Fault, BootTime, String)) {
    let gaps = tcp.inbound_gaps.zip(tcp.inbound_gap_ms).filter(|&(gaps, _)| gaps > 0);
    let gaps = gaps.map(|(gaps, ms)| {
        format!("gaps in the inbound stream: {gaps}, open for {}", time_in_words(ms))
    });
    let tails = tcp.inbound_tail_losses.filter(|&tails| tails > 0);
    let tails =
        tails.map(|tails| format!("segments that the server had to resend on a timer: {tails}"));
    if gaps.is_some() || tails.is_some() {
        add(
            Fault::InboundLoss,
            step.span.start,
            gaps.into_iter().chain(tails).collect::<Vec<_>>().join("; "),
        );
    }
    let were_needless =
        tcp.spurious_retransmits >= tcp.retransmits && step.wait_ms.network < RETRANSMIT_TIMEOUT_MS;
    if let Some(segments @ 1..) = tcp.retransmits.filter(|_| !were_needless) {
        add(Fault::Retransmits, step.span.start, format!("segments sent again: {segments}"));
    }
    // A client that leaves in mid-answer resets the connection itself.
    if tcp.reset && step.incomplete_reasons.contains(&Incomplete::CutShort) {
        add(Fault::Reset, step.span.end, "the connection was reset".to_owned());
    }
}

/// The one finding that stands for a step's having failed.
pub fn failure(shape: &Shape, place: usize) -> Option<(Fault, String)> {
    let step = &shape.steps[place];
    let error = step.error.clone()?;
    if step.incomplete_reasons.contains(&Incomplete::Cancelled) {
        let duration = milliseconds(step.span.duration());
        let silence = match step.llm.as_ref().and_then(|llm| llm.ttft_ms) {
            Some(_) => step
                .stalls
                .last()
                .filter(|it| it.offset_ms + it.duration_ms + 1.0 >= duration)
                .map_or(0.0, |it| it.duration_ms),
            None => duration,
        };
        let timed_out = silence >= GAVE_UP_MS || shape.to(place, Evidence::Retry).next().is_some();
        return Some(match timed_out {
            true => {
                (Fault::Timeout, format!("the client gave up after {}", time_in_words(duration)))
            }
            false => (Fault::Cancelled, error),
        });
    }
    let grpc = step.grpc.as_ref().and_then(|grpc| grpc.status);
    let kind = match step.status() {
        Some(429) => Fault::RateLimit,
        Some(408 | 504 | 524) => Fault::Timeout,
        _ if step.signs.has(Fault::RateLimit) => Fault::RateLimit,
        Some(400..500) | None if step.kind == Kind::Llm => Fault::ApiError,
        _ if step.signs.has(Fault::Timeout) || grpc == Some(GRPC_DEADLINE_EXCEEDED) => {
            Fault::Timeout
        }
        _ if signs::retrieval(step).is_some() => Fault::FailedRetrieval,
        _ if is_tool(shape, place) => Fault::ToolError,
        _ => Fault::ApiError,
    };
    Some((kind, error))
}

pub fn is_tool(shape: &Shape, place: usize) -> bool {
    let step = &shape.steps[place];
    step.kind == Kind::Exec
        || step.mcp.as_ref().is_some_and(|mcp| mcp.method.as_deref() == Some("tools/call"))
        || (step.llm.is_none() && shape.from(place, Evidence::ToolCall).next().is_some())
}
