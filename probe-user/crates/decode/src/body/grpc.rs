//! gRPC's messages, each after a flag and a length.

use pathprobe_model::Incomplete;

use super::{Decompressor, Item};
use crate::Limits;

const PREFIX: usize = 5;
const COMPRESSED: u8 = 1;
/// gRPC-Web sends its trailers as a message.
const TRAILERS: u8 = 0x80;

pub struct Messages {
    prefix: Vec<u8>,
    /// What is yet to come of the message, and what has come if it is being kept.
    left: usize,
    message: Vec<u8>,
    is_kept: bool,
    /// From `grpc-encoding`.
    encoding: Option<String>,
}

impl Messages {
    /// Unless they are kept, messages are only counted: their items are empty.
    pub fn new(is_kept: bool, encoding: Option<&str>) -> Messages {
        let encoding = encoding.map(str::to_owned);
        Messages { prefix: Vec::new(), left: 0, message: Vec::new(), is_kept, encoding }
    }

    pub fn held(&self) -> usize {
        self.message.len()
    }

    pub fn is_between_messages(&self) -> bool {
        self.prefix.is_empty()
    }

    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        limits: &Limits,
        mut item: impl FnMut(Item),
    ) -> Result<(), Incomplete> {
        while !bytes.is_empty() {
            if self.prefix.len() < PREFIX {
                let (some, rest) = bytes.split_at(bytes.len().min(PREFIX - self.prefix.len()));
                self.prefix.extend_from_slice(some);
                bytes = rest;
                let [_, a, b, c, d] = self.prefix[..] else { break };
                self.left = u32::from_be_bytes([a, b, c, d]) as usize;
            }
            let flag = self.prefix[0];
            if flag & !(COMPRESSED | TRAILERS) != 0 {
                return Err(Incomplete::Malformed);
            }
            let (some, rest) = bytes.split_at(bytes.len().min(self.left));
            if self.is_kept || flag == TRAILERS {
                if self.message.len() + self.left > limits.body_bytes {
                    return Err(Incomplete::TooLarge);
                }
                self.message.extend_from_slice(some);
            }
            (bytes, self.left) = (rest, self.left - some.len());
            if self.left == 0 {
                self.prefix.clear();
                let mut data = std::mem::take(&mut self.message);
                if flag == COMPRESSED && self.is_kept {
                    let mut decompressor = Decompressor::named(self.encoding.as_deref(), limits)?;
                    data = super::expand(&mut decompressor, &data, limits.body_bytes)?;
                }
                item(Item {
                    name: if flag & TRAILERS == 0 { b"" } else { b"trailers" },
                    data: &data,
                });
            }
        }
        Ok(())
    }
}
