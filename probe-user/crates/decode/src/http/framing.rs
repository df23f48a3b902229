//! Splits one direction of an HTTP/1.x connection into heads and bodies.

use bytes::BytesMut;
use pathprobe_model::Incomplete;

use super::{Head, head};
use crate::conversation::Place;

/// A chunk's size with its extensions, or one trailer.
const MAX_LINE: usize = 8192;

pub enum Piece<'a> {
    /// With the place of its first byte. Call [`Framer::start_body`] if a body can follow.
    Head(Box<Head>, Place),
    Body(&'a [u8]),
    End,
    Broken(Incomplete),
}

#[derive(Clone, Copy)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

#[derive(Default)]
pub struct Framer {
    state: State,
    /// A head or a line that has not ended yet.
    partial: BytesMut,
    head_began: Option<Place>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Head,
    Length(u64),
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers,
    UntilClose,
    Lost {
        chunked: bool,
    },
}

impl Framing {
    /// `None` if the head does not say.
    pub fn of(head: &Head) -> Option<Framing> {
        if head
            .header("transfer-encoding")
            .is_some_and(|value| value.to_ascii_lowercase().contains("chunked"))
        {
            return Some(Framing::Chunked);
        }
        head.content_length().map(Framing::Length)
    }
}

impl Framer {
    pub fn held(&self) -> usize {
        self.partial.len()
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.state, State::Lost { .. })
    }

    pub fn ends_at_close(&self) -> bool {
        self.state == State::UntilClose
    }

    /// How the rest of the body is framed, if one is being read.
    pub fn rest_of_body(&self) -> Option<Framing> {
        match self.state {
            State::Length(left) => Some(Framing::Length(left)),
            State::ChunkSize
            | State::ChunkData(_)
            | State::ChunkEnd
            | State::Lost { chunked: true } => Some(Framing::Chunked),
            State::UntilClose => Some(Framing::UntilClose),
            _ => None,
        }
    }

    pub fn start_body(&mut self, framing: Framing) {
        self.state = match framing {
            Framing::Length(len) => State::Length(len),
            Framing::Chunked => State::ChunkSize,
            Framing::UntilClose => State::UntilClose,
        };
    }

    /// Passes over lost bytes. False if they reach beyond what the framing has announced.
    pub fn skip(&mut self, count: u64) -> bool {
        match &mut self.state {
            State::Length(left) | State::ChunkData(left) if count <= *left => *left -= count,
            State::UntilClose => {}
            _ => return false,
        }
        true
    }

    /// Whether the body has just ended.
    pub fn take_end(&mut self) -> bool {
        let ended = self.state == State::Length(0);
        if ended {
            self.state = State::Head;
        }
        ended
    }

    pub fn lose_place(&mut self) {
        use State::*;
        let chunked =
            matches!(self.state, ChunkSize | ChunkData(_) | ChunkEnd | Lost { chunked: true });
        *self = Framer { state: Lost { chunked }, ..Framer::default() };
    }

    /// Whether `write` can be framed. After a loss, a write that starts with a head can, and so can
    /// one that is whole chunks, if the caller knows that the same body may be going on.
    pub fn find_place(&mut self, write: &[u8], may_resume: bool) -> bool {
        if let State::Lost { chunked } = self.state {
            if head::starts(write) {
                self.state = State::Head;
            } else if chunked && may_resume && starts_with_chunk(write) {
                self.state = State::ChunkSize;
            }
        }
        !self.is_lost()
    }

    /// Takes the next piece from `input`, whose first byte is at `place`.
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        place: Place,
        max_head: usize,
    ) -> Option<Piece<'a>> {
        loop {
            if self.take_end() {
                return Some(Piece::End);
            }
            if input.is_empty() {
                return None;
            }
            match &mut self.state {
                State::Lost { .. } => return None,
                State::Head => return self.head(input, place, max_head),
                State::UntilClose => return Some(Piece::Body(std::mem::take(input))),
                State::ChunkData(0) => self.state = State::ChunkEnd,
                State::Length(left) | State::ChunkData(left) => {
                    let body = input.split_off(..(*left).min(input.len() as u64) as usize)?;
                    *left -= body.len() as u64;
                    return Some(Piece::Body(body));
                }
                State::ChunkSize | State::ChunkEnd | State::Trailers => {
                    if self.line(input).is_none() {
                        return Some(Piece::Broken(Incomplete::Malformed));
                    }
                }
            }
        }
    }

    fn head<'a>(
        &mut self,
        input: &mut &'a [u8],
        place: Place,
        max_head: usize,
    ) -> Option<Piece<'a>> {
        if self.partial.is_empty() {
            // Some clients send a blank line after a body.
            let blank = input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            *input = input.get(blank..).filter(|rest| !rest.is_empty())?;
            self.head_began = Some(Place { offset: place.offset + blank as u64, ..place });
        }
        let before = self.partial.len();
        // The body that follows may be large, so only what can be head is copied.
        let end = [&b"\n\r\n"[..], b"\n\n"].map(|end| {
            let window = &input[..input.len().min(max_head)];
            memchr::memmem::find(window, end).map_or(window.len(), |at| at + end.len())
        });
        self.partial.extend_from_slice(&input[..end[0].min(end[1])]);
        match Head::parse(&self.partial) {
            Ok(Some((head, len))) => {
                *input = &input[len - before..];
                self.partial = BytesMut::new();
                Some(Piece::Head(Box::new(head), self.head_began?))
            }
            Ok(None) if self.partial.len() < max_head => {
                *input = &input[self.partial.len() - before..];
                None
            }
            Ok(None) => Some(Piece::Broken(Incomplete::TooLarge)),
            Err(reason) => Some(Piece::Broken(reason)),
        }
    }

    /// Reads one line of chunked framing, or keeps the start of one. `None` if it is malformed.
    fn line(&mut self, input: &mut &[u8]) -> Option<()> {
        let Some(end) = input.iter().take(MAX_LINE).position(|&byte| byte == b'\n') else {
            (self.partial.len() + input.len() < MAX_LINE).then_some(())?;
            self.partial.extend_from_slice(std::mem::take(input));
            return Some(());
        };
        let mut line = input.split_off(..=end)?;
        if !self.partial.is_empty() {
            self.partial.extend_from_slice(line);
            line = &self.partial;
        }
        self.state = match (self.state, line.trim_ascii()) {
            (State::ChunkSize, line) => match chunk_size(line)? {
                0 => State::Trailers,
                size => State::ChunkData(size),
            },
            (State::ChunkEnd, []) => State::ChunkSize,
            (State::Trailers, []) => State::Length(0),
            (State::Trailers, _) => State::Trailers,
            _ => return None,
        };
        self.partial.clear();
        Some(())
    }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|&byte| byte == b';').next()?.trim_ascii();
    (1..=15).contains(&digits.len()).then_some(())?;
    digits
        .iter()
        .try_fold(0, |size, &digit| Some(size << 4 | u64::from(char::from(digit).to_digit(16)?)))
}

/// Whether `write` starts with a size line, and has a line end where that size says.
fn starts_with_chunk(write: &[u8]) -> bool {
    let after_data = || {
        let line_end = write.iter().take(18).position(|&byte| byte == b'\n')?;
        write.get(line_end + 1 + usize::try_from(chunk_size(&write[..line_end])?).ok()?..)
    };
    after_data().is_some_and(|rest| rest.starts_with(b"\r\n"))
}
