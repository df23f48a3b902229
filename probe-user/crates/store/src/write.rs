//! Appending to the store, a batch at a time.

use std::{cell::Cell, path::Path};

use jiff::Timestamp;
use pathprobe_model::{Connection, Id, Links, Raised, Step};
use rusqlite::{Transaction, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Query, Store,
    chain::{Head, Kind, Merge, Times, content_digest},
    messages::{self, Parts},
    nanoseconds,
    read::{anchor, parse_id},
    said::Said,
};

/// Writes for one run. They are all kept, or none is.
pub struct Batch<'a> {
    pub(crate) transaction: Transaction<'a>,
    pub(crate) directory: &'a Path,
    pub(crate) run: i64,
    pub(crate) stored: i64,
    /// 0 until it has been looked up.
    pub(crate) next_entry: Cell<i64>,
    /// Whether the batch has something that must not wait for the next checkpoint.
    pub(crate) must_seal: Cell<bool>,
    pub(crate) ended_run: Cell<Option<i64>>,
}

/// The body of a finding's entry. It takes the place of an earlier one on the same `topic`.
#[derive(Serialize, Deserialize)]
pub struct Topical {
    pub topic: String,
    #[serde(flatten)]
    pub finding: Raised,
}

impl Store {
    /// Keeps a finding on its step's pathway, in place of an earlier one on the same `topic`.
    pub fn raise(&mut self, topic: &str, finding: &Raised) -> Result<(), Error> {
        let batch = self.batch(0)?;
        batch.raise(&Topical { topic: topic.to_owned(), finding: finding.clone() })?;
        batch.commit()
    }

    pub fn batch(&mut self, run: u64) -> Result<Batch<'_>, Error> {
        Ok(Batch {
            transaction: self.database.transaction_with_behavior(TransactionBehavior::Immediate)?,
            directory: &self.directory,
            run: run as i64,
            stored: nanoseconds(Timestamp::now()),
            next_entry: Cell::new(0),
            must_seal: Cell::new(false),
            ended_run: Cell::new(None),
        })
    }
}

impl Batch<'_> {
    /// Returns its entry.
    pub fn add_step(&self, mut step: Step, links: &Links) -> Result<i64, Error> {
        let (database, mut parts) = (&self.transaction, Parts::default());
        self.add_labels(&step, links.pathway)?;
        if let Some(llm) = &mut step.llm {
            if let Some(list) = llm.input.take_if(|list| !list.is_empty()) {
                parts[0] = messages::put_list(database, &list)?;
            }
            if let Some(message) = llm.output() {
                parts[1] = Some(messages::put(database, &message)?);
                (llm.output_text, llm.tool_calls) = (None, Vec::new());
            }
            if !llm.definitions.is_null() {
                parts[2] = Some(messages::put(database, &llm.definitions.take())?);
            }
        }
        parts[3] = Said::take(&mut step).map(|said| messages::put(database, &said)).transpose()?;
        let (entry, _) = self.add_facts(&step, links.pathway, parts)?;
        self.add_links(links).map(|()| entry)
    }

    pub(crate) fn add_labels(&self, step: &Step, pathway: Id) -> Result<(), Error> {
        step.labels().try_for_each(|label| {
            let values = [label, &pathway.to_string()];
            self.execute("INSERT INTO labels VALUES (?, ?) ON CONFLICT DO NOTHING", values)
        })
    }

    /// Stores a step whose content has been taken out and stored. Returns its entry and its times.
    pub(crate) fn add_facts(
        &self,
        step: &Step,
        pathway: Id,
        parts: Parts,
    ) -> Result<(i64, Times), Error> {
        let (own, start) = (pathway.to_string(), step.span.start.0 as i64);
        let anchor = anchor(&self.transaction, self.run, start)?;
        let [began, ended] =
            [step.span.start, step.span.end].map(|time| nanoseconds(anchor.wall_time(time)));
        self.execute(
            "INSERT INTO pathways VALUES (?1, ?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
            params![own, self.run, start, began],
        )?;
        self.execute(
            "UPDATE pathways SET start_ns = ?1, began_ns = ?2
             WHERE ?1 < start_ns AND id = (SELECT root FROM pathways WHERE id = ?3)",
            params![start, began, own],
        )?;

        let (body, times) = (serde_json::to_string(step)?, Times(began, ended.max(began)));
        let content = content_digest(parts.map(|part| Some(part?.digest)));
        let head = Head {
            kind: Kind::Step,
            run: Some(self.run),
            pathway: Some(pathway),
            times: Some(times),
            content: Some(content),
        };
        let (entry, id) = (self.append(head, &body)?, step.id.to_string());
        let [input, output, defined, said] = parts.map(|part| Some(part?.id));
        self.execute(
            "INSERT INTO steps (entry, stored_ns, id, pathway, run, input, output, defined, said, content, body)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![entry, self.stored, id, own, self.run, input, output, defined, said, content, body],
        )?;
        Ok((entry, times))
    }

    pub fn add_links(&self, Links { pathway, merged, edges }: &Links) -> Result<(), Error> {
        // Another recorder may have merged either since the linker saw it, and retention may have deleted it.
        let root_of = |id: &Id| {
            let query = "SELECT root FROM pathways WHERE id = ?";
            self.transaction.row(query, [id.to_string()]).map(|row| row.map(|(root,)| root))
        };
        for old in merged {
            let roots: Option<(String, String)> = root_of(pathway)?.zip(root_of(old)?);
            let Some((kept, old)) = roots.filter(|(kept, old)| kept != old) else { continue };
            self.execute(
                "UPDATE pathways SET (run, start_ns, began_ns) =
                     (SELECT min(run), min(start_ns), min(began_ns) FROM pathways WHERE id IN (?1, ?2))
                 WHERE id = ?1",
                [&kept, &old],
            )?;
            self.execute("UPDATE pathways SET root = ? WHERE root = ?", [&kept, &old])?;
            let head = Head { pathway: Some(parse_id(&kept)?), ..Head::of(Kind::Merge) };
            self.note(head, &Merge { merged: parse_id(&old)? })?;
        }
        if edges.is_empty() || root_of(pathway)?.is_none() {
            return Ok(());
        }
        edges.iter().try_for_each(|edge| {
            let [own, from, to] = [*pathway, edge.from, edge.to].map(String::from);
            self.execute(
                "INSERT INTO edges VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                params![self.next_entry()?, own, from, to, edge.evidence.name()],
            )?;
            self.append_row(Head { pathway: Some(*pathway), ..Head::of(Kind::Edge) })
        })
    }

    pub(crate) fn raise(&self, topical: &Topical) -> Result<(), Error> {
        let body = serde_json::to_string(topical)?;
        let query = "SELECT pathway FROM steps WHERE id = ?1 AND ?2 IS NOT (
                         SELECT body FROM entries WHERE pathway = steps.pathway AND kind = 'finding'
                             AND body ->> 'topic' = ?3 ORDER BY number DESC LIMIT 1)";
        let values = [&topical.finding.step.to_string(), &body, &topical.topic];
        if let Some((pathway,)) = self.transaction.row::<(String,)>(query, values)? {
            self.append(
                Head { pathway: Some(parse_id(&pathway)?), ..Head::of(Kind::Finding) },
                &body,
            )?;
            self.must_seal.set(true);
        }
        Ok(())
    }

    pub fn add_connection(&self, connection: &Connection) -> Result<(), Error> {
        let body = serde_json::to_string(connection)?;
        self.execute(
            "INSERT INTO connections VALUES (?, ?, ?)",
            params![self.stored, self.run, body],
        )
    }

    /// It makes a checkpoint first, if one is due.
    pub fn commit(self) -> Result<(), Error> {
        let has_signed = self.seal()?;
        self.transaction.commit()?;
        // A checkpoint leaves the host. If a power cut undid it, the next of that number would look
        // like a rewrite. SQLite holds no lock on this file, so closing it drops none.
        if has_signed {
            let log = std::fs::File::open(self.directory.join(format!("{}-wal", crate::FILE)));
            let _ = log.and_then(|log| log.sync_data());
        }
        Ok(())
    }

    pub fn commit_signed(self) -> Result<(), Error> {
        self.must_seal.set(true);
        self.commit()
    }

    pub(crate) fn execute(
        &self,
        statement: &str,
        parameters: impl rusqlite::Params,
    ) -> Result<(), Error> {
        self.transaction.change(statement, parameters).map(drop)
    }
}
