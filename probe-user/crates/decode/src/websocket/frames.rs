//! Puts one direction's WebSocket frames together into messages (RFC 6455 and 7692).

use pathprobe_model::Incomplete;

use crate::{
    Limits,
    body::{Decompressor, expand},
    conversation::Place,
};

const FIN: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const MASKED: u8 = 0x80;
const CONTINUATION: u8 = 0;
const CLOSE: u8 = 8;
/// What the sender leaves off each compressed message.
const DEFLATE_TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

pub enum Message {
    /// With where it began.
    Data(Result<Vec<u8>, Incomplete>, Place),
    Close(Option<u16>),
}

#[derive(Default)]
pub struct Frames {
    header: Vec<u8>,
    frame: Option<Frame>,
    /// The data message so far: where it began, whether it is compressed, and its bytes.
    message: Option<(Place, bool, Result<Vec<u8>, Incomplete>)>,
    control: Vec<u8>,
    /// A decoder that keeps its window also reads a sender that does not.
    inflater: Option<Decompressor>,
    /// Nothing marks a frame's start, so once lost it stays lost.
    is_lost: bool,
}

struct Frame {
    first: u8,
    left: u64,
    mask: [u8; 4],
}

impl Frames {
    pub fn held(&self) -> usize {
        let message = self.message.as_ref().and_then(|(.., bytes)| bytes.as_ref().ok());
        message.map_or(0, Vec::len) + self.inflater.as_ref().map_or(0, Decompressor::held)
    }

    /// Passes over lost bytes. It can go on only if they are all in one frame of a plain message.
    pub fn skip(&mut self, count: u64) {
        match (&mut self.frame, &mut self.message) {
            (Some(frame), Some((_, false, bytes)))
                if count <= frame.left && frame.first & CLOSE == 0 =>
            {
                (frame.left, *bytes) = (frame.left - count, Err(Incomplete::BytesLost));
            }
            _ => self.give_up(),
        }
    }

    pub fn give_up(&mut self) {
        *self = Frames { is_lost: true, ..Frames::default() };
    }

    /// Takes the next message from `input`, whose first byte is at `place`.
    pub fn next(&mut self, input: &mut &[u8], place: Place, limits: &Limits) -> Option<Message> {
        while !self.is_lost {
            let Some(frame) = &mut self.frame else {
                self.header.push(*input.split_off_first()?);
                if !self.begin_frame(place) {
                    self.give_up();
                    return Some(Message::Data(Err(Incomplete::Malformed), place));
                }
                continue;
            };
            let some = input.split_off(..frame.left.min(input.len() as u64) as usize)?;
            let unmasked =
                some.iter().zip(frame.mask.into_iter().cycle()).map(|(byte, mask)| byte ^ mask);
            match &mut self.message {
                _ if frame.first & CLOSE != 0 => self.control.extend(unmasked),
                Some((.., Ok(bytes))) if frame.left <= (limits.body_bytes - bytes.len()) as u64 => {
                    bytes.extend(unmasked)
                }
                Some((.., bytes @ Ok(_))) => *bytes = Err(Incomplete::TooLarge),
                _ => {}
            }
            frame.mask.rotate_left(some.len() % 4);
            frame.left -= some.len() as u64;
            let first = self.frame.take_if(|frame| frame.left == 0)?.first;
            let control = std::mem::take(&mut self.control);
            match first & 0x0f {
                CLOSE => {
                    return Some(Message::Close(
                        control.first_chunk().copied().map(u16::from_be_bytes),
                    ));
                }
                ..CLOSE if first & FIN != 0 => return self.end_message(limits),
                _ => {}
            }
        }
        None
    }

    /// Starts a frame if its header is whole. False if that is not a valid one.
    fn begin_frame(&mut self, place: Place) -> bool {
        let &[first, second, ref rest @ ..] = &self.header[..] else { return true };
        let len_bytes = match second & !MASKED {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        if rest.len() < len_bytes + if second & MASKED == 0 { 0 } else { 4 } {
            return true;
        }
        let (len, mask) = rest.split_at(len_bytes);
        let len = len.iter().map(|&byte| u64::from(byte)).reduce(|len, byte| len << 8 | byte);
        let left = len.unwrap_or((second & !MASKED).into());
        self.frame = Some(Frame { first, left, mask: mask.try_into().unwrap_or_default() });
        self.header.clear();
        match first & 0x3f {
            CONTINUATION => self.message.is_some(),
            1 | 2 => {
                self.message.replace((place, first & COMPRESSED != 0, Ok(Vec::new()))).is_none()
            }
            CLOSE..=10 => left <= 125,
            _ => false,
        }
    }

    fn end_message(&mut self, limits: &Limits) -> Option<Message> {
        let (began, is_compressed, mut bytes) = self.message.take()?;
        if is_compressed {
            let inflater = self.inflater.get_or_insert_with(|| Decompressor::raw_deflate(limits));
            bytes = bytes.and_then(|mut packed| {
                packed.extend(DEFLATE_TAIL);
                expand(inflater, &packed, limits.body_bytes)
            });
            // Later messages may refer to the text that was not read, and would come out wrong.
            if bytes.is_err() {
                self.give_up();
            }
        }
        Some(Message::Data(bytes, began))
    }
}
