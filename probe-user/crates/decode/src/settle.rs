//! What is over waits here a moment for its last TCP facts, and then becomes a step. Steps leave in
//! the order in which they ended.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use pathprobe_model::{
    BootTime, Burst, Clues, Id, Incomplete, Kind, Observed, Outcome, Side, SocketId, Source, Span,
    Status, Step, Stream, Traffic, Unreadable,
};
use rustc_hash::FxHashMap;

use crate::{
    Limits,
    conversation::{Finished, Place},
    digest,
    processes::{Running, Started},
    rpc::{Calls, Reply},
    socket::Socket,
    stalls,
    waits::{self, Delays, Moments},
};

pub const SETTLE: Duration = Duration::from_millis(300);
/// How long a step waits for its response to be read, or a handshake for its first call.
const MAX_HELD: Duration = Duration::from_secs(60);
/// More bytes than this, in one direction, are more than a TLS handshake.
const MAX_HANDSHAKE: u64 = 16 << 10;
/// The latest processes that are listed, in all and of one program.
const MAX_UNREADABLE: usize = 1000;
const MAX_UNREADABLE_ALIKE: usize = 32;
const NO_PLAINTEXT: &str = "its TLS connections gave no plaintext: every handshake failed, it ended before its TLS \
    library was probed, or that library is not OpenSSL, BoringSSL with symbols, GnuTLS or Go's; run it under \
    `pathprobe record -- COMMAND`, or send its calls through a local proxy or gateway over plain HTTP";
const ENCRYPTED_FILE: &str = "TLS in a capture file is encrypted; to see the calls, use `pathprobe record` on the \
    client's or the server's host";

type Sockets = FxHashMap<SocketId, Box<Socket>>;

/// The stream that something was seen in, and the process that read or wrote it.
#[derive(Clone)]
pub struct Seen(pub Stream, pub Option<Rc<Running>>);

pub enum Over {
    Exchange(Box<Finished>, Seen),
    Reply(Box<Reply>, Seen),
    Burst(SocketId, Burst),
    /// With its exit status, unless the recording ended first.
    Command(Box<Started>, Option<u32>),
}

#[derive(Default)]
pub struct Settling {
    /// By end, and then by step id.
    waiting: BTreeMap<(BootTime, Id), Over>,
    pub calls: Calls,
    pub status: Status,
}

impl Settling {
    pub fn add(&mut self, time: BootTime, over: Over) {
        let of = |stream: &Stream, place: Place| {
            digest(&[stream.id.0, place.offset, place.direction as u64])
        };
        let id = match &over {
            Over::Exchange(finished, Seen(stream, _)) => of(stream, finished.began),
            Over::Reply(reply, Seen(stream, _)) => !of(stream, reply.place),
            Over::Burst(socket, burst) => digest(&[socket.0, burst.span.start.0]),
            Over::Command(started, _) => started.id().0,
        };
        // A broken peer may answer twice on one HTTP/2 stream, even in one read.
        let mut id = digest(&[id, time.0]);
        while self.waiting.contains_key(&(time, Id(id))) {
            id = digest(&[id]);
        }
        self.waiting.insert((time, Id(id)), over);
    }

    pub fn advance(
        &mut self,
        now: BootTime,
        sockets: &mut Sockets,
        limits: &Limits,
        emit: &mut dyn FnMut(Observed),
    ) {
        while let Some(first) =
            self.waiting.first_entry().filter(|first| first.key().0 + SETTLE <= now)
        {
            let ((time, id), over) = first.remove_entry();
            self.calls.advance(time, emit);
            match over {
                Over::Exchange(ref finished, Seen(stream, _))
                    if now - finished.observed.step.span.end < MAX_HELD
                        && is_timed_on_arrival(&finished.observed.step, stream)
                        && let Some(socket) = stream.socket.and_then(|id| sockets.get(&id))
                        && socket.lies_unread(finished.observed.step.span) =>
                {
                    self.waiting.insert((time + SETTLE / 3, id), over);
                }
                Over::Exchange(finished, seen) => {
                    self.exchange(id, *finished, seen, sockets, limits, emit)
                }
                Over::Reply(reply, Seen(stream, process)) => {
                    let socket = stream.socket.and_then(|id| sockets.get(&id));
                    let process = taker(process, stream, socket.map(Box::as_ref))
                        .map(|running| running.process.clone());
                    self.calls.answer(*reply, id, process, emit);
                }
                // A slow handshake is a burst of its own, and its first call may be yet to come.
                Over::Burst(socket, burst)
                    if now - burst.span.end < MAX_HELD
                        && sockets.get(&socket).is_some_and(|it| may_be_handshake(it, burst)) =>
                {
                    self.waiting.insert((time + SETTLE, id), over);
                }
                Over::Burst(socket, burst) => {
                    let step =
                        sockets.get_mut(&socket).and_then(|socket| self.burst(id, socket, burst));
                    step.into_iter().for_each(&mut *emit);
                }
                Over::Command(started, status) => {
                    started.into_step(time, status).into_iter().for_each(&mut *emit)
                }
            }
        }
        self.calls.advance(BootTime(now.0.saturating_sub(SETTLE.as_nanos() as u64)), emit);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// A better reason has been found for what could not be read of a process.
    pub fn explain(&mut self, pid: u32, reason: &str) {
        for entry in self.status.unreadable.iter_mut().filter(|entry| entry.pid == Some(pid)) {
            reason.clone_into(&mut entry.reason);
        }
    }

    fn exchange(
        &mut self,
        id: Id,
        finished: Finished,
        Seen(stream, process): Seen,
        sockets: &mut Sockets,
        limits: &Limits,
        emit: &mut dyn FnMut(Observed),
    ) {
        let Finished { mut observed, began, moments, shared, is_proxied, awaits, is_doubtful } =
            finished;
        let Observed { step, clues } = &mut observed;
        let socket = stream.socket.and_then(|id| sockets.get_mut(&id)).map(Box::as_mut);
        let (process, is_tls) =
            (taker(process, stream, socket.as_deref()), stream.source == Source::Tls);
        let mut delays = Delays::default();
        if let Some(socket) = socket {
            if is_timed_on_arrival(step, stream) {
                step.span.end = socket.read_by(step.span.end);
            }
            // A call that the close cut off was being waited for until then.
            if step.incomplete_reasons.iter().any(|reason| reason.is_failure())
                && let Some(closing) = socket.closing.filter(|_| !shared && !is_multiplexed(step))
                && closing > step.span.end
            {
                let silence = Span { start: clues.answered, end: closing };
                let has_begun = step.llm.as_ref().is_some_and(|llm| llm.ttft_ms.is_some());
                clues.pauses.extend(
                    (has_begun && silence.duration() >= stalls::MIN_STALL).then_some(silence),
                );
                step.span.end = closing;
            }
            let (tcp, settled);
            settled = step.span.end + SETTLE;
            (tcp, delays) = socket.measure(step.side, &mut step.span, shared, settled);
            if let Some(http) = step.http.as_mut().filter(|_| step.side == Side::Client) {
                http.proxy = (is_proxied || tcp.tunnel_to.is_some()).then_some(tcp.remote);
            }
            step.tcp = Some(tcp);
            let has_request = !step.incomplete_reasons.contains(&Incomplete::RequestMissed);
            clues.exchange = socket.peer.filter(|_| has_request).map(|peer| {
                let own = socket.facts.id;
                let (client, server) =
                    if step.side == Side::Client { (own, peer) } else { (peer, own) };
                digest(&[client.0, server.0, began.offset, is_tls.into()])
            });
        }
        step.id = id;
        step.http.iter_mut().for_each(|http| http.tls = is_tls);
        step.wait_ms = waits::split(step.side, step.span, &moments, &delays);
        step.stalls = stalls::explain(step, std::mem::take(&mut clues.pauses), &delays);
        clues.timeline =
            crate::timeline::of(step.span, &std::mem::take(&mut clues.token_times), &delays);
        if let Some(running) = process {
            if step.side == Side::Client {
                clues.serves_one =
                    running.serving.borrow_mut().call(clues.requested, step.kind == Kind::Llm);
            }
            running
                .may_be_agent
                .update(|before| before || (step.kind != Kind::Http && !is_doubtful));
            step.process = Some(running.process.clone());
        }
        match awaits {
            Some(address) => self.calls.ask(address, observed, is_doubtful, limits, emit),
            None => {
                self.calls.name_server(&mut observed, None);
                emit(observed);
            }
        }
    }

    /// Activity on a connection that has shown no exchange.
    fn burst(
        &mut self,
        id: Id,
        socket: &mut Socket,
        Burst { mut span, bytes_received, bytes_sent }: Burst,
    ) -> Option<Observed> {
        let is_tls = socket.traffic() == Traffic::Tls;
        // A connection that is older than the recording has its calls, with no socket on them.
        let may_be_unbound = is_tls
            && socket.facts.established.is_none()
            && socket.owner.as_ref().is_some_and(|owner| owner.has_unbound_calls.get());
        if socket.is_decoded || may_be_unbound {
            return None;
        }
        if is_tls && socket.streams.iter().all(|&stream| stream == socket.facts.id) {
            self.no_plaintext(socket, bytes_received.max(bytes_sent));
        }
        let (side, requested) = (socket.facts.side.unwrap_or_default(), span.start);
        let settled = span.end + SETTLE;
        let (mut tcp, delays) = socket.measure(side, &mut span, false, settled);
        (tcp.bytes_sent, tcp.bytes_received) = (Some(bytes_sent), Some(bytes_received));
        // Whose turn it was is not known, so no time is the server's.
        let moments = Moments { requested, request_ended: None, response_began: Some(span.end) };
        let step = Step {
            id,
            kind: Kind::Tcp,
            side,
            span,
            outcome: Outcome::Unknown,
            process: socket.owner.as_ref().map(|owner| owner.process.clone()),
            tcp: Some(tcp),
            wait_ms: waits::split(side, span, &moments, &delays),
            ..Step::default()
        };
        Some(Observed { step, clues: Clues { requested, answered: span.end, ..Clues::default() } })
    }

    fn no_plaintext(&mut self, socket: &mut Socket, bytes: u64) {
        let owner = socket.owner.as_deref();
        let foreign = owner.and_then(|owner| owner.foreign_tls.borrow().clone());
        // A process that we can read may leave a pooled connection unused.
        let is_readable =
            foreign.is_none() && owner.is_some_and(|owner| owner.has_readable_tls.get());
        if (is_readable && bytes <= MAX_HANDSHAKE)
            || std::mem::replace(&mut socket.is_unreadable, true)
        {
            return;
        }
        owner.iter().for_each(|owner| owner.may_be_agent.set(true));
        self.status.unreadable_connections += 1;
        let (pid, exe) = (socket.facts.pid, owner.map(|owner| owner.process.exe.clone()));
        let reason = foreign.unwrap_or_else(|| {
            if pid.is_some() { NO_PLAINTEXT } else { ENCRYPTED_FILE }.to_owned()
        });
        let (entry, listed) = (Unreadable { pid, exe, reason }, &mut self.status.unreadable);
        if listed.contains(&entry) {
            return;
        }
        let is_alike = |other: &Unreadable| other.exe == entry.exe;
        if listed.iter().filter(|other| is_alike(other)).count() >= MAX_UNREADABLE_ALIKE {
            listed.remove(listed.iter().position(is_alike).unwrap_or(0));
        } else if listed.len() >= MAX_UNREADABLE {
            listed.remove(0);
        }
        listed.push(entry);
    }
}

/// Bytes from packets belong to their socket's owner.
fn taker(
    process: Option<Rc<Running>>,
    stream: Stream,
    socket: Option<&Socket>,
) -> Option<Rc<Running>> {
    process.or(socket
        .filter(|_| stream.source == Source::Packets)
        .and_then(|socket| socket.owner.clone()))
}

/// Whether the step ends when its last packet came, and not yet when its program read that.
fn is_timed_on_arrival(step: &Step, stream: Stream) -> bool {
    stream.source == Source::Packets && step.side == Side::Client && step.is_complete()
}

/// Such an exchange can be broken off while its connection lives on.
fn is_multiplexed(step: &Step) -> bool {
    step.http.as_ref().is_some_and(|http| http.version.as_deref() == Some("2"))
}

fn may_be_handshake(socket: &Socket, burst: Burst) -> bool {
    socket.traffic() == Traffic::Tls
        && !(socket.is_decoded || socket.is_unreadable || socket.facts.closed)
        && burst.bytes_received.max(burst.bytes_sent) <= MAX_HANDSHAKE
        && socket.owner.as_ref().is_some_and(|owner| owner.foreign_tls.borrow().is_none())
}
