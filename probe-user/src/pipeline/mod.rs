//! The only place where the stages meet.
//!
//! - The calling thread drains the ring, or reads a file, and decodes.
//! - The store thread scrubs, names the agent, links and writes.
//!
//! The queue between them is bounded. If the disk is slow the ring fills, and that loss is counted.

mod surroundings;
mod writer;

use std::{
    sync::mpsc::{self, SyncSender},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use pathprobe_capture::{Reader, boot_time, pcap::Capture};
use pathprobe_decode::{Decoded, Decoder};
use pathprobe_model::{Anchor, BootTime, Event, FeatureStatus, LogLine, Run, Status, Usage};
use pathprobe_store::{Scrubber, Store};

use self::{surroundings::Surroundings, writer::Writer};
use crate::{config::Config, location::Location, terminal};

const QUEUE: usize = 1024;
/// Records read before signals and timers get their turn, and the kernel is told what to skip.
const RECORDS_PER_TURN: usize = 1024;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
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
}

/// Where a run is to be written, and what it starts as.
pub struct Destination {
    pub store: Store,
    pub location: Location,
    pub run: Run,
    pub scrubber: Scrubber,
}

/// The way to the store thread.
struct Sink {
    queue: SyncSender<Item>,
    writer: JoinHandle<Result<Run>>,
    run: u64,
}

enum Item {
    Decoded(Decoded),
    Anchor(Anchor),
    Log(LogLine),
    Usage(Usage),
    /// Every event before this time has been decoded.
    Reached(BootTime),
    Status(Box<Status>, Option<Timestamp>),
}

impl Pipeline {
    pub fn start(reader: Reader, destination: Destination, config: &Config) -> Result<Pipeline> {
        let anchor = read_clocks();
        let (decoder, sink) =
            (Decoder::new(config.decode_limits()), Sink::start(destination, anchor, config)?);
        let surroundings = Surroundings::watch(&config.log_sources())?;
        Ok(Pipeline { reader, decoder, surroundings, anchor, next_status: anchor.boot, sink })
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
        let drained = self.reader.drain(RECORDS_PER_TURN, |event| {
            if let Event::Exec(_) | Event::Exit { .. } = event {
                self.surroundings.note(&event, &mut |item| self.sink.send(item));
            }
            self.decoder.handle(event)
        });
        for (stream, direction, skip) in self.decoder.take_skips() {
            self.reader.skip(stream, direction, skip);
        }
        self.decoder.advance(drained.up_to, &mut |decoded| self.sink.send(Item::Decoded(decoded)));
        self.surroundings.advance(drained.up_to, &self.decoder, &mut |item| self.sink.send(item));

        let clocks = read_clocks();
        if self.anchor.wall_time(clocks.boot).duration_until(clocks.wall).unsigned_abs() > MAX_DRIFT
        {
            self.anchor = clocks;
            self.sink.send(Item::Anchor(clocks));
        }
        if clocks.boot >= self.next_status {
            self.next_status = clocks.boot + STATUS_INTERVAL;
            self.sink.send(Item::Reached(drained.up_to));
            self.sink.send(Item::Status(Box::new(self.status(attached)), None));
        }
        drained.is_empty
    }

    /// Stores all that is left, once the probes are detached. Returns the run's number and record.
    pub fn finish(mut self, attached: &Status) -> Result<(u64, Run)> {
        let attached = |status: &mut Status| status.set_attachments(attached);
        while !self.pump(attached) {}
        self.surroundings.finish(&self.decoder, &mut |item| self.sink.send(item));
        self.decoder.finish(&mut |decoded| self.sink.send(Item::Decoded(decoded)));
        let status = self.status(attached);
        self.sink.finish(status, Timestamp::now())
    }

    fn status(&self, attached: impl FnOnce(&mut Status)) -> Status {
        let mut status = self.decoder.status();
        self.reader.report(&mut status);
        attached(&mut status);
        status.features.extend_from_slice(self.log_features());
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

impl Sink {
    fn start(destination: Destination, anchor: Anchor, config: &Config) -> Result<Sink> {
        let Destination { mut store, location, mut run, scrubber } = destination;
        scrubber.text(&mut run.scope);
        let number = store.begin_run(&run, anchor)?;
        let writer = Writer::new(&mut store, run, scrubber, anchor.boot, config)?;
        let (queue, items) = mpsc::sync_channel(QUEUE);
        let write = move || {
            let result = location.as_owner(|| writer.write_all(store, number, &items));
            if let Err(error) = &result {
                terminal::tell(&format!("nothing more is being stored: {error}"));
            }
            result.with_context(|| {
                format!("the recording in {} is not whole", location.directory.display())
            })
        };
        let writer = thread::Builder::new().name("store".to_owned()).spawn(write)?;
        Ok(Sink { queue, writer, run: number })
    }

    /// A failed writer has said why, and `finish` returns its error.
    fn send(&self, item: Item) {
        let _ = self.queue.send(item);
    }

    fn finish(self, status: Status, ended: Timestamp) -> Result<(u64, Run)> {
        self.send(Item::Status(Box::new(status), Some(ended)));
        drop(self.queue);
        Ok((self.run, self.writer.join().map_err(|_| anyhow!("the store thread failed"))??))
    }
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
