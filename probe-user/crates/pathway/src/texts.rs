//! An index of recent outputs, which finds those that appear in an input.
//!
//! An output is found through the fingerprints that it alone has. Words that it repeats from its
//! own input, or shares with another output, are no evidence. The cost of a search follows the
//! size of the input, not that of the index.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::words::Words;

/// A shorter output, such as "OK", could have come from anywhere.
const MIN_LETTERS: usize = 16;
/// Of a longer output, an even sample of this many fingerprints is kept.
const MAX_FINGERPRINTS: usize = 512;
/// A part of an output counts if it has about this many words of its own,
const QUOTE_WORDS: usize = 24;
/// or this many, and half of the whole.
const HALF_WORDS: usize = 8;
/// In a sampled output one match stands for many words, so a few are always required.
const MIN_MATCHES: usize = 3;

/// Outputs with the same words have the same key.
pub type TextKey = u64;

#[derive(Default)]
pub struct Texts {
    texts: FxHashMap<TextKey, Text>,
    /// How many texts have each fingerprint, and the XOR of their keys, which is the key of the
    /// owner when there is one.
    owners: FxHashMap<u64, (u32, TextKey)>,
    fingerprints: usize,
}

struct Text {
    /// Those that were not in the producer's own input come first.
    sample: Box<[u64]>,
    novel: usize,
    /// How many fingerprints the sample was drawn from.
    total: usize,
    producers: usize,
}

impl Texts {
    pub fn fingerprints(&self) -> usize {
        self.fingerprints
    }

    /// Indexes an output. `input` is asked for the fingerprints of what it was made from.
    pub fn add<'a>(
        &mut self,
        output: &str,
        input: impl FnOnce() -> &'a FxHashSet<u64>,
    ) -> Option<TextKey> {
        let words = Words::of(output);
        let key = words.digest();
        if let Some(text) = self.texts.get_mut(&key) {
            text.producers += 1;
            return Some(key);
        }
        let mut sample: Vec<u64> = words.fingerprints().collect();
        if words.letters < MIN_LETTERS || sample.is_empty() {
            return None;
        }
        sample.sort_unstable();
        sample.dedup();
        let total = sample.len();
        sample.truncate(MAX_FINGERPRINTS);
        let input = input();
        sample.sort_by_key(|fingerprint| input.contains(fingerprint));
        let novel = sample.partition_point(|fingerprint| !input.contains(fingerprint));
        for &fingerprint in &sample[..novel] {
            let (count, keys) = self.owners.entry(fingerprint).or_default();
            (*count, *keys) = (*count + 1, *keys ^ key);
        }
        self.fingerprints += sample.len();
        self.texts.insert(key, Text { sample: sample.into(), novel, total, producers: 1 });
        Some(key)
    }

    /// Undoes one [`Texts::add`].
    pub fn remove(&mut self, key: TextKey) {
        let Some(text) = self.texts.get_mut(&key) else { return };
        text.producers -= 1;
        if text.producers > 0 {
            return;
        }
        for fingerprint in &text.sample[..text.novel] {
            match self.owners.get_mut(fingerprint) {
                Some((count @ 2.., keys)) => (*count, *keys) = (*count - 1, *keys ^ key),
                _ => _ = self.owners.remove(fingerprint),
            }
        }
        self.fingerprints -= text.sample.len();
        self.texts.remove(&key);
    }

    /// The outputs that appear, whole or in a large part, in a text with these fingerprints.
    pub fn find(&self, input: &FxHashSet<u64>) -> Vec<TextKey> {
        let mut matches: FxHashMap<TextKey, usize> = FxHashMap::default();
        for fingerprint in input {
            if let Some(&(1, key)) = self.owners.get(fingerprint) {
                *matches.entry(key).or_default() += 1;
            }
        }
        let appears = |&(key, own): &(TextKey, usize)| {
            let text = &self.texts[&key];
            let present =
                text.sample.iter().filter(|fingerprint| input.contains(fingerprint)).count();
            let words = own * text.total / text.sample.len();
            let is_large =
                words >= QUOTE_WORDS || (words >= HALF_WORDS && present * 2 >= text.sample.len());
            present == text.sample.len() || (is_large && own >= MIN_MATCHES)
        };
        let mut found: Vec<TextKey> =
            matches.into_iter().filter(appears).map(|(key, _)| key).collect();
        found.sort_unstable();
        found
    }
}
