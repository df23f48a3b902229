//! An index from fingerprints to the recent texts that have them. The cost of a search follows the
//! size of what is searched for, not that of the index.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::words::{Words, mix};

/// A text with no more fingerprints than this is kept whole. Of a longer one a share is kept.
const WHOLE: usize = 96;
const ONE_IN: usize = 6;
const MAX_FINGERPRINTS: usize = 512;
const MAX_IDENTIFIERS: usize = 32;
/// A fingerprint that more texts have is common, whoever they belong to.
const MAX_OWNERS: usize = 12;

pub type Fingerprints = FxHashSet<u64>;

/// Texts with the same words are one text.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Text {
    pub key: u64,
    /// Of an output, the first `own` were new, and the next `borrowed` were only in the earlier
    /// inputs of its pathway. The rest are no evidence for it, but show that they are shared.
    pub sample: Vec<u64>,
    pub own: usize,
    pub borrowed: usize,
    /// How many fingerprints the sample was drawn from.
    pub total: usize,
    pub identifiers: Vec<u64>,
}

impl Text {
    /// No fingerprint spans two parts.
    pub fn of(parts: &[Words]) -> Text {
        let distinct = |mut all: Vec<u64>| {
            all.sort_unstable();
            all.dedup();
            all
        };
        let mut sample = distinct(parts.iter().flat_map(Words::fingerprints).collect());
        let mut identifiers =
            distinct(parts.iter().flat_map(|it| it.identifiers.clone()).collect());
        let total = sample.len();
        sample.truncate((total / ONE_IN).clamp(WHOLE, MAX_FINGERPRINTS));
        identifiers.truncate(MAX_IDENTIFIERS);
        sample.shrink_to_fit();
        identifiers.shrink_to_fit();
        let key = parts.iter().map(Words::digest).fold(0, mix);
        Text { key, own: 0, borrowed: 0, sample, total, identifiers }
    }

    /// About how many words `matches` fingerprints of the sample stand for.
    pub fn words(&self, matches: usize) -> usize {
        matches * self.total / self.sample.len().max(1)
    }

    pub fn present_in(&self, other: &Fingerprints) -> impl Iterator<Item = u64> {
        self.sample.iter().copied().filter(|fingerprint| other.contains(fingerprint))
    }

    fn entries(&self) -> impl Iterator<Item = u64> {
        self.sample.iter().chain(&self.identifiers).copied()
    }
}

#[derive(Default)]
pub struct Texts {
    /// Each with the number of steps that have it.
    texts: FxHashMap<u64, (Text, usize)>,
    /// Most fingerprints are only ever one text's, and take far less room here.
    lone: FxHashMap<u64, u64>,
    owners: FxHashMap<u64, Owners>,
    size: usize,
}

struct Owners {
    count: usize,
    listed: SmallVec<[u64; 2]>,
}

impl Texts {
    /// How many fingerprints are held.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn get(&self, key: u64) -> Option<&Text> {
        self.texts.get(&key).map(|(text, _)| text)
    }

    pub fn has(&self, fingerprint: u64) -> bool {
        self.lone.contains_key(&fingerprint) || self.owners.contains_key(&fingerprint)
    }

    /// The texts that have a fingerprint. `None` if none has, or if it is common.
    pub fn owners(&self, fingerprint: u64) -> Option<&[u64]> {
        if let Some(owner) = self.lone.get(&fingerprint) {
            return Some(std::slice::from_ref(owner));
        }
        let owners = self.owners.get(&fingerprint)?;
        (owners.count == owners.listed.len()).then_some(&owners.listed)
    }

    pub fn add(&mut self, text: Text) {
        let (text, holders) = self.texts.entry(text.key).or_insert((text, 0));
        *holders += 1;
        if *holders > 1 {
            return;
        }
        self.size += text.sample.len() + text.identifiers.len();
        for fingerprint in text.entries() {
            if let Some(first) = self.lone.remove(&fingerprint) {
                self.owners.insert(fingerprint, Owners { count: 1, listed: smallvec![first] });
            }
            let Some(owners) = self.owners.get_mut(&fingerprint) else {
                self.lone.insert(fingerprint, text.key);
                continue;
            };
            owners.count += 1;
            if owners.listed.len() < MAX_OWNERS {
                owners.listed.push(text.key);
            }
        }
    }

    /// Undoes one [`Texts::add`].
    pub fn remove(&mut self, key: u64) {
        let Some((_, holders)) = self.texts.get_mut(&key) else { return };
        *holders -= 1;
        let Some((text, _)) = (*holders == 0).then(|| self.texts.remove(&key)).flatten() else {
            return;
        };
        self.size -= text.sample.len() + text.identifiers.len();
        for fingerprint in text.entries() {
            match self.owners.get_mut(&fingerprint) {
                Some(owners) if owners.count > 1 => {
                    owners.count -= 1;
                    owners.listed.retain(|owner| *owner != key);
                }
                Some(_) => _ = self.owners.remove(&fingerprint),
                None => _ = self.lone.remove(&fingerprint),
            }
        }
    }
}
