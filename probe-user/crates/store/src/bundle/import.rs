//! Copies a bundle's pathways into a store, where every command can read them. They become entries of
//! that store's own chain, and their runs say which bundle they came from.

use std::io::BufRead;

use pathprobe_model::{Anchor, BootTime, Id, Links, LogLine, Message, Outage, Provenance, Run};
use rusqlite::params;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Checker, Entry, Line};
use crate::{
    Batch, Error, Query, Store, Trust, Verified,
    chain::{Digest, Fault, Kind, Merge, Signer},
    messages::{self, Parts, Stored},
    read::whole_step,
    timestamp,
};

struct Importer<'a> {
    batch: Batch<'a>,
    /// The first entry that this import makes.
    first: i64,
    /// The fingerprints of the bundle's keys.
    signers: Vec<String>,
    /// The bundle's runs, messages and turns, as they are here.
    runs: FxHashMap<i64, i64>,
    messages: FxHashMap<Digest, Stored>,
    turns: FxHashMap<Digest, Stored>,
    /// Steps, then log lines.
    erased: [Vec<i64>; 2],
    new_steps: u64,
}

#[derive(Deserialize)]
struct AnchorBody {
    boot_ns: u64,
    wall_ns: i64,
}

#[derive(Deserialize)]
struct AliasBody {
    name: String,
    agent: String,
}

impl Store {
    /// All of it is stored if it verifies, and otherwise none. Returns the steps that were new here too.
    pub fn import(
        &mut self,
        bundle: impl BufRead,
        trust: &Trust,
    ) -> Result<(Verified, u64), Error> {
        let (outages, batch) = (self.outages()?, self.batch(0)?);
        let mut importer = Importer {
            first: batch.next_entry()?,
            batch,
            signers: Vec::new(),
            runs: FxHashMap::default(),
            messages: FxHashMap::default(),
            turns: FxHashMap::default(),
            erased: Default::default(),
            new_steps: 0,
        };
        let verified = Checker::new(trust).read(bundle, |line| {
            importer.add(line).map_err(|error| match error {
                Error::Damaged(what) => {
                    Fault::new(format!("an entry cannot be read: {what}")).into()
                }
                other => other,
            })
        })?;
        let new_steps = importer.new_steps;
        if new_steps > 0 || verified.steps == 0 {
            importer.finish(&verified, &outages)?;
        }
        Ok((verified, new_steps))
    }
}

impl Importer<'_> {
    fn add(&mut self, line: &Line) -> Result<(), Error> {
        let database = &self.batch.transaction;
        match line {
            Line::Key { body, .. } => {
                self.signers.push(serde_json::from_str::<Signer>(body.get())?.key.to_string())
            }
            Line::Message { digest, body, .. } => {
                self.messages.insert(*digest, messages::put_body(database, body.get())?);
            }
            Line::Turn { digest, previous, message } => {
                let (previous, message) =
                    (previous.map(|it| self.turns[&it]), self.messages[message]);
                messages::get::<Message>(database, message.id)?;
                self.turns.insert(*digest, messages::put_turn(database, previous, message)?);
            }
            Line::Entry(entry) => self.add_entry(entry)?,
            _ => {}
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &Entry) -> Result<(), Error> {
        if let Some(run) = entry.run {
            let known = self.runs.get(&run).copied();
            self.batch.run = known.map_or_else(|| self.run_here(run), Ok)?;
            self.runs.insert(run, self.batch.run);
        }
        let (batch, body) = (&self.batch, entry.body.get());
        let [input, others @ ..] = entry.parts.unwrap_or_default();
        let [output, defined, said] = others.map(|digest| Some(self.messages[&digest?]));
        let parts = [input.map(|digest| self.turns[&digest]), output, defined, said];
        let links = Links { pathway: entry.pathway.unwrap_or_default(), ..Links::default() };
        match entry.kind {
            Kind::Step => self.add_step(entry, links.pathway, parts),
            Kind::Edge => {
                batch.add_links(&Links { edges: vec![serde_json::from_str(body)?], ..links })
            }
            Kind::Merge => {
                let Merge { merged } = serde_json::from_str(body)?;
                batch.add_links(&Links { merged: vec![merged], ..links })
            }
            Kind::Finding => batch.raise(&serde_json::from_str(body)?),
            Kind::Log if self.has_line(&serde_json::from_str(body)?, body)? => Ok(()),
            Kind::Log => {
                said.map(|text| messages::get::<String>(&batch.transaction, text.id))
                    .transpose()?;
                let own = batch.add_log_facts(&serde_json::from_str::<LogLine>(body)?, said)?;
                self.erased[1].extend(entry.erasure.map(|_| own));
                Ok(())
            }
            Kind::Usage => batch.add_usage(&serde_json::from_str(body)?),
            Kind::Anchor => {
                let AnchorBody { boot_ns, wall_ns } = serde_json::from_str(body)?;
                batch.add_anchor(Anchor { boot: BootTime(boot_ns), wall: timestamp(wall_ns)? })
            }
            Kind::Alias => {
                let AliasBody { name, agent } = serde_json::from_str(body)?;
                batch.add_alias(&name, &agent)
            }
            _ => Ok(()),
        }
    }

    /// An earlier bundle of the same signer may have brought part of the run.
    fn run_here(&self, number: i64) -> Result<i64, Error> {
        let query = "SELECT id FROM runs WHERE body ->> '$.bundle.run' = ?
                         AND body ->> '$.bundle.signer' IN (SELECT value FROM json_each(?))";
        let known = self
            .batch
            .transaction
            .number(query, params![number, serde_json::to_string(&self.signers)?])?;
        known.map_or_else(|| self.batch.reserve_run(), Ok)
    }

    /// A line that is here already may have been erased since, and must not come back.
    fn has_line(&self, line: &LogLine, body: &str) -> Result<bool, Error> {
        let query = "SELECT 1 FROM logs WHERE run = ? AND time_ns = ? AND body = ? AND entry < ?";
        Ok(self
            .batch
            .transaction
            .number(query, params![self.batch.run, line.time.0 as i64, body, self.first])?
            .is_some())
    }

    fn add_step(&mut self, entry: &Entry, pathway: Id, parts: Parts) -> Result<(), Error> {
        let (database, body) = (&self.batch.transaction, entry.body.get());
        let whole = whole_step(database, body, parts[3].map(|said| said.id))?;
        if database.number("SELECT 1 FROM steps WHERE id = ?", [whole.id.to_string()])?.is_some() {
            return Ok(());
        }
        parts[1].map(|output| messages::get::<Message>(database, output.id)).transpose()?;
        self.batch.add_labels(&whole, pathway)?;
        let (own, times) = self.batch.add_facts(&serde_json::from_str(body)?, pathway, parts)?;
        if Some(times) != entry.times {
            let what = format!("the anchor that dates entry {} was left out", entry.number);
            return Err(Fault::new(what).into());
        }
        self.erased[0].extend(entry.erasure.map(|_| own));
        self.new_steps += 1;
        Ok(())
    }

    fn finish(mut self, verified: &Verified, known: &[Outage]) -> Result<(), Error> {
        // Those of steps that were here already.
        for turn in self.turns.values() {
            messages::release(&self.batch.transaction, [Some(turn.id), None, None, None])?;
        }
        for message in self.messages.values() {
            messages::release(&self.batch.transaction, [None, Some(message.id), None, None])?;
        }
        for (kind, entries) in [Kind::Step, Kind::Log].into_iter().zip(self.erased) {
            self.batch.mark_erased(kind, entries, "", "import")?;
        }
        let bundle = |run| Provenance {
            run,
            sha256: verified.sha256.clone().unwrap_or_default(),
            signer: verified.signers.last().cloned().unwrap_or_default(),
            signer_checked: verified.signer_checked,
        };
        for (number, run) in &verified.runs {
            let Some(&own) = self.runs.get(number) else { continue };
            self.batch.run = own;
            let (ended, bundle) = (run.ended.or(verified.as_of), Some(bundle(*number as u64)));
            self.batch.update_run(&Run { boot_id: None, ended, bundle, ..run.clone() })?;
        }
        for outage in &verified.outages {
            let detail = format!("on the bundle's host: {}", outage.detail);
            if !known.iter().any(|it| (it.start, &it.detail) == (outage.start, &detail)) {
                let end = outage.end.or(verified.as_of);
                self.batch.add_outage(&Outage { end, detail, ..outage.clone() })?;
            }
        }
        self.batch.commit_signed()
    }
}
