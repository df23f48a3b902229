//! Routes events to their streams and sockets, and decides when each thing is over.

use std::{
    collections::{BTreeSet, VecDeque},
    net::SocketAddr,
    time::Duration,
};

use pathprobe_model::{
    BootTime, Chunk, Connection, Direction, Event, Id, Incomplete, Observed, Packet, Skip,
    SocketFacts, SocketId, Source, Status, Stream, TcpTotals,
};
use rustc_hash::FxHashMap;

use crate::{
    Limits,
    conversation::{Output, Place},
    packets::Packets,
    processes::Processes,
    reading::Reading,
    reassembly::{Reassembler, Run},
    settle::{Over, Seen, Settling},
    socket::Socket,
};

/// How long after its socket closes a stream may go on: a memory BIO is read afterwards. It is less
/// than `SETTLE`, so that a body that ends at the close is linked before the calls that it fed.
const DRAIN: Duration = Duration::from_millis(200);
/// How long a closed socket is remembered.
const LINGER: Duration = Duration::from_secs(2);
/// The kernel skips no smaller chunk, so none is a reason to ask it to.
const MIN_SKIPPED: usize = 1024;

pub enum Decoded {
    Step(Box<Observed>),
    Connection(Box<Connection>),
    Packets(Vec<Packet>),
}

#[derive(Default)]
pub struct Decoder {
    limits: Limits,
    processes: Processes,
    streams: FxHashMap<Id, Box<Reading>>,
    sockets: FxHashMap<SocketId, Box<Socket>>,
    by_ends: FxHashMap<(SocketAddr, SocketAddr), SocketId>,
    draining: VecDeque<(BootTime, SocketId)>,
    lingering: VecDeque<(BootTime, SocketId)>,
    settling: Settling,
    output: Output,
    packets: Packets,
    /// What has changed of the bytes that can stay in the kernel.
    skips: FxHashMap<(Id, Direction), Option<Skip>>,
    /// The sum of each stream's `held`.
    held: usize,
    /// The latest time that has been seen.
    latest: BootTime,
    totals: TcpTotals,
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
            Event::Disowned(socket) => self.disown(socket),
            Event::Hello { socket, offset, data } => {
                self.sockets.entry(socket).and_modify(|socket| socket.hello.add(offset, data));
            }
            Event::Activity { socket, burst, time } => {
                self.settling.add(time, Over::Burst(socket, burst))
            }
            Event::Hole { socket, span, count } => {
                self.sockets.entry(socket).and_modify(|socket| socket.add_hole(span, count));
            }
            Event::Silence { socket, span, is_tail } => {
                self.sockets.entry(socket).and_modify(|socket| socket.add_silence(span, is_tail));
            }
            Event::Unread { socket, span } => {
                self.sockets.entry(socket).and_modify(|socket| socket.add_unread(span));
            }
            Event::Packet { packet, header_len } => {
                if let Some(socket) = self.sockets.get(&packet.socket) {
                    self.packets.add(packet, header_len, self.limits.tracing, socket.traffic());
                }
            }
            Event::Exec(exec) => self.processes.exec(exec),
            Event::Fork { pid, parent, started } => self.processes.fork(pid, parent, started),
            Event::Excluded { pid } => _ = self.processes.exit(pid),
            Event::Exit { pid, time, status } => self.exit(pid, time, status),
            Event::ForeignTls { pid, reason } => {
                let owners = self.sockets.values().filter_map(|socket| socket.owner.clone());
                for running in
                    owners.filter(|owner| owner.process.pid == pid).chain(self.processes.get(pid))
                {
                    running.foreign_tls.replace(Some(reason.to_owned()));
                }
                self.settling.explain(pid, reason);
            }
        }
    }

    /// The changes, since the last call, to which bytes the decoder can do without.
    pub fn take_skips(&mut self) -> impl Iterator<Item = (Id, Direction, Option<Skip>)> {
        self.skips.drain().map(|((stream, direction), skip)| (stream, direction, skip))
    }

    /// Hands over all that is over by `now`. Every event before `now` must have been handled.
    pub fn advance(&mut self, now: BootTime, emit: &mut impl FnMut(Decoded)) {
        self.latest = self.latest.max(now);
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
            let reason = self.sockets.get(&id).map_or(Incomplete::CutShort, |it| it.cut());
            streams.into_iter().for_each(|stream| self.close(stream, reason));
            self.lingering.push_back((closed.max(now), id));
        }
        self.evict_idle(emit);
        self.settle(now, false, emit);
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
            // An end that has left is often not heard from again before a command's recording ends.
            let ended = socket.filter(|socket| socket.has_ended || socket.facts.closer.is_some());
            self.close(id, ended.map_or(Incomplete::RecordingEnded, |socket| socket.cut()));
        }
        for socket in self.sockets.values().filter(|socket| !socket.facts.closed) {
            if let Some(burst) = socket.facts.burst {
                self.settling.add(burst.span.end, Over::Burst(socket.facts.id, burst));
            }
        }
        for started in self.processes.take_commands() {
            self.settling.add(self.latest, Over::Command(Box::new(started), None));
        }
        self.settle(BootTime(u64::MAX), true, emit);
        for id in sorted_keys(&self.sockets) {
            self.retire(id, Incomplete::RecordingEnded, emit);
        }
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.processes.get(pid).is_some()
    }

    /// The cgroups of the processes that may take steps.
    pub fn cgroups(&self) -> BTreeSet<&str> {
        let agents = self.processes.all().filter(|running| running.may_be_agent.get());
        let owners = self.sockets.values().filter_map(|socket| socket.owner.as_ref());
        agents.chain(owners).filter_map(|it| it.process.origin.cgroup.as_deref()).collect()
    }

    /// Those of them whose streams have carried something at `since` or later.
    pub fn busy_cgroups(&self, since: BootTime) -> BTreeSet<&str> {
        let busy = self.streams.values().filter(|reading| reading.last_active >= since);
        let owner = |stream: Stream| self.sockets.get(&stream.socket?)?.owner.as_ref();
        let processes =
            busy.filter_map(|reading| reading.process.as_ref().or_else(|| owner(reading.stream)));
        let agents = processes.filter(|running| running.may_be_agent.get());
        agents.filter_map(|running| running.process.origin.cgroup.as_deref()).collect()
    }

    pub fn tcp_totals(&self) -> TcpTotals {
        self.totals
    }

    /// Whether nothing would come of time passing alone.
    pub fn is_at_rest(&self) -> bool {
        self.draining.is_empty()
            && self.lingering.is_empty()
            && self.settling.is_empty()
            && self.packets.is_empty()
    }

    /// What has been decoded so far, and what could not be.
    pub fn status(&self) -> Status {
        self.settling.status.clone()
    }

    fn settle(&mut self, now: BootTime, is_last: bool, emit: &mut impl FnMut(Decoded)) {
        if let Some(mut packets) = self.packets.take_due(now) {
            // A socket may have turned out to be out of scope.
            packets.retain(|packet| self.sockets.contains_key(&packet.socket));
            emit(Decoded::Packets(packets));
        }
        let (mut steps, mut incomplete) = (0, 0);
        let mut counted = |observed: Observed| {
            steps += 1;
            incomplete += u64::from(!observed.step.is_complete());
            emit(Decoded::Step(Box::new(observed)));
        };
        self.settling.advance(now, &mut self.sockets, &self.limits, &mut counted);
        if is_last {
            self.settling.calls.finish(self.latest, &mut counted);
        }
        self.settling.status.steps += steps;
        self.settling.status.incomplete_steps += incomplete;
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
        if chunk.data.len() >= MIN_SKIPPED {
            self.review_skip(chunk.stream.id, chunk.direction);
        }
        while self.held > self.limits.buffer_bytes {
            let largest = self.streams.iter().max_by_key(|&(&id, reading)| (reading.held, id));
            let Some((&id, _)) = largest else { break };
            self.close(id, Incomplete::Evicted);
            self.settling.status.add_loss("evicted", 1);
        }
    }

    fn review_skip(&mut self, id: Id, direction: Direction) {
        let Some(reading) = self.streams.get_mut(&id) else { return };
        let [offset, opposite] = [direction, direction.opposite()]
            .map(|way| reading.directions[way as usize].position());
        let skip = reading.conversation.skip(direction, offset, opposite);
        if std::mem::replace(&mut reading.skips[direction as usize], skip) != skip {
            self.skips.insert((id, direction), skip);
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
            if let (Source::Pipe(channel), Some(pid)) = (stream.source, stream.pid) {
                self.settling.calls.pipes.note(pid, channel, direction);
            }
            Box::new(Reading::new(stream, time))
        });
        if reading.stream.pid != stream.pid {
            reading.stream.pid = stream.pid;
            reading.process = stream.pid.and_then(|pid| self.processes.get(pid));
            if let Some(running) = reading.process.as_ref().filter(|_| stream.source == Source::Tls)
            {
                running.has_readable_tls.set(true);
            }
        }
        reading.last_active = time;
        act(&mut reading.directions[direction as usize], &mut |offset, run| {
            if let Run::Bytes(bytes) = run {
                self.settling.status.captured_bytes += bytes.len() as u64;
            }
            reading.conversation.handle(
                Place { direction, offset, time },
                run,
                &self.limits,
                &mut self.output,
            );
        });
        self.held = self.held - reading.held + reading.recount();
        if !self.output.is_empty() {
            self.collect(stream.id);
        }
    }

    /// Takes over what a stream's conversation has produced.
    fn collect(&mut self, id: Id) {
        let Some(reading) = self.streams.get_mut(&id) else { return };
        let socket = reading.stream.socket.and_then(|id| self.sockets.get(&id));
        reading.count_served(&self.output, socket.map(Box::as_ref));
        let Output { finished, replies, started, tunnel_to, strays } =
            std::mem::take(&mut self.output);
        let (seen, skips) = (Seen(reading.stream, reading.process.clone()), reading.skips);
        let is_decoded = !(started.is_empty() && finished.is_empty());
        match (reading.stream.socket.and_then(|id| self.sockets.get_mut(&id)), &reading.process) {
            (Some(socket), _) => {
                socket.is_decoded |= is_decoded;
                socket.tunnel_to = tunnel_to.or(socket.tunnel_to.take());
                started.into_iter().for_each(|start| socket.add_request(start));
            }
            (None, Some(running)) if is_decoded && reading.stream.source == Source::Tls => {
                running.has_unbound_calls.set(true)
            }
            (None, _) if reading.stream.socket == Some(id) => reading.early_requests = started,
            (None, _) => {}
        }
        for exchange in finished {
            self.settling.add(
                exchange.observed.step.span.end,
                Over::Exchange(Box::new(exchange), seen.clone()),
            );
        }
        for reply in replies {
            self.settling.add(reply.place.time, Over::Reply(Box::new(reply), seen.clone()));
        }
        self.settling.status.add_loss("message_not_decoded", strays);
        // An exchange has begun or ended, so what was being skipped may be wanted again.
        for direction in
            [Direction::In, Direction::Out].into_iter().filter(|&way| skips[way as usize].is_some())
        {
            self.review_skip(id, direction);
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
        self.collect(id);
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
            socket.is_decoded =
                self.streams.get(&id).is_some_and(|early| early.conversation.has_begun());
            socket.streams.extend(self.streams.contains_key(&id).then_some(id));
            let mirror = self.by_ends.get(&(facts.remote, facts.local));
            if let Some(peer) =
                mirror.and_then(|id| self.sockets.get_mut(id)).filter(|peer| peer.peer.is_none())
            {
                (peer.peer, socket.peer) = (Some(id), Some(peer.facts.id));
            }
            self.by_ends.insert((facts.local, facts.remote), id);
            self.sockets.insert(id, Box::new(socket));
        }
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        if socket.owner.as_ref().map(|owner| owner.process.pid) != facts.pid {
            socket.owner = facts.pid.and_then(|pid| self.processes.get(pid));
        }
        if facts.closed && !socket.facts.closed {
            self.draining.push_back((facts.time, id));
            facts
                .burst
                .into_iter()
                .for_each(|burst| self.settling.add(facts.time, Over::Burst(id, burst)));
        }
        socket.add_changes(&facts, &mut self.totals);
        socket.update(facts);
        if let Some(early) = self.streams.get_mut(&id).filter(|it| !it.early_requests.is_empty()) {
            self.output.started = std::mem::take(&mut early.early_requests);
            self.collect(id);
        }
    }

    fn disown(&mut self, id: SocketId) {
        let Some(socket) = self.take_socket(id) else { return };
        let readings = socket.streams.iter().filter_map(|stream| self.streams.remove(stream));
        self.held -= readings.map(|reading| reading.held).sum::<usize>();
    }

    fn take_socket(&mut self, id: SocketId) -> Option<Socket> {
        let socket = self.sockets.remove(&id)?;
        let ends = (socket.facts.local, socket.facts.remote);
        if self.by_ends.get(&ends) == Some(&id) {
            self.by_ends.remove(&ends);
        }
        Some(*socket)
    }

    /// A stream with no socket ends with its process.
    fn exit(&mut self, pid: u32, time: BootTime, status: u32) {
        let had_tls = self.processes.get(pid).is_none_or(|running| running.has_readable_tls.get());
        let had_pipes = self.settling.calls.pipes.has(pid);
        if let Some(started) = self.processes.exit(pid) {
            self.settling.add(time, Over::Command(Box::new(started), Some(status)));
        }
        if had_pipes {
            self.settling.calls.exit(pid, time);
        }
        if had_tls || had_pipes {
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
        self.settling.status.add_loss("evicted", (streams.len() + sockets.len()) as u64);
        streams.into_iter().for_each(|id| self.remove(id, Incomplete::Evicted));
        sockets.into_iter().for_each(|id| self.retire(id, Incomplete::Evicted, emit));
    }

    fn retire(&mut self, id: SocketId, reason: Incomplete, emit: &mut impl FnMut(Decoded)) {
        let Some(socket) = self.take_socket(id) else { return };
        socket.streams.iter().for_each(|&stream| self.remove(stream, reason));
        self.settling.status.connections += 1;
        emit(Decoded::Connection(Box::new(socket.into_connection())));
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
