//! Appending to the store, a batch at a time.

use jiff::Timestamp;
use pathprobe_model::{Anchor, Connection, Links, Raised, Run, Step};
use rusqlite::{OptionalExtension, Transaction, TransactionBehavior, params};

use crate::{Error, Store, messages, nanoseconds};

/// Writes for one run. They are all kept, or none is.
pub struct Batch<'a> {
    pub(crate) transaction: Transaction<'a>,
    pub(crate) run: i64,
    pub(crate) stored: i64,
}

impl Store {
    /// Returns the run's number.
    pub fn begin_run(&mut self, run: &Run, anchor: Anchor) -> Result<u64, Error> {
        let mut batch = self.batch(0)?;
        batch
            .transaction
            .execute("INSERT INTO runs (body) VALUES (?)", [serde_json::to_string(run)?])?;
        batch.run = batch.transaction.last_insert_rowid();
        batch.add_anchor(anchor)?;
        let number = batch.run as u64;
        batch.commit().map(|()| number)
    }

    /// Keeps a finding on its step's pathway, in place of an earlier one on the same `topic`.
    pub fn raise(&self, topic: &str, finding: &Raised) -> Result<(), Error> {
        self.database.execute(
            "INSERT OR REPLACE INTO raised SELECT pathway, ?, ? FROM steps WHERE id = ?",
            [topic, &serde_json::to_string(finding)?, &finding.step.to_string()],
        )?;
        Ok(())
    }

    pub fn batch(&mut self, run: u64) -> Result<Batch<'_>, Error> {
        let transaction =
            self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        Ok(Batch { transaction, run: run as i64, stored: nanoseconds(Timestamp::now()) })
    }
}

impl Batch<'_> {
    pub fn add_step(&self, mut step: Step, links: &Links) -> Result<(), Error> {
        let pathway = links.pathway.to_string();
        let start = step.span.start.0 as i64;
        self.execute(
            "INSERT INTO pathways (id, root, run, start_ns) VALUES (?1, ?1, ?2, ?3) ON CONFLICT DO NOTHING",
            params![pathway, self.run, start],
        )?;
        self.execute(
            "UPDATE pathways SET start_ns = ?1 WHERE ?1 < start_ns AND id = (SELECT root FROM pathways WHERE id = ?2)",
            params![start, pathway],
        )?;
        for label in step.labels() {
            self.execute(
                "INSERT INTO labels VALUES (?, ?) ON CONFLICT DO NOTHING",
                [label, &pathway],
            )?;
        }

        let (mut input, mut output, mut defined) = (None, None, None);
        if let Some(llm) = &mut step.llm {
            if let Some(list) = llm.input.take_if(|list| !list.is_empty()) {
                input = messages::put_list(&self.transaction, &list)?;
            }
            if let Some(message) = llm.output() {
                output = Some(messages::put(&self.transaction, &message)?);
                (llm.output_text, llm.tool_calls) = (None, Vec::new());
            }
            if !llm.definitions.is_null() {
                defined = Some(messages::put(&self.transaction, &llm.definitions.take())?);
            }
        }
        self.execute(
            "INSERT INTO steps (stored_ns, id, pathway, run, input, output, defined, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                self.stored,
                step.id.to_string(),
                pathway,
                self.run,
                input,
                output,
                defined,
                serde_json::to_string(&step)?
            ],
        )?;
        self.add_links(links)
    }

    pub fn add_links(&self, Links { pathway, merged, edges }: &Links) -> Result<(), Error> {
        let pathway = pathway.to_string();
        // Another recorder may have merged either since the linker saw it, and retention may have deleted it.
        let mut root_of =
            self.transaction.prepare_cached("SELECT root FROM pathways WHERE id = ?")?;
        for old in merged {
            let [kept, old] = [&pathway, &old.to_string()]
                .map(|id| root_of.query_row([id], |row| row.get::<_, String>(0)).optional());
            let Some((kept, old)) = kept?.zip(old?) else { continue };
            self.execute(
                "UPDATE pathways SET (run, start_ns) = (SELECT min(run), min(start_ns) FROM pathways WHERE id IN (?1, ?2)) WHERE id = ?1",
                [&kept, &old],
            )?;
            self.execute("UPDATE pathways SET root = ? WHERE root = ?", [&kept, &old])?;
        }
        if edges.is_empty() || !root_of.exists([&pathway])? {
            return Ok(());
        }
        edges.iter().try_for_each(|edge| {
            self.execute(
                "INSERT INTO edges (pathway, source, target, evidence) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                params![pathway, edge.from.to_string(), edge.to.to_string(), edge.evidence.name()],
            )
        })
    }

    pub fn add_connection(&self, connection: &Connection) -> Result<(), Error> {
        let body = serde_json::to_string(connection)?;
        self.execute(
            "INSERT INTO connections VALUES (?, ?, ?)",
            params![self.stored, self.run, body],
        )
    }

    pub fn add_anchor(&self, anchor: Anchor) -> Result<(), Error> {
        self.execute(
            "INSERT INTO anchors (run, boot_ns, wall_ns) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            params![self.run, anchor.boot.0 as i64, anchor.wall.as_nanosecond() as i64],
        )
    }

    pub fn update_run(&self, run: &Run) -> Result<(), Error> {
        self.execute(
            "UPDATE runs SET body = ? WHERE id = ?",
            params![serde_json::to_string(run)?, self.run],
        )
    }

    pub fn commit(self) -> Result<(), Error> {
        Ok(self.transaction.commit()?)
    }

    pub(crate) fn execute(
        &self,
        statement: &str,
        parameters: impl rusqlite::Params,
    ) -> Result<(), Error> {
        self.transaction.prepare_cached(statement)?.execute(parameters)?;
        Ok(())
    }
}
