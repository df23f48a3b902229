//! Erases content, and leaves the steps. The chain has only salted digests of it, so it still verifies,
//! and an entry says what was erased.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pathprobe_model::{Id, Message};
use rusqlite::{Connection, params};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::{
    Batch, Content, Error, Query, Store, cache,
    chain::{Digest, Head, Kind},
    holds::{Held, times_of},
    messages, nanoseconds,
    read::parse_id,
    remnants,
    said::Said,
    timestamp,
};

/// A recording that goes on waits no longer than this at a time, and then has this long to itself.
const TURNS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(110)];
const LINES_AT_ONCE: i64 = 1000;
const ITS_OWN: &str = "pathway IN (SELECT id FROM pathways WHERE root = ?)";

pub struct Erasure<'a> {
    pub pathways: &'a [Id],
    /// For an erasure by age: log lines from before this go too.
    pub before: Option<Timestamp>,
    pub by: &'a str,
}

#[derive(Default, Serialize)]
pub struct Erased {
    pub pathways: u64,
    pub ids: Vec<Id>,
    pub steps: u64,
    pub log_lines: u64,
    /// The pathways that were left as they are, each with the hold that covers it.
    pub held: BTreeMap<Id, i64>,
    /// Log lines that were left, as they are of the same minute as something held.
    pub held_log_lines: u64,
    /// Other pathways that still have some of the same messages or results.
    pub shared_with: BTreeSet<Id>,
    /// Whether others still have its instructions, its tools' definitions or its agents' names.
    pub shares_instructions: bool,
}

/// The body of an erasure's entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErasureNote {
    pub time: Timestamp,
    pub by: String,
    /// `request` or `age`, or `import` for what a bundle came without.
    pub cause: String,
    pub entries: Vec<i64>,
}

/// The messages that erased steps had, by their digests, as their ids may be used again.
type Touched = BTreeMap<i64, Digest>;

impl Store {
    /// The pathways that ended before `time` and still have content.
    pub fn ended_before(&self, time: Timestamp) -> Result<Vec<Id>, Error> {
        let query = "SELECT id FROM pathways AS own WHERE id = root AND began_ns < ? AND EXISTS (
                         SELECT 1 FROM pathways JOIN steps ON pathway = pathways.id
                         WHERE root = own.id AND erasure IS NULL) ORDER BY began_ns";
        let mut ids = Vec::new();
        for (root,) in self.database.rows::<(String,)>(query, [nanoseconds(time)])? {
            let is_over =
                times_of(&self.database, &root)?.is_some_and(|it| it.1 < nanoseconds(time));
            ids.extend(is_over.then_some(parse_id(&root)?));
        }
        Ok(ids)
    }

    /// `progress` is called after each pathway. The files still have the text until [`Store::purge`].
    pub fn erase(&mut self, erasure: &Erasure, progress: &dyn Fn()) -> Result<Erased, Error> {
        let cause = if erasure.before.is_some() { "age" } else { "request" };
        let (mut erased, mut touched) = (Erased::default(), Touched::new());
        let (reader, mut left) =
            (Store::open(&self.directory)?, erasure.pathways.iter().peekable());
        while left.peek().is_some() {
            let (batch, began) = (self.batch(0)?, Instant::now());
            let held = Held::now(&batch.transaction)?;
            while let Some(&id) = left.next_if(|_| began.elapsed() < TURNS[0]) {
                progress();
                // Retention or a merge may have come in between.
                let query = "SELECT root FROM pathways WHERE id = ?";
                let Some((root,)) = batch.transaction.row::<(String,)>(query, [id.to_string()])?
                else {
                    continue;
                };
                if let Some(hold) = held.covers(&batch.transaction, &root)? {
                    erased.held.insert(id, hold);
                    continue;
                }
                let lines = reader.afresh(|reader| reader.every_line_of(&root))?;
                let steps = batch.erase_steps(&root, erasure.by, cause, &mut touched)?;
                batch.erase_lines(lines, &held, (erasure.by, cause), &mut erased)?;
                erased.pathways += u64::from(steps > 0);
                erased.steps += steps;
                erased.ids.push(id);
            }
            batch.commit_signed()?;
            left.peek().inspect(|_| std::thread::sleep(TURNS[1]));
        }

        let mut after = 0;
        while let Some(before) = erasure.before {
            let batch = self.batch(0)?;
            let query = "SELECT entry FROM logs CROSS JOIN entries ON number = entry
                         WHERE entry > ? AND said IS NOT NULL AND stored_ns < ? ORDER BY entry LIMIT ?";
            let lines: Vec<(i64,)> =
                batch.transaction.rows(query, [after, nanoseconds(before), LINES_AT_ONCE])?;
            let Some(&(last,)) = lines.last() else { break };
            let (lines, held) =
                (lines.into_iter().map(|it| it.0).collect(), Held::now(&batch.transaction)?);
            batch.erase_lines(lines, &held, (erasure.by, cause), &mut erased)?;
            batch.commit_signed()?;
            after = last;
        }
        reader.afresh(|reader| find_sharers(&reader.database, &touched, &mut erased))?;
        Ok(erased)
    }

    /// Takes all that has been erased or deleted out of the files: the write-ahead log, the unused
    /// parts of pages, and the cache of embeddings.
    pub fn purge(self) -> Result<(), Error> {
        cache::delete(&self.directory)?;
        remnants::wipe(self)
    }

    fn every_line_of(&self, root: &str) -> Result<Vec<i64>, Error> {
        let query = format!("SELECT json_group_array(DISTINCT run) FROM steps WHERE {ITS_OWN}");
        let (runs,): (String,) = self.database.row(&query, [root])?.unwrap_or_default();
        let pathway = self.pathway(parse_id(root)?, Content::Outputs)?;
        Ok(self.lines_of(&pathway, &runs, i64::MAX)?.0)
    }
}

impl Batch<'_> {
    /// Returns how many were not erased before.
    fn erase_steps(
        &self,
        root: &str,
        by: &str,
        cause: &str,
        touched: &mut Touched,
    ) -> Result<u64, Error> {
        let database = &self.transaction;
        let query = format!(
            "SELECT entry, pathway, input, output, defined, said FROM steps WHERE {ITS_OWN} AND erasure IS NULL"
        );
        let steps: Vec<(i64, String, _, _, _, Option<i64>)> = database.rows(&query, [root])?;
        let mut turns = FxHashSet::default();
        for (_, pathway, input, output, defined, said) in &steps {
            let keys = said
                .map(|id| messages::get::<Said>(database, id))
                .transpose()?
                .unwrap_or_default()
                .keys;
            for value in keys.values() {
                self.execute(
                    "DELETE FROM labels WHERE label = ? AND pathway = ?",
                    [value, pathway],
                )?;
            }
            let (mut ids, mut turn): (Vec<i64>, Option<i64>) =
                ([*output, *defined, *said].into_iter().flatten().collect(), *input);
            while let Some(id) = turn.filter(|&id| turns.insert(id))
                && let Some((previous, message)) =
                    database.row("SELECT previous, message FROM turns WHERE id = ?", [id])?
            {
                ids.push(message);
                turn = previous;
            }
            for id in ids {
                touched.extend(
                    database.row::<(i64, Digest)>(
                        "SELECT id, digest FROM messages WHERE id = ?",
                        [id],
                    )?,
                );
            }
        }
        self.mark_erased(Kind::Step, steps.iter().map(|step| step.0).collect(), by, cause)?;
        for &(_, _, input, output, defined, said) in &steps {
            messages::release(database, [input, output, defined, said])?;
        }
        self.execute(&format!("DELETE FROM memos WHERE {ITS_OWN}"), [root])?;
        self.execute(&format!("UPDATE scores SET category = NULL WHERE {ITS_OWN}"), [root])?;
        Ok(steps.len() as u64)
    }

    /// A line may be a held pathway's too, and then stays.
    fn erase_lines(
        &self,
        lines: Vec<i64>,
        held: &Held,
        (by, cause): (&str, &str),
        erased: &mut Erased,
    ) -> Result<(), Error> {
        let query = "SELECT entry, said, stored_ns FROM logs CROSS JOIN entries ON number = entry
                     WHERE entry IN (SELECT value FROM json_each(?)) AND said IS NOT NULL";
        let mut lines: Vec<(i64, i64, i64)> =
            self.transaction.rows(query, [serde_json::to_string(&lines)?])?;
        erased.held_log_lines += lines.extract_if(.., |line| held.is_near(line.2)).count() as u64;
        self.mark_erased(Kind::Log, lines.iter().map(|line| line.0).collect(), by, cause)?;
        lines.iter().try_for_each(|line| {
            messages::release(&self.transaction, [None, None, None, Some(line.1)])
        })?;
        erased.log_lines += lines.len() as u64;
        Ok(())
    }

    /// Appends an erasure of steps or of log lines, and clears their references to content.
    pub(crate) fn mark_erased(
        &self,
        kind: Kind,
        entries: Vec<i64>,
        by: &str,
        cause: &str,
    ) -> Result<(), Error> {
        if entries.is_empty() {
            return Ok(());
        }
        let (list, time) = (serde_json::to_string(&entries)?, timestamp(self.stored)?);
        let note = ErasureNote { time, by: by.to_owned(), cause: cause.to_owned(), entries };
        let erasure = self.note(Head::of(Kind::Erasure), &note)?;
        let cleared = match kind {
            Kind::Step => "steps SET (input, output, defined, said) = (NULL, NULL, NULL, NULL)",
            _ => "logs SET said = NULL",
        };
        self.execute(
            &format!(
                "UPDATE {cleared}, erasure = ? WHERE entry IN (SELECT value FROM json_each(?))"
            ),
            params![erasure, list],
        )
    }
}

fn find_sharers(
    database: &Connection,
    touched: &Touched,
    erased: &mut Erased,
) -> Result<(), Error> {
    let mut shared = Vec::new();
    for (&id, digest) in touched {
        let query = "SELECT body, EXISTS (SELECT 1 FROM steps WHERE defined = ?1) FROM messages
                     WHERE id = ?1 AND digest = ?2";
        let Some((body, is_definition)) =
            database.row::<(String, bool)>(query, params![id, digest])?
        else {
            continue;
        };
        let is_the_agents = is_definition
            || serde_json::from_str::<Message>(&body).map_or_else(
                |_| serde_json::from_str::<Said>(&body).is_ok_and(|said| said.is_only_a_name()),
                |message| message.is_system(),
            );
        erased.shares_instructions |= is_the_agents;
        shared.extend((!is_the_agents).then_some(id));
    }
    let query = "WITH RECURSIVE shared AS (SELECT value FROM json_each(?)),
                     later AS (SELECT id FROM turns WHERE message IN shared
                         UNION SELECT turns.id FROM turns JOIN later ON previous = later.id)
                 SELECT DISTINCT root FROM pathways WHERE id IN (
                     SELECT pathway FROM steps WHERE input IN later
                     UNION SELECT pathway FROM steps WHERE output IN shared
                     UNION SELECT pathway FROM steps WHERE said IN shared)";
    for (root,) in database.rows::<(String,)>(query, [serde_json::to_string(&shared)?])? {
        erased.shared_with.insert(parse_id(&root)?);
    }
    Ok(())
}
