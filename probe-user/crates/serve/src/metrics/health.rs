//! Whether the service is alive, and whether it records all that it should.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// Longer than the store waits for another writer.
const MAX_SILENCE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    last_beat: Option<Instant>,
    problems: BTreeMap<&'static str, Vec<String>>,
}

impl Health {
    pub fn beat(&self) {
        self.state().last_beat = Some(Instant::now());
    }

    pub fn is_alive(&self) -> bool {
        self.state().last_beat.is_none_or(|beat| beat.elapsed() < MAX_SILENCE)
    }

    /// Replaces what is wrong in one respect.
    pub fn set(&self, topic: &'static str, problems: impl IntoIterator<Item = String>) {
        self.state().problems.insert(topic, problems.into_iter().collect());
    }

    pub fn problem(&self, topic: &str) -> Option<String> {
        self.state().problems.get(topic)?.first().cloned()
    }

    pub fn problems(&self) -> Vec<String> {
        self.state().problems.values().flatten().cloned().collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
