//! The flags of `pathprobe cert`, and the report that they ask for.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use jiff::{SignedDuration, Timestamp};
use pathprobe_cert::{Check, Scorer, Selection, pipeline_name};
use pathprobe_query::times::{check_order, length, time};

use crate::{
    cli::{Format, Runs, WrongCall},
    config::{self, Fraction},
};

const SCORES: &str = "Scores [default: wire success]";
const PART: &str = "Which runs";
const DRIFT: &str = "Drift";
const DEFINITIONS: &str = "Definitions";

#[derive(Args)]
pub struct Options {
    /// Exit with 1 unless this holds, such as 'lift>=1', 'lift.low>1', 'a>b:mean>=0.8' or
    /// 'drift=0'. May be repeated
    #[arg(long, value_name = "CONDITION")]
    pub check: Vec<Check>,
    #[command(flatten)]
    pub runs: Runs,
    #[command(flatten)]
    pub format: Format,

    /// CSV, TSV or JSON Lines with the columns pipeline, task and score; or id and score for
    /// recorded runs. `-` is standard input
    #[arg(long, value_name = "FILE", group = "source", help_heading = SCORES)]
    pub scores: Option<PathBuf>,
    /// A shell command that reads one JSON answer a line, and prints one score a line
    #[arg(long, value_name = "COMMAND", group = "source", help_heading = SCORES)]
    pub score_command: Option<String>,
    /// A scorer of pathprobe's own
    #[arg(long, group = "source", help_heading = SCORES)]
    scorer: Option<BuiltIn>,
    /// The analytical terms that the quality score counts, one a line
    #[arg(long, value_name = "FILE", requires = "scorer", help_heading = SCORES)]
    pub terms: Option<PathBuf>,
    /// A directory with the files of all-MiniLM-L6-v2 [default: download them on first use]
    #[arg(long, value_name = "DIR", help_heading = SCORES)]
    pub model: Option<PathBuf>,
    /// Only download that model, and print its directory, to be copied to a host with no network
    #[arg(long, conflicts_with_all = ["source", "check", "json"], help_heading = SCORES)]
    pub fetch_model: bool,

    /// At or after this: 2026-03-01T09:30+01:00, a local date or time, or an age such as 1d
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true, help_heading = PART)]
    since: Option<Timestamp>,
    /// Before this
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true, help_heading = PART)]
    until: Option<Timestamp>,
    /// Only this task category
    #[arg(long, value_name = "NAME", help_heading = PART)]
    category: Option<String>,
    /// Also give the figures for each window of this length, such as 1h or 1d
    #[arg(long, value_name = "LENGTH", value_parser = length, help_heading = PART)]
    window: Option<SignedDuration>,

    /// Compare with the runs from this time up to --since, and fit P on them
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true, requires = "since", help_heading = DRIFT)]
    baseline: Option<Timestamp>,
    /// Compare with this recording or trial, and fit P on it
    #[arg(long, value_name = "N", conflicts_with = "baseline", help_heading = DRIFT)]
    pub baseline_run: Option<u64>,
    /// The chance of any alarm when nothing has changed [default: 0.01]
    #[arg(long, value_name = "RATE", help_heading = DRIFT)]
    false_alarm_rate: Option<Fraction>,
    /// Do not store the alarms as findings
    #[arg(long, help_heading = DRIFT)]
    pub no_findings: bool,

    /// What each further stage multiplies the baseline by [default: 0.93]
    #[arg(long, help_heading = DEFINITIONS)]
    alpha: Option<Fraction>,
    /// O_base [default: the first agent's coverage]
    #[arg(long, value_name = "O", help_heading = DEFINITIONS)]
    base_observability: Option<Fraction>,
    /// A pipeline's P, in place of the one from its parts, such as 'a>b=0.52'. May be repeated
    #[arg(long, value_name = "PIPELINE=P", value_parser = prediction, help_heading = DEFINITIONS)]
    predicted: Vec<(String, f64)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum BuiltIn {
    /// No HTTP, stream or tool error, and no truncation
    Wire,
    /// Q: relevance, coherence and density. It does not measure correctness
    Quality,
    /// The scores that were sent to the API
    Stored,
}

impl Options {
    pub fn for_report(&self, config: &config::Cert) -> Result<pathprobe_cert::Options> {
        check_order(self.since, self.until).map_err(WrongCall::error)?;
        if self.baseline.is_some() && self.baseline >= self.since {
            return Err(WrongCall::error(
                "--baseline must be before --since, where the baseline ends",
            ));
        }
        if self.baseline_run.is_some() && self.baseline_run == self.runs.run {
            return Err(WrongCall::error("--run and --baseline-run are the same"));
        }
        let default = pathprobe_cert::Options::new(match self.scorer {
            _ if self.scores.is_some() => Scorer::ScoresFile,
            _ if self.score_command.is_some() => Scorer::ScoreCommand,
            Some(BuiltIn::Quality) => Scorer::Quality,
            Some(BuiltIn::Stored) => Scorer::Stored,
            Some(BuiltIn::Wire) | None => Scorer::WireSuccess,
        });
        let (run, category) = (self.runs.run, self.category.clone());
        let selection = Selection { since: self.since, until: self.until, run, category };
        let by_time =
            |since| Selection { since: Some(since), until: self.since, ..selection.clone() };
        let by_run =
            |run| Selection { since: None, until: None, run: Some(run), ..selection.clone() };
        let rate = self.false_alarm_rate.or(config.false_alarm_rate);
        Ok(pathprobe_cert::Options {
            alpha: self.alpha.or(config.alpha).map_or(default.alpha, |it| it.0),
            base_observability: self.base_observability.map(|it| it.0),
            predictions: self.predicted.iter().cloned().collect(),
            baseline: self.baseline.map(by_time).or(self.baseline_run.map(by_run)),
            selection,
            window: self.window,
            false_alarm_rate: rate.map_or(default.false_alarm_rate, |it| it.0),
            ..default
        })
    }

    pub fn needs_times(&self) -> bool {
        self.since.or(self.until).is_some() || self.window.is_some()
    }
}

fn prediction(text: &str) -> Result<(String, f64), String> {
    let (name, value) = text.rsplit_once('=').ok_or("write it like 'a>b=0.52', in quotes")?;
    Ok((pipeline_name(name)?, value.parse::<Fraction>()?.0))
}
