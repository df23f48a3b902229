//! Finds the recorded runs that a trial is made from.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use anyhow::{Result, bail};
use pathprobe_cert::{Chain, Recorded};
use pathprobe_export::text::safe_line;
use pathprobe_lab::{Plan, Request, Task};
use pathprobe_store::{Content, Store};

use super::Options;
use crate::{
    cli::WrongCall,
    commands::cert::recorded,
    config::Config,
    terminal::{count, tell},
};

/// How many pipelines an error lists.
const MAX_LISTED: usize = 20;

pub fn plan(options: &Options, config: &Config, store: &Store) -> Result<Plan> {
    if options.rounds == 0 && options.repeats == 0 {
        return Err(WrongCall::error(
            "--runs and --repeats are both 0, which leaves nothing to send",
        ));
    }
    let (run, pathway) =
        (options.recording.run, options.id.as_deref().map(|id| store.resolve(id)).transpose()?);
    let recorded = recorded(store, &[], config, run)?;
    let is_meant = |chain: &&Chain| {
        pathway.map_or(!chain.run.is_trial, |id| id == chain.pathway)
            && run.is_none_or(|_| run == chain.run.context.recording)
    };
    let mut pipelines: BTreeMap<&str, Vec<&Chain>> = BTreeMap::new();
    for chain in recorded.chains.iter().filter(|chain| chain.is_final()).filter(is_meant) {
        pipelines.entry(&chain.run.pipeline).or_default().push(chain);
    }
    let (name, mut chains) = choose(pipelines, options.pipeline.as_deref())?;
    chains.sort_by_key(|chain| std::cmp::Reverse((chain.run.context.time, chain.pathway)));

    let (mut tasks, mut seen, mut skipped) =
        (Vec::new(), HashSet::new(), BTreeMap::<&str, u64>::new());
    for chain in chains {
        let text = recorded.cases[chain.stages[0]]
            .task
            .as_ref()
            .map(|task| store.text(task))
            .transpose()?;
        if tasks.len() >= options.rounds.max(1).into() {
            break;
        } else if !text.as_ref().is_some_and(|text| seen.contains(text)) {
            match task(chain, text, &recorded, options, config, store)? {
                Ok(task) => {
                    seen.insert(task.text.clone());
                    tasks.push(task);
                }
                Err(why) => *skipped.entry(why).or_default() += 1,
            }
        }
    }
    for (why, runs) in skipped {
        tell(&safe_line(&format!(
            "{} of {name} cannot be used, for a call of which {why}",
            count(runs, "run")
        )));
    }
    if tasks.is_empty() {
        bail!("no recorded run of {name} can be sent again");
    }
    let (seed, agents) =
        (RandomState::new().hash_one(()), name.split('>').map(str::to_owned).collect());
    Ok(Plan { seed, agents, tasks, runs: options.rounds.into(), repeats: options.repeats.into() })
}

/// The named pipeline, or the only one. Agents that work alone count if there is no chain.
fn choose<'a, T>(
    mut pipelines: BTreeMap<&'a str, Vec<T>>,
    named: Option<&str>,
) -> Result<(&'a str, Vec<T>)> {
    let mut names: Vec<&str> = pipelines.keys().copied().collect();
    if names.is_empty() {
        bail!("there is no recorded model call to make a trial from");
    }
    let has_chain = names.iter().any(|name| name.contains('>'));
    let fits = |name: &&str| {
        named.map_or(name.contains('>') == has_chain, |it| it.to_lowercase() == name.to_lowercase())
    };
    if let [name] = names.iter().copied().filter(fits).collect::<Vec<_>>()[..] {
        return Ok((name, pipelines.remove(name).unwrap_or_default()));
    }
    names.sort_by_key(|name| std::cmp::Reverse(pipelines[name].len()));
    let listed = names
        .iter()
        .take(MAX_LISTED)
        .map(|name| format!("\n  '{name}', {}", count(pipelines[name].len(), "run")));
    Err(WrongCall::error(format!(
        "give --pipeline, as one of those recorded:{}",
        listed.collect::<String>()
    )))
}

/// The inner error says why the run cannot be used.
fn task(
    chain: &Chain,
    text: Option<String>,
    recorded: &Recorded,
    options: &Options,
    config: &Config,
    store: &Store,
) -> Result<Result<Task, &'static str>> {
    let pathway = store.pathway(chain.pathway, Content::All)?;
    let stage = |&case: &usize| {
        let case = &recorded.cases[case];
        let llm = pathway
            .steps
            .iter()
            .find(|step| step.id == case.step)
            .and_then(|step| step.llm.as_ref());
        let llm = llm.ok_or("the request was not read")?;
        let request = Request::of(llm, options.model.as_deref(), options.answer_tokens)?;
        let answer =
            llm.output().filter(|_| case.answer.is_some()).ok_or("there is no whole answer")?;
        Ok((request, answer.text()))
    };
    let task = || {
        let stages = chain.stages.iter().map(stage).collect::<Result<_, &str>>()?;
        let category = chain.run.context.category.as_deref();
        let keys = category
            .map(|it| (config.cert.category_key.clone(), it.to_owned()))
            .into_iter()
            .collect();
        let task = Task {
            text: text.filter(|text| !text.is_empty()).ok_or("no message is the user's")?,
            keys,
            stages,
        };
        task.can_be_taken_apart()
            .then_some(task)
            .ok_or("the instructions cannot be told from the input")
    };
    Ok(task())
}
