//! Embeddings of stored texts, from the cache beside the store or else from the model, which is
//! loaded only when a text is new.

use anyhow::Result;
use indicatif::ProgressBar;
use pathprobe_embed::Model;
use pathprobe_model::Text;
use pathprobe_store::{Cache, Key, Store};
use rustc_hash::FxHashMap;

use super::model::{Identity, Source};
use crate::{
    location::Location,
    terminal::{progress, tell},
};

/// Texts are embedded and cached this many at a time, so an interruption loses little.
pub const BATCH: usize = 64;

pub struct Embeddings<'a> {
    pub store: &'a Store,
    location: &'a Location,
    source: Source,
    opened: Option<(Identity, Cache)>,
    model: Option<Model>,
    has_given_any: bool,
}

impl<'a> Embeddings<'a> {
    pub fn new(source: Source, store: &'a Store, location: &'a Location) -> Embeddings<'a> {
        Embeddings { store, location, source, opened: None, model: None, has_given_any: false }
    }

    pub fn model_name(&self) -> Option<String> {
        self.opened
            .as_ref()
            .filter(|_| self.has_given_any)
            .map(|(identity, _)| identity.name.clone())
    }

    /// The key of something that is computed from `parts` with this model, and its cached value.
    pub fn cached(&mut self, parts: &[&str]) -> Result<(Key, Option<Vec<f32>>)> {
        let (identity, cache) = self.open()?;
        let key = Key::of(&[&[identity.digest.as_str()], parts].concat());
        let found = cache.get(key)?;
        self.has_given_any |= found.is_some();
        Ok((key, found))
    }

    pub fn keep(&mut self, entries: &[(Key, Vec<f32>)]) -> Result<()> {
        Ok(self.open()?.1.put(entries)?)
    }

    pub fn of_stored(&mut self, texts: &[&Text]) -> Result<Vec<Vec<f32>>> {
        let bar = progress("embedding", texts.len() as u64, "{pos} of {len} answers");
        let mut vectors = Vec::new();
        for batch in texts.chunks(BATCH) {
            let texts =
                batch.iter().map(|text| self.store.text(text)).collect::<Result<Vec<_>, _>>()?;
            vectors.extend(self.of(&texts.iter().map(String::as_str).collect::<Vec<_>>(), &bar)?);
            bar.inc(batch.len() as u64);
        }
        Ok(vectors)
    }

    /// `bar` gives way while the model is fetched.
    pub fn of(&mut self, texts: &[&str], bar: &ProgressBar) -> Result<Vec<Vec<f32>>> {
        let found = texts.iter().map(|text| self.cached(&[text])).collect::<Result<Vec<_>>>()?;
        let new = found.iter().zip(texts).filter(|((_, vector), _)| vector.is_none());
        let new: FxHashMap<Key, &str> = new.map(|((key, _), text)| (*key, *text)).collect();
        let mut made = FxHashMap::default();
        if !new.is_empty() {
            let model = match &mut self.model {
                Some(model) => model,
                absent => absent.insert(bar.suspend(|| self.source.load())?),
            };
            let (keys, texts): (Vec<Key>, Vec<&str>) = new.into_iter().unzip();
            let entries: Vec<_> = keys.into_iter().zip(model.embed(&texts)?).collect();
            self.keep(&entries)?;
            made.extend(entries);
            self.has_given_any = true;
        }
        Ok(found
            .into_iter()
            .map(|(key, vector)| vector.unwrap_or_else(|| made[&key].clone()))
            .collect())
    }

    fn open(&mut self) -> Result<&(Identity, Cache)> {
        let opened = match self.opened.take() {
            Some(opened) => opened,
            None => {
                let cache = self
                    .location
                    .as_owner(|| Cache::open(&self.location.directory))
                    .or_else(|error| {
                        tell(&format!("embeddings are not cached: {error}"));
                        Cache::in_memory()
                    });
                (self.source.identity()?, cache?)
            }
        };
        Ok(self.opened.insert(opened))
    }
}
