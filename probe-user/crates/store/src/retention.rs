//! Keeps the store within an age and a size. A pathway goes whole, in the order in which the last
//! steps were stored, with the messages that no other has.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pathprobe_model::Step;
use rusqlite::{OptionalExtension, params};

use crate::{Batch, Error, Store, nanoseconds, timestamp};

/// The rows of each table that one round looks at.
const ROUND: i64 = 128;
/// Those that have a `stored_ns` and belong to no pathway.
const LOOSE_TABLES: [&str; 3] = ["connections", "logs", "usage"];
/// The write-ahead log is far smaller, unless a reader has held it back for a long time.
const MIN_LOG_LIMIT: u64 = 256 << 20;

#[derive(Clone)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
    /// Each step up to this one is gone, or its pathway has a later one.
    passed: i64,
}

/// What a sweep deleted.
#[derive(Debug, Default, PartialEq)]
pub struct Swept {
    pub for_age: u64,
    pub for_size: u64,
}

impl Retention {
    pub fn new(age: Duration, bytes: u64) -> Retention {
        Retention { age, bytes, passed: 0 }
    }

    /// Deletes pathways until the store is within both limits, or `allowed` is up.
    pub fn sweep(
        &mut self,
        store: &mut Store,
        now: Timestamp,
        allowed: Duration,
    ) -> Result<Swept, Error> {
        let oldest =
            nanoseconds(now).saturating_sub(self.age.as_nanos().try_into().unwrap_or(i64::MAX));
        let (began, mut swept, mut passed) = (Instant::now(), Swept::default(), self.passed);
        let (batch, mut lasts) = (store.batch(0)?, HashMap::new());
        while let Some((first, last)) = batch.next_round(passed)? {
            let is_large = batch.used_bytes()? > self.bytes;
            if (first > oldest && !is_large) || began.elapsed() > allowed {
                break;
            }
            let horizon = if is_large { last } else { last.min(oldest) };
            let is_enough = |stored| Ok(stored > oldest && batch.used_bytes()? <= self.bytes);
            let deleted = batch.delete_up_to(horizon, &mut passed, &mut lasts, is_enough)?;
            *(if horizon > oldest { &mut swept.for_size } else { &mut swept.for_age }) += deleted;
        }
        batch.delete_history(oldest)?;
        batch.give_back_room(self.bytes)?;
        batch.commit()?;
        self.passed = passed;
        Ok(swept)
    }

    /// An error if storing more would pass the size limit in a way that deleting cannot help.
    pub fn check_log(&self, store: &Store) -> Result<(), Error> {
        let is_over = || store.file_bytes("-wal") > MIN_LOG_LIMIT.max(self.bytes / 4);
        if is_over() {
            store.database.busy_timeout(Duration::ZERO)?;
            let emptied =
                store.database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            store.database.busy_timeout(crate::BUSY_TIMEOUT)?;
            emptied?;
        }
        if is_over() { Err(Error::Held) } else { Ok(()) }
    }
}

impl Store {
    /// What was stored at this time or earlier may have been deleted.
    pub fn deleted_up_to(&self) -> Result<Option<Timestamp>, Error> {
        let time: Option<i64> =
            self.database.query_row("SELECT deleted_ns FROM service", [], |row| row.get(0))?;
        time.map(timestamp).transpose()
    }
}

impl Batch<'_> {
    fn number(&self, query: &str, values: impl rusqlite::Params) -> Result<i64, Error> {
        Ok(self.transaction.prepare_cached(query)?.query_row(values, |row| row.get(0))?)
    }

    fn used_bytes(&self) -> Result<u64, Error> {
        let query = "SELECT (page_count - freelist_count) * page_size
                     FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.number(query, [])? as u64)
    }

    /// When the first of the oldest rows was stored, and the time up to which one round covers
    /// every table. `None` if there are no rows.
    fn next_round(&self, passed: i64) -> Result<Option<(i64, i64)>, Error> {
        let mut spans = Vec::new();
        for (table, after) in
            LOOSE_TABLES.map(|table| (table, 0)).into_iter().chain([("steps", passed)])
        {
            let mut select = self.transaction.prepare_cached(&format!(
                "SELECT min(stored_ns), max(stored_ns)
                 FROM (SELECT stored_ns FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {ROUND})"
            ))?;
            let (first, last): (Option<i64>, Option<i64>) =
                select.query_row([after], |row| row.try_into())?;
            spans.extend(first.zip(last));
        }
        Ok(spans.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))))
    }

    /// Returns how many pathways went. `lasts` remembers each one's last step. `is_enough` can stop
    /// it at a step that was stored at some earlier time.
    fn delete_up_to(
        &self,
        mut horizon: i64,
        passed: &mut i64,
        lasts: &mut HashMap<String, i64>,
        is_enough: impl Fn(i64) -> Result<bool, Error>,
    ) -> Result<u64, Error> {
        let mut select = self.transaction.prepare_cached(
            "SELECT number, stored_ns, root FROM steps CROSS JOIN pathways ON pathways.id = pathway
             WHERE number > ? ORDER BY number LIMIT ?",
        )?;
        let rows = select.query_map([*passed, ROUND], |row| row.try_into())?;
        let mut steps: Vec<(i64, i64, String)> = rows.collect::<Result<_, _>>()?;
        // A step that was stored before the clock was set back goes with those that follow it.
        steps.truncate(steps.iter().rposition(|step| step.1 <= horizon).map_or(0, |last| last + 1));
        let mut deleted = 0;
        for (number, stored, root) in steps {
            if is_enough(stored)? {
                horizon = horizon.min(stored);
                break;
            }
            let query = "SELECT max(number) FROM pathways JOIN steps ON pathway = pathways.id WHERE root = ?";
            let last =
                lasts.get(&root).map_or_else(|| self.number(query, [&root]), |&last| Ok(last))?;
            if number == last {
                self.delete_pathway(&root)?;
                deleted += 1;
            } else {
                lasts.insert(root, last);
            }
            *passed = number;
        }
        for table in LOOSE_TABLES {
            let oldest = format!("SELECT rowid FROM {table} ORDER BY rowid LIMIT {ROUND}");
            self.execute(
                &format!("DELETE FROM {table} WHERE rowid IN ({oldest}) AND stored_ns <= ?"),
                [horizon],
            )?;
        }
        self.execute("UPDATE service SET deleted_ns = max(coalesce(deleted_ns, 0), ?)", [horizon])?;
        Ok(deleted)
    }

    fn delete_pathway(&self, root: &str) -> Result<(), Error> {
        const ITS_OWN: &str = "pathway IN (SELECT id FROM pathways WHERE root = ?)";
        let mut delete = self.transaction.prepare_cached(&format!(
            "DELETE FROM steps WHERE {ITS_OWN} RETURNING pathway, body, input, output, defined"
        ))?;
        let steps: Vec<(String, String, _, Option<i64>, Option<i64>)> =
            delete.query_map([root], |row| row.try_into())?.collect::<Result<_, _>>()?;
        for (pathway, body, input, output, defined) in steps {
            // A step that is damaged must go too.
            for label in serde_json::from_str::<Step>(&body).unwrap_or_default().labels() {
                self.execute(
                    "DELETE FROM labels WHERE label = ? AND pathway = ?",
                    [label, &pathway],
                )?;
            }
            self.release_turns(input)?;
            output
                .into_iter()
                .chain(defined)
                .try_for_each(|message| self.release_message(message))?;
        }
        for table in ["edges", "raised"] {
            self.execute(&format!("DELETE FROM {table} WHERE {ITS_OWN}"), [root])?;
        }
        self.execute("DELETE FROM pathways WHERE root = ?", [root])
    }

    fn release_turns(&self, mut last: Option<i64>) -> Result<(), Error> {
        let mut delete = self.transaction.prepare_cached(
            "DELETE FROM turns WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM steps WHERE input = ?1)
                 AND NOT EXISTS (SELECT 1 FROM turns WHERE previous = ?1)
             RETURNING previous, message",
        )?;
        while let Some(turn) = last
            && let Some((previous, message)) =
                delete.query_row([turn], |row| row.try_into()).optional()?
        {
            self.release_message(message)?;
            last = previous;
        }
        Ok(())
    }

    fn release_message(&self, message: i64) -> Result<(), Error> {
        self.execute(
            "DELETE FROM messages WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM turns WHERE message = ?1)
                 AND NOT EXISTS (SELECT 1 FROM steps WHERE output = ?1)
                 AND NOT EXISTS (SELECT 1 FROM steps WHERE defined = ?1)",
            [message],
        )
    }

    /// Deletes the outages that ended before `oldest`, and the earliest runs, while nothing is left of them.
    fn delete_history(&self, oldest: i64) -> Result<(), Error> {
        self.execute("DELETE FROM outages WHERE end_ns < ?", [oldest])?;
        let users = ["steps", "connections", "logs", "usage", "trial_plans"]
            .map(|table| format!("AND NOT EXISTS (SELECT 1 FROM {table} WHERE run = runs.id)"));
        let mut delete = self.transaction.prepare_cached(&format!(
            "DELETE FROM runs WHERE id = (SELECT min(id) FROM runs) AND id < (SELECT max(id) FROM runs)
                 AND (SELECT min(wall_ns) FROM anchors WHERE run > runs.id) < ? {}
                 AND NOT EXISTS (SELECT 1 FROM pathways WHERE run = runs.id AND id = root)
             RETURNING id",
            users.join(" ")
        ))?;
        while let Some(run) = delete.query_row([oldest], |row| row.get::<_, i64>(0)).optional()? {
            for table in ["anchors", "memos"] {
                self.execute(&format!("DELETE FROM {table} WHERE run = ?"), params![run])?;
            }
        }
        Ok(())
    }

    /// Free pages are used again, so the file is cut only if it is well past `limit`.
    fn give_back_room(&self, limit: u64) -> Result<(), Error> {
        let bytes = self
            .number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [])?;
        if bytes as u64 > limit + limit / 16 {
            let mut vacuum = self.transaction.prepare_cached("PRAGMA incremental_vacuum(4096)")?;
            let mut rows = vacuum.query([])?;
            while rows.next()?.is_some() {}
        }
        Ok(())
    }
}
