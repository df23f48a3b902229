//! What the figures are computed from, and the choice of a part of it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use pathprobe_model::{Id, Text};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scorer {
    ScoresFile,
    ScoreCommand,
    WireSuccess,
    Quality,
    Stored,
}

#[derive(Debug, Default)]
pub struct Data {
    pub runs: Vec<Run>,
    pub sightings: Vec<Sighting>,
    pub answers: Vec<Answer>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    pub time: Option<Timestamp>,
    pub recording: Option<u64>,
    pub step: Option<Id>,
    pub category: Option<Arc<str>>,
}

/// One run of an agent alone, or of a chain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub context: Context,
    /// `a`, or `a>b`.
    pub pipeline: Arc<str>,
    pub score: Option<f64>,
    /// The score of each stage before the last.
    pub earlier_scores: Vec<Option<f64>>,
    pub cost: Cost,
    /// Links whose receiving call succeeded, and links whose receiving call has a known result.
    pub handoffs: (u64, u64),
    pub is_trial: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub tokens: Option<u64>,
    pub latency_ms: Option<f64>,
}

/// The interactions of one pathway, or one agent's part of them.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub context: Context,
    pub agent: Option<Arc<str>>,
    pub decoded: u64,
    pub seen: u64,
    /// How many alike it stands for.
    pub times: u64,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub context: Context,
    pub agent: Arc<str>,
    /// The same for the same messages, model and settings.
    pub request: u64,
    pub text: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Selection {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub run: Option<u64>,
    pub category: Option<String>,
}

impl Selection {
    /// A row of a scores file is in no recording, so naming one does not rule it out.
    pub fn holds(&self, context: &Context) -> bool {
        let is_named = |name: &String| {
            context.category.as_ref().is_some_and(|own| own.to_lowercase() == name.to_lowercase())
        };
        self.since.is_none_or(|since| context.time.is_some_and(|time| since <= time))
            && self.until.is_none_or(|until| context.time.is_some_and(|time| time < until))
            && self.run.zip(context.recording).is_none_or(|(run, own)| run == own)
            && self.category.as_ref().is_none_or(is_named)
    }
}

#[derive(Default)]
pub struct Slice<'a> {
    pub runs: Vec<&'a Run>,
    pub sightings: Vec<&'a Sighting>,
    pub answers: Vec<&'a Answer>,
}

impl Data {
    pub(crate) fn slice(&self, holds: impl Fn(&Context) -> bool) -> Slice<'_> {
        Slice {
            runs: self.runs.iter().filter(|it| holds(&it.context)).collect(),
            sightings: self.sightings.iter().filter(|it| holds(&it.context)).collect(),
            answers: self.answers.iter().filter(|it| holds(&it.context)).collect(),
        }
    }
}

impl<'a> Slice<'a> {
    /// What has no key is left out.
    pub fn split<K: Ord>(&self, key: impl Fn(&'a Context) -> Option<K>) -> BTreeMap<K, Slice<'a>> {
        let mut parts: BTreeMap<K, Slice> = BTreeMap::new();
        for (key, run) in self.runs.iter().filter_map(|&it| Some((key(&it.context)?, it))) {
            parts.entry(key).or_default().runs.push(run);
        }
        for (key, seen) in self.sightings.iter().filter_map(|&it| Some((key(&it.context)?, it))) {
            parts.entry(key).or_default().sightings.push(seen);
        }
        for (key, answer) in self.answers.iter().filter_map(|&it| Some((key(&it.context)?, it))) {
            parts.entry(key).or_default().answers.push(answer);
        }
        parts
    }
}

pub fn grouped<K: Ord, T>(items: impl IntoIterator<Item = (K, T)>) -> BTreeMap<K, Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    items.into_iter().for_each(|(key, item)| groups.entry(key).or_default().push(item));
    groups
}
