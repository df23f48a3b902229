//! `pathprobe hold`: legal holds.

use std::io::Write;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand, builder::NonEmptyStringValueParser};
use jiff::Timestamp;
use pathprobe_capture::Invoker;
use pathprobe_query::times::{check_order, time};
use pathprobe_store::{Hold, Range, Store};
use serde::Serialize;

use crate::{
    cli::{Format, WrongCall},
    location::{Location, user_name},
    terminal::{self, count, date, tell},
};

#[derive(Subcommand)]
pub enum Command {
    /// Hold each pathway that any of the ids, keys and times covers, also those yet to come
    Add(Add),
    /// The holds that are in force
    List(Format),
    /// End a hold
    Release { number: i64 },
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true).args(["ids", "key", "since", "until"])))]
pub struct Add {
    /// Why, such as a matter's number. It stays in the store, and cannot be erased
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    reason: String,
    /// These pathways
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Those with this business key, as VALUE or NAME=VALUE, or this request id. May be repeated
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    key: Vec<String>,
    /// Those with a step at or after this, and before --until
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    since: Option<Timestamp>,
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    until: Option<Timestamp>,
}

#[derive(Serialize)]
struct Numbered {
    number: i64,
    #[serde(flatten)]
    hold: Hold,
}

pub fn run(
    out: &mut impl Write,
    command: Command,
    location: &Location,
    invoker: Option<&Invoker>,
) -> Result<()> {
    let by = user_name(invoker);
    match command {
        Command::Add(options) => add(out, options, by, location),
        Command::List(format) => list(out, &format, &location.open()?),
        Command::Release { number } => {
            location.change(|mut store| store.release_hold(number, &by))?;
            tell(&format!("released hold {number}; retention now applies to what it covered"));
            Ok(())
        }
    }
}

fn add(out: &mut impl Write, options: Add, by: String, location: &Location) -> Result<()> {
    let Add { reason, ids, key, since, until } = options;
    check_order(since, until).map_err(WrongCall::error)?;
    let store = location.open()?;
    let pathways = ids.iter().map(|id| store.resolve(id)).collect::<Result<_, _>>()?;
    let mut keys = Vec::new();
    for key in key.iter().map(|key| key.trim()) {
        // A value may have `=` in it too, and it is safe to hold too much.
        let forms =
            [key].into_iter().chain(key.split_once('=').map(|it| it.1).filter(|it| !it.is_empty()));
        let found = forms.clone().map(|it| Ok(store.labelled(it)?.len())).sum::<Result<usize>>()?;
        tell(&format!("{key:?} is on {} so far", count(found, "pathway")));
        keys.extend(forms.map(str::to_owned));
    }
    let range = since.or(until).map(|_| Range { since, until });
    let hold = Hold { reason, by, time: Timestamp::now(), pathways, keys, range };
    let number = location.change(|mut store| store.place_hold(&hold))?;
    tell(&format!("placed hold {number}; it lasts until `pathprobe hold release {number}`"));
    Ok(writeln!(out, "{number}")?)
}

fn list(out: &mut impl Write, format: &Format, store: &Store) -> Result<()> {
    let holds: Vec<Numbered> =
        store.holds()?.into_iter().map(|(number, hold)| Numbered { number, hold }).collect();
    if format.json {
        return Ok(terminal::json(out, &holds)?);
    }
    if holds.is_empty() {
        tell("no hold is in force");
        return Ok(());
    }
    let row = |Numbered { number, hold }: Numbered| {
        let range = hold.range.map(|Range { since, until }| {
            format!(
                "{} to {}",
                since.map_or("the start".to_owned(), date),
                until.map_or("no end".to_owned(), date)
            )
        });
        let covers = hold.pathways.iter().map(|id| id.to_string()).chain(hold.keys).chain(range);
        vec![
            number.to_string(),
            date(hold.time),
            hold.by,
            hold.reason,
            covers.collect::<Vec<_>>().join(", "),
        ]
    };
    Ok(terminal::table(
        out,
        &[">HOLD", "PLACED", "BY", "REASON", "COVERS"],
        holds.into_iter().map(row),
    )?)
}
