//! HTTP/2 on one connection, seen from its start or joined at any frame.
//!
//! Streams pair requests with responses, so a gap harms only the exchanges that were open across
//! it. What it leaves unknown of the header tables stays unknown, and is never guessed.

mod frames;
mod hpack;

use std::{collections::BTreeMap, ops::RangeInclusive};

use pathprobe_model::{Direction, Incomplete, Skip};

use self::frames::*;
pub use self::hpack::Hpack;
use crate::{
    Limits,
    conversation::{BULK_BYTES, Output, Place},
    exchange::{Exchange, Part},
    http::Head,
};

const ERRORS: [&str; 14] = [
    "NO_ERROR",
    "PROTOCOL_ERROR",
    "INTERNAL_ERROR",
    "FLOW_CONTROL_ERROR",
    "SETTINGS_TIMEOUT",
    "STREAM_CLOSED",
    "FRAME_SIZE_ERROR",
    "REFUSED_STREAM",
    "CANCEL",
    "COMPRESSION_ERROR",
    "CONNECT_ERROR",
    "ENHANCE_YOUR_CALM",
    "INADEQUATE_SECURITY",
    "HTTP_1_1_REQUIRED",
];

#[derive(Default)]
pub struct Http2 {
    ways: [Way; 2],
    requests: Option<Direction>,
    open: BTreeMap<u32, Exchange>,
    /// The sum of what they hold.
    held: usize,
    /// Every request with such an id was seen, so one that is not open is over.
    seen: Option<RangeInclusive<u32>>,
    /// The last stream whose body came with no head.
    last_stray: u32,
}

#[derive(Default)]
struct Way {
    frames: Frames,
    table: Hpack,
    block: Option<Block>,
    /// The stream whose body the kernel has been told to keep, and that body's length.
    skipping: Option<(u32, u64)>,
    has_begun: bool,
}

/// A header block that may go on in further frames.
struct Block {
    first: Header,
    began: Place,
    bytes: Result<Vec<u8>, Incomplete>,
}

/// Whether a connection is HTTP/2, by bytes that begin a write. `None` if they are too few to say.
pub fn recognise(bytes: &[u8], is_first: bool) -> Option<bool> {
    match bytes.first_chunk() {
        Some(PREFACE) => Some(true),
        Some(header) if is_first && Header::parse(header).kind == SETTINGS => {
            Some(Header::parse(header).is_likely())
        }
        Some(_) => Some(are_frames(bytes)),
        None if is_first && (PREFACE.starts_with(bytes) || bytes.starts_with(&[0])) => None,
        None => Some(false),
    }
}

impl Http2 {
    /// The request that asked for the upgrade is answered as stream 1.
    pub fn upgraded(first: Box<Exchange>) -> Http2 {
        let mut http = Http2 {
            requests: Some(first.asker),
            seen: Some(1..=1),
            held: first.held(),
            ..Http2::default()
        };
        http.ways.iter_mut().for_each(|way| way.frames.is_placed = true);
        http.open.insert(1, *first);
        http
    }

    pub fn held(&self) -> usize {
        let block = |way: &Way| {
            way.block.as_ref().and_then(|block| block.bytes.as_ref().ok()).map_or(0, Vec::len)
        };
        self.held
            + self
                .ways
                .iter()
                .map(|way| way.frames.held() + way.table.held() + block(way))
                .sum::<usize>()
    }

    pub fn close(&mut self, reason: Incomplete, output: &mut Output) {
        while let Some((&stream, _)) = self.open.first_key_value() {
            self.finish(stream, Some(reason), output);
        }
        self.ways = Default::default();
    }

    pub fn read(&mut self, place: Place, bytes: &[u8], limits: &Limits, output: &mut Output) {
        let way = place.direction as usize;
        let Some(mut rest) = self.find_place(place, bytes) else { return };
        loop {
            let here = place.after(bytes.len() - rest.len());
            match self.ways[way].frames.next(&mut rest, here, limits.head_bytes) {
                Some(Piece::Data(header, data)) => self.data(header.stream, here, data, output),
                Some(Piece::Frame(header, began, payload)) => {
                    self.frame(header, began, here, payload, limits, output)
                }
                None => return,
            }
        }
    }

    pub fn lose(&mut self, place: Place, count: u64, output: &mut Output) {
        let direction = place.direction;
        let way = &mut self.ways[direction as usize];
        let (skipping, within) = (way.skipping.map(|(stream, _)| stream), way.frames.skip(count));
        if within.is_none() {
            way.frames.lose_place();
            way.block = None;
            // A skipped body is alone on its connection, and ends after what was skipped.
            if skipping.is_none() || self.open.len() > 1 {
                way.table = Hpack::default();
                output.strays += u64::from(self.open.is_empty());
                self.seen.take_if(|_| self.requests == Some(direction));
            }
        }
        let is_touched = |stream: &u32| within.is_none_or(|header| header.stream == *stream);
        for stream in self.open.keys().copied().filter(is_touched).collect::<Vec<_>>() {
            self.with(stream, |exchange| match exchange.part(direction) {
                part if skipping == Some(stream) => {
                    exchange.pass_over(part, exchange.wire_bytes(part) + count)
                }
                Part::Request if !exchange.is_requesting() => {}
                part => exchange.damage(part, Incomplete::BytesLost),
            });
        }
    }

    /// Frames of other streams would be skipped too, so this is only for a body that is alone. It
    /// stops short of the body's end, which leaves room to find the frames again.
    pub fn skip(&mut self, direction: Direction, offset: u64, opposite: u64) -> Option<Skip> {
        let (&stream, exchange) = self.open.first_key_value().filter(|_| self.open.len() == 1)?;
        let part = exchange.part(direction);
        let head = if part == Part::Request { &exchange.request } else { &exchange.response };
        let len = head.as_ref().filter(|_| exchange.is_unwanted(part))?.content_length()?;
        let left = len.checked_sub(exchange.wire_bytes(part))?.checked_sub(BULK_BYTES)?;
        self.ways[direction as usize].skipping = Some((stream, len));
        let until = offset.saturating_add(left) / BULK_BYTES * BULK_BYTES;
        Some(Skip { until, opposite, multiplexed: true, chunked: false })
    }

    /// The bytes of a write from where frames are known to be.
    fn find_place<'a>(&mut self, place: Place, write: &'a [u8]) -> Option<&'a [u8]> {
        let way = &mut self.ways[place.direction as usize];
        let is_first = !std::mem::replace(&mut way.has_begun, true);
        if way.frames.is_placed {
            return Some(write);
        }
        // A connection joined late starts at offset 0 too, but has no preface or settings.
        let opens =
            write.starts_with(PREFACE) || (is_first && recognise(write, true) != Some(false));
        let is_of_open_stream = write
            .first_chunk()
            .map(Header::parse)
            .is_some_and(|header| header.is_likely() && self.open.contains_key(&header.stream));
        let skipping = way.skipping.map(|(stream, _)| stream);
        let start = match skipping {
            Some(_) if let Some(start) = way.frames.find_full_frame(write) => Some(start),
            _ => (opens || is_of_open_stream || are_frames(write)).then_some(0),
        };
        way.frames.is_placed = start.is_some();
        let passed = start.unwrap_or(write.len()) as u64;
        if let Some(stream) = skipping {
            self.with(stream, |exchange| {
                let part = exchange.part(place.direction);
                exchange.pass_over(part, exchange.wire_bytes(part) + passed);
                exchange.touch(place.time);
            });
        }
        write.get(start?..)
    }

    fn data(&mut self, stream: u32, place: Place, data: &[u8], output: &mut Output) {
        let has_ended = self.with(stream, |exchange| {
            exchange.body(place, data, output);
            exchange.has_final_event()
        });
        match has_ended {
            Some(true) => self.finish(stream, None, output),
            None if !self.was_seen(stream) && self.last_stray != stream => {
                self.last_stray = stream;
                output.strays += 1;
            }
            _ => {}
        }
    }

    fn frame(
        &mut self,
        header: Header,
        began: Place,
        now: Place,
        payload: Option<Vec<u8>>,
        limits: &Limits,
        output: &mut Output,
    ) {
        let word =
            |at: usize| Some(u32::from_be_bytes(*payload.as_ref()?.get(at..)?.first_chunk()?));
        let from_client = self.requests == Some(now.direction);
        let way = &mut self.ways[now.direction as usize];
        match header.kind {
            DATA if header.flags & END_STREAM != 0 => self.end_message(header.stream, now, output),
            HEADERS | PUSH_PROMISE | CONTINUATION => {
                let earlier = way.block.take().filter(|_| header.kind == CONTINUATION);
                let unknown_start = if header.kind == CONTINUATION {
                    Err(Incomplete::BytesLost)
                } else {
                    Ok(Vec::new())
                };
                let mut block =
                    earlier.unwrap_or(Block { first: header, began, bytes: unknown_start });
                block.bytes = block.bytes.and_then(|mut bytes| {
                    let payload =
                        payload.filter(|more| bytes.len() + more.len() <= limits.head_bytes);
                    let payload = payload.ok_or(Incomplete::TooLarge)?;
                    bytes
                        .extend_from_slice(header.fragment(&payload).ok_or(Incomplete::Malformed)?);
                    Ok(bytes)
                });
                if header.flags & END_HEADERS == 0 {
                    way.block = Some(block);
                } else {
                    self.headers(block, now, limits, output);
                }
            }
            RST_STREAM if from_client => {
                self.break_off(header.stream, now, Incomplete::Cancelled, None, output)
            }
            RST_STREAM => self.break_off(header.stream, now, Incomplete::CutShort, word(0), output),
            GOAWAY if !from_client && let Some(last) = word(0) => {
                let refused: Vec<u32> =
                    self.open.keys().copied().filter(|&stream| stream > last).collect();
                refused.into_iter().for_each(|stream| {
                    self.break_off(stream, now, Incomplete::CutShort, word(4), output)
                });
            }
            _ => {}
        }
    }

    fn headers(
        &mut self,
        Block { first, began, bytes }: Block,
        now: Place,
        limits: &Limits,
        output: &mut Output,
    ) {
        let (stream, direction) = (first.stream, now.direction);
        let table = &mut self.ways[direction as usize].table;
        if bytes.is_err() {
            *table = Hpack::default();
        }
        let decoded = bytes.and_then(|bytes| table.decode(&bytes, limits.head_bytes));
        if first.kind != HEADERS || stream.is_multiple_of(2) {
            return;
        }
        let problem = decoded.as_ref().err().copied();
        let fields = decoded.unwrap_or(vec![None]);
        let has = |name: &str| fields.iter().flatten().any(|(found, _)| found == name);
        let is_request = [":method", ":scheme", ":path"].into_iter().any(has);
        let shown =
            is_request.then_some(direction).or(has(":status").then_some(direction.opposite()));
        let Some(requests) = self.requests.or(shown) else { return output.strays += 1 };
        self.requests = Some(requests);
        let mut head = Some(Head::of_fields(fields, direction == requests));
        if !self.open.contains_key(&stream) && !self.was_seen(stream) {
            // Trailers that end a stream which we never saw are not a call.
            if shown.is_none() && direction != requests && first.flags & END_STREAM != 0 {
                return;
            }
            let request = head.take_if(|head| head.is_request());
            self.begin(
                Exchange::new(requests, Place { offset: stream.into(), ..began }, request, limits),
                output,
            );
        }
        self.with(stream, |exchange| {
            problem.into_iter().for_each(|reason| exchange.mark(reason));
            match head.filter(|head| !head.is_request() && !matches!(head.status(), Some(100..200)))
            {
                Some(head) if exchange.response.is_none() => exchange.response_head(head, now.time),
                Some(trailers) => exchange.response_trailers(trailers),
                None => {}
            }
        });
        if self.open.len() > limits.streams {
            self.finish(stream, Some(Incomplete::TooManyStreams), output);
        } else if first.flags & END_STREAM != 0 {
            self.end_message(stream, now, output);
        }
    }

    fn begin(&mut self, mut exchange: Exchange, output: &mut Output) {
        let stream = exchange.began.offset as u32;
        if exchange.request.is_some() {
            output.started.push(exchange.began.time);
            self.seen = Some(self.seen.as_ref().map_or(stream, |seen| *seen.start())..=stream);
        }
        // Where several are open, all but the first have been marked as they began.
        if let Some(mut first) = self.open.first_entry() {
            (first.get_mut().shared, exchange.shared) = (true, true);
        }
        self.held += exchange.held();
        self.open.insert(stream, exchange);
    }

    fn end_message(&mut self, stream: u32, place: Place, output: &mut Output) {
        let skipped =
            self.ways[place.direction as usize].skipping.take_if(|(skipped, _)| *skipped == stream);
        let part = self.with(stream, |exchange| {
            let part = exchange.part(place.direction);
            skipped.into_iter().for_each(|(_, len)| exchange.pass_over(part, len));
            match part {
                Part::Request => exchange.end_request(place, output),
                Part::Response => exchange.touch(place.time),
            }
            part
        });
        if part == Some(Part::Response) {
            self.finish(stream, None, output);
        }
    }

    fn break_off(
        &mut self,
        stream: u32,
        now: Place,
        reason: Incomplete,
        code: Option<u32>,
        output: &mut Output,
    ) {
        self.with(stream, |exchange| {
            exchange.touch(now.time);
            let name = |code: u32| {
                ERRORS.get(code as usize).map_or(code.to_string(), |&name| name.to_owned())
            };
            exchange.broken_off =
                code.map(|code| format!("the server ended the stream with {}", name(code)));
        });
        self.finish(stream, Some(reason), output);
    }

    fn finish(&mut self, stream: u32, cut: Option<Incomplete>, output: &mut Output) {
        for way in &mut self.ways {
            way.skipping.take_if(|(skipped, _)| *skipped == stream);
        }
        if let Some(exchange) = self.open.remove(&stream) {
            self.held -= exchange.held();
            self.last_stray = stream;
            exchange.finish(cut, output);
        }
    }

    fn was_seen(&self, stream: u32) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.contains(&stream))
    }

    /// Acts on an open exchange, and keeps the count of what it holds.
    fn with<T>(&mut self, stream: u32, act: impl FnOnce(&mut Exchange) -> T) -> Option<T> {
        let exchange = self.open.get_mut(&stream)?;
        self.held -= exchange.held();
        let result = act(exchange);
        self.held += exchange.held();
        Some(result)
    }
}
