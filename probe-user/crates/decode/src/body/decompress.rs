//! Undoes a body's content encoding as it streams, a bounded piece at a time.

use std::io::Write;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, write::MultiGzDecoder};
use pathprobe_model::Incomplete;
use zstd::stream::raw::{self, Operation};

use crate::Limits;

const PIECE: usize = 16 << 10;
/// Deflate expands at most about a thousand times, so this bounds the output of one gzip round.
const ROUND: usize = 1024;
/// The largest windows: that of `zstd --long`, and brotli's own limit.
const ZSTD_WINDOW: usize = 128 << 20;
const BROTLI_WINDOW: usize = 16 << 20;
/// About what a decoder needs beside its window.
const STATE: usize = 64 << 10;

pub struct Decompressor {
    codec: Codec,
    /// The output that is still allowed. Each byte of input adds to it.
    credit: usize,
    ratio: usize,
    produced: usize,
}

enum Codec {
    Identity,
    /// The first bytes decide: the header that would have said is not known.
    Unknown,
    /// Servers send `deflate` with its zlib wrapper and without.
    EitherDeflate,
    Deflate(Box<Decompress>),
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(raw::Decoder<'static>),
}

impl Decompressor {
    /// `None` is an encoding that is not known, and an empty name is none.
    pub fn named(encoding: Option<&str>, limits: &Limits) -> Result<Decompressor, Incomplete> {
        let codec = encoding.map_or(Ok(Codec::Unknown), Codec::named)?;
        Ok(Decompressor { codec, credit: limits.body_bytes, ratio: limits.expansion, produced: 0 })
    }

    pub fn raw_deflate(limits: &Limits) -> Decompressor {
        let codec = Codec::Deflate(Box::new(Decompress::new(false)));
        Decompressor { codec, credit: limits.body_bytes, ratio: limits.expansion, produced: 0 }
    }

    /// Whether it can go on after lost bytes.
    pub fn survives_loss(&self) -> bool {
        matches!(self.codec, Codec::Identity)
    }

    pub fn held(&self) -> usize {
        match self.codec {
            Codec::Identity | Codec::Unknown | Codec::EitherDeflate => 0,
            Codec::Deflate(_) | Codec::Gzip(_) => STATE,
            Codec::Brotli(_) => STATE + self.produced.min(BROTLI_WINDOW),
            Codec::Zstd(_) => STATE + self.produced.min(ZSTD_WINDOW),
        }
    }

    /// Hands the plain bytes to `sink`, and stops at its first error.
    pub fn feed(
        &mut self,
        mut data: &[u8],
        mut sink: impl FnMut(&[u8]) -> Result<(), Incomplete>,
    ) -> Result<(), Incomplete> {
        match (&self.codec, data) {
            (Codec::Identity, _) => return sink(data),
            (_, []) => return Ok(()),
            // Neither first byte starts JSON or an event.
            (Codec::Unknown, [0x1f, ..]) => self.codec = Codec::named("gzip")?,
            (Codec::Unknown, [0x28, ..]) => self.codec = Codec::named("zstd")?,
            (Codec::Unknown, _) => {
                self.codec = Codec::Identity;
                return sink(data);
            }
            (Codec::EitherDeflate, [first, ..]) => {
                self.codec = Codec::Deflate(Box::new(Decompress::new(first & 0x8f == 0x08)));
            }
            _ => {}
        }
        let mut plain = Vec::new();
        loop {
            let taken = self.codec.step(data, &mut plain);
            self.credit = self.credit.saturating_add(taken.unwrap_or(0).saturating_mul(self.ratio));
            self.credit = self.credit.checked_sub(plain.len()).ok_or(Incomplete::TooCompressed)?;
            self.produced = self.produced.saturating_add(plain.len());
            sink(&plain)?;
            let taken = taken.ok_or(Incomplete::Malformed)?;
            data = &data[taken..];
            if plain.is_empty() && (taken == 0 || data.is_empty()) {
                return Ok(());
            }
        }
    }
}

impl Codec {
    fn named(encoding: &str) -> Result<Codec, Incomplete> {
        let alloc = StandardAlloc::default;
        Ok(match encoding.trim().to_ascii_lowercase().as_str() {
            "" | "identity" => Codec::Identity,
            "gzip" | "x-gzip" => Codec::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            "deflate" => Codec::EitherDeflate,
            "br" => Codec::Brotli(Box::new(BrotliState::new_strict(alloc(), alloc(), alloc()))),
            "zstd" => {
                Codec::Zstd(raw::Decoder::new().map_err(|_| Incomplete::UnsupportedEncoding)?)
            }
            _ => return Err(Incomplete::UnsupportedEncoding),
        })
    }

    /// Replaces `plain` with the next piece, and returns how much of `data` that took. `None` if
    /// what follows the piece is malformed.
    fn step(&mut self, data: &[u8], plain: &mut Vec<u8>) -> Option<usize> {
        plain.clear();
        plain.reserve(PIECE);
        match self {
            Codec::Identity | Codec::Unknown | Codec::EitherDeflate => Some(0),
            Codec::Deflate(decoder) => {
                let before = decoder.total_in();
                let status = decoder.decompress_vec(data, plain, FlushDecompress::None).ok()?;
                let taken = (decoder.total_in() - before) as usize;
                // A WebSocket message may end its stream, and the next then begins another.
                if status == flate2::Status::StreamEnd {
                    decoder.reset(false);
                    return Some(data.len());
                }
                Some(taken)
            }
            Codec::Gzip(decoder) => {
                let round = &data[..data.len().min(ROUND)];
                let result = decoder.write_all(round).and_then(|()| decoder.flush());
                std::mem::swap(decoder.get_mut(), plain);
                result.ok().map(|()| round.len())
            }
            Codec::Brotli(state) => {
                plain.resize(PIECE, 0);
                let (mut taken, mut written) = (0, 0);
                let result = BrotliDecompressStream(
                    &mut data.len(),
                    &mut taken,
                    data,
                    &mut { PIECE },
                    &mut written,
                    plain,
                    &mut 0,
                    state,
                );
                plain.truncate(written);
                (!matches!(result, BrotliResult::ResultFailure)).then_some(taken)
            }
            Codec::Zstd(decoder) => {
                let mut input = raw::InBuffer::around(data);
                decoder.run(&mut input, &mut raw::OutBuffer::around(plain)).ok()?;
                Some(input.pos())
            }
        }
    }
}
