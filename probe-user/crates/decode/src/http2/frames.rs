//! Splits one direction of an HTTP/2 connection into frames, and finds its place again after a gap.

use crate::conversation::Place;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const GOAWAY: u8 = 7;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

pub const HEADER_LEN: usize = 9;
/// The client's preface is passed over as if it were a frame with this header.
pub const PREFACE: &[u8; HEADER_LEN] = b"PRI * HTT";
const PREFACE_REST: usize = 15;
/// No sender's frames are larger, though the protocol allows it.
const MAX_LIKELY_LEN: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub len: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

pub enum Piece<'a> {
    /// Some of a DATA frame, without its padding.
    Data(Header, &'a [u8]),
    /// A whole frame and where it began. Its payload is empty for DATA, and `None` if too large.
    Frame(Header, Place, Option<Vec<u8>>),
}

#[derive(Default)]
pub struct Frames {
    /// Whether the next byte is known to be where `state` says.
    pub is_placed: bool,
    state: State,
    /// A header, or the payload of a frame other than DATA, so far.
    partial: Vec<u8>,
    began: Option<Place>,
    /// The longest DATA frame so far.
    fullest: Option<Header>,
}

#[derive(Default)]
enum State {
    #[default]
    Header,
    /// `padding` is `None` while its length is yet to come.
    Payload { header: Header, left: usize, padding: Option<usize> },
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER_LEN]) -> Header {
        let [a, b, c, kind, flags, stream @ ..] = *bytes;
        if bytes == PREFACE {
            return Header { len: PREFACE_REST, kind: u8::MAX, flags: 0, stream: 0 };
        }
        Header {
            len: u32::from_be_bytes([0, a, b, c]) as usize,
            kind,
            flags,
            stream: u32::from_be_bytes(stream),
        }
    }

    /// Whether a real sender could have written it.
    pub fn is_likely(self) -> bool {
        let (is_call, is_connection) =
            (self.stream % 2 == 1 && self.stream < 1 << 31, self.stream == 0);
        let (flags, fits) = match self.kind {
            DATA => (END_STREAM | PADDED, is_call),
            HEADERS => (END_STREAM | END_HEADERS | PADDED | PRIORITY, is_call && self.len > 0),
            2 => (0, is_call && self.len == 5),
            RST_STREAM => (0, is_call && self.len == 4),
            SETTINGS => (1, is_connection && self.len.is_multiple_of(6)),
            6 => (1, is_connection && self.len == 8),
            GOAWAY => (0, is_connection && self.len >= 8),
            8 => (0, (is_call || is_connection) && self.len == 4),
            CONTINUATION => (END_HEADERS, is_call),
            _ => return false,
        };
        fits && self.flags & !flags == 0 && self.len <= MAX_LIKELY_LEN
    }

    /// The part of a payload that belongs to a header block.
    pub fn fragment(self, mut payload: &[u8]) -> Option<&[u8]> {
        if self.kind != CONTINUATION && self.flags & PADDED != 0 {
            let padding = *payload.split_off_first()?;
            payload = payload.get(..payload.len().checked_sub(padding.into())?)?;
        }
        match self.kind {
            HEADERS if self.flags & PRIORITY != 0 => payload.get(5..),
            PUSH_PROMISE => payload.get(4..),
            _ => Some(payload),
        }
    }
}

/// Whether `write` is likely frames from its first byte: whole ones, or at least two that chain.
pub fn are_frames(mut write: &[u8]) -> bool {
    let mut count = 0;
    while let Some((header, rest)) = write.split_first_chunk() {
        let header = Header::parse(header);
        if !header.is_likely() {
            return false;
        }
        count += 1;
        let Some(next) = rest.get(header.len..) else { return count > 1 };
        write = next;
    }
    count > usize::from(!write.is_empty())
}

impl Frames {
    pub fn held(&self) -> usize {
        self.partial.len()
    }

    pub fn lose_place(&mut self) {
        *self = Frames { fullest: self.fullest, ..Frames::default() };
    }

    /// Where in `write` a frame of a body starts that is just like the longest so far.
    pub fn find_full_frame(&self, write: &[u8]) -> Option<usize> {
        let Header { len, stream, .. } = self.fullest?;
        let header = [&(len as u32).to_be_bytes()[1..], &[DATA, 0], &stream.to_be_bytes()].concat();
        memchr::memmem::find(write, &header)
    }

    /// Passes over lost bytes, if they are all in one DATA frame, and returns its header.
    pub fn skip(&mut self, count: u64) -> Option<Header> {
        match &mut self.state {
            State::Payload { header, left, padding: Some(_) }
                if header.kind == DATA && count <= *left as u64 =>
            {
                *left -= count as usize;
                Some(*header)
            }
            _ => None,
        }
    }

    /// Takes the next piece from `input`, whose first byte is at `place`.
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        place: Place,
        limit: usize,
    ) -> Option<Piece<'a>> {
        loop {
            let State::Payload { header, left, padding } = &mut self.state else {
                self.header(input, place)?;
                continue;
            };
            let header = *header;
            if *left == 0 {
                self.state = State::Header;
                let payload = Some(std::mem::take(&mut self.partial));
                let payload = payload.filter(|_| header.kind == DATA || header.len <= limit);
                return Some(Piece::Frame(header, self.began.take()?, payload));
            }
            let Some(padding) = *padding else {
                (*padding, *left) = (Some((*input.split_off_first()?).into()), *left - 1);
                continue;
            };
            let some = input.split_off(..input.len().min(*left)).filter(|some| !some.is_empty())?;
            let data = &some[..some.len().min(left.saturating_sub(padding))];
            *left -= some.len();
            if header.kind == DATA {
                return Some(Piece::Data(header, data));
            } else if header.len <= limit {
                self.partial.extend_from_slice(some);
            }
        }
    }

    fn header(&mut self, input: &mut &[u8], place: Place) -> Option<()> {
        let some = input
            .split_off(..input.len().min(HEADER_LEN - self.partial.len()))
            .filter(|some| !some.is_empty())?;
        self.began.get_or_insert(place);
        self.partial.extend_from_slice(some);
        let mut header = Header::parse(self.partial.first_chunk()?);
        header.stream &= u32::MAX >> 1;
        self.partial.clear();
        let is_as_full =
            |fullest: Header| fullest.stream == header.stream && fullest.len > header.len;
        if header.kind == DATA && !self.fullest.is_some_and(is_as_full) {
            self.fullest = Some(header);
        }
        let padding = (header.kind != DATA || header.flags & PADDED == 0).then_some(0);
        self.state = State::Payload { header, left: header.len, padding };
        Some(())
    }
}
