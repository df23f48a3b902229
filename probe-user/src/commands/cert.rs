//! `pathprobe cert`: coordination metrics, from recorded runs, a scores file, or both.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read, Write},
    path::Path,
};

use anyhow::{Context, Result};
use pathprobe_cert::{
    DEFAULT_ALPHA, Figure, Keyed, Pipeline, Ratio, Recorded, Report, Scores, Summary,
};
use pathprobe_export::text::safe_line;
use pathprobe_store::Content;

use crate::{
    cli::{self, WrongCall},
    config::Config,
    location::Location,
    terminal::{self, UNKNOWN, known},
};

/// Tasks get rows of their own when they have this many scores, on average. JSON has them all.
const MIN_CATEGORY: usize = 5;
const BY_WIRE: &str = "wire_success";
const BY_FILE: &str = "scores_file";

pub fn run(
    out: &mut impl Write,
    options: &cli::Cert,
    config: &Config,
    location: &Location,
) -> Result<()> {
    let alpha = options.alpha.or(config.cert.alpha).map_or(DEFAULT_ALPHA, |alpha| alpha.0);
    let record = |keyed: &[Keyed]| recorded(location, options.runs.run, keyed);
    let report = match &options.scores {
        None => {
            let recorded = record(&[])?;
            Report::new(BY_WIRE, recorded.scored_by_wire(), Some(&recorded), alpha)
        }
        Some(path) => {
            let wrong = || WrongCall(format!("cannot use the scores file {}", path.display()));
            match Scores::parse(&read(path).with_context(wrong)?).with_context(wrong)? {
                Scores::ById(keyed) => {
                    let recorded = record(&keyed)?;
                    Report::new(
                        BY_FILE,
                        &recorded.scored_by(&keyed).with_context(wrong)?,
                        Some(&recorded),
                        alpha,
                    )
                }
                // The default store may hold quite other runs, so it is used only when asked for.
                Scores::ByPipeline(trials) => {
                    let recorded =
                        (location.is_named || options.runs.run.is_some()).then(|| record(&[]));
                    Report::new(BY_FILE, &trials, recorded.transpose()?.as_ref(), alpha)
                }
            }
        }
    };
    Ok(if options.format.json { terminal::json(out, &report) } else { print(out, &report) }?)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path != "-" {
        return fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

fn recorded(location: &Location, run: Option<u64>, keyed: &[Keyed]) -> Result<Recorded> {
    let (store, mut recorded) = (location.open()?, Recorded::new(keyed));
    for (_, run) in store.runs(run)? {
        recorded.add_run(&run.status);
    }
    for id in store.pathway_ids(run)? {
        recorded.add_pathway(&store.pathway(id, Content::Outputs)?);
    }
    Ok(recorded)
}

fn print(out: &mut impl Write, report: &Report) -> io::Result<()> {
    if report.scorer == BY_WIRE {
        writeln!(
            out,
            "Scored by wire success, which speaks of reliability, not of quality. For quality, give --scores."
        )?;
    } else {
        writeln!(out, "Scored by the scores file.")?;
    }
    if let Some(coverage) = &report.coverage {
        writeln!(out, "Coverage C_obs: {}", ratio(coverage, "interactions fully decoded"))?;
    }
    if report.agents.is_empty() && report.pipelines.is_empty() {
        return writeln!(out, "\nThere is no model call to score.");
    }

    let row = |name: String, summary: &Summary| {
        vec![
            name,
            summary.n.to_string(),
            number(summary.mean),
            interval(summary.mean_interval),
            known(summary.std.map(number)),
        ]
    };
    let agents = report.agents.iter().flat_map(|(name, agent)| {
        let has_categories =
            agent.tasks.len() > 1 && agent.tasks.len() * MIN_CATEGORY <= agent.summary.n;
        let tasks = agent
            .tasks
            .iter()
            .filter(move |_| has_categories)
            .map(|(task, summary)| row(format!("  {task}"), summary));
        std::iter::once(row(format!("{name} alone"), &agent.summary)).chain(tasks)
    });
    let pipelines =
        report.pipelines.iter().map(|(name, pipeline)| row(name.clone(), &pipeline.summary));
    writeln!(out)?;
    terminal::table(
        out,
        &["SCORES", ">N", ">MEAN", "95% INTERVAL", ">STD"],
        agents.chain(pipelines),
    )?;
    report.pipelines.iter().try_for_each(|(name, pipeline)| figures(out, name, pipeline))
}

fn figures(out: &mut impl Write, name: &str, pipeline: &Pipeline) -> io::Result<()> {
    let value = |figure| pipeline.figures[&figure];
    let test = |figure, against: &str| match value(figure) {
        Some(..0.001) => format!("p < 0.001 against {against}"),
        Some(p) => format!("p = {p:.3} against {against}"),
        None => String::new(),
    };
    let forwarding =
        value(Figure::PassThroughGamma).map(|gamma| format!("mere forwarding gives {gamma:.3}"));
    let handoffs = pipeline
        .handoffs
        .map(|handoffs| format!("{} of {} handoffs succeeded", handoffs.count, handoffs.n));
    let circular = value(Figure::Epsilon).filter(|_| name.matches('>').count() == 1);
    let circular =
        circular.map(|_| "always 1/α − 1 for a pair, whose γ comes from the same runs".to_owned());
    let lines = [
        (Figure::Lift, "lift", test(Figure::LiftPValue, "the best agent alone")),
        (Figure::Expected, "product of means", test(Figure::PValue, "this")),
        (Figure::Gamma, "coordination γ", forwarding.unwrap_or_default()),
        (Figure::Predicted, "baseline P", String::new()),
        (Figure::Epsilon, "prediction error ε", circular.unwrap_or_default()),
        (Figure::Omega, "unpredictability Ω", String::new()),
        (Figure::Health, "health H", String::new()),
        (Figure::Reliability, "reliability R", handoffs.unwrap_or_default()),
    ];
    let mut reasons: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut rows = Vec::new();
    for (figure, label, note) in lines {
        rows.push(vec![
            format!("  {label}"),
            known(value(figure).map(number)),
            interval(pipeline.intervals.get(&figure).copied()),
            note,
        ]);
        if let Some(reason) = pipeline.unavailable.get(&figure) {
            reasons.entry(reason).or_default().push(label);
        }
    }
    writeln!(out, "\n{}", safe_line(name))?;
    terminal::table(out, &["", ">", "", ""], rows)?;
    reasons.iter().try_for_each(|(reason, labels)| {
        writeln!(out, "  No {}: {}.", labels.join(", "), safe_line(reason))
    })
}

fn number(value: f64) -> String {
    format!("{value:.3}")
}

fn interval(bounds: Option<[f64; 2]>) -> String {
    bounds.map_or(UNKNOWN.to_owned(), |[low, high]| format!("[{low:.3}, {high:.3}]"))
}

fn ratio(ratio: &Ratio, what: &str) -> String {
    format!(
        "{} {}, {} of {} {what}",
        number(ratio.value),
        interval(Some(ratio.interval)),
        ratio.count,
        ratio.n
    )
}
