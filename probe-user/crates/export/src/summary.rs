//! A pathway in one row. These fields are a public interface: add to them, and rename none.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pathprobe_model::{Analysis, Fault, Id, Kind, Llm, Outcome, Pathway, Step, milliseconds};
use serde::Serialize;

use crate::{describe, jsonl::rfc3339};

#[derive(Serialize)]
pub struct Summary {
    pub id: Id,
    pub run: u64,
    pub start: String,
    #[serde(skip)]
    pub started: Timestamp,
    pub duration_ms: f64,
    pub outcome: Outcome,
    pub complete: bool,
    pub steps: usize,
    /// In order of first appearance.
    pub agents: Vec<String>,
    pub models: Vec<String>,
    /// What its first step called or ran.
    pub first_call: String,
    /// Sums over the model calls. Null unless each call that was answered reported its figure.
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Their kinds, in order of first appearance.
    pub findings: Vec<Fault>,
    pub keys: BTreeMap<String, String>,
}

impl Summary {
    pub fn of(pathway: &Pathway, analysis: &Analysis) -> Summary {
        let started = pathway.anchor.wall_time(pathway.span().start);
        let calls = || pathway.exchanges().filter(|step| step.kind == Kind::Llm);
        let total = |figure: fn(&Llm) -> Option<u64>| {
            let figures = calls().map(|step| (step, step.llm.as_ref().and_then(figure)));
            let figures = figures.filter(|&(step, figure)| figure.is_some() || owes_usage(step));
            figures
                .map(|(_, figure)| figure)
                .reduce(|sum, next| Some(sum?.saturating_add(next?)))?
        };
        let has_calls = calls().next().is_some();
        let takers = pathway.exchanges().filter(|step| step.kind == Kind::Llm || !has_calls);
        Summary {
            id: pathway.id,
            run: pathway.run,
            start: rfc3339(started),
            started,
            duration_ms: milliseconds(pathway.span().duration()),
            outcome: pathway.outcome(),
            complete: pathway.is_complete(),
            steps: pathway.steps.len(),
            agents: distinct(takers.map(|step| &step.agent)),
            models: distinct(calls().filter_map(|step| step.llm.as_ref()?.model.as_ref())),
            first_call: pathway.exchanges().next().map(describe::call).unwrap_or_default(),
            input_tokens: total(|llm| llm.input_tokens),
            output_tokens: total(|llm| llm.output_tokens),
            findings: distinct(analysis.findings.iter().map(|finding| &finding.kind)),
            keys: pathway.steps.iter().rev().flat_map(|step| step.keys.clone()).collect(),
        }
    }

    pub fn verdict(&self) -> String {
        format!("{}{}", self.outcome.name(), if self.complete { "" } else { ", incomplete" })
    }
}

/// A failed call reports no tokens, nor does one for embeddings put any out.
fn owes_usage(step: &Step) -> bool {
    step.outcome != Outcome::Error && step.is_generation()
}

pub fn distinct<'a, T: Clone + Eq + std::hash::Hash + 'a>(
    names: impl Iterator<Item = &'a T>,
) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|&name| seen.insert(name)).cloned().collect()
}
