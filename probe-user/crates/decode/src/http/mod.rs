//! HTTP/1.x on one connection: frames both directions, and pairs each response with its request.
//!
//! After lost bytes nothing is paired by guesswork. An exchange whose response lost its framing is
//! closed at the next head, and a response whose request was lost stands alone.

mod framing;
mod head;

use std::collections::VecDeque;

use pathprobe_model::{BootTime, Direction, Incomplete, Side};

use self::framing::{Framer, Framing, Piece};
pub use self::head::{Head, Start};
use crate::{Limits, exchange::Exchange, reassembly::Run};

/// Pipelined requests that may await their responses.
const MAX_WAITING: usize = 256;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

#[derive(Default)]
pub struct Conversation {
    framers: [Framer; 2],
    /// Known from the first head.
    requests: Option<Direction>,
    /// In order. `None` is an exchange that was handed over before its framing ended.
    waiting: VecDeque<Option<Exchange>>,
    /// Whether the first in `waiting` has had its response head, or has lost it.
    answering: bool,
    /// Whether a whole request may have been lost since the last head.
    request_lost: bool,
    /// Why the rest of the connection is not decoded.
    pub undecodable: Option<&'static str>,
}

/// What a conversation produces.
#[derive(Default)]
pub struct Output {
    pub finished: Vec<Exchange>,
    /// When each new request began.
    pub started: Vec<BootTime>,
    /// Losses and malformed messages that belong to no exchange.
    pub strays: u64,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.finished.is_empty() && self.started.is_empty() && self.strays == 0
    }
}

/// Where in a connection some bytes were.
#[derive(Clone, Copy)]
pub struct Place {
    pub direction: Direction,
    pub offset: u64,
    pub time: BootTime,
}

impl Conversation {
    pub fn held(&self) -> usize {
        let exchanges = self.waiting.iter().flatten().map(Exchange::held);
        exchanges.chain(self.framers.iter().map(Framer::held)).sum()
    }

    pub fn handle(&mut self, place: Place, run: Run, limits: &Limits, output: &mut Output) {
        match run {
            _ if self.undecodable.is_some() => {}
            Run::Bytes(bytes) if place.offset == 0 && bytes.starts_with(HTTP2_PREFACE) => {
                self.undecodable =
                    Some("it speaks HTTP/2, which is not decoded; have the client use HTTP/1.1");
            }
            Run::Bytes(bytes) => self.read(place, bytes, limits, output),
            Run::Missing(count) => self.lose(place, count, output),
        }
    }

    /// Ends every exchange, as the connection or the recording has ended.
    pub fn close(&mut self, reason: Incomplete, output: &mut Output) {
        let until_close =
            self.requests.is_some_and(|way| self.framers[way.opposite() as usize].ends_at_close());
        if until_close && reason == Incomplete::CutShort {
            self.finish_first(None, output);
        }
        while !self.waiting.is_empty() {
            self.finish_first(Some(reason), output);
        }
        self.framers.iter_mut().for_each(Framer::lose_place);
    }

    fn read(&mut self, place: Place, bytes: &[u8], limits: &Limits, output: &mut Output) {
        let way = place.direction;
        let may_resume = self.answering && !self.request_lost && self.requests != Some(way);
        if !self.framers[way as usize].find_place(bytes, may_resume) {
            if let Some(exchange) = self.current(way) {
                exchange.touch(place.time);
            }
            return;
        }
        let mut rest = bytes;
        while self.undecodable.is_none() {
            let here = Place { offset: place.offset + (bytes.len() - rest.len()) as u64, ..place };
            let Some(piece) = self.framers[way as usize].next(&mut rest, here, limits.head_bytes)
            else {
                break;
            };
            let is_request = self.requests == Some(way);
            match piece {
                Piece::Head(head, began) => self.begin(*head, began, place.time, limits, output),
                Piece::Body(data) => match self.current(way) {
                    Some(exchange) if is_request => exchange.request_body(data, place.time),
                    Some(exchange) => exchange.response_body(data, place.time),
                    None => {}
                },
                Piece::End => self.end_message(way, place.time, output),
                Piece::Broken(reason) => self.break_off(way, reason, output),
            }
        }
        // A client may act on a stream's last event, and never read the framing after it.
        if let Some(first) = self.waiting.front_mut()
            && let Some(exchange) = first.take_if(|exchange| exchange.has_final_event())
        {
            output.finished.push(exchange.finish(None));
        }
    }

    /// The exchange that bytes in this direction belong to.
    fn current(&mut self, way: Direction) -> Option<&mut Exchange> {
        if self.requests == Some(way) {
            self.waiting.back_mut()?.as_mut().filter(|exchange| exchange.is_requesting())
        } else {
            self.waiting.front_mut().filter(|_| self.answering)?.as_mut()
        }
    }

    fn begin(
        &mut self,
        head: Head,
        began: Place,
        now: BootTime,
        limits: &Limits,
        output: &mut Output,
    ) {
        let way = began.direction;
        let is_request = matches!(head.start, Start::Request { .. });
        let requests = if is_request { way } else { way.opposite() };
        if *self.requests.get_or_insert(requests) != requests {
            return self.break_off(way, Incomplete::Malformed, output);
        }
        let response_is_lost = self.framers[requests.opposite() as usize].is_lost();
        if self.answering && (!is_request || response_is_lost) {
            self.finish_first(Some(Incomplete::BytesLost), output);
        }
        let side = if requests == Direction::Out { Side::Client } else { Side::Server };
        let request_lost = std::mem::take(&mut self.request_lost);

        let framing = match head.start {
            Start::Request { .. } => {
                if self.waiting.len() >= MAX_WAITING {
                    self.close(Incomplete::Evicted, output);
                }
                let framing = Framing::of(&head).unwrap_or(Framing::Length(0));
                output.started.push(began.time);
                self.waiting.push_back(Some(Exchange::new(side, began, Some(head), *limits)));
                framing
            }
            Start::Response { status: 100 | 102..=199 } => return,
            Start::Response { status } => {
                if self.waiting.is_empty() {
                    let mut alone = Exchange::new(side, began, None, *limits);
                    if request_lost {
                        alone.mark(Incomplete::BytesLost);
                    }
                    self.waiting.push_back(Some(alone));
                }
                self.answering = true;
                let Some(exchange) = self.current(way) else { return };
                let tunnel = exchange.method() == Some("CONNECT") && (200..300).contains(&status);
                let empty = tunnel
                    || exchange.method() == Some("HEAD")
                    || matches!(status, 101 | 204 | 304);
                let framing = Framing::of(&head).unwrap_or(Framing::UntilClose);
                exchange.response_head(head, now);
                if status == 101 {
                    self.finish_first(None, output);
                    self.undecodable =
                        Some("it switched to WebSocket or another protocol that is not decoded");
                }
                if empty { Framing::Length(0) } else { framing }
            }
        };
        self.framers[way as usize].start_body(framing);
    }

    fn end_message(&mut self, way: Direction, time: BootTime, output: &mut Output) {
        let is_request = self.requests == Some(way);
        match self.current(way) {
            Some(exchange) if is_request => exchange.end_request(time),
            Some(exchange) => exchange.touch(time),
            None => {}
        }
        if !is_request && self.answering {
            self.finish_first(None, output);
        }
    }

    fn lose(&mut self, place: Place, count: u64, output: &mut Output) {
        let way = place.direction;
        if !self.framers[way as usize].skip(count) {
            return self.break_off(way, Incomplete::BytesLost, output);
        }
        let is_request = self.requests == Some(way);
        if let Some(exchange) = self.current(way) {
            exchange.damage(is_request, Incomplete::BytesLost);
        }
        if self.framers[way as usize].take_end() {
            self.end_message(way, BootTime::default(), output);
        }
    }

    /// The framing of one direction is no longer known.
    fn break_off(&mut self, way: Direction, reason: Incomplete, output: &mut Output) {
        self.framers[way as usize].lose_place();
        let is_request = self.requests == Some(way);
        if self.requests == Some(way.opposite()) {
            self.answering = !self.waiting.is_empty();
        } else {
            self.request_lost = reason == Incomplete::BytesLost;
        }
        if let Some(exchange) = self.current(way) {
            exchange.damage(is_request, reason);
        } else if self.requests.is_some() || reason != Incomplete::Malformed {
            // Bytes that are not HTTP at all, on a connection that never was, are no loss.
            output.strays += 1;
        }
    }

    fn finish_first(&mut self, cut: Option<Incomplete>, output: &mut Output) {
        self.answering = false;
        output
            .finished
            .extend(self.waiting.pop_front().flatten().map(|exchange| exchange.finish(cut)));
    }
}
