//! Undoes a body's content encoding as it streams.

use std::io::Write;

use flate2::write::MultiGzDecoder;
use pathprobe_model::Incomplete;

use crate::http::Head;

/// Deflate expands at most about a thousand times, so this bounds the output of one round.
const ROUND: usize = 1024;

pub enum Decompressor {
    Identity,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
}

impl Decompressor {
    pub fn of(head: &Head) -> Result<Decompressor, Incomplete> {
        let encoding = head.header("content-encoding").unwrap_or_default().trim();
        match encoding.to_ascii_lowercase().as_str() {
            "" | "identity" => Ok(Decompressor::Identity),
            "gzip" | "x-gzip" => Ok(Decompressor::Gzip(Box::new(MultiGzDecoder::new(Vec::new())))),
            _ => Err(Incomplete::UnsupportedEncoding),
        }
    }

    /// Whether it can go on after lost bytes.
    pub fn survives_loss(&self) -> bool {
        matches!(self, Decompressor::Identity)
    }

    /// Hands the plain bytes to `sink`, and stops at its first error.
    pub fn feed(
        &mut self,
        data: &[u8],
        mut sink: impl FnMut(&[u8]) -> Result<(), Incomplete>,
    ) -> Result<(), Incomplete> {
        let Decompressor::Gzip(decoder) = self else {
            return sink(data);
        };
        for round in data.chunks(ROUND) {
            let result = decoder.write_all(round).and_then(|()| decoder.flush());
            sink(decoder.get_ref())?;
            decoder.get_mut().clear();
            result.map_err(|_| Incomplete::Malformed)?;
        }
        Ok(())
    }
}
