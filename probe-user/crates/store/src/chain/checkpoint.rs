//! A checkpoint, and the mark by which one is known outside the store.

use std::{fmt, sync::LazyLock};

use jiff::Timestamp;
use regex::Regex;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{Bytes, Digest, sha256};
use crate::{Error, Query, Store};

/// Nanoseconds since 1970, both included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Times(pub i64, pub i64);

/// From `since`, and before `until`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub store: Bytes<8>,
    pub number: i64,
    pub previous: Digest,
    pub time: Timestamp,
    /// It covers `count` entries, from this one.
    pub first: i64,
    pub count: i64,
    pub root: Digest,
    /// The bounds of its entries' times.
    pub times: Option<Times>,
    /// The same for all after [`Checkpoint::before_reach`], so that a proof can pass over them.
    pub reach: Option<Times>,
    /// Its gaps, outages and config changes, so that none can be left out of a pathway's bundle.
    pub notices: Vec<(i64, Times)>,
    /// As `reach`, for those alone.
    pub notice_reach: Option<Times>,
    /// The entries that began the outages that last.
    pub lasting: Vec<i64>,
}

/// A checkpoint with the bytes that were signed.
pub struct Signed {
    pub checkpoint: Checkpoint,
    pub body: String,
    pub signature: Bytes<64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub(crate) store: Bytes<8>,
    pub number: i64,
    pub(crate) hash: Digest,
}

impl Times {
    pub fn of(from: Option<i64>, to: Option<i64>) -> Option<Times> {
        Some(Times(from?, to?))
    }

    pub fn around(a: Option<Times>, b: Option<Times>) -> Option<Times> {
        a.into_iter().chain(b).reduce(|a, b| Times(a.0.min(b.0), a.1.max(b.1)))
    }
}

impl Range {
    pub(crate) fn meets(&self, times: Option<Times>) -> bool {
        times.is_some_and(|Times(from, to)| {
            self.since.is_none_or(|since| since.as_nanosecond() <= to.into())
                && self.until.is_none_or(|until| until.as_nanosecond() > from.into())
        })
    }

    /// The time of some steps, as far as retention has left the store whole.
    pub(crate) fn of_steps(Times(from, to): Times, whole_from: Option<Timestamp>) -> Option<Range> {
        let [since, until] = [from, to.saturating_add(1)].map(|it| crate::timestamp(it).ok());
        Some(Range { since: since.max(whole_from), until }).filter(|it| it.since < it.until)
    }
}

impl Checkpoint {
    /// What is signed and hashed comes after this.
    pub const CONTEXT: &[u8] = b"pathprobe checkpoint 1\n";

    pub fn last(&self) -> i64 {
        self.first.saturating_add(self.count).saturating_sub(1)
    }

    /// A number without its lowest set bit, as in a Fenwick tree.
    pub fn before_reach(number: i64) -> i64 {
        number & number.wrapping_sub(1)
    }
}

impl Signed {
    pub fn parse(body: String, signature: Bytes<64>) -> Result<Signed, serde_json::Error> {
        Ok(Signed { checkpoint: serde_json::from_str(&body)?, body, signature })
    }

    /// The first that `condition` leaves.
    pub fn find(
        database: &Connection,
        condition: &str,
        value: i64,
    ) -> Result<Option<Signed>, Error> {
        let query = format!("SELECT body, signature FROM checkpoints WHERE {condition} LIMIT 1");
        let row = database.row(&query, [value])?;
        Ok(row.map(|(body, signature)| Signed::parse(body, signature)).transpose()?)
    }

    pub fn latest(database: &Connection) -> Result<Option<Signed>, Error> {
        Signed::find(database, "number > ? ORDER BY number DESC", 0)
    }

    pub fn numbered(database: &Connection, number: i64) -> Result<Signed, Error> {
        Signed::find(database, "number = ?", number)?
            .ok_or_else(|| Error::Damaged(format!("checkpoint {number} is missing")))
    }

    pub fn covering(database: &Connection, entry: i64) -> Result<Option<Signed>, Error> {
        Signed::find(database, "last >= ? ORDER BY last, number", entry)
    }

    pub fn mark(&self) -> Mark {
        let hash = sha256(&[Checkpoint::CONTEXT, self.body.as_bytes()]);
        Mark { store: self.checkpoint.store, number: self.checkpoint.number, hash }
    }
}

impl Mark {
    /// Every mark in a text, such as a journal's or a trace's.
    pub fn all_in(text: &str) -> impl Iterator<Item = Mark> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("(?i)([0-9a-f]{16})/([0-9]{1,18})/([0-9a-f]{64})").expect("it is a constant")
        });
        FORM.captures_iter(text).filter_map(|found| {
            let [store, number, hash] = found.extract().1;
            let (store, hash) = (Bytes::parse(store)?, Bytes::parse(hash)?);
            Some(Mark { store, number: number.parse().ok()?, hash })
        })
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.store, self.number, self.hash)
    }
}

impl Store {
    /// The checkpoints after the one with `number`, or only the latest, each with its time.
    pub fn marks(&self, after: Option<i64>) -> Result<Vec<(Mark, Timestamp)>, Error> {
        let query = "SELECT body, signature FROM checkpoints
                     WHERE number > coalesce(?, (SELECT max(number) - 1 FROM checkpoints)) ORDER BY number";
        let mark = |(body, signature)| {
            let signed = Signed::parse(body, signature)?;
            Ok((signed.mark(), signed.checkpoint.time))
        };
        self.database.rows(query, [after])?.into_iter().map(mark).collect()
    }

    /// The last entry that a checkpoint covers, and the last of all.
    pub fn signed_entries(&self) -> Result<(i64, i64), Error> {
        let signed = self.database.number("SELECT max(last) FROM checkpoints", [])?;
        Ok((signed.unwrap_or(0), super::last_entry(&self.database)?))
    }
}
