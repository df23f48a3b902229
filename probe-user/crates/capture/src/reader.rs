//! The unprivileged side: drains the ring, checks each record, and turns it into an event.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use aya::{
    Ebpf,
    maps::{HashMap, MapData, PerCpuArray, RingBuf},
};
use aya_log::EbpfLogger;
use bytemuck::Pod;
use nix::time::ClockId;
use pathprobe_abi::{self as abi, LossKey, cause, counter, kind, protocol, role};
use pathprobe_model::{
    BootTime, Chunk, Direction, Event, Exec, FeatureStatus, Id, Side, SocketFacts, Span, Status,
    Stream, Traffic, WireFacts,
};
use rustc_hash::FxHashSet;

use crate::{
    Error, Raw,
    error::During,
    features::{self, is_available},
    probes::take_map,
    procfs,
};

pub struct Reader {
    ring: RingBuf<MapData>,
    counters: PerCpuArray<MapData, u64>,
    losses: HashMap<MapData, Raw<LossKey>, u64>,
    log: EbpfLogger<&'static dyn log::Log>,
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

struct Translator {
    /// The time of the latest chunk or snapshot.
    latest: BootTime,
    /// Processes that an event has described.
    described: FxHashSet<u32>,
    times_unread: bool,
    times_retransmits: bool,
}

/// The clock of every event.
pub fn boot_time() -> BootTime {
    let now = ClockId::CLOCK_BOOTTIME.now().expect("Linux has a boot clock");
    BootTime(Duration::from(now).as_nanos() as u64)
}

impl Reader {
    pub(crate) fn new(ebpf: &mut Ebpf, statuses: &[FeatureStatus]) -> Result<Reader, Error> {
        let has = |name| is_available(statuses, name);
        Ok(Reader {
            ring: take_map(ebpf, "EVENTS")?,
            counters: take_map(ebpf, "COUNTERS")?,
            losses: take_map(ebpf, "LOSSES")?,
            log: EbpfLogger::init(ebpf).during("open the kernel programs' log")?,
            translator: Translator {
                latest: BootTime::default(),
                described: FxHashSet::default(),
                times_unread: has(features::PACKETS) && has(features::READS),
                times_retransmits: has(features::RETRANSMITS),
            },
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
        self.log.flush();
        let time = boot_time();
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
                let stream = stream(key.stream, key.socket, key.pid, key.tls);
                self.translator.describe(key.pid, &mut handle);
                handle(Event::Gap { stream, direction: direction(key.direction), end, time });
            }
            return Drained { is_empty: true, up_to: time };
        }
        Drained { is_empty: false, up_to: self.translator.latest }
    }

    /// Adds what the kernel could not deliver to `status`.
    pub fn report(&self, status: &mut Status) {
        status.lost_bytes += self.count(counter::LOST_BYTES);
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

impl Translator {
    /// `None` for a record that is not what its kind says.
    fn translate(&mut self, record: &[u8], handle: &mut impl FnMut(Event)) -> Option<()> {
        let event = match *record.first()? {
            kind::CHUNK => {
                let head: &abi::Chunk = head(record)?;
                self.latest = BootTime(head.time);
                self.describe(head.pid, handle);
                Event::Chunk(Chunk {
                    stream: stream(head.stream, head.socket, head.pid, head.tls),
                    direction: direction(head.direction),
                    time: BootTime(head.time),
                    offset: head.offset,
                    opposite: head.opposite,
                    outstanding: head.outstanding.into(),
                    data: record[size_of_val(head)..].get(..head.len as usize)?,
                })
            }
            kind::SOCKET => {
                let snapshot: &abi::Snapshot = head(record)?;
                self.latest = BootTime(snapshot.time);
                self.describe(snapshot.pid, handle);
                Event::Socket(self.socket_facts(snapshot))
            }
            found @ (kind::HOLE | kind::UNREAD) => {
                let &abi::Interval { socket, start, end, count, .. } = head(record)?;
                let (socket, span) =
                    (Id(socket), Span { start: BootTime(start), end: BootTime(end) });
                match found {
                    kind::HOLE => Event::Hole { socket, span, count },
                    _ => Event::Unread { socket, span },
                }
            }
            kind::EXEC => {
                let abi::Exec { change, path, arguments } = head(record)?;
                self.described.insert(change.pid);
                Event::Exec(Exec {
                    pid: change.pid,
                    started: nonzero(change.started).map(BootTime),
                    exe: String::from_utf8_lossy(path.split(|&byte| byte == 0).next()?)
                        .into_owned(),
                    arguments: procfs::split_arguments(
                        arguments.get(..change.arguments_len as usize)?,
                    ),
                })
            }
            kind::FORK => {
                let &abi::ProcessChange { pid, parent, started, .. } = head(record)?;
                self.describe(parent, handle);
                self.described.insert(pid);
                Event::Fork { pid, parent, started: BootTime(started) }
            }
            kind::EXIT => {
                let &abi::ProcessChange { pid, .. } = head(record)?;
                self.described.remove(&pid);
                Event::Exit { pid }
            }
            _ => return None,
        };
        handle(event);
        Some(())
    }

    /// Describes, from `/proc`, a process that started before the recording.
    fn describe(&mut self, pid: u32, handle: &mut impl FnMut(Event)) {
        if pid == 0 || self.described.contains(&pid) {
            return;
        }
        if let Some(exec) = procfs::describe(pid) {
            self.described.insert(pid);
            handle(Event::Exec(exec));
        }
    }

    fn socket_facts(&self, snapshot: &abi::Snapshot) -> SocketFacts {
        let known_32 = |value| (value != abi::UNKNOWN_32).then_some(value);
        let known_64 = |value| (value != abi::UNKNOWN_64).then_some(value);
        let (tuple, wire) = (&snapshot.tuple, &snapshot.wire);
        let rtt = known_32(snapshot.srtt_us_x8).and_then(|eighths| nonzero(eighths.into()));
        SocketFacts {
            id: Id(snapshot.socket),
            time: BootTime(snapshot.time),
            pid: snapshot.pid,
            side: match snapshot.role {
                role::CLIENT => Some(Side::Client),
                role::SERVER => Some(Side::Server),
                _ => None,
            },
            traffic: match snapshot.protocol {
                protocol::HTTP => Traffic::Http,
                protocol::TLS => Traffic::Tls,
                protocol::OTHER => Traffic::Other,
                _ => Traffic::Unknown,
            },
            local: address(tuple.local, tuple.local_port),
            remote: address(tuple.remote, tuple.remote_port),
            connecting: nonzero(snapshot.connecting).map(BootTime),
            established: nonzero(snapshot.established).map(BootTime),
            adopted: snapshot.cause == cause::ADOPTED,
            reset_received: snapshot.cause == cause::RESET_RECEIVED,
            reset_sent: snapshot.cause == cause::RESET_SENT,
            finished: snapshot.cause == cause::FINISHED,
            closed: snapshot.cause == cause::CLOSED,
            rtt: rtt.map(|eighths| Duration::from_nanos(eighths * 125)),
            retransmits: known_32(snapshot.retransmits).filter(|_| self.times_retransmits),
            segments_out: known_32(snapshot.segments_out),
            bytes_acked: known_64(snapshot.bytes_acked),
            bytes_received: known_64(snapshot.bytes_received),
            unread: self.times_unread.then_some(Duration::from_nanos(snapshot.unread_ns)),
            wire: (wire.packets_in > 0).then_some(WireFacts {
                jitter_sum_ns: wire.jitter_sum_ns,
                jitter_samples: wire.jitter_samples,
                packets_in: wire.packets_in,
                inbound_gaps: wire.holes,
                duplicates: wire.duplicates,
                zero_windows_received: wire.zero_windows[usize::from(abi::direction::IN)],
                zero_windows_sent: wire.zero_windows[usize::from(abi::direction::OUT)],
            }),
        }
    }
}

fn head<T: Pod>(record: &[u8]) -> Option<&T> {
    bytemuck::try_from_bytes(record.get(..size_of::<T>())?).ok()
}

fn nonzero(value: u64) -> Option<u64> {
    (value != 0).then_some(value)
}

fn stream(id: u64, socket: u64, pid: u32, tls: u8) -> Stream {
    Stream {
        id: Id(id),
        socket: nonzero(socket).map(Id),
        pid: (pid != 0).then_some(pid),
        tls: tls != 0,
    }
}

fn direction(raw: u8) -> Direction {
    if raw == abi::direction::IN { Direction::In } else { Direction::Out }
}

fn address(words: [u32; 4], port: u16) -> SocketAddr {
    let octets: [u8; 16] = bytemuck::cast(words);
    SocketAddr::new(IpAddr::V6(Ipv6Addr::from(octets)).to_canonical(), port)
}
