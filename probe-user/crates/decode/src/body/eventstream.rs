//! AWS's event stream, in which Bedrock answers: binary messages with headers and checksums.

use pathprobe_model::Incomplete;

use super::Item;

/// The whole length, the headers' length, and the checksum of those two.
const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;

#[derive(Default)]
pub struct Messages {
    partial: Vec<u8>,
}

impl Messages {
    pub fn held(&self) -> usize {
        self.partial.len()
    }

    /// An item's name is the type of its event or its exception.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        limit: usize,
        mut item: impl FnMut(Item),
    ) -> Result<(), Incomplete> {
        self.partial.extend_from_slice(bytes);
        let mut rest = &self.partial[..];
        while let Some(prelude) = rest.first_chunk::<PRELUDE>() {
            let &[len, headers_len] = checked(prelude)?.as_chunks().0 else { break };
            let [len, headers_len] =
                [len, headers_len].map(|word| u32::from_be_bytes(word) as usize);
            if len > limit {
                return Err(Incomplete::TooLarge);
            }
            let Some(message) = rest.split_off(..len) else { break };
            let parts =
                checked(message)?.get(PRELUDE..).and_then(|all| all.split_at_checked(headers_len));
            let (headers, data) = parts.ok_or(Incomplete::Malformed)?;
            item(Item { name: name(headers).ok_or(Incomplete::Malformed)?, data });
        }
        self.partial.drain(..self.partial.len() - rest.len());
        Ok(())
    }
}

/// The bytes before a checksum, if it is theirs.
fn checked(bytes: &[u8]) -> Result<&[u8], Incomplete> {
    match bytes.split_last_chunk::<CHECKSUM>() {
        Some((covered, sum)) if crc32fast::hash(covered).to_be_bytes() == *sum => Ok(covered),
        _ => Err(Incomplete::Malformed),
    }
}

fn name(mut headers: &[u8]) -> Option<&[u8]> {
    while let Some(&name_len) = headers.split_off_first() {
        let name = headers.split_off(..name_len.into())?;
        // Two booleans, four integers, bytes, a string, a time and a UUID.
        let len = match headers.split_off_first()? {
            0 | 1 => 0,
            kind @ 2..=5 => 1 << (kind - 2),
            6 | 7 => u16::from_be_bytes(*headers.split_off(..2)?.first_chunk()?).into(),
            8 => 8,
            9 => 16,
            _ => return None,
        };
        let value = headers.split_off(..len)?;
        if matches!(name, b":event-type" | b":exception-type" | b":error-code") {
            return Some(value);
        }
    }
    Some(b"")
}
