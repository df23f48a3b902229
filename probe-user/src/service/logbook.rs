//! The outages between runs. What cannot be written now, as on a full disk, is written later.

use jiff::Timestamp;
use pathprobe_model::{Outage, OutageKind};
use pathprobe_store::{Error, Store};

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

#[derive(Default)]
pub struct Logbook {
    unwritten: Vec<Change>,
}

impl Logbook {
    pub fn note(&mut self, store: &mut Store, change: Change) {
        self.unwritten.truncate(MAX_UNWRITTEN);
        self.unwritten.push(change);
        if let Err(error) = self.write(store) {
            tracing::error!("cannot record an outage yet: {error}");
        }
    }

    pub fn write(&mut self, store: &mut Store) -> Result<(), Error> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let batch = store.batch(0)?;
        for Change { at, is_recording, begins, failure } in &self.unwritten {
            failure.as_ref().map(|why| batch.note_gap(OutageKind::StoreFailed, why)).transpose()?;
            batch.end_outages(None, *at)?;
            batch.set_covered(is_recording.then_some(*at))?;
            if let Some((kind, detail)) = begins.clone() {
                batch.add_outage(&Outage { kind, start: *at, end: None, detail })?;
            }
        }
        batch.commit().map(|()| self.unwritten.clear())
    }
}
