//! One stream that is being read.

use std::rc::Rc;

use pathprobe_model::{BootTime, Direction, Side, Skip, Source, Stream};

use crate::{
    conversation::{Conversation, Output},
    processes::Running,
    reassembly::Reassembler,
    socket::Socket,
};

pub struct Reading {
    pub stream: Stream,
    pub process: Option<Rc<Running>>,
    pub directions: [Reassembler; 2],
    pub conversation: Conversation,
    pub skips: [Option<Skip>; 2],
    /// The process that serves requests on it, and how many are open.
    serving: Option<(Rc<Running>, u32)>,
    /// When the requests began that came ahead of the socket's first record.
    pub early_requests: Vec<BootTime>,
    pub last_active: BootTime,
    pub held: usize,
}

impl Reading {
    pub fn new(stream: Stream, time: BootTime) -> Reading {
        Reading {
            stream: Stream { pid: None, ..stream },
            process: None,
            directions: Default::default(),
            conversation: Conversation::new(stream.source),
            skips: [None; 2],
            serving: None,
            early_requests: Vec::new(),
            last_active: time,
            held: 0,
        }
    }

    /// Tells the stream's process of the requests to it that `output` begins and ends.
    pub fn count_served(&mut self, output: &Output, socket: Option<&Socket>) {
        let accepted = socket.filter(|socket| socket.facts.side == Some(Side::Server));
        let served = output.finished.iter().filter(|it| it.observed.step.side == Side::Server);
        let mut changes: Vec<(BootTime, i32)> = Vec::new();
        if accepted.is_some() {
            changes.extend(output.started.iter().map(|&start| (start, 1)));
            changes.extend(served.map(|finished| (finished.observed.step.span.end, -1)));
        } else if let Source::Pipe(_) = self.stream.source
            && let Some(running) = &self.process
        {
            // A request and its reply are on different pipes.
            let asked = served.filter(|finished| finished.awaits.is_some());
            let answered = output.replies.iter().filter(|it| it.address.asker == Direction::In);
            let mut serving = running.serving.borrow_mut();
            asked.for_each(|finished| serving.change(finished.began.time, 1));
            answered.for_each(|reply| serving.change(reply.place.time, -1));
        }
        let owner = || self.process.clone().or(accepted?.owner.clone());
        if self.serving.as_ref().is_none_or(|(_, open)| *open == 0) && !changes.is_empty() {
            self.serving = owner().map(|running| (running, 0));
        }
        let Some((running, open)) = &mut self.serving else { return };
        for (time, by) in changes {
            if let Some(now_open) = open.checked_add_signed(by) {
                *open = now_open;
                running.serving.borrow_mut().change(time, by);
            }
        }
    }

    pub fn recount(&mut self) -> usize {
        self.held =
            self.conversation.held() + self.directions.iter().map(Reassembler::held).sum::<usize>();
        self.held
    }
}
