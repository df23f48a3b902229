//! Follows a store as it grows, and hands over each step once, with its pathway, when that has been
//! quiet for a while. By then the links that are made late are there too.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use pathprobe_model::{Id, Pathway};
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};

use crate::{Content, Error, Store, nanoseconds, read::parse_id};

/// The steps that are looked at together. Later ones wait in the store.
const MAX_WAITING: usize = 100_000;
/// A pathway that is never quiet is handed over after this many times the delay.
const PATIENCE: i64 = 10;
/// One instalment has at most this many times the steps that are asked for.
const MAX_SHARES: usize = 4;

/// How far a follower has got. It can be saved, to go on from after a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Feed {
    /// The number of the last step that has been seen.
    seen: i64,
    /// Those not handed over yet, each with the time at which its pathway was last known to grow.
    waiting: BTreeMap<i64, i64>,
    /// Steps that retention deleted before their turn.
    pub missed: u64,
}

/// The steps of a pathway that are new.
pub struct Instalment {
    /// Without inputs.
    pub pathway: Pathway,
    /// In the order in which they were stored.
    pub earlier: Vec<Id>,
    pub new: Vec<Id>,
    numbers: Vec<i64>,
}

impl Feed {
    /// One that passes over all that the store holds now.
    pub fn from_end(store: &Store) -> Result<Feed, Error> {
        Ok(Feed { seen: store.last_step()?, ..Feed::default() })
    }

    /// The steps that have not been handed over.
    pub fn backlog(&self, store: &Store) -> Result<u64, Error> {
        Ok((store.last_step()? - self.seen).max(0) as u64 + self.waiting.len() as u64)
    }

    /// Instalments of about `limit` steps in all. They come again until they are [`Feed::done`].
    pub fn due(
        &mut self,
        store: &Store,
        (now, delay): (Timestamp, Duration),
        limit: usize,
    ) -> Result<Vec<Instalment>, Error> {
        self.catch_up(store)?;
        let (now, delay) = (nanoseconds(now), delay.as_nanos() as i64);
        // After the clock is set back, a time to come says nothing.
        let is_past = |time: i64, wait: i64| now.abs_diff(time) >= wait as u64;
        let mut select = store.database.prepare_cached(
            "SELECT root, number, stored_ns, steps.id FROM pathways JOIN steps ON pathway = pathways.id
             WHERE root = (SELECT root FROM steps JOIN pathways ON pathways.id = pathway WHERE number = ?)
             ORDER BY number",
        )?;
        let (mut due, mut visited, mut count, mut next) = (Vec::new(), HashSet::new(), 0, 0);
        while count < limit
            && let Some((&number, _)) = self
                .waiting
                .range(next..)
                .find(|&(number, &grown)| is_past(grown, delay) && !visited.contains(number))
        {
            next = number + 1;
            let steps: Vec<(String, i64, i64, String)> =
                select.query_map([number], |row| row.try_into())?.collect::<Result<_, _>>()?;
            let Some((root, _, grown, _)) = steps.last().cloned() else {
                self.waiting.remove(&number);
                self.missed += 1;
                continue;
            };
            let seen = steps.into_iter().filter(|step| step.1 <= self.seen);
            let (mut new, earlier): (Vec<_>, Vec<_>) =
                seen.partition(|step| self.waiting.contains_key(&step.1));
            let mut numbers: Vec<i64> = new.iter().map(|step| step.1).collect();
            visited.extend(numbers.iter().copied());
            if !is_past(grown, delay) && !is_past(new[0].2, delay.saturating_mul(PATIENCE)) {
                self.waiting.extend(numbers.iter().map(|&number| (number, grown)));
                continue;
            }
            new.truncate(MAX_SHARES * limit);
            numbers.truncate(new.len());
            count += new.len();
            let [earlier, new] = [earlier, new]
                .map(|steps| steps.iter().map(|step| parse_id(&step.3)).collect::<Result<_, _>>());
            let pathway = store.pathway(parse_id(&root)?, Content::Outputs)?;
            due.push(Instalment { pathway, earlier: earlier?, new: new?, numbers });
        }
        Ok(due)
    }

    pub fn done(&mut self, instalment: &Instalment) {
        instalment.numbers.iter().for_each(|number| _ = self.waiting.remove(number));
    }

    fn catch_up(&mut self, store: &Store) -> Result<(), Error> {
        let last = store.last_step()?;
        if last < self.seen {
            // A power cut has undone the last commits, or the store has been replaced.
            self.seen = last;
            self.waiting.split_off(&(last + 1));
        }
        let room = MAX_WAITING.saturating_sub(self.waiting.len());
        let mut select = store.database.prepare_cached(
            "SELECT number, stored_ns FROM steps WHERE number > ? ORDER BY number LIMIT ?",
        )?;
        for row in select.query_map([self.seen, room as i64], |row| row.try_into())? {
            let (number, stored): (i64, i64) = row?;
            self.missed += (number - self.seen - 1) as u64;
            self.seen = number;
            self.waiting.insert(number, stored);
        }
        Ok(())
    }
}

impl Store {
    /// Steps are numbered from 1 as they are stored, and no number is used again.
    pub fn last_step(&self) -> Result<i64, Error> {
        let mut select =
            self.database.prepare_cached("SELECT seq FROM sqlite_sequence WHERE name = 'steps'")?;
        Ok(select.query_row([], |row| row.get(0)).optional()?.unwrap_or(0))
    }
}
