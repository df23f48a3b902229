//! Legal holds. What one covers is neither deleted by retention nor erased. A hold and its release are
//! entries of the chain.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use pathprobe_model::Id;
use rusqlite::Connection;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Query, Range, Store,
    chain::{Head, Kind, Times, notes},
    timestamp,
};

/// Log lines and samples that were stored this close to what is held are kept with it.
const MARGIN: Duration = Duration::from_secs(60);

/// It covers each pathway that any of `pathways`, `keys` and `range` does, also those yet to come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub reason: String,
    pub by: String,
    pub time: Timestamp,
    pub pathways: Vec<Id>,
    /// Business keys' values, request ids or response ids.
    pub keys: Vec<String>,
    pub range: Option<Range>,
}

#[derive(Serialize, Deserialize)]
pub struct Release {
    pub hold: i64,
    by: String,
    time: Timestamp,
}

/// What the holds that are in force cover now.
pub struct Held {
    pub holds: BTreeMap<i64, Hold>,
    /// The pathways that are named or have a key, each with its hold and its steps' times.
    roots: FxHashMap<String, (i64, Option<Times>)>,
}

impl Store {
    /// Those in force, by their numbers.
    pub fn holds(&self) -> Result<BTreeMap<i64, Hold>, Error> {
        in_force(&self.database)
    }

    /// The number of a hold that covers a pathway.
    pub fn hold_on(&self, id: Id) -> Result<Option<i64>, Error> {
        Held::now(&self.database)?.covers(&self.database, &id.to_string())
    }

    /// Returns its number.
    pub fn place_hold(&mut self, hold: &Hold) -> Result<i64, Error> {
        let batch = self.batch(0)?;
        let number = batch.note(Head::of(Kind::Hold), hold)?;
        batch.commit_signed().map(|()| number)
    }

    pub fn release_hold(&mut self, hold: i64, by: &str) -> Result<(), Error> {
        let batch = self.batch(0)?;
        if !in_force(&batch.transaction)?.contains_key(&hold) {
            let why =
                format!("no hold {hold} is in force; `pathprobe hold list` shows those that are");
            return Err(Error::Refused(why));
        }
        let release = Release { hold, by: by.to_owned(), time: timestamp(batch.stored)? };
        batch.note(Head::of(Kind::Release), &release)?;
        batch.commit_signed()
    }
}

fn in_force(database: &Connection) -> Result<BTreeMap<i64, Hold>, Error> {
    let mut holds: BTreeMap<i64, Hold> = notes(database, Kind::Hold, 0)?.into_iter().collect();
    for (_, release) in notes::<Release>(database, Kind::Release, 0)? {
        holds.remove(&release.hold);
    }
    Ok(holds)
}

impl Held {
    pub fn now(database: &Connection) -> Result<Held, Error> {
        let (holds, mut roots) = (in_force(database)?, FxHashMap::default());
        for (&number, hold) in &holds {
            let query = "SELECT root FROM pathways WHERE id IN (SELECT value FROM json_each(?))
                         UNION SELECT root FROM labels JOIN pathways ON pathways.id = pathway
                         WHERE label IN (SELECT value FROM json_each(?))";
            let lists =
                [serde_json::to_string(&hold.pathways)?, serde_json::to_string(&hold.keys)?];
            for (root,) in database.rows::<(String,)>(query, lists)? {
                let times = times_of(database, &root)?;
                roots.entry(root).or_insert((number, times));
            }
        }
        Ok(Held { holds, roots })
    }

    pub fn covers(&self, database: &Connection, root: &str) -> Result<Option<i64>, Error> {
        if let Some(&(number, _)) = self.roots.get(root) {
            return Ok(Some(number));
        }
        let mut ranges = self.ranges().peekable();
        let times = ranges.peek().map(|_| times_of(database, root)).transpose()?.flatten();
        Ok(ranges.find(|(_, range)| range.meets(times)).map(|(number, _)| number))
    }

    /// Whether something that was stored at this time may belong to a pathway that is held.
    pub fn is_near(&self, stored: i64) -> bool {
        let margin = MARGIN.as_nanos() as i64;
        let (from, to) = (stored - margin, stored + margin);
        self.ranges().any(|(_, range)| range.meets(Some(Times(from, to))))
            || self.roots.values().filter_map(|it| it.1).any(|it| it.0 <= to && from <= it.1)
    }

    fn ranges(&self) -> impl Iterator<Item = (i64, Range)> {
        self.holds.iter().filter_map(|(&number, hold)| Some((number, hold.range?)))
    }
}

/// From the start of a pathway's first step to the end of its last.
pub fn times_of(database: &Connection, root: &str) -> Result<Option<Times>, Error> {
    let query =
        "SELECT min(from_ns), max(to_ns) FROM pathways JOIN entries ON pathway = pathways.id
                 WHERE root = ? AND kind = 'step'";
    Ok(database.row(query, [root])?.and_then(|(from, to)| Times::of(from, to)))
}
