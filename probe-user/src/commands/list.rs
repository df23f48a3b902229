//! `pathprobe list`: one row for each pathway.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use pathprobe_export::jsonl::rfc3339;
use pathprobe_model::{Id, Kind, Llm, Outcome, Pathway, Step, milliseconds};
use pathprobe_store::{Content, Store};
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
}

impl Summary {
    pub fn of(pathway: &Pathway) -> Summary {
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
        }
    }

    pub fn verdict(&self) -> String {
        format!("{}{}", self.outcome.name(), if self.complete { "" } else { ", incomplete" })
    }
}

pub fn run(out: &mut impl Write, options: &cli::List, store: &Store) -> Result<()> {
    let ids = store.pathway_ids(options.runs.run)?;
    let shown = &ids[ids.len().saturating_sub(options.limit.unwrap_or(usize::MAX))..];
    let summaries = shown.iter().map(|&id| Ok(Summary::of(&store.pathway(id, Content::Outputs)?)));
    let summaries = summaries.collect::<Result<Vec<Summary>>>()?;
    if options.format.json {
        return Ok(terminal::json(out, &summaries)?);
    }
    if ids.is_empty() {
        terminal::tell("there are no pathways; `pathprobe status` says what was seen");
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
        "FIRST CALL",
        "AGENTS",
    ];
    Ok(terminal::table(out, &header, summaries.iter().map(row))?)
}

/// A failed call reports no tokens, nor does one for embeddings put any out.
fn owes_usage(step: &Step) -> bool {
    step.outcome != Outcome::Error && step.is_generation()
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|&name| seen.insert(name)).cloned().collect()
}
