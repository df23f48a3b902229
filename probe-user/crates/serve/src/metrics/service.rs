//! What the service says of itself: what it missed, what it costs, and what state it is in.

use std::time::Duration;

use jiff::Timestamp;
use pathprobe_model::{FeatureStatus, ProbeCost, Status};
use pathprobe_store::{Mark, Swept};
use prometheus::{CounterVec, GaugeVec};

use super::{ALONE, Maker};

/// The reasons that alert rules watch, which are there from the start.
const WATCHED_LOSSES: [&str; 5] =
    ["ring_full", "connection_shed", "step_shed", "content_shed", "step_not_stored"];

pub struct Service {
    /// In the order of `counts`.
    capture: [CounterVec; 5],
    losses: CounterVec,
    probe_attached: GaugeVec,
    probe_runs: CounterVec,
    probe_seconds: CounterVec,
    ready: GaugeVec,
    paused: GaugeVec,
    shedding: GaugeVec,
    over_budget: GaugeVec,
    reloaded: GaugeVec,
    store_writable: GaugeVec,
    store_bytes: GaugeVec,
    free_bytes: GaugeVec,
    deleted: CounterVec,
    required_age: GaugeVec,
    forecast_age: GaugeVec,
    checkpoint_number: GaugeVec,
    checkpoint_time: GaugeVec,
    checkpoint: GaugeVec,
    spans: CounterVec,
    export_failures: CounterVec,
    export_backlog: GaugeVec,
}

fn counts(status: &Status) -> [u64; 5] {
    [
        status.captured_bytes,
        status.lost_events,
        status.lost_bytes,
        status.incomplete_steps,
        status.unreadable_connections,
    ]
}

fn set(gauge: &GaugeVec, value: impl Into<f64>) {
    gauge.with_label_values(ALONE).set(value.into());
}

impl Service {
    pub(super) fn new(make: &Maker) -> Service {
        let version = make.gauge("build_info", &["version"], "Always 1.");
        version.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
        let service = Service {
            capture: [
                ("captured_bytes_total", "Stream bytes that reached the decoder."),
                ("lost_events_total", "Records that the kernel could not deliver."),
                ("lost_bytes_total", "Stream bytes that the kernel could not deliver."),
                ("incomplete_steps_total", "Steps that were not seen whole."),
                ("unreadable_connections_total", "TLS connections that gave no plaintext."),
            ]
            .map(|(name, help)| make.counter(name, ALONE, help)),
            losses: make.counter(
                "losses_total",
                &["reason"],
                "What was dropped or left out, as in `pathprobe status`.",
            ),
            probe_attached: make.gauge(
                "probe_attached",
                &["probe"],
                "1 if a family of probes, or a log, is in use.",
            ),
            probe_runs: make.counter(
                "probe_runs_total",
                &["probe"],
                "Runs of a family's kernel programs, in scope or not.",
            ),
            probe_seconds: make.counter(
                "probe_cpu_seconds_total",
                &["probe"],
                "The CPU time that they took from the host's programs, from samples.",
            ),
            ready: make.gauge("ready", ALONE, "1 if /readyz passes."),
            paused: make.gauge("paused", ALONE, "1 after `pathprobe pause`."),
            shedding: make.gauge(
                "shedding_level",
                ALONE,
                "0, or under overload: 1 no content, 2 only agents' calls, 3 no new connections.",
            ),
            over_budget: make.gauge(
                "over_budget",
                ALONE,
                "1 while probes are detached for their cost.",
            ),
            reloaded: make.gauge(
                "config_last_reload_successful",
                ALONE,
                "0 if the last reload was refused.",
            ),
            store_writable: make.gauge("store_writable", ALONE, "0 while nothing can be stored."),
            store_bytes: make.gauge("store_size_bytes", ALONE, "The size of the store's files."),
            free_bytes: make.gauge(
                "store_free_bytes",
                ALONE,
                "The room left on the store's file system.",
            ),
            deleted: make.counter(
                "retention_deleted_pathways_total",
                &["limit"],
                "Pathways that retention deleted, for age or for size.",
            ),
            required_age: make.gauge(
                "retention_required_seconds",
                ALONE,
                "retention.age, in the audit profile.",
            ),
            forecast_age: make.gauge(
                "retention_forecast_seconds",
                ALONE,
                "How long retention.size lets pathways stay, at the present rate.",
            ),
            checkpoint_number: make.gauge(
                "checkpoint_number",
                ALONE,
                "The latest signed checkpoint.",
            ),
            checkpoint_time: make.gauge(
                "checkpoint_timestamp_seconds",
                ALONE,
                "When it was signed.",
            ),
            checkpoint: make.gauge(
                "checkpoint_info",
                &["mark"],
                "Always 1. A checkpoint of the last hour, for `verify --checkpoint`.",
            ),
            spans: make.counter(
                "otlp_spans_total",
                &["result"],
                "Spans that the receiver accepted or rejected, and steps that expired unsent.",
            ),
            export_failures: make.counter(
                "otlp_retries_total",
                ALONE,
                "Requests that failed and were sent again.",
            ),
            export_backlog: make.gauge(
                "otlp_backlog_steps",
                ALONE,
                "Stored steps that the exporter has not dealt with.",
            ),
        };
        WATCHED_LOSSES.iter().for_each(|reason| _ = service.losses.with_label_values(&[reason]));
        ["accepted", "rejected", "expired"].iter().for_each(|result| service.add_spans(result, 0));
        service.add_swept(&Swept::default());
        service.set_reloaded(true);
        service.set_shedding(0);
        service
    }

    /// Adds what one run's status has grown by.
    pub fn add_status(&self, before: &Status, now: &Status) {
        for (counter, (before, now)) in
            self.capture.iter().zip(counts(before).into_iter().zip(counts(now)))
        {
            counter.with_label_values(ALONE).inc_by(now.saturating_sub(before) as f64);
        }
        for (reason, count) in &now.losses {
            let more = count.saturating_sub(before.losses.get(reason).copied().unwrap_or(0));
            self.losses.with_label_values(&[reason]).inc_by(more as f64);
        }
    }

    /// Those that are named after an interface or a file count for their kind.
    pub fn set_features(&self, features: &[FeatureStatus]) {
        let kind =
            |feature: &FeatureStatus| feature.name.split(' ').next().unwrap_or_default().to_owned();
        self.probe_attached.reset();
        for feature in features {
            let is_whole =
                features.iter().all(|other| other.available || kind(other) != kind(feature));
            self.probe_attached.with_label_values(&[kind(feature)]).set(is_whole.into());
        }
    }

    pub fn add_costs(&self, costs: &[ProbeCost]) {
        for ProbeCost { probe, runs, seconds } in costs {
            self.probe_runs.with_label_values(&[probe]).inc_by(*runs as f64);
            self.probe_seconds.with_label_values(&[probe]).inc_by(*seconds);
        }
    }

    pub(super) fn set_ready(&self, is_ready: bool) {
        set(&self.ready, is_ready);
    }

    pub fn set_state(&self, is_paused: bool, is_over_budget: bool) {
        set(&self.paused, is_paused);
        set(&self.over_budget, is_over_budget);
    }

    pub fn set_shedding(&self, level: u8) {
        set(&self.shedding, level);
    }

    pub fn set_reloaded(&self, has_succeeded: bool) {
        set(&self.reloaded, has_succeeded);
    }

    pub fn set_store(&self, is_writable: bool, bytes: u64, free_bytes: Option<u64>) {
        set(&self.store_writable, is_writable);
        set(&self.store_bytes, bytes as f64);
        free_bytes.inspect(|&free| set(&self.free_bytes, free as f64));
    }

    pub fn add_swept(&self, swept: &Swept) {
        self.deleted.with_label_values(&["age"]).inc_by(swept.for_age as f64);
        self.deleted.with_label_values(&["size"]).inc_by(swept.for_size as f64);
    }

    pub fn set_retention(&self, required: Option<Duration>, forecast: Option<Duration>) {
        for (gauge, age) in [(&self.required_age, required), (&self.forecast_age, forecast)] {
            age.map_or_else(|| gauge.reset(), |age| set(gauge, age.as_secs_f64()));
        }
    }

    /// Each mark is a new series, so the label changes only once an hour.
    pub fn set_checkpoint(&self, mark: &Mark, time: Timestamp) {
        let before = self.checkpoint_time.with_label_values(ALONE).get() as i64;
        if before / 3600 != time.as_second() / 3600 {
            self.checkpoint.reset();
            self.checkpoint.with_label_values(&[mark.to_string()]).set(1.0);
        }
        set(&self.checkpoint_number, mark.number as f64);
        set(&self.checkpoint_time, time.as_second() as f64);
    }

    pub(crate) fn add_spans(&self, result: &str, count: u64) {
        self.spans.with_label_values(&[result]).inc_by(count as f64);
    }

    pub(crate) fn add_retry(&self) {
        self.export_failures.with_label_values(ALONE).inc();
    }

    pub(crate) fn set_backlog(&self, steps: u64) {
        set(&self.export_backlog, steps as f64);
    }
}
