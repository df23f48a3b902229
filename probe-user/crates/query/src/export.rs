//! Writes chosen pathways in any format, one at a time.

use std::io::Write;

use clap::ValueEnum;
use pathprobe_export::{csv, html, jsonl::Record, otlp, pcapng};
use pathprobe_model::{Analysis, Id, Pathway};
use pathprobe_pathway::analyse;
use pathprobe_store::{Choice, Content, Error, Progress, Store, Written};

use crate::{Filter, packets::Packets, verification};

/// A browser is slow with more.
const MAX_IN_A_DOCUMENT: usize = 1000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// One pathway a line
    Jsonl,
    /// One trace a line, in OTLP's JSON. It has messages only if the config sets otlp.content
    Otlp,
    /// One row for each step, for a spreadsheet
    Csv,
    /// One document, to read or to print
    Html,
    /// The steps' packets, for Wireshark
    Pcapng,
    /// Signed evidence, for `verify` and `import`. With no other filter than times, it proves that
    /// nothing in them is left out
    Bundle,
}

pub struct Export<'a> {
    pub format: Format,
    /// All, if it is empty.
    pub ids: &'a [Id],
    pub run: Option<u64>,
    pub filter: &'a Filter,
    pub otlp: otlp::Options,
    /// Whether packets keep the payload that was stored.
    pub has_payload: bool,
}

#[derive(Default)]
pub struct Exported {
    pub pathways: u64,
    pub packets: Option<u64>,
    pub bundle: Option<Written>,
}

/// It is given how much is done, and of how much.
type Report<'a> = &'a dyn Fn(u64, u64);

impl Export<'_> {
    pub fn write(
        &self,
        store: &Store,
        to: &mut dyn Write,
        progress: Report,
    ) -> Result<Exported, Error> {
        let (mut packets, mut bundle) = (None, None);
        let pathways = match self.format {
            Format::Jsonl => self.each(store, Content::All, progress, |pathway, analysis| {
                Ok(Record::new(pathway, analysis).write_line(&mut *to)?)
            })?,
            Format::Otlp => self.each(store, Content::All, progress, |pathway, analysis| {
                let mut requests = otlp::Requests::default();
                requests.add_whole(pathway, analysis, &self.otlp);
                Ok(requests.write_lines(&mut *to)?)
            })?,
            Format::Csv => {
                csv::write_head(to)?;
                self.each(store, Content::All, progress, |pathway, analysis| {
                    Ok(csv::write_rows(to, pathway, analysis)?)
                })?
            }
            Format::Html => self.document(store, to, progress)?,
            Format::Pcapng => {
                let (count, written) = self.packets(store, to, progress)?;
                packets = Some(written);
                count
            }
            Format::Bundle => bundle.insert(self.bundle(store, to, progress)?).pathways,
        };
        Ok(Exported { pathways, packets, bundle })
    }

    fn document(&self, store: &Store, to: &mut dyn Write, progress: Report) -> Result<u64, Error> {
        let mut ids = Vec::new();
        self.each(store, Content::Outputs, progress, |pathway, _| {
            ids.push(pathway.id);
            match ids.len() {
                ..=MAX_IN_A_DOCUMENT => Ok(()),
                _ => Err(Error::Refused(format!(
                    "one document has at most {MAX_IN_A_DOCUMENT} pathways; name some, give filters, or use csv"
                ))),
            }
        })?;
        html::write_head(to, &ids)?;
        for (&id, done) in ids.iter().zip(1..) {
            let pathway = store.pathway(id, Content::All)?;
            let verification = verification::of_pathway(store, id)?;
            html::write_pathway(
                to,
                (&pathway, &analyse(&pathway)),
                store.timelines(id)?,
                &verification,
            )?;
            progress(done, ids.len() as u64);
        }
        html::write_end(to)?;
        Ok(ids.len() as u64)
    }

    fn packets(
        &self,
        store: &Store,
        to: &mut dyn Write,
        progress: Report,
    ) -> Result<(u64, u64), Error> {
        let start =
            |&id| store.pathway(id, Content::Outputs).map(|it| (it.run, it.span().start, id));
        let mut starts = self.ids.iter().map(start).collect::<Result<Vec<_>, _>>()?;
        starts.sort_unstable();
        let ids: Vec<Id> = starts.into_iter().map(|(.., id)| id).collect();
        let in_order = Export { ids: &ids, otlp: otlp::Options::default(), ..*self };
        let mut packets = Packets::new(store, self.has_payload);
        pcapng::write_head(to)?;
        let count = in_order
            .each(store, Content::Outputs, progress, |pathway, _| packets.add(to, pathway))?;
        Ok((count, packets.finish(to)?))
    }

    fn bundle(
        &self,
        store: &Store,
        to: &mut dyn Write,
        progress: Report,
    ) -> Result<Written, Error> {
        let choice = if self.ids.is_empty() && self.run.is_none() && self.filter.is_only_by_time() {
            Choice::of_range(store, self.filter.range())?
        } else {
            let choice = Choice::new(store)?;
            self.each(store, Content::Outputs, progress, |pathway, _| choice.add(pathway.id))?;
            choice
        };
        choice.write(to, &|(Progress::Pathways(done, all) | Progress::Entries(done, all))| {
            progress(done, all)
        })
    }

    /// Returns how many pathways there were.
    fn each(
        &self,
        store: &Store,
        least: Content,
        progress: Report,
        mut visit: impl FnMut(&Pathway, &Analysis) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let content = if least == Content::All { least } else { self.filter.content() };
        let (mut all, mut done, mut chosen) = (0, 0, 0);
        self.each_candidate(store, |_| {
            all += 1;
            Ok(())
        })?;
        self.each_candidate(store, |id| {
            let pathway = store.pathway(id, content)?;
            let analysis = analyse(&pathway);
            if self.filter.holds(&pathway, &analysis) {
                visit(&pathway, &analysis)?;
                chosen += 1;
            }
            done += 1;
            progress(done, all);
            Ok(())
        })?;
        Ok(chosen)
    }

    fn each_candidate(
        &self,
        store: &Store,
        visit: impl FnMut(Id) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self.ids {
            [] => self.filter.each_candidate(store, self.run, visit),
            named => named.iter().copied().try_for_each(visit),
        }
    }
}
