//! What `show` prints below the steps: findings, log lines and cgroups.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use pathprobe_model::{Analysis, Finding, Id, LogLine, Pathway, Relation, Resources, milliseconds};

use crate::terminal::{self, count, known, shorten, time};

const TEXT_WIDTH: usize = 200;
/// Without `--full`, this many lines are shown: faults first, then errors.
const MAX_LINES: usize = 10;

pub fn findings(
    out: &mut impl Write,
    analysis: &Analysis,
    numbers: &HashMap<Id, usize>,
) -> io::Result<()> {
    if analysis.findings.is_empty() {
        return Ok(());
    }
    let mut relations: HashMap<usize, Vec<String>> = HashMap::new();
    for cascade in &analysis.cascades {
        let how = if cascade.relation == Relation::Caused { "caused by" } else { "during" };
        let other = &analysis.findings[cascade.from];
        relations.entry(cascade.to).or_default().push(format!(
            "{how} #{} {}",
            numbers[&other.step],
            other.kind.name()
        ));
    }
    let row = |(index, finding): (usize, &Finding)| {
        let related =
            relations.get(&index).map_or(String::new(), |all| format!(" [{}]", all.join(", ")));
        vec![
            numbers[&finding.step].to_string(),
            format!("layer {}", finding.kind.layer()),
            finding.kind.name().to_owned(),
            shorten(&finding.summary, TEXT_WIDTH) + &related,
        ]
    };
    writeln!(out, "\nFindings")?;
    terminal::table(out, &[">", "", "", ""], analysis.findings.iter().enumerate().map(row))
}

pub fn logs(out: &mut impl Write, pathway: &Pathway, is_full: bool) -> io::Result<()> {
    let mut lines: Vec<&LogLine> = pathway.logs.iter().collect();
    if lines.is_empty() {
        return Ok(());
    }
    if !is_full {
        lines.sort_by_key(|line| (line.fault.is_none(), line.priority.unwrap_or(6)));
        lines.truncate(MAX_LINES);
        lines.sort_by_key(|line| line.time);
    }
    let start = pathway.span().start;
    let row = |line: &&LogLine| {
        let (sign, offset) =
            if line.time < start { ('-', start - line.time) } else { ('+', line.time - start) };
        let text =
            line.text.as_deref().or(line.fault.map(|fault| fault.in_words())).unwrap_or_default();
        vec![
            format!("{sign}{}", time(milliseconds(offset))),
            line.pid.map_or(line.source.clone(), |pid| format!("{} [{pid}]", line.source)),
            shorten(text, if is_full { usize::MAX } else { TEXT_WIDTH }),
        ]
    };
    writeln!(out, "\nLog lines of its time, which may be about other work")?;
    terminal::table(out, &[">", "", ""], lines.iter().map(row))?;
    match (pathway.logs.len() - lines.len()) as u64 + pathway.logs_omitted {
        0 => Ok(()),
        more => writeln!(
            out,
            "and {}{}",
            count(more, "other line"),
            if is_full { "" } else { "; see --full" }
        ),
    }
}

pub fn resources(out: &mut impl Write, pathway: &Pathway) -> io::Result<()> {
    if pathway.resources.is_empty() {
        return Ok(());
    }
    let row = |used: &Resources| {
        let memory = known(used.peak_memory_bytes.map(|bytes| format!("{} MiB", bytes >> 20)));
        let waits =
            [used.throttled_ms, used.cpu_pressure_ms, used.memory_pressure_ms, used.io_pressure_ms];
        [used.cgroup.clone(), time(used.window_ms), time(used.cpu_ms), memory]
            .into_iter()
            .chain(waits.map(time))
            .collect()
    };
    writeln!(out)?;
    let header = [
        "CGROUP",
        ">OVER",
        ">CPU",
        ">MEMORY",
        ">THROTTLED",
        ">CPU WAIT",
        ">MEMORY WAIT",
        ">I/O WAIT",
    ];
    terminal::table(out, &header, pathway.resources.iter().map(row))
}
