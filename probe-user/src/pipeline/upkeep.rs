//! What the service does for its store beside writing to it: retention, and living through a time
//! in which nothing can be written, as on a full disk.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pathprobe_model::{Outage, OutageKind};
use pathprobe_serve::Metrics;
use pathprobe_store::{Batch, Error, Retention, Store};

use crate::config::Keeping;

const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// Each deletion takes a checkpoint, so what is merely old goes no oftener than those are made anyway.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(3600);
/// While nothing is being stored.
const IDLE_INTERVAL: Duration = Duration::from_secs(30);
/// A step that is waiting must still be stored within a second.
const MAX_SWEEP: Duration = Duration::from_millis(300);
/// With less room, writing would only fail again.
const MIN_FREE: u64 = 4 << 20;

pub struct Upkeep {
    retention: Retention,
    /// Whether its age is one that must be reached.
    is_audit: bool,
    pub metrics: Arc<Metrics>,
    last_look: Option<Instant>,
    /// `None` while there is more to delete.
    last_sweep: Option<Instant>,
    last_warning: Option<Instant>,
    /// Whether anything has been stored, or deleted, since.
    pub is_busy: bool,
    /// All that ended before this is in the store.
    pub covered: Timestamp,
    /// Why nothing can be stored, if that is so.
    failure: Option<String>,
}

impl Upkeep {
    /// Under which the service's health has a failure to store.
    pub const TOPIC: &str = "store";

    pub fn new(keeping: Keeping, metrics: Arc<Metrics>) -> Upkeep {
        Upkeep {
            retention: Retention::new(keeping.age, keeping.bytes),
            is_audit: keeping.is_audit,
            metrics,
            last_look: None,
            last_sweep: None,
            last_warning: None,
            is_busy: true,
            covered: Timestamp::now(),
            failure: None,
        }
    }

    pub fn set_keeping(&mut self, keeping: Keeping) {
        (self.retention.age, self.retention.bytes) = (keeping.age, keeping.bytes);
        (self.is_audit, self.last_sweep) = (keeping.is_audit, None);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn is_due(&self) -> bool {
        let idle = IDLE_INTERVAL.min(self.retention.age / 2);
        let interval = if self.is_busy || self.has_failed() { BUSY_INTERVAL } else { idle };
        self.last_look.is_none_or(|last| last.elapsed() >= interval)
    }

    pub fn fail(&mut self, error: &Error, store: &Store) {
        let cause = match store.free_bytes() {
            Some(..MIN_FREE) => "the store's disk is full; free some room on it".to_owned(),
            _ => error.to_string(),
        };
        if self.failure.as_ref() != Some(&cause) {
            tracing::error!(
                "nothing is being stored: {cause}. What is stored is safe, and storing resumes by itself"
            );
        }
        self.failure = Some(cause);
        self.publish(store);
    }

    /// Applies retention. After a failure, it first tries whether the store takes writes again, with
    /// those of `catch_up`. `covered` is noted in the store only if it is recording.
    pub fn look_after(
        &mut self,
        store: &mut Store,
        run: Option<u64>,
        catch_up: impl FnOnce(&Batch) -> Result<(), Error>,
    ) {
        self.last_look = Some(Instant::now());
        let has_room = !self.has_failed() || store.free_bytes().is_none_or(|free| free >= MIN_FREE);
        match has_room.then(|| self.note_progress(store, run, catch_up)) {
            Some(Ok(())) => self.sweep(store),
            Some(Err(error)) => self.fail(&error, store),
            None => {}
        }
        self.publish(store);
    }

    pub fn between_runs(&mut self, store: &mut Store) {
        if self.is_due() {
            self.look_after(store, None, |_| Ok(()));
        }
    }

    fn note_progress(
        &mut self,
        store: &mut Store,
        run: Option<u64>,
        catch_up: impl FnOnce(&Batch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.retention.check_log(store)?;
        let (batch, now) = (store.batch(run.unwrap_or(0))?, Timestamp::now());
        if let Some(detail) = self.failure.clone().filter(|_| run.is_some()) {
            catch_up(&batch)?;
            batch.add_outage(&Outage {
                kind: OutageKind::StoreFailed,
                start: self.covered,
                end: Some(now),
                detail,
            })?;
        }
        let covered = if self.has_failed() { now } else { self.covered };
        if run.is_some() {
            batch.set_covered(Some(covered))?;
        }
        batch.commit()?;
        self.covered = covered;
        self.failure.take().inspect(|_| tracing::info!("the store takes writes again"));
        Ok(())
    }

    /// If this fails, storing still goes on.
    fn sweep(&mut self, store: &mut Store) {
        let interval = SWEEP_INTERVAL.min(self.retention.age / 8);
        if self.last_sweep.is_some_and(|last| last.elapsed() < interval)
            && !self.retention.is_over_size(store).unwrap_or(true)
        {
            self.is_busy = false;
            return;
        }
        self.look_ahead(store);
        let (began, swept) =
            (Instant::now(), self.retention.sweep(store, Timestamp::now(), MAX_SWEEP));
        self.is_busy = began.elapsed() >= MAX_SWEEP;
        self.last_sweep = Some(began).filter(|_| !self.is_busy);
        let problem = swept.map(|swept| self.metrics.service.add_swept(&swept)).err();
        let problem = problem.map(|error| format!("retention cannot be applied: {error}"));
        if let Some(problem) =
            problem.as_ref().filter(|_| self.metrics.health.problem("retention").is_none())
        {
            tracing::error!("{problem}");
        }
        self.metrics.health.set("retention", problem);
    }

    /// Says so, before the size limit deletes anything, if it is going to.
    fn look_ahead(&mut self, store: &Store) {
        let (age, reach) = (self.retention.age, self.retention.forecast(store, Timestamp::now()));
        let reach = reach.ok().flatten();
        self.metrics.service.set_retention(self.is_audit.then_some(age), reach);
        if let Some(reach) = reach.filter(|&reach| self.is_audit && reach < age)
            && self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
        {
            self.last_warning = Some(Instant::now());
            let [reach, age] = [reach, age].map(|time| time.as_secs_f64() / 86_400.0);
            tracing::error!(
                "at this rate retention.size holds {reach:.1} days of pathways, and {age:.0} are to be kept; raise it"
            );
        }
    }

    fn publish(&self, store: &Store) {
        self.metrics.service.set_store(!self.has_failed(), store.bytes(), store.free_bytes());
        self.metrics.health.set(
            Upkeep::TOPIC,
            self.failure.iter().map(|cause| format!("nothing is being stored: {cause}")),
        );
    }
}
