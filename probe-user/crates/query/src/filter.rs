//! Which pathways a command is about.

use std::collections::HashSet;

use clap::Args;
use jiff::Timestamp;
use pathprobe_export::describe;
use pathprobe_model::{Analysis, Fault, Id, Outcome, Pathway, Step};
use pathprobe_pathway::analyse;
use pathprobe_store::{Content, Error, Range, Store};

use crate::times::{check_order, time};

#[derive(Args, Default, PartialEq)]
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

#[derive(Clone, PartialEq)]
struct Findings(Vec<Fault>);

impl Filter {
    /// Takes a filter by the name of its flag, with `_` for `-`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "since" => self.since = Some(time(value)?),
            "until" => self.until = Some(time(value)?),
            "agent" => self.agent = Some(lower(value)?),
            "model" => self.model = Some(lower(value)?),
            "outcome" => self.outcome = Some(outcome(value)?),
            "finding" => self.finding = Some(findings(value)?),
            "text" => self.text = Some(lower(value)?),
            "request_id" => self.request_id = Some(value.to_owned()),
            "key" => self.key = Some(value.to_owned()),
            _ => return Err("there is no such parameter".to_owned()),
        }
        Ok(())
    }

    pub fn check(&self) -> Result<(), String> {
        check_order(self.since, self.until)
    }

    pub fn range(&self) -> Range {
        Range { since: self.since, until: self.until }
    }

    pub fn is_empty(&self) -> bool {
        *self == Filter::default()
    }

    pub(crate) fn is_only_by_time(&self) -> bool {
        *self == Filter { since: self.since, until: self.until, ..Filter::default() }
    }

    /// What `make` makes of the last `limit` pathways that it holds for, oldest first.
    pub fn latest<T>(
        &self,
        store: &Store,
        run: Option<u64>,
        limit: usize,
        make: impl Fn(&Pathway, &Analysis) -> T,
    ) -> Result<Vec<T>, Error> {
        let (mut candidates, mut found) = (Vec::new(), Vec::new());
        self.each_candidate(store, run, |id| {
            candidates.push(id);
            Ok(())
        })?;
        while let Some(id) = candidates.pop_if(|_| found.len() < limit) {
            let pathway = store.pathway(id, self.content())?;
            let analysis = analyse(&pathway);
            found.extend(self.holds(&pathway, &analysis).then(|| make(&pathway, &analysis)));
        }
        found.reverse();
        Ok(found)
    }

    /// Calls `visit` with the pathways that the store's indexes leave, oldest first.
    pub(crate) fn each_candidate(
        &self,
        store: &Store,
        run: Option<u64>,
        mut visit: impl FnMut(Id) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let labelled = self.labelled(store)?;
        store.each_pathway(run, |id, began| {
            let is_left =
                self.is_in_time(began) && labelled.as_ref().is_none_or(|it| it.contains(&id));
            if is_left { visit(id) } else { Ok(()) }
        })
    }

    pub(crate) fn is_in_time(&self, began: Timestamp) -> bool {
        self.since.is_none_or(|it| it <= began) && self.until.is_none_or(|it| began < it)
    }

    /// The pathways that have the ids and keys, if any was asked for.
    pub(crate) fn labelled(&self, store: &Store) -> Result<Option<HashSet<Id>>, Error> {
        let mut left: Option<HashSet<Id>> = None;
        for label in self.request_id.iter().chain(&self.key).map(|label| label.trim()) {
            let mut found = store.labelled(label)?;
            if let Some((_, value)) = label.split_once('=') {
                found.extend(store.labelled(value)?);
            }
            found.retain(|id| left.as_ref().is_none_or(|left| left.contains(id)));
            left = Some(found);
        }
        Ok(left)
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
        self.outcome.is_none_or(|outcome| outcome == pathway.outcome())
            && self.agent.as_ref().is_none_or(|part| any_step(&|step| has(&step.agent, part)))
            && self.model.as_ref().is_none_or(|part| any_step(&|step| has_model(step, part)))
            && self.key.as_ref().is_none_or(|key| any_step(&|step| has_key(step, key.trim())))
            && self
                .finding
                .as_ref()
                .is_none_or(|kinds| analysis.findings.iter().any(|it| kinds.0.contains(&it.kind)))
            && self.text.as_ref().is_none_or(|part| has_text(pathway, part))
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

/// `part` is in lower case.
pub(crate) fn has_text(pathway: &Pathway, part: &str) -> bool {
    let logged = pathway.logs.iter().filter_map(|line| line.text.clone());
    pathway
        .steps
        .iter()
        .flat_map(texts)
        .chain(logged)
        .any(|text| text.to_lowercase().contains(part))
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
