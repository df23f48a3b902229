//! What the service notes of itself: outages and configs in the store, and checkpoints outside it.
//! What cannot be written now, as on a full disk, is written later.

use jiff::Timestamp;
use pathprobe_model::{Outage, OutageKind};
use pathprobe_serve::Metrics;
use pathprobe_store::{Error, Store};
use serde_json::Value;

/// Past this many, the oldest that lasts is taken to go on.
const MAX_UNWRITTEN: usize = 1024;

/// A change in what is recorded. It ends every outage that lasts.
pub struct Change {
    pub at: Timestamp,
    pub is_recording: bool,
    /// The outage that it begins, and why.
    pub begins: Option<(OutageKind, String)>,
    /// Why the run that it ends was unable to store, if it was to the last.
    pub failure: Option<String>,
}

pub struct Logbook {
    unwritten: Vec<Change>,
    /// Its text and its settings.
    unwritten_config: Option<(String, Value)>,
    /// The last checkpoint that has gone to the journal.
    published: i64,
}

impl Logbook {
    pub fn new(store: &Store) -> Result<Logbook, Error> {
        // The last one goes out again, since a killed service may not have come to it.
        let published = store.marks(None)?.pop().map_or(0, |(mark, _)| mark.number - 1);
        Ok(Logbook { unwritten: Vec::new(), unwritten_config: None, published })
    }

    pub fn publish(&mut self, store: &Store, metrics: &Metrics) {
        for (mark, time) in store.marks(Some(self.published)).unwrap_or_default() {
            tracing::info!("checkpoint {mark}");
            metrics.service.set_checkpoint(&mark, time);
            self.published = mark.number;
        }
    }

    pub fn note_config(&mut self, store: &mut Store, text: &str, settings: Value) {
        self.unwritten_config = Some((text.to_owned(), settings));
        if let Err(error) = self.write(store) {
            tracing::error!("cannot record the config yet: {error}");
        }
    }

    pub fn note(&mut self, store: &mut Store, change: Change) {
        self.unwritten.truncate(MAX_UNWRITTEN);
        self.unwritten.push(change);
        if let Err(error) = self.write(store) {
            tracing::error!("cannot record an outage yet: {error}");
        }
    }

    pub fn write(&mut self, store: &mut Store) -> Result<(), Error> {
        if self.unwritten.is_empty() && self.unwritten_config.is_none() {
            return Ok(());
        }
        let batch = store.batch(0)?;
        if let Some((text, settings)) = &self.unwritten_config {
            batch.note_config(text, settings.clone())?;
        }
        for Change { at, is_recording, begins, failure } in &self.unwritten {
            failure.as_ref().map(|why| batch.note_gap(OutageKind::StoreFailed, why)).transpose()?;
            batch.end_outages(None, *at)?;
            batch.set_covered(is_recording.then_some(*at))?;
            if let Some((kind, detail)) = begins.clone() {
                batch.add_outage(&Outage { kind, start: *at, end: None, detail })?;
            }
        }
        batch.commit()?;
        (self.unwritten, self.unwritten_config) = Default::default();
        Ok(())
    }
}
