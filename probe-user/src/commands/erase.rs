//! `pathprobe erase`: takes content out of the store for good.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use pathprobe_capture::Invoker;
use pathprobe_model::Id;
use pathprobe_query::{Filter, times::time};
use pathprobe_store::{Erased, Erasure, Store};
use serde_json::json;

use crate::{
    cli::{Format, WrongCall},
    location::{Location, user_name},
    terminal::{self, count},
};

const MAX_LISTED: usize = 50;

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["ids", "key", "before"])))]
pub struct Options {
    /// These pathways
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Those with this business key, as VALUE or NAME=VALUE
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// Those that ended before this: 2026-03-01, or an age such as 30d
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    before: Option<Timestamp>,
    /// Only list the pathways
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(
    out: &mut impl Write,
    options: &Options,
    location: &Location,
    invoker: Option<&Invoker>,
) -> Result<ExitCode> {
    let store = location.open()?;
    let pathways = options.pathways(&store)?;
    if options.dry_run {
        let rows =
            pathways.iter().map(|&id| Ok((id, store.hold_on(id)?))).collect::<Result<Vec<_>>>()?;
        if options.format.json {
            terminal::json(
                out,
                &Vec::from_iter(rows.iter().map(|(id, hold)| json!({ "id": id, "hold": hold }))),
            )?;
        } else {
            let fate = |hold: Option<i64>| {
                hold.map_or("erase".to_owned(), |hold| format!("keep, for hold {hold}"))
            };
            terminal::table(
                out,
                &["ID", "IT WOULD"],
                rows.iter().map(|&(id, hold)| vec![id.to_string(), fate(hold)]),
            )?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    // A reader would keep the old pages in the write-ahead log.
    drop(store);
    let erasure = Erasure { pathways: &pathways, before: options.before, by: &user_name(invoker) };
    let bar = terminal::progress("erasing", pathways.len() as u64, "{pos}/{len}");
    let erased = location.change(|mut store| store.erase(&erasure, &|| bar.inc(1)))?;
    drop(bar);
    let purged = location.change(Store::purge);
    let printed =
        if options.format.json { terminal::json(out, &erased) } else { describe(out, &erased) };
    purged.context("the content is erased from every view, but the store's files may have it until this command is run again")?;
    if let Some(key) = options.key.as_ref().filter(|_| pathways.is_empty()) {
        bail!(
            "no pathway has the key {key:?}, or none has any more; `pathprobe list --text` searches the messages"
        );
    }
    // An erasure by age is routine, and holds are meant to outlast it.
    let is_whole =
        (erased.held.is_empty() && erased.held_log_lines == 0) || options.before.is_some();
    if is_whole { Ok(printed.map(|()| ExitCode::SUCCESS)?) } else { Ok(ExitCode::FAILURE) }
}

impl Options {
    fn pathways(&self, store: &Store) -> Result<Vec<Id>> {
        if let Some(before) = self.before {
            if before > Timestamp::now() {
                return Err(WrongCall::error(format!("--before ({before}) is in the future")));
            }
            return Ok(store.ended_before(before)?);
        }
        let Some(key) = &self.key else {
            let ids = self.ids.iter().map(|id| store.resolve(id));
            return Ok(ids.collect::<Result<BTreeSet<Id>, _>>()?.into_iter().collect());
        };
        let mut filter = Filter::default();
        filter.set("key", key).map_err(WrongCall::error)?;
        Ok(filter.latest(store, None, usize::MAX, |pathway, _| pathway.id)?)
    }
}

fn describe(out: &mut impl Write, erased: &Erased) -> io::Result<()> {
    let [pathways, steps, lines] =
        [(erased.pathways, "pathway"), (erased.steps, "step"), (erased.log_lines, "log line")]
            .map(|(n, noun)| count(n, noun));
    writeln!(out, "Erased the content of {pathways}: {steps} and {lines}.")?;
    erased.ids.iter().take(MAX_LISTED).try_for_each(|id| writeln!(out, "  {id}"))?;
    if erased.ids.len() > MAX_LISTED {
        writeln!(out, "  and {} more", erased.ids.len() - MAX_LISTED)?;
    }
    if erased.held_log_lines > 0 {
        let lines = count(erased.held_log_lines, "log line");
        writeln!(
            out,
            "NOT erased: {lines} from within a minute of what a legal hold covers. Erase by id once it is released."
        )?;
    }
    for (id, hold) in &erased.held {
        writeln!(out, "Pathway {id} was NOT erased: legal hold {hold} covers it.")?;
    }
    if !erased.shared_with.is_empty() {
        writeln!(out, "These pathways still have some of the same messages:")?;
        erased.shared_with.iter().try_for_each(|id| writeln!(out, "  {id}"))?;
    }
    if erased.shares_instructions {
        writeln!(out, "Other pathways still have the same instructions or tools.")?;
    }
    Ok(())
}
