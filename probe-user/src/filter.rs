//! Which pathways a command is about.

use std::collections::HashSet;

use anyhow::Result;
use clap::Args;
use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};
use pathprobe_model::{Analysis, Fault, Id, Outcome, Pathway, Step};
use pathprobe_store::{Content, Store};

use crate::{cli::WrongCall, describe};

const TIME_FORMS: &str = "write a time like 2026-03-01T09:30+01:00, '2026-03-01 09:30 Europe/Paris', \
    2026-03-01 (in the local zone), or 15m for that long ago";

#[derive(Args)]
#[command(next_help_heading = "Filters, which must all hold")]
pub struct Filter {
    /// Began at or after this: 2026-03-01T09:30+01:00, '2026-03-01 09:30 Europe/Paris', a local
    /// date or time, or an age such as 15m
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    since: Option<Timestamp>,
    /// Began before this
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    until: Option<Timestamp>,
    /// Has an agent with this in its name
    #[arg(long, value_name = "NAME", value_parser = lower)]
    agent: Option<String>,
    /// Asked for, or was answered by, a model with this in its name
    #[arg(long, value_name = "NAME", value_parser = lower)]
    model: Option<String>,
    /// ok, error or unknown
    #[arg(long, value_parser = outcome)]
    outcome: Option<Outcome>,
    /// Has a finding of this kind, such as rate_limit; on this layer, 1 to 11; or `any`
    #[arg(long, value_name = "KIND", value_parser = findings)]
    finding: Option<Findings>,
    /// Has this text in a message, a result, an error, a call or a log line, in any letter case
    #[arg(long, value_parser = lower)]
    text: Option<String>,
    /// Has a call with this request id, response id, A2A task id or trace id
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// Has this business key, as VALUE or NAME=VALUE. The config says where keys are found
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
}

#[derive(Clone)]
struct Findings(Vec<Fault>);

impl Filter {
    /// The pathways that the store's indexes leave, oldest first.
    pub fn candidates(&self, store: &Store, run: Option<u64>) -> Result<Vec<Id>> {
        check_order(self.since, self.until)?;
        let mut starts = store.pathway_starts(run)?;
        starts.retain(|&(_, start)| {
            self.since.is_none_or(|it| it <= start) && self.until.is_none_or(|it| start < it)
        });
        for label in self.request_id.iter().chain(&self.key).map(|label| label.trim()) {
            let mut found: HashSet<Id> = store.labelled(label)?;
            if let Some((_, value)) = label.split_once('=') {
                found.extend(store.labelled(value)?);
            }
            starts.retain(|(id, _)| found.contains(id));
        }
        Ok(starts.into_iter().map(|(id, _)| id).collect())
    }

    /// How much of a pathway [`Filter::holds`] needs.
    pub fn content(&self) -> Content {
        if self.text.is_some() { Content::All } else { Content::Outputs }
    }

    pub fn holds(&self, pathway: &Pathway, analysis: &Analysis) -> bool {
        let has = |text: &str, part: &String| text.to_lowercase().contains(part);
        let any_step = |test: &dyn Fn(&Step) -> bool| pathway.steps.iter().any(test);
        let has_model = |step: &Step, part| {
            step.llm
                .iter()
                .flat_map(|llm| [&llm.model, &llm.requested_model])
                .flatten()
                .any(|model| has(model, part))
        };
        let has_key = |step: &Step, wanted: &str| {
            step.keys.iter().any(|(name, value)| {
                wanted == value || wanted.split_once('=') == Some((name, value))
            })
        };
        let has_text = |part| {
            any_step(&|step| texts(step).any(|text| has(&text, part)))
                || pathway.logs.iter().flat_map(|line| &line.text).any(|text| has(text, part))
        };
        self.outcome.is_none_or(|outcome| outcome == pathway.outcome())
            && self.agent.as_ref().is_none_or(|part| any_step(&|step| has(&step.agent, part)))
            && self.model.as_ref().is_none_or(|part| any_step(&|step| has_model(step, part)))
            && self.key.as_ref().is_none_or(|key| any_step(&|step| has_key(step, key.trim())))
            && self
                .finding
                .as_ref()
                .is_none_or(|kinds| analysis.findings.iter().any(|it| kinds.0.contains(&it.kind)))
            && self.text.as_ref().is_none_or(has_text)
    }

    /// Why a search may have found nothing, if there is more to say than that.
    pub fn hint(&self, has_all_content: bool) -> &'static str {
        match self {
            Filter { text: Some(_), .. } if !has_all_content => {
                "; messages were not stored in every run, so --text cannot search them"
            }
            Filter { key: Some(_), .. } => {
                "; a key is noted while recording, if the config has a [[keys]] entry for it"
            }
            _ => "",
        }
    }
}

fn texts(step: &Step) -> impl Iterator<Item = String> {
    let messages = describe::input(step).into_iter().chain(describe::answer(step));
    let said = messages.flat_map(|message| {
        message
            .tool_calls
            .into_iter()
            .map(|call| describe::invocation(&call))
            .chain([message.content])
    });
    let reasoning = step.llm.iter().flat_map(|llm| llm.reasoning_text.clone());
    said.chain(reasoning).chain(step.error.clone()).chain([describe::call(step)])
}

fn lower(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty") } else { Ok(text.to_lowercase()) }
}

fn outcome(name: &str) -> Result<Outcome, &'static str> {
    let mut all = [Outcome::Ok, Outcome::Error, Outcome::Unknown].into_iter();
    all.find(|outcome| outcome.name().eq_ignore_ascii_case(name))
        .ok_or("an outcome is ok, error or unknown")
}

fn findings(text: &str) -> Result<Findings, String> {
    let name = text.to_lowercase().replace('-', "_");
    let is_meant =
        |fault: &Fault| name == "any" || name == fault.name() || name.parse() == Ok(fault.layer());
    let kinds: Vec<Fault> = Fault::ALL.iter().copied().filter(is_meant).collect();
    let names = || Fault::ALL.iter().map(|fault| fault.name()).collect::<Vec<_>>().join(", ");
    if kinds.is_empty() {
        Err(format!("give `any`, a layer from 1 to 11, or one of: {}", names()))
    } else {
        Ok(Findings(kinds))
    }
}

pub fn check_order(since: Option<Timestamp>, until: Option<Timestamp>) -> Result<()> {
    match since.zip(until).filter(|(since, until)| since > until) {
        Some((since, until)) => {
            Err(WrongCall::error(format!("--since ({since}) is after --until ({until})")))
        }
        None => Ok(()),
    }
}

pub fn time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let in_zone = |civil: &str, zone: TimeZone| {
        let zoned = zone.to_ambiguous_timestamp(civil.parse::<DateTime>().map_err(|_| TIME_FORMS)?);
        let twice = "that time comes twice or never in this zone, as the clocks change; give an offset such as +01:00";
        zoned.unambiguous().map_err(|_| twice.to_owned())
    };
    if let Ok(zoned) = text.parse::<ZonedDateTime>() {
        return Ok(zoned.timestamp());
    }
    if let Ok(exact) = text.parse().or_else(|_| text.replace(" +", "+").replace(" -", "-").parse())
    {
        return Ok(exact);
    }
    if let Ok(age) = text.parse::<Span>() {
        return ZonedDateTime::now()
            .checked_sub(age.abs())
            .map(|it| it.timestamp())
            .map_err(|it| it.to_string());
    }
    match text.rsplit_once(' ').filter(|(_, zone)| zone.starts_with(char::is_alphabetic)) {
        Some((civil, name)) => {
            let unknown =
                format!("{name} is not a time zone; use a name such as Europe/Paris, or an offset");
            in_zone(
                civil,
                TimeZone::get(name).or_else(|_| local_named(civil, name).ok_or(unknown))?,
            )
        }
        None if text.contains('[') => {
            Err(format!("its zone is not known, or does not fit its offset; {TIME_FORMS}"))
        }
        None => in_zone(text, TimeZone::system()),
    }
}

/// The local zone, if `name` is how `list` abbreviates it at that time.
fn local_named(civil: &str, name: &str) -> Option<TimeZone> {
    let zoned = TimeZone::system().to_zoned_datetime(civil.parse().ok()?).ok()?;
    (zoned.strftime("%Z").to_string() == name).then(TimeZone::system)
}
