//! The plan and the spending of a trial that has not ended, from which it is resumed.

use pathprobe_model::{Id, Message};
use rusqlite::{OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Batch, Error, Store, messages};

pub struct Unfinished<Plan, Ledger> {
    pub run: u64,
    pub plan: Plan,
    pub ledger: Ledger,
}

impl Store {
    pub fn unfinished_trial<Plan: DeserializeOwned, Ledger: DeserializeOwned>(
        &self,
        call: &str,
    ) -> Result<Option<Unfinished<Plan, Ledger>>, Error> {
        let query =
            "SELECT run, body, ledger FROM trials JOIN trial_plans USING (run) WHERE call = ?";
        let found: Option<(i64, String, String)> =
            self.database.query_row(query, [call], |row| row.try_into()).optional()?;
        let Some((run, plan, ledger)) = found else { return Ok(None) };
        Ok(Some(Unfinished {
            run: run as u64,
            plan: serde_json::from_str(&plan)?,
            ledger: serde_json::from_str(&ledger)?,
        }))
    }

    pub fn last_unfinished_trial(&self) -> Result<Option<u64>, Error> {
        let run: Option<i64> =
            self.database.query_row("SELECT max(run) FROM trials", [], |row| row.get(0))?;
        Ok(run.map(|run| run as u64))
    }

    /// `None` if there is no such step, and `Some(None)` if it has no answer.
    pub fn answer(&self, step: Id) -> Result<Option<Option<Message>>, Error> {
        let mut select = self.database.prepare_cached("SELECT output FROM steps WHERE id = ?")?;
        let found: Option<Option<i64>> =
            select.query_row([step.to_string()], |row| row.get(0)).optional()?;
        found.map(|id| id.map(|id| messages::get(&self.database, id)).transpose()).transpose()
    }
}

impl Batch<'_> {
    pub fn begin_trial(
        &self,
        call: &str,
        plan: &impl Serialize,
        ledger: &impl Serialize,
    ) -> Result<(), Error> {
        let (plan, ledger) = (serde_json::to_string(plan)?, serde_json::to_string(ledger)?);
        self.execute("INSERT INTO trials VALUES (?, ?, ?)", params![self.run, call, ledger])?;
        self.execute("INSERT INTO trial_plans VALUES (?, ?)", params![self.run, plan])
    }

    pub fn update_ledger(&self, ledger: &impl Serialize) -> Result<(), Error> {
        let ledger = serde_json::to_string(ledger)?;
        self.execute("UPDATE trials SET ledger = ? WHERE run = ?", params![ledger, self.run])
    }

    pub fn end_trial(&self) -> Result<(), Error> {
        self.execute("DELETE FROM trials WHERE run = ?", [self.run])?;
        self.execute("DELETE FROM trial_plans WHERE run = ?", [self.run])
    }
}
