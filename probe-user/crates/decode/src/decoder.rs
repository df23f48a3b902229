//! Routes events to their streams and sockets, and decides when each thing is over.

use std::{
    collections::{BTreeMap, VecDeque},
    net::SocketAddr,
    rc::Rc,
    time::Duration,
};

use pathprobe_model::{
    BootTime, Chunk, Connection, Direction, Event, Id, Incomplete, Observed, Side, SocketFacts,
    SocketId, Status, Stream, Traffic, Unreadable,
};
use rustc_hash::FxHashMap;

use crate::{
    Limits,
    exchange::Exchange,
    http::{Conversation, Output, Place},
    processes::{Processes, Running},
    reassembly::{Reassembler, Run},
    socket::Socket,
    waits::{self, Delays, Moments},
};

/// How long a finished exchange waits for its last TCP facts.
const SETTLE: Duration = Duration::from_millis(300);
/// How long after its socket closes a stream may go on: a memory BIO is read afterwards. It is less
/// than `SETTLE`, so that a body that ends at the close is linked before the calls that it fed.
const DRAIN: Duration = Duration::from_millis(200);
/// How long a closed socket is remembered.
const LINGER: Duration = Duration::from_secs(2);
/// More bytes than this, in one direction, are more than a TLS handshake.
const MAX_HANDSHAKE: u64 = 16 << 10;
const MAX_UNREADABLE: usize = 1000;
const UNREADABLE_TLS: &str = "its TLS connections gave no plaintext: its TLS library is not OpenSSL 1.1 or 3 \
    with symbols, it was probed too late, or every handshake failed";

pub enum Decoded {
    Step(Box<Observed>),
    Connection(Box<Connection>),
}

#[derive(Default)]
pub struct Decoder {
    limits: Limits,
    processes: Processes,
    streams: FxHashMap<Id, Box<Reading>>,
    sockets: FxHashMap<SocketId, Socket>,
    by_ends: FxHashMap<(SocketAddr, SocketAddr), SocketId>,
    draining: VecDeque<(BootTime, SocketId)>,
    lingering: VecDeque<(BootTime, SocketId)>,
    /// By end, and then by step id.
    settling: BTreeMap<(BootTime, Id), Settling>,
    output: Output,
    /// The sum of each stream's `held`.
    held: usize,
    status: Status,
}

struct Reading {
    stream: Stream,
    process: Option<Rc<Running>>,
    directions: [Reassembler; 2],
    conversation: Conversation,
    last_active: BootTime,
    held: usize,
}

struct Settling {
    exchange: Exchange,
    stream: Stream,
    process: Option<Rc<Running>>,
}

impl Decoder {
    pub fn new(limits: Limits) -> Decoder {
        Decoder { limits, ..Decoder::default() }
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Chunk(chunk) => self.chunk(&chunk),
            Event::Gap { stream, direction, end, time } => {
                self.read(stream, time, direction, |reassembler, mut deliver| {
                    reassembler.give_up_before(end, &mut deliver);
                });
            }
            Event::Socket(facts) => self.socket(facts),
            Event::Hole { socket, span, count } => {
                self.sockets.entry(socket).and_modify(|socket| socket.add_hole(span, count));
            }
            Event::Unread { socket, span } => {
                self.sockets.entry(socket).and_modify(|socket| socket.add_unread(span));
            }
            Event::Exec(exec) => self.processes.exec(exec),
            Event::Fork { pid, parent, started } => self.processes.fork(pid, parent, started),
            Event::Exit { pid } => self.exit(pid),
        }
    }

    /// Hands over all that is over by `now`. Every event before `now` must have been handled.
    pub fn advance(&mut self, now: BootTime, emit: &mut impl FnMut(Decoded)) {
        while let Some((closed, id)) =
            self.draining.pop_front_if(|(closed, _)| *closed + DRAIN <= now)
        {
            let streams =
                self.sockets.get(&id).map(|socket| socket.streams.clone()).unwrap_or_default();
            let last_active = streams
                .iter()
                .filter_map(|id| self.streams.get(id))
                .map(|reading| reading.last_active);
            if let Some(active) = last_active.max().filter(|&active| active + DRAIN > now) {
                self.draining.push_back((active, id));
                continue;
            }
            streams.into_iter().for_each(|stream| self.close(stream, Incomplete::CutShort));
            self.lingering.push_back((closed.max(now), id));
        }
        self.evict_idle(emit);
        while let Some(first) =
            self.settling.first_entry().filter(|first| first.key().0 + SETTLE <= now)
        {
            let ((_, id), settling) = first.remove_entry();
            emit(self.step(id, settling));
        }
        while let Some((_, id)) = self.lingering.pop_front_if(|(closed, _)| *closed + LINGER <= now)
        {
            self.retire(id, Incomplete::CutShort, emit);
        }
    }

    /// Hands over everything, as the recording has ended.
    pub fn finish(&mut self, emit: &mut impl FnMut(Decoded)) {
        for id in sorted_keys(&self.streams) {
            let socket =
                self.streams[&id].stream.socket.and_then(|socket| self.sockets.get(&socket));
            let is_closed = socket.is_some_and(|socket| socket.has_ended);
            self.close(
                id,
                if is_closed { Incomplete::CutShort } else { Incomplete::RecordingEnded },
            );
        }
        for ((_, id), settling) in std::mem::take(&mut self.settling) {
            emit(self.step(id, settling));
        }
        for id in sorted_keys(&self.sockets) {
            self.retire(id, Incomplete::RecordingEnded, emit);
        }
    }

    /// What has been decoded so far, and what could not be.
    pub fn status(&self) -> Status {
        self.status.clone()
    }

    fn chunk(&mut self, chunk: &Chunk) {
        let other = chunk.direction.opposite();
        let known = self.streams.get(&chunk.stream.id);
        if known.map_or(chunk.opposite > 0, |reading| {
            reading.directions[other as usize].is_behind(chunk.opposite)
        }) {
            self.read(chunk.stream, chunk.time, other, |reassembler, mut deliver| {
                reassembler.give_up_before(chunk.opposite, &mut deliver);
            });
        }
        self.read(chunk.stream, chunk.time, chunk.direction, |reassembler, mut deliver| {
            reassembler
                .give_up_before(chunk.offset.saturating_sub(chunk.outstanding), &mut deliver);
            reassembler.push(chunk.offset, chunk.data, &mut deliver);
        });
        while self.held > self.limits.buffer_bytes {
            let largest = self.streams.iter().max_by_key(|&(&id, reading)| (reading.held, id));
            let Some((&id, _)) = largest else { break };
            self.close(id, Incomplete::Evicted);
            self.status.add_loss("evicted", 1);
        }
    }

    /// Lets `act` work on one direction of a stream, and passes on what that releases.
    fn read(
        &mut self,
        stream: Stream,
        time: BootTime,
        direction: Direction,
        act: impl FnOnce(&mut Reassembler, &mut dyn FnMut(u64, Run)),
    ) {
        let reading = self.streams.entry(stream.id).or_insert_with(|| {
            if let Some(socket) = stream.socket.and_then(|id| self.sockets.get_mut(&id)) {
                socket.streams.push(stream.id);
            }
            Box::new(Reading {
                stream: Stream { pid: None, ..stream },
                process: None,
                directions: Default::default(),
                conversation: Conversation::default(),
                last_active: time,
                held: 0,
            })
        });
        if reading.stream.pid != stream.pid {
            reading.stream.pid = stream.pid;
            reading.process = stream.pid.and_then(|pid| self.processes.get(pid));
            reading.process.iter().for_each(|running| running.has_readable_tls.set(true));
        }
        reading.last_active = time;
        let was_decodable = reading.conversation.undecodable.is_none();
        act(&mut reading.directions[direction as usize], &mut |offset, run| {
            if let Run::Bytes(bytes) = run {
                self.status.captured_bytes += bytes.len() as u64;
            }
            reading.conversation.handle(
                Place { direction, offset, time },
                run,
                &self.limits,
                &mut self.output,
            );
        });
        let undecodable = reading.conversation.undecodable.filter(|_| was_decodable);
        self.held = self.held - reading.held + reading.recount();
        if undecodable.is_some() || !self.output.is_empty() {
            self.collect(stream.id, undecodable);
        }
    }

    /// Takes over what a stream's conversation has produced.
    fn collect(&mut self, id: Id, undecodable: Option<&str>) {
        let Some(reading) = self.streams.get(&id) else { return };
        let (stream, process) = (reading.stream, reading.process.clone());
        let mut socket = stream.socket.and_then(|id| self.sockets.get_mut(&id));
        for start in self.output.started.drain(..) {
            socket.iter_mut().for_each(|socket| socket.add_request(start));
        }
        for exchange in self.output.finished.drain(..) {
            let step = Id(digest(&[id.0, exchange.began.offset, exchange.began.direction as u64]));
            self.settling.insert(
                (exchange.ended, step),
                Settling { exchange, stream, process: process.clone() },
            );
        }
        self.status.add_loss("message_not_decoded", std::mem::take(&mut self.output.strays));
        if let Some(reason) = undecodable {
            let pid = stream.pid.or(socket.as_ref().map(|socket| socket.facts.pid));
            let process = process.or(socket.and_then(|socket| socket.owner.clone()));
            self.unreadable(pid.unwrap_or(0), process.as_deref(), reason);
        }
    }

    fn close(&mut self, id: Id, reason: Incomplete) {
        let Some(reading) = self.streams.get(&id) else { return };
        let (stream, time) = (reading.stream, reading.last_active);
        for direction in [Direction::Out, Direction::In] {
            self.read(stream, time, direction, |reassembler, mut deliver| {
                reassembler.flush(&mut deliver)
            });
        }
        if let Some(reading) = self.streams.get_mut(&id) {
            reading.conversation.close(reason, &mut self.output);
            self.held = self.held - reading.held + reading.recount();
        }
        self.collect(id, None);
    }

    fn remove(&mut self, id: Id, reason: Incomplete) {
        self.close(id, reason);
        self.streams.remove(&id);
    }

    fn socket(&mut self, facts: SocketFacts) {
        let id = facts.id;
        if !self.sockets.contains_key(&id) {
            let mut socket = Socket::new(&facts);
            // Data that came with the end of the handshake is ahead of the socket's first record.
            socket.streams.extend(self.streams.contains_key(&id).then_some(id));
            let mirror = self.by_ends.get(&(facts.remote, facts.local));
            if let Some(peer) =
                mirror.and_then(|id| self.sockets.get_mut(id)).filter(|peer| peer.peer.is_none())
            {
                (peer.peer, socket.peer) = (Some(id), Some(peer.facts.id));
            }
            self.by_ends.insert((facts.local, facts.remote), id);
            self.sockets.insert(id, socket);
        }
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        if socket.owner.as_ref().is_none_or(|owner| owner.process.pid != facts.pid) {
            socket.owner = self.processes.get(facts.pid);
        }
        if facts.closed && !socket.facts.closed {
            self.draining.push_back((facts.time, id));
        }
        socket.update(facts);
    }

    /// A stream with no socket ends with its process.
    fn exit(&mut self, pid: u32) {
        let had_tls = self.processes.get(pid).is_none_or(|running| running.has_readable_tls.get());
        self.processes.exit(pid);
        if had_tls {
            let is_unbound =
                |stream: &Stream| stream.socket.is_none_or(|id| !self.sockets.contains_key(&id));
            let streams = self.streams.values().map(|reading| reading.stream);
            let ended: Vec<Stream> =
                streams.filter(|stream| stream.pid == Some(pid) && is_unbound(stream)).collect();
            ended.into_iter().for_each(|stream| self.remove(stream.id, Incomplete::CutShort));
        }
    }

    /// Keeps both tables within the limit, by dropping what has been quiet for longest.
    fn evict_idle(&mut self, emit: &mut impl FnMut(Decoded)) {
        let limit = self.limits.connections;
        let streams =
            idlest(self.streams.iter().map(|(&id, reading)| (reading.last_active, id)), limit);
        let sockets =
            idlest(self.sockets.iter().map(|(&id, socket)| (socket.facts.time, id)), limit);
        self.status.add_loss("evicted", (streams.len() + sockets.len()) as u64);
        streams.into_iter().for_each(|id| self.remove(id, Incomplete::Evicted));
        sockets.into_iter().for_each(|id| self.retire(id, Incomplete::Evicted, emit));
    }

    fn retire(&mut self, id: SocketId, reason: Incomplete, emit: &mut impl FnMut(Decoded)) {
        let Some(socket) = self.sockets.remove(&id) else { return };
        let ends = (socket.facts.local, socket.facts.remote);
        if self.by_ends.get(&ends) == Some(&id) {
            self.by_ends.remove(&ends);
        }
        socket.streams.iter().for_each(|&stream| self.remove(stream, reason));
        // A process that we can read may leave a pooled connection unused, or have a second library.
        let is_readable = socket.owner.as_ref().is_some_and(|owner| owner.has_readable_tls.get());
        let was_used =
            socket.facts.bytes_acked.max(socket.facts.bytes_received) > Some(MAX_HANDSHAKE);
        let has_plaintext = socket.streams.iter().any(|&stream| stream != id);
        if socket.facts.traffic == Traffic::Tls && !has_plaintext && (was_used || !is_readable) {
            self.unreadable(socket.facts.pid, socket.owner.as_deref(), UNREADABLE_TLS);
        }
        self.status.connections += 1;
        emit(Decoded::Connection(Box::new(socket.into_connection())));
    }

    fn unreadable(&mut self, pid: u32, running: Option<&Running>, reason: &str) {
        self.status.unreadable_connections += 1;
        let exe = running.map(|running| running.process.exe.clone());
        let entry = Unreadable { pid, exe, reason: reason.to_owned() };
        if self.status.unreadable.len() < MAX_UNREADABLE && !self.status.unreadable.contains(&entry)
        {
            self.status.unreadable.push(entry);
        }
    }

    fn step(&mut self, id: Id, Settling { exchange, stream, process }: Settling) -> Decoded {
        let moments = Moments {
            requested: exchange.began.time,
            request_ended: exchange.request_ended,
            response_began: exchange.response_began,
        };
        let (offset, settled) = (exchange.began.offset, exchange.ended + SETTLE);
        let Observed { mut step, mut clues } = exchange.into_step(stream.tls);
        step.id = id;
        let mut process = process;
        let mut delays = Delays::default();
        if let Some(socket) = stream.socket.and_then(|id| self.sockets.get_mut(&id)) {
            let tcp;
            (tcp, delays) = socket.measure(step.side, &mut step.span, settled);
            step.tcp = Some(tcp);
            process = process.or(socket.owner.clone().filter(|_| !stream.tls));
            let has_request = !step.incomplete_reasons.contains(&Incomplete::RequestMissed);
            clues.exchange = socket.peer.filter(|_| has_request).map(|peer| {
                let (client, server) = if step.side == Side::Client {
                    (socket.facts.id, peer)
                } else {
                    (peer, socket.facts.id)
                };
                digest(&[client.0, server.0, offset, stream.tls.into()])
            });
        }
        step.process = process.map(|running| running.process.clone());
        step.wait_ms = waits::split(step.side, step.span, &moments, delays);
        self.status.steps += 1;
        self.status.incomplete_steps += u64::from(!step.is_complete());
        Decoded::Step(Box::new(Observed { step, clues }))
    }
}

impl Reading {
    fn recount(&mut self) -> usize {
        self.held =
            self.conversation.held() + self.directions.iter().map(Reassembler::held).sum::<usize>();
        self.held
    }
}

/// The ids to drop so that `limit` are left.
fn idlest(entries: impl ExactSizeIterator<Item = (BootTime, Id)>, limit: usize) -> Vec<Id> {
    let excess = entries.len().saturating_sub(limit);
    if excess == 0 {
        return Vec::new();
    }
    let mut entries: Vec<(BootTime, Id)> = entries.collect();
    entries.sort_unstable();
    entries.into_iter().take(excess).map(|(_, id)| id).collect()
}

fn sorted_keys<V>(map: &FxHashMap<Id, V>) -> Vec<Id> {
    let mut keys: Vec<Id> = map.keys().copied().collect();
    keys.sort_unstable();
    keys
}

fn digest(parts: &[u64]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.to_le_bytes());
    }
    let mut first = [0; 8];
    hasher.finalize_xof().fill(&mut first);
    u64::from_le_bytes(first)
}
