//! Pathways from the newest back, a page at a time.

use std::time::{Duration, Instant};

use pathprobe_export::summary::Summary;
use pathprobe_model::Pathway;
use pathprobe_pathway::analyse;
use pathprobe_store::{Content, Error, Place, Sieve, Store};
use serde::Serialize;

use crate::{Filter, filter::has_text};

/// After this long a page is returned as it is, so that no search holds its reader up.
const PATIENCE: Duration = Duration::from_millis(120);
const PLACES_AT_ONCE: u32 = 256;

#[derive(Default)]
pub struct Search {
    pub filter: Filter,
    /// A business key, or any id. If nothing has it as one, it is a text to look for.
    pub words: Option<String>,
    pub before: Option<Place>,
    pub limit: usize,
}

/// These fields are a public interface: add to them, and rename none.
#[derive(Default, Serialize)]
pub struct Page {
    pub pathways: Vec<Summary>,
    /// Where the next page starts. `None` when there is no more to look through.
    pub next: Option<String>,
    /// When the last pathway that was looked at began, if there is a next page.
    pub reached: Option<jiff::Timestamp>,
}

impl Search {
    pub fn page(&self, store: &Store) -> Result<Page, Error> {
        let (mut page, began) = (Page::default(), Instant::now());
        let named = self.words.as_deref().map(|words| named(store, words)).transpose()?;
        let named = named.filter(|places| !places.is_empty());
        let text = self.words.as_ref().filter(|_| named.is_none()).map(|it| it.to_lowercase());
        let mut sieve = text.as_deref().and_then(Sieve::new);
        let content = if text.is_some() { Content::All } else { self.filter.content() };
        let known = self.narrow(store, named)?;
        let mut before = self.before;
        loop {
            let places = match &known {
                Some(places) => {
                    places.iter().copied().filter(|it| before.is_none_or(|end| *it < end)).collect()
                }
                None => store.places(self.filter.range(), before, PLACES_AT_ONCE)?,
            };
            if places.is_empty() {
                return Ok(page);
            }
            for place in places {
                let is_due = page.pathways.len() >= self.limit || began.elapsed() >= PATIENCE;
                if let Some(last) = before.filter(|_| is_due && before != self.before) {
                    return Ok(Page {
                        next: Some(last.to_string()),
                        reached: Some(last.began()),
                        ..page
                    });
                }
                before = Some(place);
                if sieve.as_mut().map(|it| it.passes(store, place.id)).transpose()? == Some(false) {
                    continue;
                }
                let pathway = store.pathway(place.id, content)?;
                let analysis = analyse(&pathway);
                if self.filter.holds(&pathway, &analysis)
                    && text.as_ref().is_none_or(|it| mentions(&pathway, it))
                {
                    page.pathways.push(Summary::of(&pathway, &analysis));
                }
            }
        }
    }

    /// The only places to look, the newest first, if an index says so.
    fn narrow(
        &self,
        store: &Store,
        named: Option<Vec<Place>>,
    ) -> Result<Option<Vec<Place>>, Error> {
        let mut places = named;
        if let Some(ids) = self.filter.labelled(store)? {
            let own = ids.iter().map(|id| store.places_of(&id.to_string()));
            let mut own = own.collect::<Result<Vec<_>, _>>()?.concat();
            own.retain(|it| {
                ids.contains(&it.id) && places.as_ref().is_none_or(|named| named.contains(it))
            });
            own.sort_unstable_by(|a, b| b.cmp(a));
            places = Some(own);
        }
        places.iter_mut().for_each(|all| all.retain(|it| self.filter.is_in_time(it.began())));
        Ok(places)
    }
}

fn named(store: &Store, words: &str) -> Result<Vec<Place>, Error> {
    match (store.places_of(words)?, words.split_once('=')) {
        (places, Some((_, value))) if places.is_empty() => store.places_of(value),
        (places, _) => Ok(places),
    }
}

fn mentions(pathway: &Pathway, text: &str) -> bool {
    let mut names = pathway.steps.iter().flat_map(|step| step.keys.values().chain([&step.agent]));
    names.any(|name| name.to_lowercase().contains(text)) || has_text(pathway, text)
}
