//! Which entries and checkpoints a bundle has. The lists are temporary tables, so they take no memory.

use pathprobe_model::Id;
use rusqlite::params;

use crate::{
    Content, Error, Query, Range, Store,
    chain::{Checkpoint, IS_NOTE, IS_NOTICE, Kind, Signed, Times, last_note},
    holds::times_of,
    read::parse_id,
    retention::Cut,
};

/// `blocks` are the checkpoints to show, `is_open` where each entry must be shown to be in the range or
/// not. `sent` is the messages and turns that have been written.
const TABLES: &str = "
    DROP TABLE IF EXISTS temp.roots; DROP TABLE IF EXISTS temp.chosen;
    DROP TABLE IF EXISTS temp.blocks; DROP TABLE IF EXISTS temp.sent;
    CREATE TEMP TABLE roots (id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TEMP TABLE chosen (number INTEGER PRIMARY KEY);
    CREATE TEMP TABLE blocks (number INTEGER PRIMARY KEY, is_open INTEGER NOT NULL);
    CREATE TEMP TABLE sent (id INTEGER PRIMARY KEY);";

pub struct Choice<'a> {
    pub(super) store: &'a Store,
    pub(super) range: Option<Range>,
    latest: Checkpoint,
    pub(super) pathways: u64,
    pub(super) unsigned: u64,
}

impl<'a> Choice<'a> {
    /// Of no pathway yet.
    pub fn new(store: &'a Store) -> Result<Choice<'a>, Error> {
        let latest = Signed::latest(&store.database)?;
        let latest = latest.ok_or(Error::Refused("the store has no checkpoint yet".to_owned()))?;
        store.database.execute_batch(TABLES)?;
        let choice =
            Choice { store, range: None, latest: latest.checkpoint, pathways: 0, unsigned: 0 };
        choice.add_block(choice.latest.number, false).map(|()| choice)
    }

    pub fn add(&self, pathway: Id) -> Result<(), Error> {
        self.store
            .database
            .change("INSERT OR IGNORE INTO roots VALUES (?)", [pathway.to_string()])
            .map(drop)
    }

    /// Of every pathway that has a step in `range`. One without a start begins where retention has
    /// left the store whole.
    pub fn of_range(store: &'a Store, mut range: Range) -> Result<Choice<'a>, Error> {
        let (mut choice, database) = (Choice::new(store)?, &store.database);
        let cut = last_note::<Cut>(database, Kind::Cut, None, i64::MAX)?;
        if let Some(whole) = cut.and_then(|cut| cut.body.whole_from) {
            let since = *range.since.get_or_insert(whole);
            if since < whole || range.until.is_some_and(|until| until <= since) {
                return Err(Error::Refused(format!(
                    "retention has deleted pathways from before {whole}, so no bundle can prove an earlier \
                     range whole; give that time as --since, or name the pathways"
                )));
            }
        }
        if let Some(since) = range.since.filter(|&since| since > choice.latest.time) {
            return Err(Error::Refused(format!(
                "the range begins at {since}, after the last checkpoint at {}, so nothing can be proved of it yet",
                choice.latest.time
            )));
        }
        choice.walk(
            range,
            |it| it.reach,
            |checkpoint| {
                let is_open = range.meets(checkpoint.times);
                choice.add_block(checkpoint.number, is_open)?;
                if is_open { choice.add_meeting(range, checkpoint) } else { Ok(()) }
            },
        )?;
        choice.range = Some(range);
        Ok(choice)
    }

    /// Goes back through the checkpoints, and passes over those whose reach does not meet `range`.
    fn walk(
        &self,
        range: Range,
        reach: fn(&Checkpoint) -> Option<Times>,
        visit: impl Fn(&Checkpoint) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut number = self.latest.number;
        while number > 0 {
            let checkpoint = Signed::numbered(&self.store.database, number)?.checkpoint;
            visit(&checkpoint)?;
            number = match range.meets(reach(&checkpoint)) {
                true => number - 1,
                false => Checkpoint::before_reach(number),
            };
        }
        Ok(())
    }

    fn add_meeting(&self, range: Range, checkpoint: &Checkpoint) -> Result<(), Error> {
        let query = "SELECT number, from_ns, to_ns, (SELECT root FROM pathways WHERE id = pathway)
                     FROM entries WHERE number BETWEEN ? AND ? AND from_ns IS NOT NULL";
        let entries: Vec<(_, _, _, Option<String>)> =
            self.store.database.rows(query, [checkpoint.first, checkpoint.last()])?;
        for (number, _, _, root) in
            entries.into_iter().filter(|it| range.meets(Times::of(it.1, it.2)))
        {
            self.add_entry(number)?;
            root.map(|root| self.add(parse_id(&root)?)).transpose()?;
        }
        Ok(())
    }

    pub(super) fn count(&self, table: &str) -> Result<u64, Error> {
        Ok(self.store.database.number(&format!("SELECT count(*) FROM {table}"), [])?.unwrap_or(0)
            as u64)
    }

    /// Adds each pathway's entries, and those that say where and how well it was recorded.
    pub(super) fn complete(&mut self, progress: &dyn Fn(u64)) -> Result<(), Error> {
        let (database, signed) = (&self.store.database, self.latest.last());
        let (mut bounds, mut root) = (None, String::new());
        while let Some((next,)) =
            database.row("SELECT id FROM roots WHERE id > ? ORDER BY id LIMIT 1", [&root])?
        {
            root = next;
            bounds = Times::around(bounds, times_of(database, &root)?);
            self.add_pathway(&root)?;
            progress(self.pathways);
        }
        let Times(from, to) = bounds.unwrap_or(Times(0, -1));
        self.add_entries(
            &format!("SELECT number FROM entries WHERE {IS_NOTE} AND {IS_NOTICE} AND from_ns <= ?3 AND to_ns >= ?2"),
            params![signed, from, to],
        )?;
        let cut = last_note::<Cut>(database, Kind::Cut, None, signed)?;
        if let Some(span) =
            bounds.and_then(|it| Range::of_steps(it, cut.and_then(|cut| cut.body.whole_from)))
        {
            self.walk(span, |it| it.notice_reach, |it| self.add_block(it.number, false))?;
        }
        let start = self.range.and_then(|range| range.since).map_or(from, crate::nanoseconds);
        self.add_entries(
            &format!("SELECT max(number) AS number FROM entries WHERE {IS_NOTE} AND kind = 'config' AND to_ns < ?2"),
            [signed, start],
        )?;
        self.latest.lasting.iter().try_for_each(|&entry| self.add_entry(entry))?;
        let runs = "SELECT DISTINCT run FROM chosen CROSS JOIN entries USING (number) WHERE run IS NOT NULL";
        for (run,) in database.rows::<(i64,)>(runs, [])? {
            self.add_entries("SELECT entry AS number FROM anchors WHERE run = ?2", [signed, run])?;
            self.add_last(Kind::Run, Some(run))?;
        }
        self.add_last(Kind::Cut, None)?;
        for table in ["steps", "logs"] {
            let erasures = format!(
                "SELECT DISTINCT erasure AS number FROM chosen CROSS JOIN {table} ON entry = chosen.number"
            );
            self.add_entries(&erasures, [signed])?;
        }

        let mut reached = 0;
        while let Some(entry) =
            database.number("SELECT min(number) FROM chosen WHERE number > ?", [reached])?
            && let Some(Signed { checkpoint, .. }) = Signed::covering(database, entry)?
        {
            self.add_block(checkpoint.number, false)?;
            reached = checkpoint.last().max(entry);
        }
        Ok(())
    }

    fn add_pathway(&mut self, root: &str) -> Result<(), Error> {
        let (database, signed) = (&self.store.database, self.latest.last());
        let own =
            "SELECT number FROM pathways JOIN entries ON pathway = pathways.id WHERE root = ?2";
        let aliases =
            "SELECT aliases.entry AS number FROM pathways JOIN steps ON pathway = pathways.id
                       JOIN aliases ON name = body ->> 'agent' WHERE root = ?2";
        let bounds = format!(
            "SELECT (SELECT min(number) FROM ({own})) <= ?1, max(number) > ?1 FROM ({own} UNION ALL {aliases})"
        );
        let (is_begun, has_more): (Option<bool>, Option<bool>) =
            database.row(&bounds, params![signed, root])?.unwrap_or_default();
        self.unsigned += u64::from(has_more == Some(true));
        if is_begun != Some(true) {
            return Ok(());
        }
        self.pathways += 1;
        self.add_entries(own, params![signed, root])?;
        let (_, context) = self.store.pathway_and_context(parse_id(root)?, Content::Outputs)?;
        context.into_iter().try_for_each(|entry| self.add_entry(entry))?;
        self.add_entries(aliases, params![signed, root])
    }

    fn add_last(&self, kind: Kind, run: Option<i64>) -> Result<(), Error> {
        let note = last_note::<serde::de::IgnoredAny>(
            &self.store.database,
            kind,
            run,
            self.latest.last(),
        )?;
        note.map_or(Ok(()), |note| self.add_entry(note.number))
    }

    fn add_entry(&self, number: i64) -> Result<(), Error> {
        self.add_entries("SELECT ?2 AS number", [self.latest.last(), number])
    }

    /// Of those that `query` gives, the ones that are signed. The first value is the last of those.
    fn add_entries(&self, query: &str, values: impl rusqlite::Params) -> Result<(), Error> {
        let statement =
            format!("INSERT OR IGNORE INTO chosen SELECT number FROM ({query}) WHERE number <= ?1");
        self.store.database.change(&statement, values).map(drop)
    }

    fn add_block(&self, number: i64, is_open: bool) -> Result<(), Error> {
        let statement =
            "INSERT INTO blocks VALUES (?1, ?2) ON CONFLICT DO UPDATE SET is_open = is_open OR ?2";
        self.store.database.change(statement, params![number, is_open]).map(drop)
    }
}
