//! HPACK (RFC 7541), for a reader that may have missed the start of the connection.
//!
//! An index counts back from the newest entry, so all that was added since we began to watch has
//! the index that it would have anyway, and anything older is known to be unknown. That is why this
//! is not a library's decoder, which would refuse the whole block. The sender never refers to an
//! entry that it has evicted, so the table only has to be at least as large as the sender's.

use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;
use pathprobe_model::Incomplete;

/// The least and the most that is kept of a table. Of a larger one, the oldest entries are unknown.
const MIN_TABLE: usize = 64 << 10;
const MAX_TABLE: usize = 1 << 20;
const ENTRY_OVERHEAD: usize = 32;

const STATIC: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];

/// A name and a value, or `None` for a field that refers to an entry from before we watched.
type Field = Option<(String, String)>;

/// One direction's decoder.
#[derive(Default)]
pub struct Hpack {
    /// The newest first.
    entries: VecDeque<Field>,
    size: usize,
    /// The largest size that the sender has said its table has.
    announced: usize,
}

impl Hpack {
    pub(crate) fn held(&self) -> usize {
        self.size
    }

    /// Decodes one header block. Past `limit` bytes of fields it is an error, and later blocks are
    /// still read rightly.
    pub fn decode(&mut self, mut block: &[u8], limit: usize) -> Result<Vec<Field>, Incomplete> {
        let (mut fields, mut total) = (Vec::new(), 0);
        while !block.is_empty() {
            let Some(field) = self.next(&mut block, total <= limit) else {
                *self = Hpack::default();
                return Err(Incomplete::Malformed);
            };
            total += field.as_ref().map_or(0, size);
            fields.extend(field.filter(|_| total <= limit));
        }
        if total > limit { Err(Incomplete::TooLarge) } else { Ok(fields) }
    }

    /// `None` if the block is malformed, and `Some(None)` for an instruction that is no field.
    fn next(&mut self, block: &mut &[u8], is_wanted: bool) -> Option<Option<Field>> {
        let (prefix, is_added) = match *block.first()? {
            0x80.. => {
                let index = integer(block, 7)?.checked_sub(1)?;
                let entry = self.entry(index).filter(|_| is_wanted);
                return Some(Some(entry.map(|(name, value)| (name.to_owned(), value.to_owned()))));
            }
            0x40.. => (6, true),
            0x20.. => {
                self.announced = self.announced.max(integer(block, 5)?);
                return Some(None);
            }
            _ => (4, false),
        };
        let name = match integer(block, prefix)? {
            0 => Some(string(block)?),
            index => self.entry(index - 1).map(|(name, _)| name.to_owned()),
        };
        let field = name.zip(Some(string(block)?));
        if is_added {
            self.size += size(&field);
            self.entries.push_front(field.clone());
            while self.size > self.announced.clamp(MIN_TABLE, MAX_TABLE) {
                self.size -= size(&self.entries.pop_back()?);
            }
        }
        Some(Some(field))
    }

    fn entry(&self, index: usize) -> Option<(&str, &str)> {
        STATIC.get(index).copied().or_else(|| {
            let (name, value) = self.entries.get(index - STATIC.len())?.as_ref()?;
            Some((name.as_str(), value.as_str()))
        })
    }
}

fn size(field: &Field) -> usize {
    ENTRY_OVERHEAD + field.as_ref().map_or(0, |(name, value)| name.len() + value.len())
}

fn integer(block: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let full = (1 << prefix_bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14, 21, 28] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn string(block: &mut &[u8]) -> Option<String> {
    let is_huffman = *block.first()? >= 0x80;
    let len = integer(block, 7)?;
    let (mut bytes, mut decoded) = (block.split_off(..len)?, Vec::new());
    if is_huffman {
        httlib_huffman::decode(bytes, &mut decoded, DecoderSpeed::FourBits).ok()?;
        bytes = &decoded;
    }
    Some(String::from_utf8_lossy(bytes).into_owned())
}
