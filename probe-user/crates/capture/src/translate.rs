//! Checks each of the kernel's records, and turns it into an event.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use bytemuck::Pod;
use pathprobe_abi::{self as abi, cause, closer, kind, protocol, role, source};
use pathprobe_model::{
    BootTime, Burst, Chunk, Direction, End, Event, Exec, Id, Packet, Side, SocketFacts, Source,
    Span, Stream, Traffic, WireFacts,
};
use rustc_hash::FxHashSet;

use crate::{Error, Terms, cgroup::Hierarchy, inquiry::Inquirer, origin::Origins, procfs};

pub struct Translator {
    /// The time of the latest chunk or snapshot.
    pub latest: BootTime,
    /// Processes that an event has described.
    described: FxHashSet<u32>,
    origins: Origins,
    pub inquirer: Inquirer,
    terms: Terms,
}

impl Translator {
    pub fn new(terms: Terms, inquirer: Inquirer) -> Result<Translator, Error> {
        Ok(Translator {
            latest: BootTime::default(),
            described: FxHashSet::default(),
            origins: Origins::new(Hierarchy::find()?),
            inquirer,
            terms,
        })
    }

    /// `None` for a record that is not what its kind says.
    pub fn translate(&mut self, record: &[u8], handle: &mut impl FnMut(Event)) -> Option<()> {
        let event = match *record.first()? {
            kind::CHUNK => {
                let head: &abi::Chunk = head(record)?;
                let data = record[size_of_val(head)..].get(..head.len as usize)?;
                self.latest = BootTime(head.time);
                self.describe(head.pid, handle);
                if head.source == source::HELLO {
                    if head.offset == 0 && self.described.contains(&head.pid) {
                        self.inquirer.note_hello(head.pid, self.latest);
                    }
                    Event::Hello { socket: Id(head.socket), offset: head.offset as usize, data }
                } else {
                    Event::Chunk(Chunk {
                        stream: stream(head.stream, head.socket, head.pid, head.source),
                        direction: direction(head.direction),
                        time: self.latest,
                        offset: head.offset,
                        opposite: head.opposite,
                        outstanding: head.outstanding.into(),
                        data,
                    })
                }
            }
            kind::SOCKET => {
                let snapshot: &abi::Snapshot = head(record)?;
                self.latest = BootTime(snapshot.time);
                if snapshot.cause == cause::DISOWNED {
                    Event::Disowned(Id(snapshot.socket))
                } else {
                    self.describe(snapshot.pid, handle);
                    Event::Socket(self.socket_facts(snapshot))
                }
            }
            kind::ACTIVITY => {
                let &abi::Activity { socket, time, burst: raw, .. } = head(record)?;
                Event::Activity { socket: Id(socket), burst: burst(raw)?, time: BootTime(time) }
            }
            found @ (kind::HOLE | kind::SILENCE | kind::UNREAD) => {
                let &abi::Interval { socket, start, end, count, .. } = head(record)?;
                let (socket, span) =
                    (Id(socket), Span { start: BootTime(start), end: BootTime(end) });
                match found {
                    kind::HOLE => Event::Hole { socket, span, count },
                    kind::SILENCE => Event::Silence { socket, span, is_tail: count > 0 },
                    _ => Event::Unread { socket, span },
                }
            }
            kind::PACKET => {
                let head: &abi::Packet = head(record)?;
                let packet = Packet {
                    time: BootTime(head.time),
                    socket: Id(head.socket),
                    direction: direction(head.direction),
                    len: head.len,
                    omitted: head.omitted,
                    data: record[size_of_val(head)..].get(..head.kept as usize)?.to_vec(),
                };
                Event::Packet { packet, header_len: head.header_len.into() }
            }
            kind::EXEC => Event::Exec(self.exec(record)?),
            kind::FORK => {
                let &abi::ProcessChange { pid, parent, started, .. } = head(record)?;
                self.describe(parent, handle);
                self.described.insert(pid);
                Event::Fork { pid, parent, started: BootTime(started) }
            }
            kind::EXCLUDED => {
                let &abi::ProcessChange { pid, .. } = head(record)?;
                self.inquirer.forget(pid);
                self.described.remove(&pid);
                Event::Excluded { pid }
            }
            kind::EXIT => {
                let &abi::ProcessChange { pid, time, status, .. } = head(record)?;
                self.inquirer.forget(pid);
                if !self.described.remove(&pid) && self.terms.is_narrowed {
                    return Some(());
                }
                Event::Exit { pid, time: BootTime(time), status }
            }
            _ => return None,
        };
        handle(event);
        Some(())
    }

    /// Describes, from `/proc`, a process that started before the recording.
    pub fn describe(&mut self, pid: u32, handle: &mut impl FnMut(Event)) {
        if pid == 0 || self.described.contains(&pid) {
            return;
        }
        if let Some(exec) = self.inquirer.describe(pid) {
            self.described.insert(pid);
            handle(Event::Exec(Exec { origin: self.origins.of_process(pid), ..exec }));
        }
    }

    /// Asks the privileged side what is due, and hands over what it has answered.
    pub fn inquire(&mut self, now: BootTime, handle: &mut impl FnMut(Event)) {
        self.inquirer.advance(now, |pid| self.described.contains(&pid), handle);
    }

    fn exec(&mut self, record: &[u8]) -> Option<Exec> {
        let exec: &abi::Exec = head(record)?;
        let arguments = record[size_of_val(exec)..].get(..exec.arguments_len as usize)?;
        let abi::ProcessChange { pid, time, started, .. } = exec.change;
        self.described.insert(pid);
        self.inquirer.note_start(pid, BootTime(time));
        Some(Exec {
            pid,
            time: Some(BootTime(time)),
            started: nonzero(started).map(BootTime),
            exe: String::from_utf8_lossy(exec.path.split(|&byte| byte == 0).next()?).into_owned(),
            arguments: procfs::split_arguments(arguments),
            is_truncated: exec.arguments_len < exec.arguments_total,
            origin: self.origins.of_cgroup(exec.cgroup, pid),
        })
    }

    fn socket_facts(&self, snapshot: &abi::Snapshot) -> SocketFacts {
        let known_32 = |value| (value != abi::UNKNOWN_32).then_some(value);
        let known_64 = |value| (value != abi::UNKNOWN_64).then_some(value);
        let (tuple, wire) = (&snapshot.tuple, &snapshot.wire);
        let rtt = known_32(snapshot.srtt_us_x8).and_then(|eighths| nonzero(eighths.into()));
        SocketFacts {
            id: Id(snapshot.socket),
            time: BootTime(snapshot.time),
            pid: Some(snapshot.pid).filter(|&pid| pid != 0),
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
            closer: match snapshot.closer {
                closer::LOCAL => Some(End::Local),
                closer::PEER => Some(End::Peer),
                _ => None,
            },
            burst: burst(snapshot.burst),
            rtt: rtt.map(|eighths| Duration::from_nanos(eighths * 125)),
            spurious_retransmits: known_32(snapshot.spurious),
            retransmits: known_32(snapshot.retransmits).filter(|_| self.terms.times_retransmits),
            segments_out: known_32(snapshot.segments_out),
            bytes_acked: known_64(snapshot.bytes_acked),
            bytes_received: known_64(snapshot.bytes_received),
            unread: self.terms.times_unread.then_some(Duration::from_nanos(snapshot.unread_ns)),
            wire: (wire.packets_in > 0).then_some(WireFacts {
                jitter_sum_ns: wire.jitter_sum_ns,
                jitter_samples: wire.jitter_samples,
                packets_in: wire.packets_in,
                inbound_gaps: wire.holes,
                duplicates: wire.duplicates,
                zero_windows_received: wire.zero_windows[usize::from(abi::direction::IN)],
                zero_windows_sent: wire.zero_windows[usize::from(abi::direction::OUT)],
                retransmits_received: None,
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

fn burst(
    abi::Burst { start, end, bytes: [bytes_received, bytes_sent] }: abi::Burst,
) -> Option<Burst> {
    let span = Span { start: BootTime(nonzero(start)?), end: BootTime(end) };
    Some(Burst { span, bytes_received, bytes_sent })
}

pub fn stream(id: u64, socket: u64, pid: u32, from: u8) -> Stream {
    let (socket, source) = match from {
        source::PIPE => (0, Source::Pipe(socket)),
        source::TLS => (socket, Source::Tls),
        _ => (socket, Source::Packets),
    };
    Stream { id: Id(id), socket: nonzero(socket).map(Id), pid: (pid != 0).then_some(pid), source }
}

pub fn direction(raw: u8) -> Direction {
    if raw == abi::direction::IN { Direction::In } else { Direction::Out }
}

fn address(words: [u32; 4], port: u16) -> SocketAddr {
    let octets: [u8; 16] = bytemuck::cast(words);
    SocketAddr::new(IpAddr::V6(Ipv6Addr::from(octets)).to_canonical(), port)
}
