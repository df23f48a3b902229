//! Checks a store: that all which its readers show is what its checkpoints signed.

use std::{panic::resume_unwind, thread};

use pathprobe_model::Run;
use rusqlite::{Connection, Row, Rows, types::FromSql};

use super::{
    Digest, Fault, Head, KeyRecord, Kind, Salt, Signed, TABLES, Table, Times, Tree, Trust,
    Verified, content_digest, entry_digest, leaf, sha256, verdict::Findings,
};
use crate::{Error, Query, Store, format, read::parse_id};

/// Progress is told after this many entries.
const STRIDE: u64 = 4096;

/// Goes through the entries, and beside them through each table that has their bodies.
struct Walk<'a> {
    findings: Findings<'a>,
    entries: Rows<'a>,
    tables: Vec<Rows<'a>>,
    /// The signed entries that retention, or somebody, has taken out, and the first of them.
    absent: i64,
    first_absent: Option<i64>,
    progress: &'a dyn Fn(u64),
}

impl Store {
    /// `progress` is given the number of the entry that has been reached.
    pub fn verify(&self, trust: &Trust, progress: &dyn Fn(u64)) -> Result<Verified, Error> {
        if !format::CURRENT.is_shape_of(&self.database)? {
            return Err(Fault::new("the store's tables or indexes were altered").into());
        }
        // Content and indexes stand by themselves, so they are checked beside it, in later snapshots.
        let directory = &self.directory;
        let (chain, content) = thread::scope(|threads| {
            let content = threads.spawn(|| check_content(&Store::open(directory)?.database));
            let indexes = threads.spawn(|| check_b_trees(&Store::open(directory)?.database));
            let chain = self.check_chain(trust, progress);
            let [content, indexes] =
                [content, indexes].map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
            (chain, content.and(indexes))
        });
        chain.and_then(|found| content.map(|()| found)).map_err(|error| match error {
            Error::Damaged(what) => Fault::new(what).into(),
            other => other,
        })
    }

    fn check_chain(&self, trust: &Trust, progress: &dyn Fn(u64)) -> Result<Verified, Error> {
        let database = &self.database;
        let select = |(kind, Table { name, body, run, pathway, is_sound }): (usize, &Table)| {
            let has_content = [Kind::Step, Kind::Log].iter().any(|&it| it as usize == kind);
            let content = if has_content { "content, erasure" } else { "NULL, NULL" };
            database.prepare(&format!(
                "SELECT entry, {body}, {run}, {pathway}, {is_sound}, {content} FROM {name} ORDER BY entry"
            ))
        };
        let mut tables = TABLES.iter().enumerate().map(select).collect::<Result<Vec<_>, _>>()?;
        let mut entries = database.prepare(
            "SELECT number, body, run, pathway, kind, from_ns, to_ns, salt, digest FROM entries
             ORDER BY number",
        )?;
        let mut walk = Walk {
            findings: Findings::new(trust),
            entries: entries.query([])?,
            tables: tables.iter_mut().map(|select| select.query([])).collect::<Result<_, _>>()?,
            absent: 0,
            first_absent: None,
            progress,
        };
        KeyRecord::all(database)?.into_iter().try_for_each(|key| walk.findings.keys.add(key))?;
        let last_missing = walk.signed_part(database)?;
        walk.check_absences(last_missing)?;
        walk.unsigned_part()?;
        let mut findings = walk.findings;
        self.check_indexes(&mut findings)?;
        let latest = findings.latest.as_ref().map_or(0, |it| it.checkpoint.number);
        if let Some(outside) = findings.last_outside().filter(|&outside| outside > latest) {
            return Err(Fault::new(format!(
                "the store ends at checkpoint {latest}, and {outside} was kept outside: its tail was cut off"
            ))
            .into());
        }
        Ok(findings.finish()?)
    }

    /// The tables that say which steps make a pathway, and what a run was.
    fn check_indexes(&self, findings: &mut Findings) -> Result<(), Error> {
        let mut select = self.database.prepare("SELECT id, root FROM pathways")?;
        let (mut rows, mut count) = (select.query([])?, 0);
        while let Some(row) = rows.next()? {
            let (id, root) = (parse_id(text(row, 0)?)?, parse_id(text(row, 1)?)?);
            if !findings.tallies.has(id) || findings.tallies.root(id) != root {
                return Err(Fault::new(format!("pathway {id} was made up, joined or split")).into());
            }
            count += 1;
        }
        if count != findings.tallies.ids() {
            return Err(Fault::new("a pathway was taken out of the list of pathways").into());
        }

        let runs = self.runs(None)?;
        let start = |run: &Run| Run { status: Default::default(), ..run.clone() };
        let is_same = |run: &Run, noted: &Run| match noted.ended {
            Some(_) => run == noted,
            None => start(run) == start(noted),
        };
        let noted = &findings.found.runs;
        let altered = runs.iter().find(|(number, run)| {
            !noted.get(&(*number as i64)).is_some_and(|noted| is_same(run, noted))
        });
        match altered {
            Some((number, _)) => Err(Fault::new(format!("run {number} was altered")).into()),
            None if runs.len() != noted.len() => Err(Fault::new("a run was taken out").into()),
            None => Ok(()),
        }
    }
}

impl Walk<'_> {
    /// Returns the last checkpoint that is missing, or 0.
    fn signed_part(&mut self, database: &Connection) -> Result<i64, Error> {
        let mut select = database
            .prepare("SELECT body, signature, number, last FROM checkpoints ORDER BY number")?;
        let (mut reached, mut before, mut last_missing) = (0, 0, 0);
        for row in select.query_map([], |row| <(_, _, i64, i64)>::try_from(row))? {
            let (body, signature, number, last) = row?;
            let altered = || Fault::new(format!("checkpoint {number} was altered"));
            let signed = Signed::parse(body, signature).map_err(|_| altered())?;
            let checkpoint = signed.checkpoint.clone();
            if (checkpoint.number, checkpoint.last()) != (number, last) {
                return Err(altered().into());
            }
            self.findings.add_checkpoint(signed)?;
            last_missing = if number > before + 1 { number - 1 } else { last_missing };
            self.note_absent(reached + 1, checkpoint.first - reached - 1);
            (reached, before) = (last, number);

            let is_there = "SELECT 1 FROM entries WHERE number BETWEEN ? AND ? LIMIT 1";
            if database.number(is_there, [checkpoint.first, last])?.is_none() {
                self.note_absent(checkpoint.first, checkpoint.count);
                continue;
            }
            let mut tree = Tree::default();
            for expected in checkpoint.first..=last {
                match self.next(expected)? {
                    Some((number, leaf)) if number == expected => tree.push(1, leaf),
                    Some((number, _)) if number < expected => {
                        return Err(Fault::new(format!(
                            "the checkpoint of entry {number} is missing"
                        ))
                        .into());
                    }
                    _ => return Err(Fault::new(format!("entry {expected} is missing")).into()),
                }
            }
            if tree.root() != checkpoint.root {
                return Err(Fault::new(format!(
                    "entries {} to {last} are not those that checkpoint {number} signed",
                    checkpoint.first
                ))
                .into());
            }
        }
        Ok(last_missing)
    }

    /// It comes before the unsigned entries, since anybody who can write could have added those.
    fn check_absences(&self, last_missing: i64) -> Result<(), Fault> {
        self.findings.check_erasures()?;
        let cut = self.findings.found.retention.clone().unwrap_or_default();
        if last_missing > cut.checkpoints {
            return Err(Fault::new(format!("checkpoint {last_missing} is missing")));
        }
        match (self.first_absent, cut.entries) {
            _ if self.absent == cut.entries => Ok(()),
            (Some(first), 0) => Err(Fault::new(format!("entry {first} is missing"))),
            (_, deleted) => Err(Fault::new(format!(
                "{} entries are missing, and retention has deleted {deleted}",
                self.absent
            ))),
        }
    }

    fn unsigned_part(&mut self) -> Result<(), Error> {
        let mut expected = self.findings.latest.as_ref().map_or(0, |it| it.checkpoint.last()) + 1;
        while let Some((number, _)) = self.next(expected)? {
            if number != expected {
                let first = number.min(expected);
                return Err(
                    Fault::new(format!("entry {first}, or its checkpoint, is missing")).into()
                );
            }
            expected += 1;
            self.findings.found.unsigned_entries += 1;
        }
        for (rows, table) in self.tables.iter_mut().zip(&TABLES) {
            if rows.next()?.is_some() {
                return Err(added_to(table).into());
            }
        }
        Ok(())
    }

    fn note_absent(&mut self, first: i64, count: i64) {
        self.absent += count;
        self.first_absent = self.first_absent.or((count > 0).then_some(first));
    }

    /// Checks the next entry against its own digest, if it is the one expected, and returns its number
    /// and its leaf.
    fn next(&mut self, expected: i64) -> Result<Option<(i64, Digest)>, Error> {
        let Some(row) = self.entries.next()? else { return Ok(None) };
        let (number, times) = (get(row, 0)?, Times::of(get(row, 5)?, get(row, 6)?));
        let digest: Digest = get(row, 8)?;
        let found = Some((number, leaf(number, times, &digest)));
        if number != expected {
            return Ok(found);
        }
        if (number as u64).is_multiple_of(STRIDE) {
            (self.progress)(number as u64);
        }
        let unknown = || Fault::new(format!("entry {number} was altered"));
        let Some(salt) = get::<Option<Salt>>(row, 7)? else {
            if owner(row)? != (None, None) || row.get_ref(1)?.as_str().is_ok() {
                return Err(unknown().into());
            }
            self.absent += 1;
            self.first_absent.get_or_insert(number);
            return Ok(found);
        };
        let (kind, (run, pathway)) = (Kind::named(text(row, 4)?).ok_or_else(unknown)?, owner(row)?);
        let mut head = Head { kind, run, pathway, times, content: None };
        let (mut body, mut erasure, mut is_sound) = (row, None, true);
        if let Some(table) = kind.table() {
            body = match self.tables[kind as usize].next()? {
                Some(own) if get::<i64>(own, 0)? == number => own,
                Some(own) if get::<i64>(own, 0)? < number => return Err(added_to(table).into()),
                _ => return Err(Fault::new(format!("{} is missing", head.in_words(number))).into()),
            };
            (head.content, erasure) = (get(body, 5)?, get(body, 6)?);
            is_sound =
                owner(body)? == (run, pathway) && get::<Option<bool>>(body, 4)? == Some(true);
        }
        let body = text(body, 1).unwrap_or_default();
        if !is_sound || entry_digest(&salt, &head, body.as_bytes()) != digest {
            return Err(Fault::new(format!("{} was altered", head.in_words(number))).into());
        }
        self.findings.add_entry(number, &head, body, erasure)?;
        Ok(found)
    }
}

/// Readers find a pathway's parts through indexes, which could be made to leave one out.
fn check_b_trees(database: &Connection) -> Result<(), Error> {
    database.pragma_update(None, "mmap_size", i64::MAX)?;
    for table in ["pathways", "steps", "edges", "logs", "anchors", "aliases"] {
        let found: Option<(String,)> =
            database.row(&format!("PRAGMA integrity_check({table})"), [])?;
        if let Some((what,)) = found.filter(|(what,)| what != "ok") {
            return Err(Fault::new(format!("an index of the {table} was altered: {what}")).into());
        }
    }
    Ok(())
}

fn added_to(table: &Table) -> Fault {
    Fault::new(format!("a row was added to the {}, which no entry stands for", table.name))
}

/// Whether each message, list of messages, step and log line has the digest that it is stored with.
fn check_content(database: &Connection) -> Result<(), Error> {
    let first_wrong = |query: &str, is_right: &dyn Fn(&Row) -> Result<bool, Error>| {
        let mut select = database.prepare(query)?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            if !is_right(row).unwrap_or(false) {
                return Ok::<_, Error>(Some(get::<i64>(row, 0)?));
            }
        }
        Ok(None)
    };
    let altered = |what: &str, user: &str, id: i64| {
        let step: Option<(String, String)> = database.row(user, [id])?;
        let place = step.map(|(step, pathway)| format!(" of step {step} in pathway {pathway}"));
        Err(Fault::new(format!("{what}{} was altered", place.unwrap_or_default())).into())
    };

    let is_right = |row: &Row| {
        Ok(sha256(&[&get::<Salt>(row, 2)?.0, text(row, 3)?.as_bytes()]) == get(row, 1)?)
    };
    if let Some(id) = first_wrong("SELECT id, digest, salt, body FROM messages", &is_right)? {
        let user = "WITH RECURSIVE later AS (SELECT id FROM turns WHERE message = ?1
                        UNION SELECT turns.id FROM turns JOIN later ON previous = later.id)
                    SELECT id, pathway FROM steps WHERE ?1 IN (output, defined, said) OR input IN later";
        return altered("a message", user, id);
    }

    let turns = "SELECT turns.id, turns.digest, before.digest, messages.digest,
                     turns.previous IS NULL OR before.id < turns.id FROM turns
                 LEFT JOIN turns AS before ON before.id = turns.previous
                 LEFT JOIN messages ON messages.id = turns.message";
    let is_right = |row: &Row| {
        let before = get::<Option<Digest>>(row, 2)?.unwrap_or(Digest::NONE);
        Ok(get(row, 4)? && sha256(&[&before.0, &get::<Digest>(row, 3)?.0]) == get(row, 1)?)
    };
    if let Some(id) = first_wrong(turns, &is_right)? {
        return altered(
            "the request",
            "SELECT id, pathway FROM steps WHERE input >= ? ORDER BY input",
            id,
        );
    }

    let is_right = |row: &Row| match get(row, 2)? {
        true => get(row, 3),
        false => {
            let parts = [get(row, 4)?, get(row, 5)?, get(row, 6)?, get(row, 7)?];
            Ok(content_digest(parts) == get(row, 1)?)
        }
    };
    let [output, defined, said] = ["output", "defined", "said"]
        .map(|column| format!("(SELECT digest FROM messages WHERE messages.id = {column})"));
    let steps = format!(
        "SELECT entry, content, erasure IS NOT NULL, coalesce(input, output, defined, said) IS NULL,
             (SELECT digest FROM turns WHERE turns.id = input), {output}, {defined}, {said} FROM steps"
    );
    if let Some(entry) = first_wrong(&steps, &is_right)? {
        return altered("the content", "SELECT id, pathway FROM steps WHERE entry = ?", entry);
    }
    let logs = format!(
        "SELECT entry, content, erasure IS NOT NULL, said IS NULL, NULL, NULL, NULL, {said} FROM logs"
    );
    first_wrong(&logs, &is_right)?.map_or(Ok(()), |entry| {
        Err(Fault::new(format!("the text of entry {entry} (log) was altered")).into())
    })
}

fn owner(row: &Row) -> Result<(Option<i64>, Option<pathprobe_model::Id>), Error> {
    Ok((get(row, 2)?, row.get_ref(3)?.as_str().ok().map(parse_id).transpose()?))
}

fn get<T: FromSql>(row: &Row, column: usize) -> Result<T, Error> {
    row.get(column).map_err(|error| Error::Damaged(format!("a row was altered: {error}")))
}

fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str, Error> {
    let text = row.get_ref(column)?.as_str();
    text.map_err(|error| Error::Damaged(format!("a row was altered: {error}")))
}
