//! `pathprobe status`: what a recording captured, lost and could not read.

use std::io::{self, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;
use pathprobe_export::{
    missed::{library_state, problems_of_run, provenance},
    text::safe_line,
};
use pathprobe_model::{Outage, Run};
use pathprobe_store::Store;
use serde::Serialize;

use crate::{
    cli,
    terminal::{self, count},
};

const MAX_OUTAGES: usize = 10;

#[derive(Serialize)]
struct Numbered<'a> {
    run: u64,
    #[serde(flatten)]
    record: &'a Run,
}

/// One run, and what the whole store is missing.
#[derive(Serialize)]
struct Details<'a> {
    #[serde(flatten)]
    latest: &'a Numbered<'a>,
    outages: Vec<Outage>,
    deleted_up_to: Option<Timestamp>,
}

pub fn run(out: &mut impl Write, options: &cli::Status, store: &Store) -> Result<()> {
    let runs = store.runs(options.runs.run)?;
    let runs: Vec<Numbered> =
        runs.iter().map(|(run, record)| Numbered { run: *run, record }).collect();
    let latest = || {
        let latest = runs
            .last()
            .context("the store has no recording yet; make one with `sudo pathprobe record`")?;
        anyhow::Ok(Details {
            latest,
            outages: store.outages()?,
            deleted_up_to: store.deleted_up_to()?,
        })
    };
    match (options.all, options.format.json) {
        (true, true) => terminal::json(out, &runs)?,
        (true, false) => overview(out, &runs)?,
        (false, true) => terminal::json(out, &latest()?)?,
        (false, false) => {
            let all = latest()?;
            details(out, all.latest).and_then(|()| gaps(out, &all))?
        }
    }
    Ok(())
}

fn overview(out: &mut impl Write, runs: &[Numbered]) -> io::Result<()> {
    let row = |Numbered { run, record }: &Numbered| {
        let status = &record.status;
        let figures = [
            status.steps,
            status.incomplete_steps,
            status.lost_bytes,
            status.unreadable_connections,
        ];
        let start = [run.to_string(), terminal::date(record.started)];
        start
            .into_iter()
            .chain(figures.map(|figure| figure.to_string()))
            .chain([record.scope.clone()])
            .collect()
    };
    let header = [">RUN", "START", ">STEPS", ">INCOMPLETE", ">LOST BYTES", ">UNREADABLE", "SCOPE"];
    terminal::table(out, &header, runs.iter().map(row))
}

fn details(out: &mut impl Write, Numbered { run, record }: &Numbered) -> io::Result<()> {
    let status = &record.status;
    let ended = terminal::known(record.ended.map(terminal::date));
    let mut rows = vec![
        ("run", run.to_string()),
        ("scope", record.scope.clone()),
        ("host", format!("{}, Linux {}, pathprobe {}", record.host, record.kernel, record.version)),
        ("started", terminal::date(record.started)),
        ("ended", ended),
        ("content", if record.content { "full" } else { "none" }.to_owned()),
        (
            "captured",
            [
                (status.steps, "step"),
                (status.connections, "connection"),
                (status.captured_bytes, "byte"),
            ]
            .map(|(n, noun)| count(n, noun))
            .join(", "),
        ),
        (
            "lost",
            format!("{}, {}", count(status.lost_events, "event"), count(status.lost_bytes, "byte")),
        ),
    ];
    rows.extend(record.bundle.iter().map(|bundle| ("imported from", provenance(bundle))));
    // An imported file had no probes.
    let was_probed = !status.features.is_empty();
    if was_probed {
        let skipped = format!("{} that no step needs", count(status.skipped_bytes, "byte"));
        rows.extend([
            ("left in the kernel", skipped),
            ("interfaces", status.interfaces.join(", ")),
        ]);
    }
    rows.extend(
        status
            .libraries
            .iter()
            .filter_map(|library| Some(("library", library_state(library).ok()?))),
    );
    terminal::table(
        out,
        &["", ""],
        rows.into_iter().map(|(name, value)| vec![name.to_owned(), value]),
    )?;

    let unended =
        "the run has no end: it is still going, or its recorder was killed or could not write";
    let unended = record.ended.is_none().then(|| unended.to_owned());
    let problems: Vec<String> = unended.into_iter().chain(problems_of_run(record)).collect();
    let verdict = match (problems.is_empty(), was_probed) {
        (true, true) => "Every probe ran, and nothing was lost or unreadable.",
        (true, false) => "Nothing was lost or unreadable.",
        (false, _) => "Problems",
    };
    writeln!(out, "\n{verdict}")?;
    problems.iter().try_for_each(|problem| writeln!(out, "- {}", safe_line(problem)))
}

fn gaps(out: &mut impl Write, Details { outages, deleted_up_to, .. }: &Details) -> io::Result<()> {
    if let Some(time) = deleted_up_to {
        writeln!(out, "\nRetention has deleted what was stored up to {}.", terminal::date(*time))?;
    }
    if outages.is_empty() {
        return Ok(());
    }
    let shown = &outages[outages.len().saturating_sub(MAX_OUTAGES)..];
    writeln!(out, "\nThe service's outages: the latest {} of {}", shown.len(), outages.len())?;
    let row = |Outage { kind, start, end, detail }: &Outage| {
        let length = end.map(|end| terminal::time(end.duration_since(*start).as_millis_f64()));
        vec![
            terminal::date(*start),
            length.unwrap_or("lasts".to_owned()),
            kind.name().to_owned(),
            detail.clone(),
        ]
    };
    terminal::table(out, &["START", ">LENGTH", "KIND", "DETAIL"], shown.iter().map(row))
}
