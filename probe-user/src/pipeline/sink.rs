//! The way to the store thread: a queue that is bounded in items and in bytes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, SyncSender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use pathprobe_decode::Decoded;
use pathprobe_model::{Anchor, BootTime, LogLine, Run, Status, Usage};

use super::{
    Destination,
    shedding::Level,
    writer::{Rules, Writer},
};
use crate::{config::Config, terminal};

const QUEUE: usize = 1024;

pub struct Sink {
    queue: SyncSender<Item>,
    /// The weight of what is in the queue.
    queued: Arc<AtomicUsize>,
    max_queued: usize,
    writer: JoinHandle<Result<Run>>,
    pub run: u64,
}

pub enum Item {
    Decoded(Decoded),
    Anchor(Anchor),
    Log(LogLine),
    Usage(Usage),
    /// Every event before this time has been decoded.
    Reached(BootTime),
    Status(Box<Status>, Option<Timestamp>),
    Rules(Box<Rules>),
    Shed(Level, Timestamp),
}

impl Item {
    /// About how many bytes of content it holds.
    fn weight(&self) -> usize {
        let observed = match self {
            Item::Decoded(Decoded::Step(observed)) => observed,
            Item::Decoded(Decoded::Packets(all)) => {
                return all.iter().map(|packet| size_of_val(packet) + packet.data.len()).sum();
            }
            _ => return 0,
        };
        let (step, clues) = (&observed.step, &observed.clues);
        let messages =
            step.llm.iter().flat_map(|llm| llm.input.iter().flatten()).map(|it| &it.content);
        let answer = step.llm.iter().flat_map(|llm| &llm.output_text);
        let result = step.mcp.iter().flat_map(|mcp| &mcp.result_text);
        messages
            .chain(answer)
            .chain(result)
            .chain([&clues.request_text, &clues.response_text])
            .map(String::len)
            .sum()
    }
}

impl Sink {
    pub fn start(destination: Destination, anchor: Anchor, config: &Config) -> Result<Sink> {
        let Destination { mut store, location, mut run, scrubber, metrics, claim } = destination;
        scrubber.text(&mut run.scope);
        let number = store.begin_run(&run, anchor)?;
        let writer = Writer::new(&mut store, (number, run), scrubber, anchor, config, metrics)?;
        let ((queue, items), queued) =
            (mpsc::sync_channel::<Item>(QUEUE), Arc::<AtomicUsize>::default());
        let unqueued = Arc::clone(&queued);
        let write = move || {
            let _claim = claim;
            let next = |may_wait: bool| {
                let item = if may_wait { items.recv().ok() } else { items.try_recv().ok() };
                item.inspect(|item| _ = unqueued.fetch_sub(item.weight(), Relaxed))
            };
            let result = location.as_owner(|| writer.write_all(store, &next));
            if let Err(error) = &result {
                terminal::tell(&format!("nothing more is being stored: {error}"));
            }
            result.with_context(|| {
                format!("the recording in {} is not whole", location.directory.display())
            })
        };
        let writer = thread::Builder::new().name("store".to_owned()).spawn(write)?;
        Ok(Sink {
            queue,
            queued,
            max_queued: config.decode_limits().buffer_bytes / 4,
            writer,
            run: number,
        })
    }

    /// A failed writer has said why, and `finish` returns its error.
    pub fn send(&self, item: Item) {
        while self.queued.load(Relaxed) > self.max_queued && !self.has_ended() {
            thread::sleep(Duration::from_millis(1));
        }
        self.queued.fetch_add(item.weight(), Relaxed);
        let _ = self.queue.send(item);
    }

    pub fn has_ended(&self) -> bool {
        self.writer.is_finished()
    }

    pub fn finish(self, status: Status, ended: Timestamp) -> Result<(u64, Run)> {
        self.send(Item::Status(Box::new(status), Some(ended)));
        drop(self.queue);
        Ok((self.run, self.writer.join().map_err(|_| anyhow!("the store thread failed"))??))
    }
}
