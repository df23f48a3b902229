//! `pathprobe list`: one row for each pathway.

use std::io::Write;

use anyhow::Result;
use pathprobe_export::summary::Summary;
use pathprobe_store::Store;

use crate::{
    cli::{self, WrongCall},
    terminal::{self, known},
};

pub fn run(out: &mut impl Write, options: &cli::List, store: &Store) -> Result<()> {
    let filter = &options.filter;
    filter.check().map_err(WrongCall::error)?;
    let summaries =
        filter.latest(store, options.runs.run, options.limit.unwrap_or(usize::MAX), Summary::of)?;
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
