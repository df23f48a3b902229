//! Writes what has been chosen. It takes no key: all that a bundle says was signed when it was stored.

use std::io::Write;

use rusqlite::Connection;
use serde_json::value::RawValue;

use super::{Choice, Entry, FORMAT, Line};
use crate::{
    Error, Query,
    chain::{Digest, Hasher, KeyRecord, Kind, Signed, Times, Tree, body_in_table, leaf},
    read::parse_id,
};

pub struct Written {
    pub pathways: u64,
    /// Those that have entries after the last checkpoint, which are left out.
    pub unsigned_pathways: u64,
    pub sha256: String,
}

/// Each is given how many are done, and of how many.
pub enum Progress {
    Pathways(u64, u64),
    Entries(u64, u64),
}

struct Writer<'a> {
    database: &'a Connection,
    to: &'a mut dyn Write,
    hasher: Hasher,
    line: Vec<u8>,
}

/// An entry's number, its times, its digest, and whether it is chosen.
type Leaf = (i64, Option<i64>, Option<i64>, Digest, bool);

impl Choice<'_> {
    /// Each line is one call of `write_all`.
    pub fn write(
        mut self,
        to: &mut dyn Write,
        progress: &dyn Fn(Progress),
    ) -> Result<Written, Error> {
        let roots = self.count("roots")?;
        self.complete(&|done| progress(Progress::Pathways(done, roots)))?;
        let (database, total) = (&self.store.database, self.count("chosen")?);
        let mut writer = Writer { database, to, hasher: Hasher::default(), line: Vec::new() };
        writer.put(&Line::PathprobeBundle { format: FORMAT, range: self.range })?;
        for KeyRecord { body, signature, handover, .. } in KeyRecord::all(database)? {
            writer.put(&Line::Key { signature, handover, body: raw(&body)? })?;
        }
        let (mut number, mut done) = (0, 0);
        let next = "SELECT number, is_open FROM blocks WHERE number > ? ORDER BY number LIMIT 1";
        while let Some((found, is_open)) = database.row(next, [number])? {
            number = found;
            done += writer.block(&Signed::numbered(database, number)?, is_open)?;
            progress(Progress::Entries(done, total));
        }
        let sha256 = writer.hasher.clone().finish();
        writer.put(&Line::End { sha256 })?;
        Ok(Written {
            pathways: self.pathways,
            unsigned_pathways: self.unsigned,
            sha256: sha256.to_string(),
        })
    }
}

impl Writer<'_> {
    fn put(&mut self, line: &Line) -> Result<(), Error> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, line)?;
        self.line.push(b'\n');
        self.hasher.add(&self.line);
        Ok(self.to.write_all(&self.line)?)
    }

    /// Returns how many entries it showed.
    fn block(&mut self, signed: &Signed, is_open: bool) -> Result<u64, Error> {
        self.put(&Line::Checkpoint { signature: signed.signature, body: raw(&signed.body)? })?;
        let bounds = [signed.checkpoint.first, signed.checkpoint.last()];
        let count = self
            .database
            .number("SELECT count(*) FROM chosen WHERE number BETWEEN ? AND ?", bounds)?;
        if !is_open && count == Some(0) {
            return Ok(0);
        }
        let query = "SELECT number, from_ns, to_ns, digest, number IN chosen FROM entries
                     WHERE number BETWEEN ? AND ? ORDER BY number";
        let (leaves, mut at): (Vec<Leaf>, usize) = (self.database.rows(query, bounds)?, 0);
        while let Some(&(number, from, to, digest, is_chosen)) = leaves.get(at) {
            let times = Times::of(from, to);
            if is_chosen {
                self.entry(number, times, digest)?;
            } else if is_open {
                self.put(&Line::Outside { times, digest })?;
            } else {
                // The largest subtree that starts here and has nothing to show.
                let unchosen = leaves[at..].iter().take_while(|leaf| !leaf.4).count();
                let (size, mut tree) =
                    (1 << unchosen.ilog2().min(at.trailing_zeros()), Tree::default());
                for (number, from, to, digest, _) in &leaves[at..at + size] {
                    tree.push(1, leaf(*number, Times::of(*from, *to), digest));
                }
                self.put(&Line::Hidden { entries: tree.leaves, hash: tree.root() })?;
                at += size - 1;
            }
            at += 1;
        }
        Ok(count.unwrap_or(0) as u64)
    }

    fn entry(&mut self, number: i64, times: Option<Times>, digest: Digest) -> Result<(), Error> {
        let damaged = || Error::Damaged(format!("entry {number} is missing"));
        let query = "SELECT kind, run, pathway, salt, body FROM entries WHERE number = ? AND salt IS NOT NULL";
        let (kind, run, pathway, salt, body): (String, _, Option<String>, _, Option<String>) =
            self.database.row(query, [number])?.ok_or_else(damaged)?;
        let kind = Kind::named(&kind).ok_or_else(damaged)?;
        let body = body_in_table(self.database, kind, number)?.or(body).ok_or_else(damaged)?;
        let (mut content, mut parts, mut erasure) = (None, None, None);
        if kind.has_content() {
            let query = match kind {
                Kind::Step => {
                    "SELECT content, erasure, input, output, defined, said FROM steps WHERE entry = ?"
                }
                _ => "SELECT content, erasure, NULL, NULL, NULL, said FROM logs WHERE entry = ?",
            };
            let (input, output, defined, said);
            (content, erasure, input, output, defined, said) =
                self.database.row(query, [number])?.ok_or_else(damaged)?;
            let digests = [
                self.list(input)?,
                self.message(output)?,
                self.message(defined)?,
                self.message(said)?,
            ];
            parts = Option::is_none(&erasure).then_some(digests);
        }
        let (pathway, body) = (pathway.as_deref().map(parse_id).transpose()?, raw(&body)?);
        let entry = Entry {
            number,
            kind,
            run,
            pathway,
            times,
            salt,
            digest,
            content,
            parts,
            erasure,
            body,
        };
        self.put(&Line::Entry(entry))
    }

    /// Writes a message unless it has been, and returns its digest.
    fn message(&mut self, id: Option<i64>) -> Result<Option<Digest>, Error> {
        let Some(id) = id else { return Ok(None) };
        let query = "SELECT digest, salt, iif(?2, body, NULL) FROM messages WHERE id = ?1";
        let (digest, salt, body): (_, _, Option<String>) = self
            .database
            .row(query, [id, self.is_new(id)?.into()])?
            .ok_or(Error::Damaged("a message is missing".to_owned()))?;
        body.map(|body| self.put(&Line::Message { digest, salt, body: raw(&body)? }))
            .transpose()?;
        Ok(Some(digest))
    }

    /// The same for the list that ends with a turn.
    fn list(&mut self, mut last: Option<i64>) -> Result<Option<Digest>, Error> {
        let (mut new, mut previous) = (Vec::new(), None);
        while let Some(turn) = last {
            let query = "SELECT digest, previous, message FROM turns WHERE id = ?";
            let (digest, before, message) = self
                .database
                .row(query, [turn])?
                .ok_or(Error::Damaged("a turn is missing".to_owned()))?;
            if !self.is_new(!turn)? {
                previous = Some(digest);
                break;
            }
            new.push((digest, message));
            last = before;
        }
        for (digest, message) in new.into_iter().rev() {
            let message = self.message(Some(message))?.unwrap_or(Digest::NONE);
            self.put(&Line::Turn { digest, previous: previous.replace(digest), message })?;
        }
        Ok(previous)
    }

    fn is_new(&self, key: i64) -> Result<bool, Error> {
        Ok(self.database.change("INSERT OR IGNORE INTO sent VALUES (?)", [key])? > 0)
    }
}

fn raw(body: &str) -> Result<&RawValue, Error> {
    Ok(serde_json::from_str(body)?)
}
