//! The report as tables, ending in the verdict.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use pathprobe_cert::{Checked, Drift, Figure, Figures, Report, Scorer, Subject};
use pathprobe_export::text::safe_line;

use crate::terminal::{self, UNKNOWN, count, known};

/// A task category gets a row when it has this many scores. JSON has the smaller ones too.
const MIN_CATEGORY: usize = 5;
/// Pipelines past this many, by their runs, are only in the first table and in JSON.
const MAX_DETAILED: usize = 20;

pub fn report(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let all = &report.all;
    let scorer = match report.scorer {
        Scorer::ScoresFile => "the scores file",
        Scorer::ScoreCommand => "the scoring command",
        Scorer::Stored => "those that were sent to the API",
        Scorer::WireSuccess => "wire success",
        Scorer::Quality => "Q, which does not measure correctness",
    };
    let unscored = (all.unscored_runs > 0)
        .then(|| format!(" {} got no score.", count(all.unscored_runs, "recorded run")));
    writeln!(out, "Scored by {scorer}.{} Intervals are 95%.", unscored.unwrap_or_default())?;
    if (1..all.runs).contains(&all.trial_runs) {
        let (trials, runs) = (all.trial_runs, all.runs);
        writeln!(
            out,
            "Of {runs} runs, {trials} are a trial's, whose model may differ; --run keeps them apart."
        )?;
    }
    if let Some(it) = &all.coverage {
        let (value, bounds) = (number(it.value), bounds(it.interval.as_ref()));
        writeln!(
            out,
            "Coverage C_obs: {value} {bounds}, {} of {} interactions fully decoded.",
            it.count, it.n
        )?;
    }
    scores(out, report)?;
    consistency(out, all)?;
    let mut pipelines: Vec<_> = all.pipelines.iter().collect();
    pipelines.sort_by_key(|(_, pipeline)| std::cmp::Reverse(pipeline.n));
    for (name, pipeline) in pipelines.iter().take(MAX_DETAILED) {
        figures(out, name, pipeline, report.baseline.is_some())?;
    }
    if pipelines.len() > MAX_DETAILED {
        writeln!(
            out,
            "\n--json has the figures of the other {}.",
            count(pipelines.len() - MAX_DETAILED, "pipeline")
        )?;
    }
    windows(out, &report.windows)?;
    report.drift.iter().try_for_each(|it| drift(out, it))?;
    writeln!(out)?;
    let lines = report
        .checks
        .iter()
        .filter(|it| it.passed)
        .map(check)
        .chain(report.verdicts.iter().cloned());
    lines.into_iter().try_for_each(|line| writeln!(out, "{}", safe_line(&line)))
}

pub fn check(it: &Checked) -> String {
    let whose = it.subject.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
    match (it.value, &it.reason) {
        (Some(value), _) => {
            let value =
                if value.fract() == 0.0 { value.to_string() } else { format!("{value:.4}") };
            format!(
                "Check {} {}{whose}: it is {value}.",
                it.check,
                if it.passed { "holds" } else { "fails" }
            )
        }
        (None, reason) => {
            format!("Check {} cannot be computed{whose}: {}.", it.check, known(reason.as_ref()))
        }
    }
}

/// Agents, then pipelines.
fn subjects(figures: &Figures) -> impl Iterator<Item = (&String, &Subject)> {
    figures.agents.iter().chain(&figures.pipelines)
}

fn title(name: &str) -> String {
    if name.contains('>') { name.to_owned() } else { format!("{name} alone") }
}

fn section(out: &mut impl Write, header: &[&str], rows: Vec<Vec<String>>) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    terminal::table(out, header, rows)
}

fn scores(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let row = |name: String, it: &Subject| {
        let [mean, interval] = cells(it, Figure::Mean);
        let tokens = known(it.value(Figure::Tokens).map(f64::round));
        let ([std, _], [lift, _]) = (cells(it, Figure::Std), cells(it, Figure::Lift));
        vec![
            name,
            it.n.to_string(),
            mean,
            interval,
            std,
            lift,
            tokens,
            terminal::time(it.value(Figure::LatencyMs)),
        ]
    };
    let mut rows = Vec::new();
    for (name, subject) in subjects(&report.all).filter(|(_, subject)| subject.n > 0) {
        rows.push(row(title(name), subject));
        for (category, figures) in &report.categories {
            let part = figures.agents.get(name).or(figures.pipelines.get(name));
            let part = part.filter(|part| (MIN_CATEGORY..subject.n).contains(&part.n));
            rows.extend(part.map(|part| row(format!("  {category}"), part)));
        }
    }
    section(
        out,
        &["SCORES", ">N", ">MEAN", "INTERVAL", ">STD", ">LIFT", ">TOKENS", ">LATENCY"],
        rows,
    )
}

fn consistency(out: &mut impl Write, all: &Figures) -> io::Result<()> {
    let row = |(name, it): (&String, &Subject)| {
        let first = [name.clone(), it.counts.get(&Figure::MeanDistance)?.to_string()];
        Some([first, cells(it, Figure::MeanDistance), cells(it, Figure::Consistency)].concat())
    };
    let rows: Vec<_> = all.agents.iter().filter_map(row).collect();
    let reason = all.agents.values().find_map(|agent| agent.unavailable.get(&Figure::MeanDistance));
    if let Some(reason) = reason.filter(|_| rows.is_empty() && all.coverage.is_some()) {
        writeln!(out, "\nNo consistency: {}.", safe_line(reason))?;
    }
    section(out, &["CONSISTENCY", ">ANSWERS", ">MEAN DISTANCE", "INTERVAL", ">C", "INTERVAL"], rows)
}

fn figures(
    out: &mut impl Write,
    name: &str,
    pipeline: &Subject,
    has_baseline: bool,
) -> io::Result<()> {
    use Figure::*;
    let test =
        |figure, against: &str| Some(format!("{} against {against}", p(pipeline.value(figure)?)));
    let of =
        |figure, noun| pipeline.counts.get(&figure).map(|&n| format!("from {}", count(n, noun)));
    let is_circular = !has_baseline && pipeline.value(Gamma).is_some();
    let lines = [
        (Lift, pipeline.best_agent.as_ref().and_then(|best| test(LiftPValue, &title(best)))),
        (CohensD, None),
        (StageGain, of(StageGain, "run")),
        (Expected, test(PValue, "this")),
        (
            Gamma,
            pipeline.value(PassThroughGamma).map(|it| format!("mere forwarding gives {it:.3}")),
        ),
        (Observability, None),
        (
            Predicted,
            pipeline
                .value(PredictedD)
                .map(|it| format!("the mean is {it:+.2} standard deviations from it")),
        ),
        (
            Epsilon,
            is_circular.then(|| "circular: P is fitted on these runs; see --baseline".to_owned()),
        ),
        (Omega, None),
        (Health, None),
        (Reliability, of(Reliability, "handoff")),
    ];
    let row = |label: String, subject, figure, note: Option<String>| {
        [&[label][..], &cells(subject, figure), &[note.unwrap_or_default()]].concat()
    };
    let (mut rows, mut reasons) = (Vec::new(), BTreeMap::<&str, Vec<&str>>::new());
    for (figure, note) in lines {
        match pipeline.unavailable.get(&figure) {
            Some(reason) => reasons.entry(reason).or_default().push(figure.label()),
            None => rows.push(row(format!("  {}", figure.label()), pipeline, figure, note)),
        }
        if figure == StageGain && pipeline.stages.len() > 1 {
            let stages = name.split('>').skip(1).zip(&pipeline.stages);
            rows.extend(
                stages.map(|(agent, stage)| row(format!("    by {agent}"), stage, figure, None)),
            );
        }
    }
    writeln!(out, "\n{}", safe_line(name))?;
    terminal::table(out, &["", ">", "", ""], rows)?;
    if !pipeline.from_baseline.is_empty() {
        writeln!(
            out,
            "  The runs of {} are the baseline's.",
            safe_line(&pipeline.from_baseline.join(", "))
        )?;
    }
    reasons.iter().try_for_each(|(reason, labels)| {
        writeln!(out, "  No {}: {}.", labels.join(", "), safe_line(reason))
    })
}

fn windows(out: &mut impl Write, windows: &[Figures]) -> io::Result<()> {
    let mut rows = Vec::new();
    for window in windows {
        let mut start = Some(known(window.selection.since.map(terminal::date)));
        for (name, it) in
            subjects(window).filter(|(_, it)| it.n > 0 || it.value(Figure::MeanDistance).is_some())
        {
            let first = [start.take().unwrap_or_default(), title(name), it.n.to_string()];
            let rest = [Figure::Lift, Figure::Health, Figure::MeanDistance]
                .map(|figure| known(it.value(figure).map(number)));
            rows.push([&first[..], &cells(it, Figure::Mean), &rest].concat());
        }
    }
    section(
        out,
        &["WINDOW FROM", "", ">N", ">MEAN", "INTERVAL", ">LIFT", ">HEALTH", ">MEAN DISTANCE"],
        rows,
    )
}

fn drift(out: &mut impl Write, drift: &Drift) -> io::Result<()> {
    let rows = drift.tests.iter().map(|it| {
        let subject = it.subject.clone().unwrap_or("all".to_owned());
        let alarm = if it.alarm { "alarm" } else { "" };
        vec![
            subject,
            it.figure.label().to_owned(),
            number(it.before),
            number(it.after),
            p(it.adjusted_p_value),
            alarm.to_owned(),
        ]
    });
    section(out, &["DRIFT", "", ">BASELINE", ">NOW", "ADJUSTED", ""], rows.collect())
}

fn cells(subject: &Subject, figure: Figure) -> [String; 2] {
    [known(subject.value(figure).map(number)), bounds(subject.intervals.get(&figure))]
}

fn number(value: f64) -> String {
    format!("{value:.3}")
}

fn bounds(interval: Option<&[f64; 2]>) -> String {
    interval.map_or(UNKNOWN.to_owned(), |[low, high]| format!("[{low:.3}, {high:.3}]"))
}

fn p(value: f64) -> String {
    if value < 0.001 { "p < 0.001".to_owned() } else { format!("p = {value:.3}") }
}
