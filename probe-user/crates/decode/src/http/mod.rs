//! HTTP/1.x on one connection: frames both directions, and pairs each response with its request.
//!
//! After lost bytes nothing is paired by guesswork. An exchange whose response lost its framing is
//! closed at the next head, and a response whose request was lost stands alone.

mod framing;
mod head;

use std::collections::VecDeque;

use pathprobe_model::{BootTime, Direction, Incomplete, Skip};

use self::framing::{Framer, Framing, Piece};
pub use self::head::Head;
use crate::{
    Limits,
    conversation::{BULK_BYTES, Output, Place},
    exchange::{Exchange, Part},
};

/// Pipelined requests that may await their responses.
const MAX_WAITING: usize = 256;
const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

#[derive(Default)]
pub struct Http1 {
    framers: [Framer; 2],
    /// Known from the first head.
    requests: Option<Direction>,
    /// In order. `None` is an exchange that was handed over before its framing ended.
    waiting: VecDeque<Option<Box<Exchange>>>,
    /// Whether the first in `waiting` has had its response head, or has lost it.
    answering: bool,
    /// Why a whole request may have been passed over since the last head.
    request_lost: Option<Incomplete>,
    /// Whether the kernel has been told to keep each direction's present body.
    skipping: [bool; 2],
    upgrade: Option<Upgrade>,
}

/// What the rest of the connection is, with the exchange that asked for it.
pub enum Upgrade {
    WebSocket(Box<Exchange>),
    Http2(Box<Exchange>),
}

impl Http1 {
    pub fn held(&self) -> usize {
        let exchanges = self.waiting.iter().flatten().map(|exchange| exchange.held());
        exchanges.chain(self.framers.iter().map(Framer::held)).sum()
    }

    /// Whether it may yet turn out to be something else.
    pub fn is_unproven(&self) -> bool {
        self.requests.is_none()
    }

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

    /// If the connection changes its protocol, returns how many of `bytes` came before that.
    pub fn read(
        &mut self,
        place: Place,
        bytes: &[u8],
        limits: &Limits,
        output: &mut Output,
    ) -> Option<(Upgrade, usize)> {
        let way = place.direction;
        if self.is_passing_over(way) {
            self.pass_over(place, bytes.len() as u64);
            if bytes.ends_with(LAST_CHUNK) || LAST_CHUNK[2..] == *bytes {
                self.end_message(place, output);
            }
            return None;
        }
        let may_resume =
            self.answering && self.request_lost.is_none() && self.requests != Some(way);
        if !self.framers[way as usize].find_place(bytes, may_resume) {
            self.current(way)?.touch(place.time);
            return None;
        }
        let mut rest = bytes;
        loop {
            let here = place.after(bytes.len() - rest.len());
            if let Some(upgrade) = self.upgrade.take() {
                return Some((upgrade, bytes.len() - rest.len()));
            }
            match self.framers[way as usize].next(&mut rest, here, limits.head_bytes) {
                Some(Piece::Head(head, began)) => {
                    self.begin(*head, began, place.time, limits, output)
                }
                Some(Piece::Body(data)) => self
                    .current(way)
                    .into_iter()
                    .for_each(|exchange| exchange.body(here, data, output)),
                Some(Piece::End) => self.end_message(here, output),
                Some(Piece::Broken(reason)) => self.break_off(way, reason, output),
                None => break,
            }
        }
        self.waiting
            .front_mut()?
            .take_if(|exchange| exchange.has_final_event())?
            .finish(None, output);
        None
    }

    pub fn lose(&mut self, place: Place, count: u64, output: &mut Output) {
        let way = place.direction;
        let is_framed = self.framers[way as usize].skip(count);
        if self.skipping[way as usize] {
            self.pass_over(place, count);
            if !is_framed {
                self.framers[way as usize].lose_place();
            }
        } else if !is_framed {
            return self.break_off(way, Incomplete::BytesLost, output);
        } else if let Some(exchange) = self.current(way) {
            exchange.damage(exchange.part(way), Incomplete::BytesLost);
        }
        if self.framers[way as usize].take_end() {
            self.end_message(Place { time: BootTime::default(), ..place }, output);
        }
    }

    pub fn skip(&mut self, way: Direction, offset: u64, opposite: u64) -> Option<Skip> {
        let until_spoken_to =
            Skip { until: u64::MAX, opposite, multiplexed: false, chunked: false };
        let skip = if self.is_unproven() {
            Some(until_spoken_to).filter(|_| offset >= BULK_BYTES)?
        } else {
            let rest = self.framers[way as usize].rest_of_body()?;
            let exchange =
                self.current(way).filter(|exchange| exchange.is_unwanted(exchange.part(way)))?;
            let so_far = exchange.wire_bytes(exchange.part(way));
            match rest {
                Framing::Length(left) if so_far.saturating_add(left) >= BULK_BYTES => Skip {
                    until: offset.saturating_add(left),
                    opposite: u64::MAX,
                    ..until_spoken_to
                },
                Framing::Chunked if so_far >= BULK_BYTES => {
                    Skip { chunked: true, ..until_spoken_to }
                }
                Framing::UntilClose if so_far >= BULK_BYTES => until_spoken_to,
                _ => return None,
            }
        };
        self.skipping[way as usize] = true;
        Some(skip)
    }

    /// Whether a chunked body's framing has stayed in the kernel.
    fn is_passing_over(&self, way: Direction) -> bool {
        self.skipping[way as usize] && self.framers[way as usize].is_lost() && !self.is_unproven()
    }

    fn pass_over(&mut self, place: Place, count: u64) {
        if let Some(exchange) = self.current(place.direction) {
            let part = exchange.part(place.direction);
            exchange.pass_over(part, exchange.wire_bytes(part) + count);
            exchange.touch(place.time);
        }
    }

    /// The exchange that bytes in this direction belong to.
    fn current(&mut self, way: Direction) -> Option<&mut Exchange> {
        if self.requests == Some(way) {
            self.waiting.back_mut()?.as_deref_mut().filter(|exchange| exchange.is_requesting())
        } else {
            self.waiting.front_mut().filter(|_| self.answering)?.as_deref_mut()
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
        let requests = if head.is_request() { way } else { way.opposite() };
        // The other side speaks only once it has had the whole of a body that we passed over.
        if self.is_passing_over(way.opposite()) {
            self.end_message(
                Place { direction: way.opposite(), time: BootTime::default(), ..began },
                output,
            );
        }
        if self.is_unproven() {
            self.skipping = [false; 2];
        }
        if *self.requests.get_or_insert(requests) != requests {
            return self.break_off(way, Incomplete::Malformed, output);
        }
        let response_is_lost = self.framers[requests.opposite() as usize].is_lost();
        if self.answering && (!head.is_request() || response_is_lost) {
            self.finish_first(Some(Incomplete::BytesLost), output);
        }
        let request_lost = self.request_lost.take();
        if head.is_request() {
            if self.waiting.len() >= MAX_WAITING {
                self.close(Incomplete::TooManyStreams, output);
            }
            self.framers[way as usize].start_body(Framing::of(&head).unwrap_or(Framing::Length(0)));
            output.started.extend((head.method() != Some("CONNECT")).then_some(began.time));
            let exchange = Exchange::new(requests, began, Some(head), limits);
            self.waiting.push_back(Some(Box::new(exchange)));
        } else if !matches!(head.status(), Some(100 | 102..=199)) {
            if self.waiting.is_empty() {
                let mut alone = Exchange::new(requests, began, None, limits);
                request_lost.into_iter().for_each(|reason| alone.mark(reason));
                self.waiting.push_back(Some(Box::new(alone)));
            }
            self.begin_response(head, way, now, output);
        }
    }

    fn begin_response(&mut self, head: Head, way: Direction, now: BootTime, output: &mut Output) {
        self.answering = true;
        let Some(exchange) = self.current(way) else { return };
        if exchange.method() == Some("CONNECT") && head.may_be_success() {
            output.tunnel_to = exchange.request.as_ref().and_then(Head::host).map(str::to_owned);
            // What goes through the tunnel is a connection of its own.
            return *self = Http1::default();
        }
        let protocol = head
            .header("upgrade")
            .filter(|_| head.status() == Some(101))
            .map(str::to_ascii_lowercase);
        let is_empty =
            exchange.method() == Some("HEAD") || matches!(head.status(), Some(101 | 204 | 304));
        let framing = Framing::of(&head).unwrap_or(Framing::UntilClose);
        // A client that is refused before its body may send that body, or its next request.
        let is_refused_early = exchange.awaits_continue();
        if protocol.as_deref() != Some("h2c") {
            exchange.response_head(head, now);
        }
        if is_refused_early {
            self.framers[way.opposite() as usize].lose_place();
        }
        self.framers[way as usize].start_body(if is_empty { Framing::Length(0) } else { framing });
        let mut asker = || self.waiting.pop_front().flatten();
        match protocol.as_deref() {
            Some("websocket") => self.upgrade = asker().map(Upgrade::WebSocket),
            Some("h2c") => self.upgrade = asker().map(Upgrade::Http2),
            Some(_) => {
                self.finish_first(None, output);
                *self = Http1::default();
            }
            None => {}
        }
    }

    fn end_message(&mut self, place: Place, output: &mut Output) {
        let way = place.direction;
        self.skipping[way as usize] = false;
        match self.current(way) {
            Some(exchange) if exchange.part(way) == Part::Request => {
                exchange.end_request(place, output)
            }
            Some(exchange) => exchange.touch(place.time),
            None => {}
        }
        if self.requests != Some(way) && self.answering {
            self.finish_first(None, output);
        }
    }

    /// The framing of one direction is no longer known.
    fn break_off(&mut self, way: Direction, reason: Incomplete, output: &mut Output) {
        let was_lost = self.framers[way as usize].is_lost();
        self.framers[way as usize].lose_place();
        if self.requests == Some(way.opposite()) {
            self.answering = !self.waiting.is_empty();
        } else {
            self.request_lost = Some(reason).filter(|&reason| reason != Incomplete::Malformed);
        }
        if let Some(exchange) = self.current(way) {
            exchange.damage(exchange.part(way), reason);
        } else if self.requests.is_some() || (reason != Incomplete::Malformed && !was_lost) {
            // Bytes that are not HTTP at all, on a connection that never was, are no loss.
            output.strays += 1;
        }
    }

    fn finish_first(&mut self, cut: Option<Incomplete>, output: &mut Output) {
        (self.answering, self.skipping) = (false, [false; 2]);
        if let Some(exchange) = self.waiting.pop_front().flatten() {
            exchange.finish(cut, output);
        }
    }
}
