//! What the steps and the connections show.

use std::{
    sync::{Mutex, PoisonError},
    time::Instant,
};

use pathprobe_model::{
    Connection, Fault, Incomplete, Outcome, Side, Step, TcpTotals, discreet_name,
};
use prometheus::{CounterVec, HistogramVec};

use super::{ALONE, Maker, labels::Roster};

const MAX_CALLERS: usize = 200;
const MAX_PEERS: usize = 100;
const CALLER: [&str; 4] = ["kind", "side", "agent", "model"];
const OUTCOMES: [Outcome; 3] = [Outcome::Ok, Outcome::Error, Outcome::Unknown];
const ERRORS: [&str; 6] = ["rate_limit", "http_4xx", "http_5xx", "cancelled", "cut_short", "other"];
const TOKENS: [&str; 3] = ["input", "cached_input", "output"];
const CALL_SECONDS: &[f64] =
    &[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const GAP_SECONDS: &[f64] = &[0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.5, 1.0, 2.5, 10.0];
const WIRE_SECONDS: &[f64] =
    &[0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0];

pub struct Traffic {
    /// Calls to models, tools and agents, then all other steps, so that these cannot crowd them out.
    callers: Mutex<[Roster<4>; 2]>,
    peers: Mutex<Roster<1>>,
    steps: CounterVec,
    errors: CounterVec,
    tokens: CounterVec,
    waits: CounterVec,
    /// The duration, the time to the first token, and the median and the longest gap.
    times: [HistogramVec; 4],
    /// The round trip and the jitter.
    path: [HistogramVec; 2],
    connect: HistogramVec,
    connections: CounterVec,
    tcp: [CounterVec; 7],
    findings: CounterVec,
}

impl Traffic {
    pub(super) fn new(make: &Maker) -> Traffic {
        let with = |label| [&CALLER[..], &[label]].concat();
        let traffic = Traffic {
            callers: Mutex::new([Roster::new(MAX_CALLERS), Roster::new(MAX_CALLERS / 2)]),
            peers: Mutex::new(Roster::new(MAX_PEERS)),
            steps: make.counter("steps_total", &with("outcome"), "Steps that have ended."),
            errors: make.counter("errors_total", &with("error"), "Steps that failed."),
            tokens: make.counter(
                "tokens_total",
                &with("type"),
                "Tokens, as the model reported them. Input includes cached input.",
            ),
            waits: make.counter(
                "wait_seconds_total",
                &["kind", "side", "cause"],
                "Where the steps' time went.",
            ),
            times: [
                (
                    "step_duration_seconds",
                    CALL_SECONDS,
                    "From a request to the last byte of its response.",
                ),
                (
                    "time_to_first_token_seconds",
                    CALL_SECONDS,
                    "From a request to the first generated content.",
                ),
                (
                    "token_gap_median_seconds",
                    GAP_SECONDS,
                    "Each stream's median gap between tokens.",
                ),
                ("token_gap_max_seconds", GAP_SECONDS, "Each stream's longest gap between tokens."),
            ]
            .map(|(name, buckets, help)| make.histogram(name, &CALLER, buckets, help)),
            path: [
                ("tcp_rtt_seconds", "The smoothed round trip at the end of each call to a peer."),
                (
                    "tcp_jitter_seconds",
                    "The mean change between arrival gaps in each call to a peer.",
                ),
            ]
            .map(|(name, help)| make.histogram(name, &["peer"], WIRE_SECONDS, help)),
            connect: make.histogram(
                "tcp_connect_seconds",
                ALONE,
                WIRE_SECONDS,
                "The handshakes of outgoing connections that have ended.",
            ),
            connections: make.counter(
                "tcp_connections_total",
                &["result"],
                "Connections that have ended, and connects that failed.",
            ),
            tcp: [
                ("tcp_segments_sent_total", "Segments that sockets in scope sent."),
                ("tcp_retransmits_total", "Segments that they sent again."),
                ("tcp_packets_received_total", "Packets that they received."),
                (
                    "tcp_inbound_gaps_total",
                    "Holes in their inbound streams, from loss or reordering.",
                ),
                ("tcp_duplicates_total", "Inbound packets that had already been acknowledged."),
                ("tcp_zero_windows_total", "Times that either end's receive window closed."),
                ("tcp_resets_total", "Resets, sent or received."),
            ]
            .map(|(name, help)| make.counter(name, ALONE, help)),
            findings: make.counter(
                "findings_total",
                &["layer", "kind"],
                "Findings, by their layer of the failure stack.",
            ),
        };
        Fault::ALL.iter().for_each(|&fault| traffic.add_findings(fault, 0.0));
        ["closed", "failed"]
            .iter()
            .for_each(|result| _ = traffic.connections.with_label_values(&[result]));
        traffic
    }

    pub fn add_step(&self, step: &Step) {
        let (llm, now) = (step.llm.as_ref(), Instant::now());
        let (kind, side, agent) = (step.kind.name(), step.side.name(), discreet_name(&step.agent));
        let model = llm.and_then(|llm| llm.model.as_deref()).unwrap_or_default();
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        let roster = &mut callers[usize::from(!step.is_agent_call())];
        let [_, _, agent, model] =
            roster.admit([kind, side, &agent, model], now, |idle| self.retire(idle));
        let (caller, with) =
            ([kind, side, &agent, &model], |last| [kind, side, &agent, &model, last]);

        for outcome in OUTCOMES {
            self.steps
                .with_label_values(&with(outcome.name()))
                .inc_by(f64::from(step.outcome == outcome));
        }
        if step.outcome == Outcome::Error {
            self.errors.with_label_values(&with(class_of_error(step))).inc();
        }
        let tokens = llm.map(|llm| [llm.input_tokens, llm.cached_input_tokens, llm.output_tokens]);
        for (name, count) in TOKENS.into_iter().zip(tokens.unwrap_or_default()) {
            count.inspect(|&count| self.tokens.with_label_values(&with(name)).inc_by(count as f64));
        }
        for (cause, milliseconds) in step.wait_ms.parts() {
            self.waits.with_label_values(&[kind, side, cause]).inc_by(milliseconds.max(0.0) / 1e3);
        }
        let gaps = llm.and_then(|llm| llm.token_gap_ms);
        let duration = Some(pathprobe_model::milliseconds(step.span.duration()));
        let times = [
            duration,
            llm.and_then(|llm| llm.ttft_ms),
            gaps.map(|it| it.p50),
            gaps.map(|it| it.max),
        ];
        observe(&self.times, &caller, times);

        if let Some(tcp) = step.tcp.as_ref().filter(|_| step.side == Side::Client) {
            let peer = tcp.server_name.clone().unwrap_or_else(|| tcp.remote.to_string());
            let retire = |idle: &[String; 1]| {
                self.path.iter().for_each(|it| _ = it.remove_label_values(idle))
            };
            let [peer] = self.peers.lock().unwrap_or_else(PoisonError::into_inner).admit(
                [&peer],
                now,
                retire,
            );
            observe(&self.path, &[&peer], [tcp.rtt_ms, tcp.jitter_ms]);
        }
    }

    pub fn add_connection(&self, connection: &Connection) {
        self.connections
            .with_label_values(&[if connection.failed { "failed" } else { "closed" }])
            .inc();
        connection
            .connect_ms
            .inspect(|time| self.connect.with_label_values(ALONE).observe(time / 1e3));
    }

    /// Adds what one run's totals have grown by.
    pub fn add_tcp(&self, before: TcpTotals, now: TcpTotals) {
        let [before, now] = [before, now].map(|it| {
            [
                it.segments_sent,
                it.retransmits,
                it.packets_received,
                it.inbound_gaps,
                it.duplicates,
                it.zero_windows,
                it.resets,
            ]
        });
        for (counter, (before, now)) in self.tcp.iter().zip(before.into_iter().zip(now)) {
            counter.with_label_values(ALONE).inc_by(now.saturating_sub(before) as f64);
        }
    }

    pub(crate) fn add_findings(&self, fault: Fault, count: f64) {
        self.findings.with_label_values(&[&fault.layer().to_string(), fault.name()]).inc_by(count);
    }

    fn retire(&self, caller: &[String; 4]) {
        self.times.iter().for_each(|family| _ = family.remove_label_values(caller));
        let outcomes = OUTCOMES.map(Outcome::name);
        for (family, lasts) in
            [(&self.steps, &outcomes[..]), (&self.errors, &ERRORS), (&self.tokens, &TOKENS)]
        {
            for &last in lasts {
                let labels: Vec<&str> = caller.iter().map(String::as_str).chain([last]).collect();
                let _ = family.remove_label_values(&labels);
            }
        }
    }
}

fn observe<const N: usize>(
    families: &[HistogramVec; N],
    labels: &[&str],
    milliseconds: [Option<f64>; N],
) {
    for (family, time) in families.iter().zip(milliseconds) {
        time.inspect(|time| family.with_label_values(labels).observe(time / 1e3));
    }
}

fn class_of_error(step: &Step) -> &'static str {
    let [rate_limit, refused, failed, cancelled, cut_short, other] = ERRORS;
    match step.status() {
        Some(429) => rate_limit,
        Some(400..500) => refused,
        Some(500..) => failed,
        _ if step.signs.has(Fault::RateLimit) => rate_limit,
        _ if step.incomplete_reasons.contains(&Incomplete::Cancelled) => cancelled,
        _ if step.incomplete_reasons.contains(&Incomplete::CutShort) => cut_short,
        _ => other,
    }
}
