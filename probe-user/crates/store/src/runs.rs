//! A run's record, and what the chain is told of it: what it was, what it had attached, and what it lost.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use pathprobe_model::{Anchor, Run, Status};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Batch, Error, Query, Store,
    chain::{Head, Kind, Signed, Times, last_note, sha256},
    nanoseconds, timestamp,
};

/// A run whose counts alone have changed is noted this often.
const NOTE_INTERVAL: Duration = Duration::from_secs(3600);

/// More was lost between two times. The counts are the run's so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub run: u64,
    pub since: Timestamp,
    pub until: Timestamp,
    pub lost_bytes: u64,
    pub unreadable_connections: u64,
    pub losses: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
struct ConfigNote {
    time: Timestamp,
    sha256: String,
    settings: Value,
}

impl Store {
    /// Returns the run's number.
    pub fn begin_run(&mut self, run: &Run, anchor: Anchor) -> Result<u64, Error> {
        let mut batch = self.batch(0)?;
        batch.run = batch.reserve_run()?;
        batch.update_run(run)?;
        batch.add_anchor(anchor)?;
        let number = batch.run as u64;
        batch.commit().map(|()| number)
    }
}

impl Batch<'_> {
    pub(crate) fn reserve_run(&self) -> Result<i64, Error> {
        self.execute("INSERT INTO runs (is_changed, body) VALUES (0, 'null')", [])?;
        Ok(self.transaction.last_insert_rowid())
    }

    pub fn add_anchor(&self, anchor: Anchor) -> Result<(), Error> {
        self.execute(
            "INSERT INTO anchors VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [self.next_entry()?, self.run, anchor.boot.0 as i64, nanoseconds(anchor.wall)],
        )?;
        self.append_row(Head { run: Some(self.run), ..Head::of(Kind::Anchor) })
    }

    pub fn update_run(&self, run: &Run) -> Result<(), Error> {
        // The chain has each beginning and end at once, so that the two never disagree.
        let query = "SELECT body != 'null' AND body ->> 'ended' IS NULL FROM runs WHERE id = ?";
        let goes_on = self.transaction.number(query, [self.run])? == Some(1) && run.ended.is_none();
        self.execute(
            "UPDATE runs SET is_changed = 1, body = ? WHERE id = ?",
            params![serde_json::to_string(run)?, self.run],
        )?;
        if !goes_on {
            self.note(Head { run: Some(self.run), ..self.dated(Kind::Run) }, run)?;
            self.ended_run.set(run.ended.map(|_| self.run));
            self.must_seal.set(true);
        }
        Ok(())
    }

    /// Notes the service's config, if it is not the one that was noted last. The file may hold what an
    /// auditor should not see, so only its hash is kept, with the `settings` that bear on evidence.
    pub fn note_config(&self, text: &str, settings: Value) -> Result<(), Error> {
        let (time, sha256) = (timestamp(self.stored)?, sha256(&[text.as_bytes()]).to_string());
        let last = last_note::<ConfigNote>(&self.transaction, Kind::Config, None, i64::MAX)?;
        if last.is_none_or(|last| (&last.body.sha256, &last.body.settings) != (&sha256, &settings))
        {
            self.note(self.dated(Kind::Config), &ConfigNote { time, sha256, settings })?;
            self.must_seal.set(true);
        }
        Ok(())
    }

    /// Notes what has changed in each run since the last checkpoint.
    pub(crate) fn note_runs(&self) -> Result<(), Error> {
        let database = &self.transaction;
        let query = "UPDATE runs SET is_changed = 0 WHERE is_changed RETURNING id, body";
        for (number, body) in database.rows::<(i64, String)>(query, [])? {
            let (run, own): (Run, _) = (serde_json::from_str(&body)?, Some(number));
            let is_current =
                last_note::<Run>(database, Kind::Run, own, i64::MAX)?.is_some_and(|it| {
                    attachments(&it.body.status) == attachments(&run.status)
                        && it.stored.abs_diff(self.stored) < NOTE_INTERVAL.as_nanos() as u64
                });
            if !is_current {
                self.note(Head { run: own, ..self.dated(Kind::Run) }, &run)?;
            }

            let Status { lost_bytes, unreadable_connections, losses, .. } = run.status;
            let before = last_note::<Gap>(database, Kind::Gap, own, i64::MAX)?;
            let before = before
                .map(|it| (it.body.lost_bytes, it.body.unreadable_connections, it.body.losses));
            if before.unwrap_or_default() != (lost_bytes, unreadable_connections, losses.clone()) {
                let until = timestamp(self.stored)?;
                let signed = Signed::latest(database)?.map(|it| it.checkpoint.time);
                let since = signed.unwrap_or_default().max(run.started).min(until);
                let times = Some(Times(nanoseconds(since), self.stored));
                let gap = Gap {
                    run: number as u64,
                    since,
                    until,
                    lost_bytes,
                    unreadable_connections,
                    losses,
                };
                self.note(Head { run: own, times, ..Head::of(Kind::Gap) }, &gap)?;
            }
        }
        Ok(())
    }
}

fn attachments(status: &Status) -> Status {
    let mut only = Status::default();
    only.set_attachments(status);
    // These come and go with containers.
    only.interfaces.clear();
    only
}

pub fn has_ended(database: &Connection, run: i64) -> Result<bool, Error> {
    let query = "SELECT body ->> 'ended' IS NULL FROM runs WHERE id = ?";
    Ok(database.number(query, [run])? != Some(1))
}
