//! When a checkpoint is made, and what goes into it.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::params;

use super::{Checkpoint, Digest, IS_NOTE, IS_NOTICE, Signed, Times, Tree, leaf};
use crate::{Batch, Error, Query, outages};

/// While anything is being stored, there is a checkpoint this often.
const INTERVAL: Duration = Duration::from_secs(10);
/// And while nothing is, this often, to show that nothing was.
const HEARTBEAT: Duration = Duration::from_secs(600);
/// A proof takes hashing all the entries under one checkpoint.
const MAX_ENTRIES: i64 = 4096;

impl Batch<'_> {
    /// Signs all that is unsigned, if that is due or has been asked for. Returns whether it did.
    pub(crate) fn seal(&self) -> Result<bool, Error> {
        let mut latest = Signed::latest(&self.transaction)?;
        let mut signed = latest.as_ref().map_or(0, |it| it.checkpoint.last());
        let age = latest.as_ref().map_or(Duration::MAX, |it| {
            Timestamp::now().duration_since(it.checkpoint.time).unsigned_abs()
        });
        let is_asked = self.must_seal.get();
        if !is_asked && age < INTERVAL && self.next_entry()? - signed <= MAX_ENTRIES {
            return Ok(false);
        }
        self.note_runs()?;
        self.tally(signed)?;
        let last = self.next_entry()? - 1;
        if !is_asked && last == signed && age < HEARTBEAT {
            return Ok(false);
        }
        let (store, key) = self.signing_key()?;
        loop {
            let end = last.min(signed + MAX_ENTRIES);
            let number = latest.as_ref().map_or(1, |it| it.checkpoint.number + 1);
            let (root, times) = self.block(signed + 1, end)?;
            let notices = self.notices(signed + 1, end)?;
            let noticed = notices.iter().fold(None, |bounds, it| Times::around(bounds, Some(it.1)));
            let lasting = outages::lasting(&self.transaction, end)?;
            let body = serde_json::to_string(&Checkpoint {
                store,
                number,
                previous: latest.map_or(Digest::NONE, |it| it.mark().hash),
                time: Timestamp::now(),
                first: signed + 1,
                count: end - signed,
                root,
                times,
                reach: self.reach(number, times, |it| it.reach)?,
                notices,
                notice_reach: self.reach(number, noticed, |it| it.notice_reach)?,
                lasting,
            })?;
            let signature = key.sign(Checkpoint::CONTEXT, &body);
            self.execute(
                "INSERT INTO checkpoints VALUES (?, ?, ?, ?)",
                params![number, end, signature, body],
            )?;
            if end == last {
                return Ok(true);
            }
            (signed, latest) = (end, Some(Signed::parse(body, signature)?));
        }
    }

    fn block(&self, first: i64, last: i64) -> Result<(Digest, Option<Times>), Error> {
        let query =
            "SELECT number, from_ns, to_ns, digest FROM entries WHERE number BETWEEN ? AND ?";
        let (mut tree, mut bounds) = (Tree::default(), None);
        for (number, from, to, digest) in self.transaction.rows(query, [first, last])? {
            tree.push(1, leaf(number, Times::of(from, to), &digest));
            bounds = Times::around(bounds, Times::of(from, to));
        }
        Ok((tree.root(), bounds))
    }

    fn notices(&self, first: i64, last: i64) -> Result<Vec<(i64, Times)>, Error> {
        let query = format!(
            "SELECT number, from_ns, to_ns FROM entries WHERE {IS_NOTE} AND {IS_NOTICE} AND number BETWEEN ? AND ? ORDER BY number"
        );
        let rows = self.transaction.rows(&query, [first, last])?;
        Ok(rows
            .into_iter()
            .filter_map(|(number, from, to)| Some((number, Times::of(from, to)?)))
            .collect())
    }

    fn reach(
        &self,
        number: i64,
        mut times: Option<Times>,
        of: fn(&Checkpoint) -> Option<Times>,
    ) -> Result<Option<Times>, Error> {
        let mut earlier = number - 1;
        while earlier > Checkpoint::before_reach(number) {
            // Recording goes on in a store that has been damaged, and `verify` says so.
            let found = Signed::find(&self.transaction, "number = ?", earlier)?;
            let reach = found.map_or(Some(Times(i64::MIN, i64::MAX)), |it| of(&it.checkpoint));
            (times, earlier) = (Times::around(times, reach), Checkpoint::before_reach(earlier));
        }
        Ok(times)
    }
}
