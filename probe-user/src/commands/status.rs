//! `pathprobe status`: what a recording captured, lost and could not read.

use std::io::{self, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;
use pathprobe_export::text::safe_line;
use pathprobe_model::{Library, Outage, Run, Status};
use pathprobe_store::Store;
use serde::Serialize;

use crate::{
    cli,
    terminal::{self, count},
};

/// Unreadable programs that are named in a summary. `--json` has them all.
const MAX_NAMED: usize = 5;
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

    let missing = status.features.iter().filter(|feature| !feature.available);
    let missing =
        missing.map(|feature| format!("{} was not available: {}", feature.name, feature.detail));
    let unended =
        "the run has no end: it is still going, or its recorder was killed or could not write";
    let unended = record.ended.is_none().then(|| unended.to_owned());
    let problems: Vec<String> =
        unended.into_iter().chain(missing).chain(problems(status)).collect();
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

/// One sentence for each thing that a recording missed.
pub fn problems(status: &Status) -> Vec<String> {
    let mut problems = Vec::new();
    if status.incomplete_steps > 0 {
        problems.push(format!("{} incomplete", count(status.incomplete_steps, "step")));
    }
    if status.lost_bytes > 0 {
        problems.push(format!("{} lost", count(status.lost_bytes, "byte")));
    }
    for (reason, times) in &status.losses {
        let meaning = match reason.as_str() {
            "ring_full" => "records did not fit the ring; raise limits.ring",
            "copy_failed" => "a buffer could not be read from the process",
            "kernel_table_full" => {
                "a kernel table had no room, or a call began while its probes were attached"
            }
            "message_not_decoded" => "HTTP messages were lost or malformed, and gave no step",
            "evicted" => "connections were dropped; raise limits.buffers or limits.connections",
            "ambiguous_link" => {
                "links were left out, as identical text fitted more than one pathway"
            }
            "link_evicted" => "steps were forgotten early, so later links to them are missing",
            "attached_late" => {
                "TLS connections began before their library was probed, and may lack their first calls"
            }
            "new_cgroup" => {
                "connections were made in a cgroup before the scope's rules had been applied to it"
            }
            "content_shed" => "steps were stored without their content, under overload",
            "step_shed" => "steps other than agents' calls were not stored, under overload",
            "connection_shed" => "new connections were not followed, under overload",
            "step_not_stored" => "steps ended while the store could not be written",
            "log_line" => "log lines came too fast, and are in no pathway",
            "snapshot_length" => "packets were captured only in part; capture with `tcpdump -s 0`",
            "packet_not_read" => {
                "packets were IP fragments, or their headers were damaged or cut off"
            }
            "link_type" => "packets were on a kind of link that is not read",
            "file_cut_short" => "the file ends within a packet; all before that was read",
            "file_damaged" => "the file is damaged; all before the damage was read",
            _ => "records were not understood",
        };
        problems.push(format!("{reason} × {times}: {meaning}"));
    }
    problems.extend(status.libraries.iter().filter_map(|library| library_state(library).err()));
    let mut programs: Vec<(&_, usize)> = Vec::new();
    for entry in &status.unreadable {
        match programs.iter_mut().find(|(first, _): &&mut (&pathprobe_model::Unreadable, _)| {
            first.exe == entry.exe && first.reason == entry.reason
        }) {
            Some((_, others)) => *others += 1,
            None => programs.push((entry, 0)),
        }
    }
    for (entry, others) in programs.iter().take(MAX_NAMED) {
        let more = if *others > 0 { format!(" and {others} more") } else { String::new() };
        let who = match (&entry.exe, entry.pid) {
            (exe, Some(pid)) => {
                format!("{} (pid {pid}{more})", exe.as_deref().unwrap_or("a process"))
            }
            (_, None) => count(status.unreadable_connections, "connection"),
        };
        problems.push(format!("cannot read {who}: {}", entry.reason));
    }
    if programs.len() > MAX_NAMED {
        problems.push(format!(
            "cannot read {} more; see `pathprobe status --json`",
            programs.len() - MAX_NAMED
        ));
    }
    problems
}

pub fn library_state(library: &Library) -> Result<String, String> {
    match &library.problem {
        Some(problem) => Err(format!("cannot probe {}: {problem}", library.path)),
        None => Ok(format!(
            "{} ({}): {}, {} emulated",
            library.path,
            library.stack,
            count(library.sites, "probe site"),
            library.emulated_sites
        )),
    }
}
