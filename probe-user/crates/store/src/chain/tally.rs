//! How many entries a pathway has. Each checkpoint says so for the pathways that have grown, so that
//! none of their entries can be left out of a bundle.

use pathprobe_model::Id;
use rusqlite::params;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Fault, Head, Kind};
use crate::{
    Batch, Error, Query,
    read::{OPEN_FOR, parse_id},
};

/// Of the pathways that have been quiet for long enough, one checkpoint closes this many.
const MAX_CLOSED: i64 = 4096;

#[derive(Serialize, Deserialize)]
pub struct Tally {
    /// Its steps, edges, merges and findings so far.
    pub entries: i64,
    /// Whether its recording has ended, or it has had no step for ten minutes.
    pub closed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Merge {
    pub merged: Id,
}

/// The pathways that a run of entries makes.
#[derive(Default)]
pub struct Tallies(FxHashMap<Id, State>);

#[derive(Clone, Copy)]
enum State {
    /// `closed` is `None` while no tally follows its last entry.
    Own {
        entries: i64,
        closed: Option<bool>,
    },
    Merged(Id),
}

impl Batch<'_> {
    /// Tallies the pathways that have grown since the entry `signed`, and those that have closed.
    pub(super) fn tally(&self, signed: i64) -> Result<(), Error> {
        let database = &self.transaction;
        let quiet = self.stored - OPEN_FOR.as_nanos() as i64;
        let mut ended: FxHashMap<i64, bool> = FxHashMap::default();
        let grown = "SELECT DISTINCT root FROM entries CROSS JOIN pathways ON pathways.id = pathway
                     WHERE number > ?";
        for (root,) in database.rows::<(String,)>(grown, [signed])? {
            let query = "SELECT stored_ns, run, (
                    SELECT count(*) FROM pathways JOIN entries ON pathway = pathways.id
                    WHERE root = ?1 AND kind != 'tally'
                ) FROM steps WHERE number = (
                    SELECT max(number) FROM pathways JOIN steps ON pathway = pathways.id WHERE root = ?1)";
            let Some((stored, run, entries)) = database.row::<(i64, _, _)>(query, [&root])? else {
                continue;
            };
            let has_ended = match ended.get(&run) {
                Some(&known) => known,
                None => *ended.entry(run).or_insert(crate::runs::has_ended(database, run)?),
            };
            let closed = has_ended || stored <= quiet;
            let tally = self.add_tally(&root, Tally { entries, closed })?;
            match closed {
                true => self.execute("DELETE FROM open_pathways WHERE root = ?", [&root])?,
                false => self.execute(
                    "INSERT OR REPLACE INTO open_pathways VALUES (?, ?, ?, ?, ?)",
                    params![tally, root, entries, stored, run],
                )?,
            }
        }

        if let Some(run) = self.ended_run.get() {
            let query = "DELETE FROM open_pathways WHERE run = ? RETURNING root, entries";
            self.close(database.rows(query, [run])?)?;
        }
        let first = "SELECT stored_ns FROM open_pathways ORDER BY tally LIMIT 1";
        if database.number(first, [])?.is_some_and(|it| it <= quiet || it > self.stored) {
            let query = "DELETE FROM open_pathways WHERE stored_ns NOT BETWEEN ?1 AND 2 * ?2 - ?1
                         AND tally IN (SELECT tally FROM open_pathways ORDER BY tally LIMIT ?3)
                         RETURNING root, entries";
            self.close(database.rows(query, [quiet + 1, self.stored, MAX_CLOSED])?)?;
        }
        Ok(())
    }

    fn close(&self, pathways: Vec<(String, i64)>) -> Result<(), Error> {
        for (root, entries) in pathways {
            // It may have been merged into another, or deleted.
            let query = "SELECT 1 FROM pathways WHERE id = ? AND id = root";
            if self.transaction.number(query, [&root])?.is_some() {
                self.add_tally(&root, Tally { entries, closed: true })?;
            }
        }
        Ok(())
    }

    fn add_tally(&self, root: &str, tally: Tally) -> Result<i64, Error> {
        self.note(Head { pathway: Some(parse_id(root)?), ..Head::of(Kind::Tally) }, &tally)
    }
}

impl Tallies {
    pub fn add(&mut self, number: i64, head: &Head, body: &str) -> Result<(), Fault> {
        let Some(pathway) = head.pathway else { return Ok(()) };
        let malformed = |error| Fault::new(format!("{}: {error}", head.in_words(number)));
        let root = self.root(pathway);
        let before = self.entries(root);
        let state = match head.kind {
            Kind::Tally => {
                let Tally { entries, closed } = serde_json::from_str(body).map_err(malformed)?;
                if entries != before {
                    return Err(Fault::new(format!(
                        "pathway {root} had {entries} entries by entry {number}, and {before} are here"
                    )));
                }
                State::Own { entries, closed: Some(closed) }
            }
            Kind::Merge => {
                let Merge { merged } = serde_json::from_str(body).map_err(malformed)?;
                let other = self.root(merged);
                let brought = if other == root { 0 } else { self.entries(other) };
                self.0.insert(other, State::Merged(root));
                State::Own { entries: before + brought + 1, closed: None }
            }
            _ => State::Own { entries: before + 1, closed: None },
        };
        self.0.insert(root, state);
        Ok(())
    }

    pub fn root(&mut self, id: Id) -> Id {
        let mut root = id;
        while let Some(&State::Merged(next)) = self.0.get(&root) {
            root = next;
        }
        let mut on_the_way = id;
        while let Some(State::Merged(next)) = self.0.get_mut(&on_the_way) {
            on_the_way = std::mem::replace(next, root);
        }
        root
    }

    /// Every id, merged or not.
    pub fn ids(&self) -> usize {
        self.0.len()
    }

    pub fn has(&self, id: Id) -> bool {
        self.0.contains_key(&id)
    }

    /// Each pathway, and whether it is closed. `None` if no tally follows its last entry.
    pub fn pathways(&self) -> impl Iterator<Item = (Id, Option<bool>)> {
        self.0.iter().filter_map(|(&id, state)| match state {
            State::Own { closed, .. } => Some((id, *closed)),
            State::Merged(_) => None,
        })
    }

    fn entries(&self, root: Id) -> i64 {
        match self.0.get(&root) {
            Some(State::Own { entries, .. }) => *entries,
            _ => 0,
        }
    }
}
