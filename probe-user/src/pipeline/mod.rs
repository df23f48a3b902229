//! The only place where the stages meet.
//!
//! - The calling thread drains the ring, or reads a file, and decodes.
//! - The store thread scrubs, names the agent, links and writes.
//!
//! The queue between them is bounded. If the disk is slow the ring fills, and that loss is counted.
//! The service sheds before it comes to that.

mod shedding;
mod sink;
mod surroundings;
mod upkeep;
mod writer;

use std::{fs::File, io, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use pathprobe_capture::{Reader, boot_time, pcap::Capture};
use pathprobe_decode::{Decoded, Decoder};
use pathprobe_model::{Anchor, BootTime, Event, FeatureStatus, Run, Status, TcpTotals};
use pathprobe_serve::Metrics;
use pathprobe_store::{Claim, Scrubber, Store};

pub use self::upkeep::Upkeep;
use self::{
    shedding::{Level, Shedding},
    sink::{Item, Sink},
    surroundings::Surroundings,
    writer::Rules,
};
use crate::{config::Config, location::Location};

/// Records read before signals and timers get their turn, and the kernel is told what to skip.
const RECORDS_PER_TURN: usize = 1024;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// This long after the last event, no link is held back and nothing is shed, so the service can leave
/// its store thread alone for longer.
const ASLEEP_AFTER: Duration = Duration::from_secs(35);
const ASLEEP_INTERVAL: Duration = Duration::from_secs(5);
/// The wall clock may drift this far from the last anchor before a new one is written.
const MAX_DRIFT: Duration = Duration::from_millis(10);

/// From the kernel's ring to the store.
pub struct Pipeline {
    reader: Reader,
    decoder: Decoder,
    surroundings: Surroundings,
    anchor: Anchor,
    next_status: BootTime,
    sink: Sink,
    last_event: BootTime,
    /// Only for the service.
    metrics: Option<Arc<Metrics>>,
    shedding: Shedding,
    /// What the metrics have had.
    tcp: TcpTotals,
}

/// Where a run is to be written, and what it starts as.
pub struct Destination {
    pub store: Store,
    pub location: Location,
    pub run: Run,
    pub scrubber: Scrubber,
    /// The service's.
    pub metrics: Option<Arc<Metrics>>,
    /// It is held until the run is stored.
    pub claim: Option<Claim>,
}

impl Pipeline {
    pub fn start(
        reader: Reader,
        destination: Destination,
        config: &Config,
        kernel_log: Option<io::Result<File>>,
    ) -> Result<Pipeline> {
        let anchor = read_clocks();
        Ok(Pipeline {
            reader,
            decoder: Decoder::new(config.decode_limits()),
            surroundings: Surroundings::watch(config.log_sources(kernel_log), config.is_service)?,
            anchor,
            next_status: anchor.boot,
            last_event: anchor.boot,
            metrics: destination.metrics.clone(),
            shedding: Shedding::default(),
            tcp: TcpTotals::default(),
            sink: Sink::start(destination, anchor, config)?,
        })
    }

    pub fn run(&self) -> u64 {
        self.sink.run
    }

    /// Takes over what may change in the course of a run.
    pub fn reconfigure(&mut self, config: &Config) {
        self.sink.send(Item::Rules(Box::new(Rules::of(config))));
    }

    /// Whether the ring can be left for longer: nothing has come of late, and nothing is waiting.
    pub fn is_at_rest(&self) -> bool {
        self.decoder.is_at_rest() && boot_time() - self.last_event > STATUS_INTERVAL
    }

    /// The store thread ends early only if it has failed.
    pub fn has_failed(&self) -> bool {
        self.sink.has_ended()
    }

    /// Which logs are being followed.
    pub fn log_features(&self) -> &[FeatureStatus] {
        &self.surroundings.logs.features
    }

    /// Takes a last sample of each cgroup, while a command's is still there.
    pub fn sample_cgroups(&mut self) {
        self.surroundings.sample(&mut |item| self.sink.send(item));
    }

    /// Moves what the ring has through the stages. Returns whether the ring is now empty.
    /// `attached` adds what the probes' side knows to a status.
    pub fn pump(&mut self, attached: impl FnOnce(&mut Status)) -> bool {
        let mut has_events = false;
        let drained = self.reader.drain(RECORDS_PER_TURN, |event| {
            has_events = true;
            if let Event::Exec(_) | Event::Exit { .. } = event {
                self.surroundings.note(&event, &mut |item| self.sink.send(item));
            }
            self.decoder.handle(event)
        });
        for (stream, direction, skip) in self.decoder.take_skips() {
            self.reader.skip(stream, direction, skip);
        }
        let Shedding { level, steps: shed, .. } = &mut self.shedding;
        self.decoder.advance(drained.up_to, &mut |decoded| match decoded {
            Decoded::Step(observed)
                if *level >= Level::OtherTraffic && !observed.step.is_agent_call() =>
            {
                *shed += 1
            }
            Decoded::Connection(_) if *level >= Level::OtherTraffic => {}
            Decoded::Packets(_) if *level > Level::Nothing => {}
            kept => self.sink.send(Item::Decoded(kept)),
        });
        self.surroundings.advance(drained.up_to, &self.decoder, &mut |item| self.sink.send(item));

        let clocks = read_clocks();
        if self.anchor.wall_time(clocks.boot).duration_until(clocks.wall).unsigned_abs() > MAX_DRIFT
        {
            self.anchor = clocks;
            self.sink.send(Item::Anchor(clocks));
        }
        if has_events {
            self.last_event = clocks.boot;
            self.shedding.note_lag(clocks.boot - drained.up_to);
        }
        let is_asleep = self.metrics.is_some() && clocks.boot - self.last_event > ASLEEP_AFTER;
        if clocks.boot
            >= self.next_status + if is_asleep { ASLEEP_INTERVAL } else { Duration::ZERO }
        {
            self.next_status = clocks.boot + STATUS_INTERVAL;
            self.sink.send(Item::Reached(drained.up_to));
            let status = self.status(attached);
            self.watch_load(&status);
            self.sink.send(Item::Status(Box::new(status), None));
        }
        drained.is_empty
    }

    fn watch_load(&mut self, status: &Status) {
        let Some(metrics) = &self.metrics else { return };
        let before = std::mem::replace(&mut self.tcp, self.decoder.tcp_totals());
        metrics.traffic.add_tcp(before, self.tcp);
        let Some(level) = self.shedding.judge(status.losses.get("ring_full").copied().unwrap_or(0))
        else {
            return;
        };
        match level {
            Level::Nothing => tracing::info!("no longer overloaded: {}", level.in_words()),
            _ => tracing::warn!("overloaded: {}", level.in_words()),
        }
        metrics.service.set_shedding(level as u8);
        self.reader.shed_connections(level == Level::NewConnections);
        self.sink.send(Item::Shed(level, Timestamp::now()));
    }

    /// Stores all that is left, once the probes are detached. Returns the run's number and record.
    pub fn finish(mut self, attached: &Status) -> Result<(u64, Run)> {
        let attached = |status: &mut Status| status.set_attachments(attached);
        while !self.pump(attached) {}
        self.surroundings.finish(&self.decoder, &mut |item| self.sink.send(item));
        self.decoder.finish(&mut |decoded| self.sink.send(Item::Decoded(decoded)));
        let status = self.status(attached);
        if let Some(metrics) = &self.metrics {
            metrics.traffic.add_tcp(self.tcp, self.decoder.tcp_totals());
            metrics.service.set_shedding(0);
        }
        self.sink.finish(status, Timestamp::now())
    }

    fn status(&self, attached: impl FnOnce(&mut Status)) -> Status {
        let mut status = self.decoder.status();
        self.reader.report(&mut status);
        attached(&mut status);
        status.features.extend_from_slice(self.log_features());
        status.add_loss("step_shed", self.shedding.steps);
        status.add_loss("log_line", self.surroundings.logs.dropped());
        status
    }
}

/// Stores a capture file as a run. Its times are already those of the wall clock.
pub fn import(
    capture: &mut Capture,
    destination: Destination,
    config: &Config,
) -> Result<(u64, Run)> {
    let anchor = Anchor { boot: BootTime(0), wall: Timestamp::UNIX_EPOCH };
    let (mut decoder, sink) =
        (Decoder::new(config.decode_limits()), Sink::start(destination, anchor, config)?);
    let mut emit = |decoded| sink.send(Item::Decoded(decoded));
    while capture.next(&mut |event| decoder.handle(event)) {
        decoder.take_skips().for_each(drop);
        decoder.advance(capture.summary.latest, &mut emit);
    }
    decoder.finish(&mut emit);

    let (summary, mut status) = (&capture.summary, decoder.status());
    status.lost_bytes = summary.truncated_bytes;
    status.add_loss("snapshot_length", summary.truncated_packets);
    status.add_loss("packet_not_read", summary.unreadable_packets);
    status.add_loss("link_type", summary.unknown_links.values().sum());
    summary.stopped.into_iter().for_each(|reason| status.add_loss(reason, 1));
    sink.finish(status, Timestamp::now())
}

/// Reads the wall clock between two readings of the boot clock that are close together.
fn read_clocks() -> Anchor {
    loop {
        let (boot, wall) = (boot_time(), Timestamp::now());
        if boot_time() - boot < MAX_DRIFT / 4 {
            return Anchor { boot, wall };
        }
    }
}
