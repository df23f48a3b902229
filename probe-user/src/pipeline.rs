//! The only place where the stages meet.
//!
//! - The calling thread drains the ring, or reads a file, and decodes.
//! - The store thread scrubs, names the agent, links and writes.
//!
//! The queue between them is bounded. If the disk is slow the ring fills, and that loss is counted.

use std::{
    sync::mpsc::{self, Receiver, SyncSender},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use pathprobe_capture::{Reader, boot_time, pcap::Capture};
use pathprobe_decode::{Decoded, Decoder};
use pathprobe_model::{Anchor, BootTime, Run, Status};
use pathprobe_pathway::{Agents, Linker};
use pathprobe_store::{Batch, Scrubber, Store, drop_content, limit_content};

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
    Status(Box<Status>, Option<Timestamp>),
}

struct Writer {
    run: Run,
    scrubber: Scrubber,
    agents: Agents,
    linker: Linker,
    content_limit: usize,
}

impl Pipeline {
    pub fn start(reader: Reader, destination: Destination, config: &Config) -> Result<Pipeline> {
        let anchor = read_clocks();
        let (decoder, sink) =
            (Decoder::new(config.decode_limits()), Sink::start(destination, anchor, config)?);
        Ok(Pipeline { reader, decoder, anchor, next_status: anchor.boot, sink })
    }

    /// Moves what the ring has through the stages. Returns whether the ring is now empty.
    /// `attached` adds what the probes' side knows to a status.
    pub fn pump(&mut self, attached: impl FnOnce(&mut Status)) -> bool {
        let drained = self.reader.drain(RECORDS_PER_TURN, |event| self.decoder.handle(event));
        for (stream, direction, skip) in self.decoder.take_skips() {
            self.reader.skip(stream, direction, skip);
        }
        self.decoder.advance(drained.up_to, &mut |decoded| self.sink.send(Item::Decoded(decoded)));

        let clocks = read_clocks();
        if self.anchor.wall_time(clocks.boot).duration_until(clocks.wall).unsigned_abs() > MAX_DRIFT
        {
            self.anchor = clocks;
            self.sink.send(Item::Anchor(clocks));
        }
        if clocks.boot >= self.next_status {
            self.next_status = clocks.boot + STATUS_INTERVAL;
            self.sink.send(Item::Status(Box::new(self.status(attached)), None));
        }
        drained.is_empty
    }

    /// Stores all that is left, once the probes are detached. Returns the run's number and record.
    pub fn finish(mut self, attached: &Status) -> Result<(u64, Run)> {
        let attached = |status: &mut Status| status.set_attachments(attached);
        while !self.pump(attached) {}
        self.decoder.finish(&mut |decoded| self.sink.send(Item::Decoded(decoded)));
        let status = self.status(attached);
        self.sink.finish(status, Timestamp::now())
    }

    fn status(&self, attached: impl FnOnce(&mut Status)) -> Status {
        let mut status = self.decoder.status();
        self.reader.report(&mut status);
        attached(&mut status);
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
        let writer = Writer {
            agents: Agents { rules: config.agent_rules(), quote_instructions: run.content },
            run,
            scrubber,
            linker: Linker::new(config.link_limits()),
            content_limit: config.content_limit(),
        };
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

impl Writer {
    /// Commits whenever the queue is empty, and at least once for each queue's length.
    fn write_all(
        mut self,
        mut store: Store,
        run: u64,
        items: &Receiver<Item>,
    ) -> Result<Run, pathprobe_store::Error> {
        while let Ok(first) = items.recv() {
            let batch = store.batch(run)?;
            for item in std::iter::once(first).chain(items.try_iter().take(QUEUE)) {
                self.write(item, &batch)?;
            }
            batch.commit()?;
        }
        Ok(self.run)
    }

    fn write(&mut self, item: Item, batch: &Batch) -> Result<(), pathprobe_store::Error> {
        match item {
            Item::Decoded(Decoded::Step(mut observed)) => {
                self.scrubber.step(&mut observed);
                observed.step.agent = self.agents.name(&observed.step);
                let links = self.linker.link(&observed);
                let mut step = observed.step;
                if self.run.content {
                    limit_content(&mut step, self.content_limit);
                } else {
                    drop_content(&mut step);
                }
                batch.add_step(step, links.pathway, &links.merged, &links.edges)
            }
            Item::Decoded(Decoded::Connection(mut connection)) => {
                connection.process.iter_mut().for_each(|process| self.scrubber.process(process));
                connection.server_name.iter_mut().for_each(|name| self.scrubber.text(name));
                batch.add_connection(&connection)
            }
            Item::Anchor(anchor) => batch.add_anchor(anchor),
            Item::Status(mut status, ended) => {
                status.add_loss("ambiguous_link", self.linker.ambiguous);
                status.add_loss("link_evicted", self.linker.evicted);
                let programs = status.unreadable.iter_mut().filter_map(|entry| entry.exe.as_mut());
                let libraries = status.libraries.iter_mut().map(|library| &mut library.path);
                programs.chain(libraries).for_each(|path| self.scrubber.text(path));
                if self.run.status == *status && ended.is_none() {
                    return Ok(());
                }
                (self.run.status, self.run.ended) = (*status, ended);
                batch.update_run(&self.run)
            }
        }
    }
}
