//! `pathprobe cert`: coordination metrics, from recorded runs, a scores file, or both.

mod embeddings;
mod model;
mod options;
mod print;
mod scorers;

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result};
use pathprobe_cert::{Data, Keyed, Recorded, Report, Scorer, Scores, Terms};
use pathprobe_export::text::safe_line;
use pathprobe_model::Text;
use pathprobe_query::coordination::stored_scores;
use pathprobe_store::Store;

pub use self::options::Options;
use self::{embeddings::Embeddings, model::Source};
use crate::{
    cli::WrongCall,
    config::Config,
    location::Location,
    terminal::{self, tell},
};

pub fn run(
    out: &mut impl Write,
    options: &Options,
    config: &Config,
    location: &Location,
) -> Result<ExitCode> {
    if options.fetch_model {
        writeln!(out, "{}", model::fetch(options.model.as_deref())?.display())?;
        return Ok(ExitCode::SUCCESS);
    }
    let wanted = options.for_report(&config.cert)?;
    let source = Source::new(options.model.as_deref().or(config.cert.model.as_deref()))?;
    let wrong_file = || {
        let name = options.scores.clone().unwrap_or_default();
        WrongCall(format!("cannot use the scores file {}", name.display()))
    };
    let parse =
        |path: &Path| Ok::<_, anyhow::Error>(Scores::parse(&read(path)?, options.needs_times())?);
    let scores = options.scores.as_deref().map(parse).transpose().with_context(wrong_file)?;
    let is_by_pipeline = matches!(scores, Some(Scores::ByPipeline(_)));
    if is_by_pipeline && options.baseline_run.is_some() {
        return Err(WrongCall::error(
            "scores by pipeline are in no recording; give them a `time` column and use --baseline, or give them by id",
        ));
    }

    // The default store may hold quite other runs than a file's, so it is used only when asked for.
    let needs_store = !is_by_pipeline || location.is_named || options.runs.run.is_some();
    let store = needs_store.then(|| location.open()).transpose()?;
    let mut report = match (&store, scores) {
        (None, Some(Scores::ByPipeline(runs))) => {
            Report::new(&Data { runs, ..Data::default() }, &wanted, &mut |_| Ok(Vec::new()))
        }
        (None, _) => unreachable!("all other scores need the store"),
        (Some(store), scores) => {
            let mut embeddings = Embeddings::new(source, store, location);
            let (rows, runs) = match scores {
                Some(Scores::ById(rows)) => (rows, Vec::new()),
                Some(Scores::ByPipeline(runs)) => (Vec::new(), runs),
                None if wanted.scorer == Scorer::Stored => {
                    (stored_scores(store, None)?, Vec::new())
                }
                None => Default::default(),
            };
            store.runs(options.baseline_run)?;
            let recorded = recorded(store, &rows, config, options.runs.run)?;
            let is_chosen =
                |run: &_| wanted.baseline.iter().chain([&wanted.selection]).any(|it| it.holds(run));
            let mut data = match (wanted.scorer, &options.score_command) {
                (_, Some(line)) => recorded
                    .scored_by(is_chosen, |cases| scorers::by_command(line, cases, store))?,
                (Scorer::Quality, _) => {
                    let terms = terms(options.terms.as_deref().or(config.cert.terms.as_deref()))?;
                    recorded.scored_by(is_chosen, |cases| {
                        scorers::by_quality(&terms, cases, &mut embeddings)
                    })?
                }
                (Scorer::WireSuccess, _) => recorded.scored_by_wire(),
                (Scorer::Stored, _) => recorded.scored_by_known_rows(),
                _ => recorded.scored_by_rows().with_context(wrong_file)?,
            };
            data.runs.extend(runs);
            // After one failure the download is not tried again.
            let mut problem: Option<String> = None;
            let report = Report::new(&data, &wanted, &mut |texts: &[&Text]| {
                problem.clone().map_or(Ok(()), Err)?;
                embeddings
                    .of_stored(texts)
                    .map_err(|error| problem.insert(format!("{error:#}")).clone())
            });
            problem.inspect(|problem| {
                tell(&safe_line(&format!("consistency is left out: {problem}")))
            });
            report.map(|report| Report { embedding_model: embeddings.model_name(), ..report })
        }
    }
    .map_err(|error| WrongCall::error(error.to_string()))?;

    if let Some(name) =
        wanted.predictions.keys().find(|name| !report.all.pipelines.contains_key(*name))
    {
        return Err(WrongCall::error(format!("--predicted names {name}, which has no scored run")));
    }
    report.checks = options.check.iter().flat_map(|check| check.apply(&report)).collect();
    drop(store);
    if !options.no_findings
        && let Err(error) = raise(&report, location)
    {
        tell(&format!("the drift is not stored as a finding: {error}"));
    }
    let printed = if options.format.json {
        terminal::json(out, &report)
    } else {
        print::report(out, &report)
    };
    let failed: Vec<_> = report.checks.iter().filter(|check| !check.passed).collect();
    if failed.is_empty() {
        return Ok(printed.map(|()| ExitCode::SUCCESS)?);
    }
    let _ = out.flush();
    failed.iter().for_each(|check| tell(&safe_line(&print::check(check))));
    Ok(ExitCode::FAILURE)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path != "-" {
        return fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

fn terms(path: Option<&Path>) -> Result<Terms> {
    let Some(path) = path else { return Ok(Terms::default()) };
    let terms =
        read(path).map_err(|error| error.to_string()).and_then(|bytes| Terms::parse(&bytes));
    terms.map_err(|cause| {
        WrongCall::error(format!("cannot use the terms {}: {cause}", path.display()))
    })
}

/// The whole store, since a row may name a pathway of any recording. `run` is the one asked for.
pub fn recorded<'a>(
    store: &Store,
    rows: &'a [Keyed],
    config: &'a Config,
    run: Option<u64>,
) -> Result<Recorded<'a>> {
    store.runs(run)?;
    let mut recorded = Recorded::new(rows, &config.cert.category_key, run);
    store.sketches(|sketch| recorded.add_pathway(sketch))?;
    for (number, run) in store.runs(None)? {
        recorded.add_recording(number, &run);
    }
    Ok(recorded)
}

fn raise(report: &Report, location: &Location) -> Result<()> {
    let changes = report.drift.iter().flat_map(|drift| &drift.tests);
    for (change, finding) in changes.filter_map(|change| Some((change, change.finding()?))) {
        let topic = format!(
            "drift {} {}",
            change.figure.name(),
            change.subject.as_deref().unwrap_or_default()
        );
        location.as_owner(|| Store::create(&location.directory)?.raise(&topic, &finding))?;
    }
    Ok(())
}
