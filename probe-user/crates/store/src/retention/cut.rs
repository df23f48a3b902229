//! Takes things out of the store and the chain, and has the chain say so.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Swept;
use crate::{
    Batch, Error, Query,
    chain::{Checkpoint, Head, IS_NOTE, Kind, Signed, last_note},
    messages,
    read::whole_step,
    timestamp,
};

const ITS_OWN: &str = "pathway IN (SELECT id FROM pathways WHERE root = ?)";

/// All that retention has deleted so far. Each cut takes the place of the one before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cut {
    pub time: Timestamp,
    pub entries: i64,
    pub pathways_for_age: u64,
    pub pathways_for_size: u64,
    /// Nothing that was deleted is of this time or later.
    pub whole_from: Option<Timestamp>,
    /// Those up to this one may be gone too.
    pub checkpoints: i64,
}

pub struct Cutter<'a> {
    batch: &'a Batch<'a>,
    removed: BTreeSet<i64>,
    /// The latest time of any of them.
    latest: Option<i64>,
}

type Parts = (Option<i64>, Option<i64>, Option<i64>, Option<i64>);

impl<'a> Cutter<'a> {
    pub fn new(batch: &'a Batch<'a>) -> Cutter<'a> {
        Cutter { batch, removed: BTreeSet::new(), latest: None }
    }

    pub fn delete_pathway(&mut self, root: &str) -> Result<(), Error> {
        let database = &self.batch.transaction;
        let query = format!("SELECT pathway, body, said FROM steps WHERE {ITS_OWN}");
        for (pathway, body, said) in database.rows::<(String, String, _)>(&query, [root])? {
            // A step that is damaged must go too.
            for label in whole_step(database, &body, said).unwrap_or_default().labels() {
                let values = [label, &pathway];
                database.change("DELETE FROM labels WHERE label = ? AND pathway = ?", values)?;
            }
        }
        let query =
            format!("DELETE FROM steps WHERE {ITS_OWN} RETURNING input, output, defined, said");
        for parts in database.rows::<Parts>(&query, [root])? {
            messages::release(database, parts.into())?;
        }
        for table in ["edges", "scores"] {
            database.change(&format!("DELETE FROM {table} WHERE {ITS_OWN}"), [root])?;
        }
        self.remove(ITS_OWN, [root])?;
        self.batch.execute("DELETE FROM pathways WHERE root = ?", [root])
    }

    /// Deletes a log line or a sample.
    pub fn delete_row(&mut self, kind: Kind, entry: i64) -> Result<(), Error> {
        let database = &self.batch.transaction;
        if kind == Kind::Log {
            let said =
                database.number("DELETE FROM logs WHERE entry = ? RETURNING said", [entry])?;
            messages::release(database, [None, None, None, said])?;
        } else {
            database.change("DELETE FROM usage WHERE entry = ?", [entry])?;
        }
        self.remove("number = ?", [entry])
    }

    /// Deletes the notes up to the entry `passed` that nothing needs, the outages that ended before
    /// `oldest`, and the earliest runs while nothing is left of them. No hold may be in force.
    pub fn delete_history(&mut self, passed: i64, oldest: i64) -> Result<(), Error> {
        let of_kind = |kind: &str| format!("{IS_NOTE} AND kind = '{kind}' AND number <= ?1");
        for kind in ["run", "gap", "config"] {
            let later = format!(
                "SELECT 1 FROM entries AS later WHERE later.pathway IS NULL AND later.body IS NOT NULL
                     AND later.kind = '{kind}' AND later.run IS entries.run
                     AND later.number > entries.number AND later.number <= ?1"
            );
            self.remove(&format!("{} AND EXISTS ({later})", of_kind(kind)), [passed])?;
        }
        let is_unused = ["steps", "logs"].map(|table| {
            format!("NOT EXISTS (SELECT 1 FROM {table} WHERE erasure = entries.number)")
        });
        self.remove(&format!("{} AND {}", of_kind("erasure"), is_unused.join(" AND ")), [passed])?;
        let old_ends = format!("{} AND to_ns < ?2", of_kind("outage_end"));
        for (ends, began, until) in
            [(old_ends, "began", oldest), (of_kind("release") + " AND ?2", "hold", 1)]
        {
            let beginnings = format!("SELECT body ->> '{began}' FROM entries WHERE {ends}");
            self.remove(&format!("number IN ({beginnings})"), [passed, until])?;
            self.remove(&ends, [passed, until])?;
        }

        let users = ["steps", "connections", "logs", "usage", "trial_plans"]
            .map(|table| format!("AND NOT EXISTS (SELECT 1 FROM {table} WHERE run = runs.id)"));
        let first_run = format!(
            "DELETE FROM runs WHERE id = (SELECT min(id) FROM runs) AND id < (SELECT max(id) FROM runs)
                 AND (SELECT min(wall_ns) FROM anchors WHERE run > runs.id) < ? {}
                 AND NOT EXISTS (SELECT 1 FROM pathways WHERE run = runs.id AND id = root)
             RETURNING id",
            users.join(" ")
        );
        while let Some(run) = self.batch.transaction.number(&first_run, [oldest])? {
            self.remove(&format!("{IS_NOTE} AND kind IN ('run', 'gap') AND run = ?"), [run])?;
            self.remove("number IN (SELECT entry FROM anchors WHERE run = ?)", [run])?;
            for table in ["anchors", "memos"] {
                self.batch.execute(&format!("DELETE FROM {table} WHERE run = ?"), [run])?;
            }
        }
        Ok(())
    }

    /// Leaves of some entries only what their neighbours' proofs need.
    fn remove(&mut self, condition: &str, values: impl rusqlite::Params) -> Result<(), Error> {
        let statement = format!(
            "UPDATE entries SET (salt, run, pathway, body) = (NULL, NULL, NULL, NULL)
             WHERE {condition} AND salt IS NOT NULL RETURNING number, to_ns"
        );
        for (number, to) in self.batch.transaction.rows(&statement, values)? {
            self.removed.insert(number);
            self.latest = self.latest.max(to);
        }
        Ok(())
    }

    /// Appends the cut, if anything was taken out. It is signed with the batch.
    pub fn finish(mut self, swept: &Swept) -> Result<(), Error> {
        let database = &self.batch.transaction;
        if self.removed.is_empty() {
            return Ok(());
        }
        let mut cut = Cut::default();
        if let Some(before) = last_note(database, Kind::Cut, None, i64::MAX)? {
            cut = before.body;
            self.remove("number = ?", [before.number])?;
        }
        cut.time = timestamp(self.batch.stored)?;
        cut.entries += self.removed.len() as i64;
        cut.pathways_for_age += swept.for_age;
        cut.pathways_for_size += swept.for_size;
        let after = self.latest.map(|latest| timestamp(latest.saturating_add(1))).transpose()?;
        cut.whole_from = cut.whole_from.max(after);

        // The next entry's number is known before any row goes.
        self.batch.next_entry()?;
        while let Some(&entry) = self.removed.first()
            && let Some(Signed { checkpoint, .. }) = Signed::covering(database, entry)?
        {
            self.batch.execute(
                "DELETE FROM entries WHERE number BETWEEN ?1 AND ?2 AND NOT EXISTS (
                     SELECT 1 FROM entries WHERE number BETWEEN ?1 AND ?2 AND salt IS NOT NULL)",
                [checkpoint.first, checkpoint.last()],
            )?;
            self.removed = self.removed.split_off(&(checkpoint.last().max(entry) + 1));
        }
        self.drop_checkpoints(&mut cut)?;
        self.batch.must_seal.set(true);
        self.batch.note(Head::of(Kind::Cut), &cut).map(drop)
    }

    /// A checkpoint can go when it has no entries left, and no proof of a range that is still whole
    /// can need it: a later one reaches over it, and over nothing that is of that range.
    fn drop_checkpoints(&self, cut: &mut Cut) -> Result<(), Error> {
        let database = &self.batch.transaction;
        let whole = crate::Range { since: cut.whole_from, until: None };
        let before = cut.checkpoints;
        while let Some(Signed { checkpoint: Checkpoint { number, times, .. }, .. }) = Signed::find(
            database,
            "number = ?1 AND number < (SELECT max(number) FROM checkpoints)",
            cut.checkpoints + 1,
        )? && !whole.meets(times)
        {
            cut.checkpoints = number;
        }
        if cut.checkpoints == before {
            return Ok(());
        }
        self.batch.execute(
            "DELETE FROM checkpoints WHERE number < ?1 AND number + (number & -number) <= ?1 AND NOT EXISTS (
                 SELECT 1 FROM entries WHERE number BETWEEN checkpoints.body ->> 'first' AND checkpoints.last)",
            params![cut.checkpoints],
        )
    }
}
