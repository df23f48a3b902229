//! The unprivileged side: drains the ring, and accounts for what did not get into it.

use std::{
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf};
use nix::time::ClockId;
use pathprobe_abi::{self as abi, LossKey, counter};
use pathprobe_model::{BootTime, Direction, Event, Id, Skip, Status};

use crate::{
    Error, Raw, Tap,
    inquiry::Inquirer,
    probes::open_map,
    translate::{Translator, direction, stream},
};

pub struct Reader {
    ring: RingBuf<MapData>,
    counters: PerCpuArray<MapData, u64>,
    losses: HashMap<MapData, Raw<LossKey>, u64>,
    skips: HashMap<MapData, u64, Raw<abi::Skip>>,
    shedding: Array<MapData, u32>,
    translator: Translator,
    /// The lost bytes whose streams have been told.
    announced_loss: u64,
    invalid_records: u64,
}

pub struct Drained {
    pub is_empty: bool,
    /// Every event before this has been handed over.
    pub up_to: BootTime,
}

/// The clock of every event.
pub fn boot_time() -> BootTime {
    let now = ClockId::CLOCK_BOOTTIME.now().expect("Linux has a boot clock");
    BootTime(Duration::from(now).as_nanos() as u64)
}

impl Reader {
    pub fn new(Tap { descriptors, terms }: Tap) -> Result<Reader, Error> {
        let mut descriptors = descriptors.into_iter();
        let mut next =
            || descriptors.next().ok_or(Error::Load("a map was not passed on".to_owned()));
        Ok(Reader {
            ring: open_map(next()?)?,
            counters: open_map(next()?)?,
            losses: open_map(next()?)?,
            skips: open_map(next()?)?,
            shedding: open_map(next()?)?,
            translator: Translator::new(
                terms,
                Inquirer::new(next()?.into(), next().ok().map(Into::into)),
            )?,
            announced_loss: 0,
            invalid_records: 0,
        })
    }

    /// A descriptor that wakes its poller in a burst. Otherwise the ring is drained on a timer.
    pub fn wakeups(&self) -> std::io::Result<OwnedFd> {
        self.ring.as_fd().try_clone_to_owned()
    }

    /// Hands over at most `limit` records.
    pub fn drain(&mut self, limit: usize, mut handle: impl FnMut(Event)) -> Drained {
        let time = boot_time();
        self.translator.inquire(time, &mut handle);
        // Losses are listed first and announced last, after all the bytes that came before them.
        let lost = self.count(counter::LOST_BYTES);
        let losses: Vec<(Raw<LossKey>, u64)> = if lost == self.announced_loss {
            Vec::new()
        } else {
            self.losses.iter().flatten().collect()
        };
        for _ in 0..limit {
            if let Some(record) = self.ring.next() {
                let valid = self.translator.translate(&record, &mut handle).is_some();
                self.invalid_records += u64::from(!valid);
                continue;
            }
            self.announced_loss = lost;
            for (Raw(key), end) in losses {
                if self.losses.get(&Raw(key), 0).is_ok_and(|latest| latest == end) {
                    let _ = self.losses.remove(&Raw(key));
                }
                if key.source != abi::source::HELLO {
                    let stream = stream(key.stream, key.socket, key.pid, key.source);
                    self.translator.describe(key.pid, &mut handle);
                    handle(Event::Gap { stream, direction: direction(key.direction), end, time });
                }
            }
            return Drained { is_empty: true, up_to: time };
        }
        Drained { is_empty: false, up_to: self.translator.latest }
    }

    /// Tells the kernel which of a stream's bytes to keep to itself. `None` asks for all again.
    pub fn skip(&mut self, stream: Id, direction: Direction, skip: Option<Skip>) {
        let key = abi::Skip::key(stream.0, direction as u8);
        // If this fails, bytes are copied for nothing, or the entry had aged out.
        let _ = match skip {
            Some(Skip { until, opposite, multiplexed, chunked }) => {
                let (multiplexed, chunked) = (multiplexed.into(), chunked.into());
                self.skips.insert(key, Raw(abi::Skip { until, opposite, multiplexed, chunked }), 0)
            }
            None => self.skips.remove(&key),
        };
    }

    /// While this is set, the kernel follows no new connection.
    pub fn shed_connections(&mut self, is_shedding: bool) {
        let _ = self.shedding.set(0, u32::from(is_shedding), 0);
    }

    /// Adds what the kernel did not deliver to `status`.
    pub fn report(&self, status: &mut Status) {
        status.skipped_bytes += self.count(counter::SKIPPED_BYTES);
        status.lost_bytes += self.count(counter::LOST_BYTES);
        status.add_loss("connection_shed", self.count(counter::SHED));
        status.add_loss("new_cgroup", self.count(counter::UNDECIDED));
        status.add_loss("attached_late", self.translator.inquirer.late);
        for (reason, count) in [
            ("ring_full", self.count(counter::RING_FULL)),
            ("copy_failed", self.count(counter::COPY_FAILED)),
            ("kernel_table_full", self.count(counter::TABLE_FULL)),
            ("invalid_record", self.invalid_records),
        ] {
            status.lost_events += count;
            status.add_loss(reason, count);
        }
    }

    fn count(&self, index: u32) -> u64 {
        self.counters.get(&index, 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }
}
