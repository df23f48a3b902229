//! Sentence embeddings from a BERT model such as all-MiniLM-L6-v2: the mean of its token vectors,
//! scaled to length 1. There is no I/O here.
//!
//! A text that is longer than the window is cut into equal chunks, and the mean runs over them all.

mod bert;

use std::{num::NonZeroUsize, sync::Mutex, thread};

use ndarray::{Array1, Axis, s};
use tokenizers::Tokenizer;

use crate::bert::Bert;

/// The tokens that the model was trained to read at once, with the two that frame them.
const WINDOW: usize = 256;
/// Of a text with more chunks, about 25,000 words, this many are taken at even steps.
const MAX_CHUNKS: usize = 128;
/// Short chunks go through the model together, up to this many tokens, to share each pass over
/// the weights.
const BATCH: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("config.json does not describe a BERT model with GELU: {0}")]
    Config(String),
    #[error("tokenizer.json cannot be used: {0}")]
    Tokenizer(String),
    #[error("model.safetensors cannot be used: {0}")]
    Weights(String),
}

pub struct Model {
    bert: Bert,
    tokenizer: Tokenizer,
}

/// Part of the text at `place`, with its framing tokens.
struct Chunk {
    place: usize,
    tokens: Vec<u32>,
}

impl Model {
    /// From the contents of config.json, tokenizer.json and model.safetensors.
    pub fn new(config: &[u8], tokenizer: &[u8], weights: &[u8]) -> Result<Model, Error> {
        let mut tokenizer = Tokenizer::from_bytes(tokenizer).map_err(of_tokenizer)?;
        // The file asks for padding, and for truncation at 128 tokens.
        tokenizer.with_padding(None).with_truncation(None).map_err(of_tokenizer)?;
        Ok(Model { bert: Bert::new(config, weights)?, tokenizer })
    }

    /// One vector for each text, on all cores.
    pub fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let (mut batches, mut room) = (Vec::<Vec<Chunk>>::new(), 0);
        for (place, text) in texts.iter().enumerate() {
            for tokens in self.chunks(text)? {
                if tokens.len() > room {
                    batches.push(Vec::new());
                    room = BATCH;
                }
                room -= tokens.len();
                let last = batches.len() - 1;
                batches[last].push(Chunk { place, tokens });
            }
        }
        let waiting = Mutex::new(batches.iter().enumerate());
        let next = || waiting.lock().ok()?.next();
        let work = || {
            std::iter::from_fn(next)
                .map(|(turn, batch)| (turn, self.sums(batch)))
                .collect::<Vec<_>>()
        };
        let mut done: Vec<_> = thread::scope(|threads| {
            let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
            let workers: Vec<_> =
                (0..cores.min(batches.len())).map(|_| threads.spawn(work)).collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().expect("shapes were checked"))
                .collect()
        });
        // Floating-point sums depend on their order.
        done.sort_by_key(|(turn, _)| *turn);
        let mut totals = vec![Array1::<f32>::zeros(self.bert.width()); texts.len()];
        for (chunk, sum) in batches.iter().flatten().zip(done.iter().flat_map(|(_, sums)| sums)) {
            totals[chunk.place] += sum;
        }
        Ok(totals.iter().map(|total| (total / total.dot(total).sqrt()).to_vec()).collect())
    }

    fn chunks(&self, text: &str) -> Result<Vec<Vec<u32>>, Error> {
        let encoding = self.tokenizer.encode_fast(text, true).map_err(of_tokenizer)?;
        let tokens = encoding.get_ids();
        let [first, inner @ .., last] = tokens else {
            return Err(of_tokenizer("it does not frame a text with [CLS] and [SEP]"));
        };
        if tokens.iter().any(|&token| token as usize >= self.bert.vocabulary()) {
            return Err(of_tokenizer("it has tokens that the model lacks"));
        }
        let count = inner.len().div_ceil(WINDOW - 2).max(1);
        let taken = count.min(MAX_CHUNKS);
        let chunk = |number: usize| {
            let [from, to] = [number, number + 1].map(|end| end * inner.len() / count);
            [&[*first], &inner[from..to], &[*last]].concat()
        };
        Ok((0..taken).map(|turn| chunk(turn * count / taken)).collect())
    }

    /// The sum of each chunk's token vectors.
    fn sums(&self, batch: &[Chunk]) -> Vec<Array1<f32>> {
        let sequences: Vec<&[u32]> = batch.iter().map(|chunk| &chunk.tokens[..]).collect();
        let (states, rows) = self.bert.encode(&sequences);
        rows.into_iter().map(|rows| states.slice(s![rows, ..]).sum_axis(Axis(0))).collect()
    }
}

fn of_tokenizer(error: impl ToString) -> Error {
    Error::Tokenizer(error.to_string())
}
