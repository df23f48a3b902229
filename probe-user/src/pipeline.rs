//! The only place where the stages meet.
//!
//! - The calling thread drains the ring and decodes.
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
use pathprobe_capture::{Reader, boot_time};
use pathprobe_decode::{Decoded, Decoder};
use pathprobe_model::{Anchor, BootTime, Run, Status};
use pathprobe_pathway::{Agents, Linker};
use pathprobe_store::{Batch, Scrubber, Store, drop_content, limit_content};

use crate::{config::Config, location::Location, terminal};

const QUEUE: usize = 1024;
/// Records read before signals and timers get their turn.
const RECORDS_PER_TURN: usize = 50_000;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// The wall clock may drift this far from the last anchor before a new one is written.
const MAX_DRIFT: Duration = Duration::from_millis(10);

pub struct Pipeline {
    reader: Reader,
    decoder: Decoder,
    anchor: Anchor,
    next_status: BootTime,
    queue: SyncSender<Item>,
    writer: JoinHandle<Result<Run>>,
    pub run: u64,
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
    pub fn start(
        reader: Reader,
        (mut store, location): (Store, Location),
        mut run: Run,
        scrubber: Scrubber,
        config: &Config,
    ) -> Result<Pipeline> {
        let anchor = read_clocks();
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
        Ok(Pipeline {
            reader,
            decoder: Decoder::new(config.decode_limits()),
            anchor,
            next_status: anchor.boot,
            queue,
            writer: thread::Builder::new().name("store".to_owned()).spawn(write)?,
            run: number,
        })
    }

    /// Moves what the ring has through the stages. Returns whether the ring is now empty.
    /// `attached` adds what the probes' side knows to a status.
    pub fn pump(&mut self, attached: impl FnOnce(&mut Status)) -> bool {
        let drained = self.reader.drain(RECORDS_PER_TURN, |event| self.decoder.handle(event));
        // A failed writer has said why, and `finish` returns its error.
        self.decoder
            .advance(drained.up_to, &mut |decoded| _ = self.queue.send(Item::Decoded(decoded)));

        let clocks = read_clocks();
        if self.anchor.wall_time(clocks.boot).duration_until(clocks.wall).unsigned_abs() > MAX_DRIFT
        {
            self.anchor = clocks;
            let _ = self.queue.send(Item::Anchor(clocks));
        }
        if clocks.boot >= self.next_status {
            self.next_status = clocks.boot + STATUS_INTERVAL;
            self.send_status(attached, None);
        }
        drained.is_empty
    }

    /// Stores all that is left, once the probes are detached, and returns the run's final record.
    pub fn finish(mut self, attached: &Status) -> Result<Run> {
        let attached = |status: &mut Status| status.set_attachments(attached);
        while !self.pump(attached) {}
        self.decoder.finish(&mut |decoded| _ = self.queue.send(Item::Decoded(decoded)));
        self.send_status(attached, Some(Timestamp::now()));
        drop(self.queue);
        self.writer.join().map_err(|_| anyhow!("the store thread failed"))?
    }

    fn send_status(&self, attached: impl FnOnce(&mut Status), ended: Option<Timestamp>) {
        let mut status = self.decoder.status();
        self.reader.report(&mut status);
        attached(&mut status);
        let _ = self.queue.send(Item::Status(Box::new(status), ended));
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
