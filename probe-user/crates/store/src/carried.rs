//! What one recording passes on to the next.

use pathprobe_model::{BootTime, Id, discreet_name};
use rusqlite::params;

use crate::{
    Batch, Error, Query, Store,
    chain::{Head, Kind},
    read::parse_id,
};

impl Store {
    /// The linker's memos from the boot `boot_id`, of the steps that ended at `since` or later, each
    /// with its pathway, in order. All others are deleted.
    pub fn memos(&mut self, boot_id: &str, since: BootTime) -> Result<Vec<(Id, Vec<u8>)>, Error> {
        self.database.execute(
            "DELETE FROM memos WHERE end_ns < ? OR run IN (SELECT id FROM runs WHERE body ->> 'boot_id' IS NOT ?)",
            params![since.0 as i64, boot_id],
        )?;
        let query = "SELECT root, memo FROM memos JOIN pathways ON pathways.id = pathway ORDER BY memos.rowid";
        let memos: Vec<(String, Vec<u8>)> = self.database.rows(query, [])?;
        memos.into_iter().map(|(root, memo)| Ok((parse_id(&root)?, memo))).collect()
    }

    /// The agents that some alias leads to.
    pub fn merged_agents(&self) -> Result<Vec<String>, Error> {
        let agents: Vec<(String,)> =
            self.database.rows("SELECT DISTINCT agent FROM aliases", [])?;
        Ok(agents.into_iter().map(|(agent,)| agent).collect())
    }

    pub fn served_models(&self) -> Result<Vec<(String, String)>, Error> {
        self.database.rows("SELECT asked, served FROM served_models ORDER BY rowid", [])
    }
}

impl Batch<'_> {
    pub fn add_memo(&self, pathway: Id, end: BootTime, memo: &[u8]) -> Result<(), Error> {
        let values = params![self.run, pathway.to_string(), end.0 as i64, memo];
        self.execute("INSERT INTO memos VALUES (?, ?, ?, ?)", values)
    }

    /// Leaves those of steps that ended at `since` or later, and no more than the last `count`.
    pub fn trim_memos(&self, since: BootTime, count: usize) -> Result<(), Error> {
        self.execute("DELETE FROM memos WHERE end_ns < ?", [since.0 as i64])?;
        self.execute(
            "DELETE FROM memos WHERE rowid <= (SELECT max(rowid) FROM memos) - ?",
            [count as i64],
        )
    }

    pub fn add_alias(&self, name: &str, agent: &str) -> Result<(), Error> {
        let values = params![self.next_entry()?, discreet_name(name), agent];
        self.execute("INSERT INTO aliases VALUES (?, ?, ?) ON CONFLICT DO NOTHING", values)?;
        self.append_row(Head::of(Kind::Alias))
    }

    pub fn add_served_model(&self, asked: &str, served: &str) -> Result<(), Error> {
        self.execute(
            "INSERT INTO served_models VALUES (?, ?) ON CONFLICT DO NOTHING",
            [asked, served],
        )
    }
}
