//! Chains findings. One is said to have caused another only where an edge, a process id or the
//! step's own waits show it. Any other overlap is "during".

use std::time::Duration;

use pathprobe_model::{
    Cascade, Evidence,
    Fault::{self, *},
    Relation, Span, StallCause,
};

use super::{Found, step, surroundings::involves};
use crate::shape::Shape;

/// The findings that stand for a step's having failed.
const FAILURES: &[Fault] = &[FailedRetrieval, ToolError, ApiError, RateLimit, Timeout, Cancelled];
const LOSS: &[Fault] = &[InboundLoss, Retransmits];
/// How far a log line's time may be from that of what it reports.
const LOG_LAG: Duration = Duration::from_secs(1);
/// A dying process closes its sockets only after it has dumped core and given back its memory.
const DYING: Duration = Duration::from_secs(30);

struct Chains<'a> {
    shape: &'a Shape<'a>,
    found: &'a [Found],
    /// The findings on each exchange, from either view.
    by_step: Vec<Vec<usize>>,
    ambient: Vec<usize>,
    /// The loops and retry storms.
    bursts: Vec<usize>,
    cascades: Vec<Cascade>,
}

pub fn chain(shape: &Shape, found: &[Found]) -> Vec<Cascade> {
    let mut by_step = vec![Vec::new(); shape.steps.len()];
    for (index, finding) in found.iter().enumerate().filter(|(_, it)| !it.is_ambient) {
        by_step[shape.outer_view(finding.place)].push(index);
    }
    let all =
        |wanted: fn(&Found) -> bool| (0..found.len()).filter(|&it| wanted(&found[it])).collect();
    let (ambient, bursts) =
        (all(|it| it.is_ambient), all(|it| matches!(it.kind, Loop | RetryStorm)));
    let mut chains = Chains { shape, found, by_step, ambient, bursts, cascades: Vec::new() };
    for effect in 0..found.len() {
        chains.within_step(effect);
        chains.along_edges(effect);
        chains.out_of_logs(effect);
    }
    chains.cascades
}

impl Chains<'_> {
    fn within_step(&mut self, effect: usize) {
        let (finding, place) =
            (&self.found[effect], self.shape.outer_view(self.found[effect].place));
        let step = &self.shape.steps[place];
        let stall = step::longest_stall(step).map(|stall| stall.cause);
        match finding.kind {
            _ if finding.is_ambient => {}
            Stall if stall == Some(StallCause::InboundLoss) => {
                self.caused(place, &[InboundLoss], effect, "the loss covers the stall")
            }
            Stall => self.during(place, LOSS, effect),
            MalformedToolCall => {
                self.caused(place, &[TruncatedOutput], effect, "the answer ends within the call")
            }
            Timeout | Cancelled if step.wait_ms.network * 2.0 >= step.wait_ms.total() => {
                self.caused(place, LOSS, effect, "most of the wait was the network's");
            }
            kind if FAILURES.contains(&kind) => {
                self.caused(place, &[Reset], effect, "the reset ended the call");
                self.caused(
                    place,
                    &[CudaError, FrameworkError],
                    effect,
                    "the error message names it",
                );
                self.during(place, LOSS, effect);
                let lasted =
                    step.stalls.last().map_or(0.0, |stall| stall.offset_ms + stall.duration_ms);
                if kind == Timeout && lasted + 1.0 >= step.wait_ms.total() {
                    self.caused(place, &[Stall], effect, "the client gave up in the stall");
                }
            }
            _ => {}
        }
    }

    fn along_edges(&mut self, effect: usize) {
        let (shape, finding) = (self.shape, &self.found[effect]);
        let (place, others) = (finding.place, finding.others.as_slice());
        match finding.kind {
            Retry | RetryStorm => {
                self.caused(others[0], FAILURES, effect, "the same request followed the failure")
            }
            RepeatedToolCall => {
                let outer = shape.from(place, Evidence::Nested).map(|it| shape.outer_view(it));
                for retried in std::iter::once(place).chain(outer) {
                    self.caused(
                        retried,
                        &[Retry, RetryStorm],
                        effect,
                        "the retry ran the tool again",
                    );
                }
            }
            IgnoredToolError => {
                for &tool in others.iter().chain([&place]) {
                    self.caused(tool, FAILURES, effect, "the error was in the model's input");
                }
            }
            Loop => {
                let tools = shape.to(others[0], Evidence::ToolCall).chain([others[1]]);
                for tool in tools {
                    let faults = [ToolError, FailedRetrieval, EmptyRetrieval];
                    self.caused(tool, &faults, effect, "the model asked again after this result");
                }
            }
            RateLimit => self.after_bursts(effect),
            _ => {}
        }
        if finding.is_ambient || !FAILURES.contains(&finding.kind) {
            return;
        }
        if matches!(finding.kind, ToolError | FailedRetrieval) {
            let asking = if shape.steps[place].llm.is_some() {
                Evidence::ToolResult
            } else {
                Evidence::ToolCall
            };
            for asker in shape.from(place, asking) {
                self.caused(asker, &[MalformedToolCall], effect, "the tool was given this call");
            }
        }
        let has_given_up = matches!(finding.kind, Cancelled)
            || shape.steps[place].status().is_none() && finding.kind == Timeout;
        if let Some(last) = shape.inner(place).max_by_key(|&it| shape.steps[it].span.end) {
            match has_given_up {
                true => self.during(last, FAILURES, effect),
                false => self.caused(
                    last,
                    FAILURES,
                    effect,
                    "it was the last call made for the failed one",
                ),
            }
        }
    }

    /// A limit that the burst's own host imposes on the burst, or on the step that goes on from it.
    fn after_bursts(&mut self, effect: usize) {
        let (shape, place) = (self.shape, self.found[effect].place);
        let host = |it: usize| shape.steps[it].http.as_ref().and_then(|http| http.host.as_ref());
        let bursts = self
            .bursts
            .iter()
            .rev()
            .copied()
            .filter(|&it| self.found[it].time < self.found[effect].time);
        for burst in bursts.take(4).collect::<Vec<_>>() {
            let calls = &self.found[burst].others;
            let is_in_it = |it: &usize| calls.binary_search(it).is_ok();
            let is_retry =
                shape.from(place, Evidence::Retry).any(|it| shape.steps[it].status() == Some(429));
            let follows =
                is_in_it(&place) || shape.sources[place].iter().any(|(it, _)| is_in_it(it));
            let asked = || {
                calls.iter().flat_map(|&call| {
                    shape.views(call).take(1).chain(shape.to(call, Evidence::ToolCall))
                })
            };
            let is_same_host = || asked().take(8).any(|it| it < place && host(it) == host(place));
            if follows && !is_retry && place != calls[0] && is_same_host() {
                self.add(
                    burst,
                    effect,
                    Relation::Caused,
                    "the limit came after these calls to the same host",
                );
            }
        }
    }

    fn out_of_logs(&mut self, effect: usize) {
        let (shape, found) = (self.shape, self.found);
        let (finding, step) = (&found[effect], &shape.steps[found[effect].place]);
        let is_failure = FAILURES.contains(&finding.kind);
        if !is_failure && ![Stall, Reset, CudaError].contains(&finding.kind) {
            return;
        }
        let was_cut = step.incomplete_reasons.iter().any(|reason| reason.is_failure())
            || step.exec.as_ref().is_some_and(|exec| exec.signal.is_some());
        for cause in self.ambient.clone().into_iter().filter(|&cause| cause != effect) {
            let Found { kind, time, pid, .. } = found[cause];
            let moment = Span { start: time - LOG_LAG, end: time + LOG_LAG };
            let is_its_process = pid.is_some_and(|pid| match finding.is_ambient {
                true => finding.pid == Some(pid),
                false => shape
                    .views(shape.outer_view(finding.place))
                    .any(|it| involves(&shape.steps[it], pid)),
            });
            match kind {
                OomKill | Crash
                    if is_its_process
                        && was_cut
                        && finding.kind != Stall
                        && moment.overlaps(step.span)
                        && step.span.end <= time + DYING =>
                {
                    self.add(
                        cause,
                        effect,
                        Relation::Caused,
                        "the call ended when its process did",
                    );
                }
                GpuXid | EccError
                    if is_its_process
                        && finding.kind == CudaError
                        && time <= finding.time + LOG_LAG =>
                {
                    self.add(cause, effect, Relation::Caused, "the driver names the same process");
                }
                _ if finding.is_ambient => {}
                _ if matches!(kind, CpuLimit | Pressure) || moment.overlaps(step.span) => {
                    self.add(cause, effect, Relation::During, "they overlap in time");
                }
                _ => {}
            }
        }
    }

    /// Each finding of these kinds on the step at `place` is a cause.
    fn caused(&mut self, place: usize, kinds: &[Fault], effect: usize, evidence: &'static str) {
        self.on(place, kinds)
            .into_iter()
            .for_each(|cause| self.add(cause, effect, Relation::Caused, evidence));
    }

    fn during(&mut self, place: usize, kinds: &[Fault], effect: usize) {
        self.on(place, kinds)
            .into_iter()
            .for_each(|other| self.add(other, effect, Relation::During, "they overlap in time"));
    }

    fn on(&self, place: usize, kinds: &[Fault]) -> Vec<usize> {
        self.by_step[place]
            .iter()
            .copied()
            .filter(|&it| kinds.contains(&self.found[it].kind))
            .collect()
    }

    fn add(&mut self, from: usize, to: usize, relation: Relation, evidence: &'static str) {
        if from != to {
            self.cascades.push(Cascade { from, to, relation, evidence });
        }
    }
}
