//! Pairs MCP requests with replies that come some other way than in their own HTTP response: on
//! another pipe, on an event stream, or in a later POST.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use pathprobe_model::{BootTime, Direction, Id, Incomplete, Observed, Process, Side, milliseconds};
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::{mcp, pipes::Pipes};
use crate::{Limits, conversation::Place, digest, digest_text};

/// How long a reply waits for its request, and the calls of a process that has ended for replies
/// that are still in a pipe.
const GRACE: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 16384;
const MAX_EARLY: usize = 256;
const MAX_SERVERS: usize = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Session {
    /// A hash of the session's id.
    Named(u64),
    /// The pipe on which the message travelled.
    Pipe(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub session: Session,
    /// The way that the request goes.
    pub asker: Direction,
    /// As JSON, since 1 and "1" differ.
    pub id: String,
}

pub struct Reply {
    pub address: Address,
    pub message: Value,
    /// Why there is no message to read.
    pub cut: Option<Incomplete>,
    pub place: Place,
    pub transport: &'static str,
}

#[derive(Default)]
pub struct Calls {
    /// By a number that rises, so that the oldest is first.
    waiting: BTreeMap<u64, Waiting>,
    numbers: FxHashMap<(u32, Address), u64>,
    last_number: u64,
    held: usize,
    /// Replies with no request yet, and the step that each would be by itself.
    early: VecDeque<(Reply, Id, Option<Process>)>,
    exits: VecDeque<(BootTime, u32)>,
    pub pipes: Pipes,
    /// The name and the protocol version of each server that has answered.
    servers: FxHashMap<u64, [Option<String>; 2]>,
}

struct Waiting {
    pid: u32,
    address: Address,
    observed: Observed,
    /// Whether nothing but its framing says that it is MCP.
    is_doubtful: bool,
}

type Emit<'a> = &'a mut dyn FnMut(Observed);

impl Calls {
    /// Keeps a call until its reply comes.
    pub fn ask(
        &mut self,
        address: Address,
        observed: Observed,
        is_doubtful: bool,
        limits: &Limits,
        emit: Emit,
    ) {
        let pid = pid_of(&observed.step.process);
        if let Some(&earlier) = self.numbers.get(&(pid, address.clone())) {
            self.end(earlier, None, Some(Incomplete::CutShort), emit);
        }
        self.last_number += 1;
        self.held += observed.clues.request_text.len();
        self.numbers.insert((pid, address.clone()), self.last_number);
        self.waiting.insert(self.last_number, Waiting { pid, address, observed, is_doubtful });
        while (self.waiting.len() > MAX_WAITING || self.held > limits.buffer_bytes / 2)
            && let Some((&oldest, _)) = self.waiting.first_key_value()
        {
            self.end(oldest, None, Some(Incomplete::Evicted), emit);
        }
        for (reply, id, process) in std::mem::take(&mut self.early) {
            self.answer(reply, id, process, emit);
        }
    }

    /// `id` and `process` are for the step that the reply makes if it has no request.
    pub fn answer(&mut self, reply: Reply, id: Id, process: Option<Process>, emit: Emit) {
        match self.find(pid_of(&process), &reply) {
            Some(number) => {
                if let Some(waiting) = self.waiting.get_mut(&number).filter(|_| reply.cut.is_none())
                {
                    mcp::write_reply(&mut waiting.observed, reply.message);
                }
                self.end(number, Some(reply.place.time), reply.cut, emit);
            }
            None if reply.cut == Some(Incomplete::Cancelled) => {}
            None => self.early.push_back((reply, id, process)),
        }
        while self.early.len() > MAX_EARLY {
            self.orphan(emit);
        }
    }

    pub fn exit(&mut self, pid: u32, time: BootTime) {
        self.exits.push_back((time, pid));
    }

    pub fn advance(&mut self, now: BootTime, emit: Emit) {
        while self.early.front().is_some_and(|(reply, ..)| reply.place.time + GRACE <= now) {
            self.orphan(emit);
        }
        while let Some((time, gone)) = self.exits.pop_front_if(|(time, _)| *time + GRACE <= now) {
            let fate = |(&number, Waiting { pid, address, observed, .. }): (&u64, &Waiting)| {
                let is_peer = matches!(address.session, Session::Pipe(channel) if self.pipes.peer(*pid, channel) == Some(gone));
                let asker_left = (*pid == gone) == (address.asker == Direction::Out);
                let reason = if asker_left { Incomplete::Cancelled } else { Incomplete::CutShort };
                ((*pid == gone || is_peer) && observed.step.span.start <= time)
                    .then_some((number, reason))
            };
            for (number, reason) in self.waiting.iter().filter_map(fate).collect::<Vec<_>>() {
                self.end(number, Some(time), Some(reason), emit);
            }
            self.pipes.forget(gone);
        }
    }

    /// Hands over everything. `time` is when the recording ended.
    pub fn finish(&mut self, time: BootTime, emit: Emit) {
        self.advance(BootTime(u64::MAX), emit);
        while let Some((&oldest, _)) = self.waiting.first_key_value() {
            self.end(oldest, Some(time), Some(Incomplete::RecordingEnded), emit);
        }
    }

    /// Gives a call the name of its server, or learns that name from it. `session` tells
    /// the server of a call that has no `http`.
    pub fn name_server(&mut self, observed: &mut Observed, session: Option<Session>) {
        let key = server_key(observed, session);
        let Some(mcp) = &mut observed.step.mcp else { return };
        if self.servers.len() >= MAX_SERVERS {
            self.servers.clear();
        }
        for (known, own) in self
            .servers
            .entry(key)
            .or_default()
            .iter_mut()
            .zip([&mut mcp.server, &mut mcp.protocol_version])
        {
            *own = own.take().or(known.take());
            known.clone_from(own);
        }
    }

    fn find(&mut self, pid: u32, reply: &Reply) -> Option<u64> {
        let number = |session| {
            self.numbers.get(&(pid, Address { session, ..reply.address.clone() })).copied()
        };
        let Address { session, asker, .. } = reply.address;
        match session {
            // A cancellation goes the way that its request went.
            Session::Pipe(channel) if reply.place.direction != asker => {
                let is_awaited = |channel| number(Session::Pipe(channel)).is_some();
                number(Session::Pipe(self.pipes.requests_for(pid, channel, asker, is_awaited)?))
            }
            _ => number(session),
        }
    }

    fn end(&mut self, number: u64, time: Option<BootTime>, cut: Option<Incomplete>, emit: Emit) {
        let Some(Waiting { pid, address, mut observed, is_doubtful }) =
            self.waiting.remove(&number)
        else {
            return;
        };
        self.held -= observed.clues.request_text.len();
        self.numbers.remove(&(pid, address.clone()));
        if is_doubtful && !self.servers.contains_key(&server_key(&observed, Some(address.session)))
        {
            return;
        }
        self.name_server(&mut observed, Some(address.session));
        let Observed { step, clues } = &mut observed;
        let before = milliseconds(step.span.duration());
        step.span.end = step.span.end.max(time.unwrap_or_default());
        clues.answered = step.span.end;
        // Only the side that is serving knows that the wait was its own.
        let waits = &mut step.wait_ms;
        *if step.side == Side::Server { &mut waits.server } else { &mut waits.unattributed } +=
            milliseconds(step.span.duration()) - before;
        if let Some(reason) = cut {
            step.mark(reason);
            if reason.is_failure() {
                step.fail(reason.explanation());
            }
        }
        if let Session::Pipe(channel) = address.session {
            clues.exchange = self
                .pipes
                .peer(pid, channel)
                .map(|_| digest(&[channel, digest_text(&[&address.id])]));
        }
        emit(observed);
    }

    fn orphan(&mut self, emit: Emit) {
        let Some((mut reply, id, process)) = self.early.pop_front() else { return };
        let mut observed = mcp::instant(reply.address.asker, reply.place.time);
        (observed.step.id, observed.step.process) = (id, process);
        let request = serde_json::json!({"id": crate::json::take(&mut reply.message, "id")});
        mcp::write_request(&mut observed, request, reply.transport);
        observed.step.mark(Incomplete::RequestMissed);
        match reply.cut {
            Some(reason) => observed.step.mark(reason),
            None => mcp::write_reply(&mut observed, reply.message),
        }
        emit(observed);
    }
}

fn pid_of(process: &Option<Process>) -> u32 {
    process.as_ref().map_or(0, |process| process.pid)
}

fn server_key(Observed { step, .. }: &Observed, session: Option<Session>) -> u64 {
    let place = match (&step.http, session) {
        (Some(http), _) => {
            digest_text(&[&http.host, &http.path].map(|part| part.as_deref().unwrap_or_default()))
        }
        (None, Some(Session::Named(place) | Session::Pipe(place))) => place,
        (None, None) => 0,
    };
    digest(&[pid_of(&step.process).into(), place])
}
