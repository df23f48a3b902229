//! `pathprobe list`: one row for each pathway.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use jiff::Timestamp;
use pathprobe_export::jsonl::rfc3339;
use pathprobe_model::{Analysis, Fault, Id, Kind, Llm, Outcome, Pathway, Step, milliseconds};
use pathprobe_pathway::analyse;
use pathprobe_store::Store;
use serde::Serialize;

use crate::{
    cli, describe,
    terminal::{self, known},
};

#[derive(Serialize)]
pub struct Summary {
    id: Id,
    run: u64,
    start: String,
    #[serde(skip)]
    pub started: Timestamp,
    pub duration_ms: f64,
    outcome: Outcome,
    complete: bool,
    pub steps: usize,
    /// In order of first appearance.
    agents: Vec<String>,
    models: Vec<String>,
    /// What its first step called or ran.
    first_call: String,
    /// Sums over the model calls. Null unless each call that was answered reported its figure.
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Their kinds, in order of first appearance.
    findings: Vec<Fault>,
    keys: BTreeMap<String, String>,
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

pub fn run(out: &mut impl Write, options: &cli::List, store: &Store) -> Result<()> {
    let (filter, mut summaries) = (&options.filter, Vec::new());
    for id in filter.candidates(store, options.runs.run)?.into_iter().rev() {
        if options.limit == Some(summaries.len()) {
            break;
        }
        let pathway = store.pathway(id, filter.content())?;
        let analysis = analyse(&pathway);
        summaries
            .extend(filter.holds(&pathway, &analysis).then(|| Summary::of(&pathway, &analysis)));
    }
    summaries.reverse();
    if options.format.json {
        return Ok(terminal::json(out, &summaries)?);
    }
    if summaries.is_empty() {
        let runs = store.runs(options.runs.run)?;
        terminal::tell(&match runs.iter().any(|(_, run)| run.status.steps > 0) {
            true => format!(
                "no pathway matches{}",
                filter.hint(runs.iter().all(|(_, run)| run.content))
            ),
            false => "there are no pathways; `pathprobe status` says what was seen".to_owned(),
        });
        return Ok(());
    }
    let row = |summary: &Summary| {
        vec![
            summary.id.to_string(),
            summary.run.to_string(),
            terminal::date(summary.started),
            terminal::time(summary.duration_ms),
            summary.steps.to_string(),
            known(summary.input_tokens),
            known(summary.output_tokens),
            summary.verdict(),
            terminal::shorten(
                &summary.findings.iter().map(|it| it.name()).collect::<Vec<_>>().join(", "),
                32,
            ),
            terminal::shorten(&summary.first_call, 32),
            terminal::shorten(&summary.agents.join(", "), 100),
        ]
    };
    let header = [
        "ID",
        ">RUN",
        "START",
        ">TIME",
        ">STEPS",
        ">IN",
        ">OUT",
        "OUTCOME",
        "FINDINGS",
        "FIRST CALL",
        "AGENTS",
    ];
    Ok(terminal::table(out, &header, summaries.iter().map(row))?)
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
