//! Checks a bundle, a line at a time. Nothing in one is trusted: no size in it is allocated, and it
//! names no file.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, Read, Write},
};

use pathprobe_model::Id;
use rustc_hash::FxHashMap;

use super::{
    Choice, Entry, FORMAT, Line,
    cover::{Covered, Notices},
    is_bundle,
};
use crate::{
    Content, Error, Range, Store,
    chain::{
        Checkpoint, Digest, Fault, Findings, Hasher, KeyRecord, Kind, Signed, Times, Tree, Trust,
        Verified, content_digest, entry_digest, leaf, sha256,
    },
};

/// Far more than a message can have with `limits.content` at its default.
const MAX_LINE: u64 = 256 << 20;

pub struct Checker<'a> {
    findings: Findings<'a>,
    hasher: Hasher,
    lines: u64,
    /// The entries so far under the latest checkpoint, and whether any of them was hidden.
    tree: Tree,
    has_hidden: bool,
    covered: Covered,
    notices: Notices,
    /// Each message and turn, and whether anything has referred to it.
    messages: FxHashMap<Digest, bool>,
    turns: FxHashMap<Digest, bool>,
    /// The runs that entries are of, and those that have an anchor.
    runs: [BTreeSet<i64>; 2],
    spelling: Vec<u8>,
}

impl<'a> Checker<'a> {
    pub fn new(trust: &'a Trust) -> Checker<'a> {
        Checker {
            findings: Findings::new(trust),
            hasher: Hasher::default(),
            lines: 0,
            tree: Tree::default(),
            has_hidden: false,
            covered: Covered::default(),
            notices: Notices::default(),
            messages: FxHashMap::default(),
            turns: FxHashMap::default(),
            runs: Default::default(),
            spelling: Vec::new(),
        }
    }

    pub fn check(self, bundle: impl BufRead) -> Result<Verified, Error> {
        self.read(bundle, |_| Ok(()))
    }

    /// `visit` is given each line that is right so far. It is proved only when this has returned.
    pub(super) fn read(
        mut self,
        mut bundle: impl BufRead,
        mut visit: impl FnMut(&Line) -> Result<(), Error>,
    ) -> Result<Verified, Error> {
        if !is_bundle(bundle.fill_buf()?) {
            return Err(Fault::new(no_bundle(bundle.fill_buf()?)).into());
        }
        let mut bytes = Vec::new();
        while (&mut bundle).take(MAX_LINE).read_until(b'\n', &mut bytes)? > 0 {
            visit(&self.take(&bytes)?)?;
            bytes.clear();
        }
        Ok(self.finish()?)
    }

    fn take<'b>(&mut self, bytes: &'b [u8]) -> Result<Line<'b>, Fault> {
        self.lines += 1;
        let line = self.parse(bytes).and_then(|line| self.add(&line).map(|()| line));
        self.hasher.add(bytes);
        line.map_err(|fault| Fault::new(format!("line {}: {fault}", self.lines)))
    }

    fn parse<'b>(&mut self, bytes: &'b [u8]) -> Result<Line<'b>, Fault> {
        let Some(text) = bytes.strip_suffix(b"\n") else {
            return Err(Fault::new(match bytes.len() as u64 {
                MAX_LINE => format!("it is longer than the limit of {} MiB", MAX_LINE >> 20),
                _ => "the bundle is cut short".to_owned(),
            }));
        };
        if self.lines == 1 {
            let head: serde_json::Value = serde_json::from_slice(text).unwrap_or_default();
            if let Some(format) =
                head["pathprobe_bundle"]["format"].as_u64().filter(|&it| it > FORMAT.into())
            {
                return Err(Fault::new(format!(
                    "the bundle has format {format}, and this pathprobe reads up to {FORMAT}; use a newer one"
                )));
            }
        }
        if text.ends_with(b"\r") || text.starts_with("\u{feff}".as_bytes()) {
            return Err(Fault::new(
                "an editor or a transfer as text has changed it; copy the bundle as it is",
            ));
        }
        let line = serde_json::from_slice(text)
            .map_err(|error| Fault::new(format!("it was altered ({error})")))?;
        self.spelling.clear();
        match serde_json::to_writer(&mut self.spelling, &line) {
            Ok(()) if self.spelling == text => Ok(line),
            _ => Err(Fault::new("it is not spelt as it was written")),
        }
    }

    fn add(&mut self, line: &Line) -> Result<(), Fault> {
        let misplaced = || Fault::new("it is out of place");
        let malformed = |error| Fault::new(format!("it was altered ({error})"));
        let is_head = matches!(line, Line::PathprobeBundle { format: FORMAT, .. });
        if self.findings.found.sha256.is_some() || is_head != (self.lines == 1) {
            return Err(misplaced());
        }
        match *line {
            Line::PathprobeBundle { range, .. } if is_head => self.findings.found.range = range,
            Line::Key { signature, handover, body } if self.findings.latest.is_none() => {
                let signer = serde_json::from_str(body.get()).map_err(malformed)?;
                self.findings.keys.add(KeyRecord {
                    signer,
                    body: body.get().to_owned(),
                    signature,
                    handover,
                })?;
            }
            Line::Checkpoint { signature, body } => {
                self.end_block()?;
                let signed = Signed::parse(body.get().to_owned(), signature).map_err(malformed)?;
                self.notices.add_checkpoint(&signed.checkpoint);
                self.findings.add_checkpoint(signed)?;
            }
            Line::Message { digest, salt, body } => {
                if sha256(&[&salt.0, body.get().as_bytes()]) != digest {
                    return Err(Fault::new("a message was altered"));
                }
                self.messages.insert(digest, false).map_or(Ok(()), |_| Err(misplaced()))?;
            }
            Line::Turn { digest, previous, message } => {
                if sha256(&[&previous.unwrap_or(Digest::NONE).0, &message.0]) != digest {
                    return Err(Fault::new("a list of messages was altered"));
                }
                self.refer([previous, Some(message), None, None])?;
                self.turns.insert(digest, false).map_or(Ok(()), |_| Err(misplaced()))?;
            }
            Line::Entry(ref entry) => self.add_entry(entry)?,
            Line::Outside { times, digest } => {
                let number = self.next_number(1)?;
                if self.findings.found.range.is_none_or(|range| range.meets(times)) {
                    return Err(Fault::new(format!(
                        "entry {number} is of the range, and was left out"
                    )));
                }
                self.tree.push(1, leaf(number, times, &digest));
            }
            Line::Hidden { entries, hash } => {
                self.next_number(entries)?;
                self.tree.push(entries, hash);
                self.has_hidden = true;
            }
            Line::End { sha256 } => {
                self.end_block()?;
                self.check_whole()?;
                if self.hasher.clone().finish() != sha256 {
                    return Err(Fault::new("the bundle is not as it was written"));
                }
                self.findings.found.sha256 = Some(sha256.to_string());
            }
            _ => return Err(misplaced()),
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &Entry) -> Result<(), Fault> {
        let (head, body, number) = (entry.head(), entry.body.get(), entry.number);
        let expected = self.next_number(1)?;
        if number != expected {
            return Err(Fault::new(format!("entry {number} stands where entry {expected} should")));
        }
        let has_content = match (entry.content, entry.parts, entry.erasure) {
            (Some(content), Some(parts), None) => Some(content_digest(parts) == content),
            (Some(_), None, Some(_)) => Some(true),
            (None, None, None) => None,
            _ => Some(false),
        };
        if has_content != head.kind.has_content().then_some(true)
            || entry_digest(&entry.salt, &head, body.as_bytes()) != entry.digest
        {
            return Err(Fault::new(format!("{} was altered", head.in_words(number))));
        }
        self.refer(entry.parts.unwrap_or_default())?;
        self.runs[0].extend(head.run);
        self.runs[1].extend(head.run.filter(|_| head.kind == Kind::Anchor));
        self.notices.add_entry(number);
        if head.kind == Kind::Step {
            self.notices.steps = Times::around(self.notices.steps, head.times);
        }
        self.tree.push(1, leaf(number, head.times, &entry.digest));
        self.findings.add_entry(number, &head, body, entry.erasure)
    }

    /// The first is a turn, and the others are messages.
    fn refer(&mut self, parts: [Option<Digest>; 4]) -> Result<(), Fault> {
        for (place, digest) in
            parts.iter().enumerate().filter_map(|(place, it)| Some((place, (*it)?)))
        {
            let known = if place == 0 { &mut self.turns } else { &mut self.messages };
            *known
                .get_mut(&digest)
                .ok_or_else(|| Fault::new("a message that it needs is missing"))? = true;
        }
        Ok(())
    }

    /// The number of the next entry, if the latest checkpoint has room for a subtree of `count` there.
    fn next_number(&self, count: i64) -> Result<i64, Fault> {
        let checkpoint = self.findings.latest.as_ref().map(|signed| &signed.checkpoint);
        checkpoint
            .filter(|it| {
                self.tree.fits(count) && count <= it.count.saturating_sub(self.tree.leaves)
            })
            .and_then(|it| it.first.checked_add(self.tree.leaves))
            .ok_or_else(|| Fault::new("its entries do not fit the checkpoint before it"))
    }

    fn end_block(&mut self) -> Result<(), Fault> {
        let (tree, has_hidden) =
            (std::mem::take(&mut self.tree), std::mem::take(&mut self.has_hidden));
        let Some(Signed { checkpoint, .. }) = &self.findings.latest else { return Ok(()) };
        let Checkpoint { number, first, count, root, times, reach, .. } = *checkpoint;
        if tree.leaves > 0 && (tree.leaves, tree.root()) != (count, root) {
            return Err(Fault::new(format!(
                "the entries before it are not the {count} from entry {first} that checkpoint {number} signed"
            )));
        }
        let Some(range) = self.findings.found.range else { return Ok(()) };
        let is_shown = !range.meets(times) || (tree.leaves > 0 && !has_hidden);
        self.covered.add(number, is_shown, range.meets(reach));
        Ok(())
    }

    fn check_whole(&self) -> Result<(), Fault> {
        let Findings { latest, found, tallies, .. } = &self.findings;
        let latest = &latest.as_ref().ok_or(Fault::new("the bundle has no checkpoint"))?.checkpoint;
        if let Some(id) = tallies.pathways().filter(|it| it.1.is_none()).map(|it| it.0).min() {
            return Err(Fault::new(format!("the end of pathway {id} was left out")));
        }
        let [runs, anchored] = &self.runs;
        if let Some(run) =
            runs.iter().find(|run| !found.runs.contains_key(run) || !anchored.contains(run))
        {
            return Err(Fault::new(format!("the record or the clock of run {run} was left out")));
        }
        if self.messages.values().chain(self.turns.values()).any(|is_used| !is_used) {
            return Err(Fault::new("a message was added that no entry has"));
        }
        if let Some(entry) = latest.lasting.iter().find(|&&entry| !self.findings.has_outage(entry))
        {
            return Err(Fault::new(format!("the outage of entry {entry} was left out")));
        }
        if found.range.is_some() && self.covered.0 != latest.number {
            return Err(Fault::new(format!(
                "entries after checkpoint {} may be of the range, and were left out",
                self.covered.0
            )));
        }
        let whole_from = found.retention.as_ref().and_then(|cut| cut.whole_from);
        let span = self.notices.steps.and_then(|steps| Range::of_steps(steps, whole_from));
        if span.is_some_and(|span| self.notices.cover(span).0 != latest.number) {
            return Err(Fault::new(
                "a gap, an outage or a config change of its pathways' time may have been left out",
            ));
        }
        self.findings.check_erasures()
    }

    fn finish(self) -> Result<Verified, Fault> {
        match self.findings.found.sha256 {
            Some(_) => self.findings.finish(),
            None => Err(Fault::new(format!("the bundle is cut short after line {}", self.lines))),
        }
    }
}

fn no_bundle(start: &[u8]) -> &'static str {
    let is_tar = start.get(257..262) == Some(b"ustar");
    match start {
        [] => "it is empty",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed; decompress it first",
        _ if is_tar || start.starts_with(b"PK") => {
            "it is an archive, and none is unpacked: a bundle is one file of JSON Lines"
        }
        _ => "it is not a bundle, as `pathprobe export --format bundle` writes one",
    }
}

/// Takes each line as it is written, and keeps the first fault.
struct Checking<'a>(Checker<'a>, Option<Fault>);

impl Write for Checking<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.1 = self.1.take().or_else(|| self.0.take(line).err());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Store {
    /// Checks one pathway, as its bundle would be checked. It counts as unsigned if any of it is.
    pub fn verify_pathway(&self, id: Id) -> Result<Verified, Error> {
        let (choice, trust) = (Choice::new(self)?, Trust::default());
        let mut checking = Checking(Checker::new(&trust), None);
        choice.add(id)?;
        let written = choice.write(&mut checking, &|_| {})?;
        let Checking(checker, None) = checking else {
            let what = checking.1.map(|fault| fault.to_string()).unwrap_or_default();
            return Err(Fault::new(what.split_once(": ").unwrap_or_default().1).into());
        };
        let found = checker.finish()?;
        let shown = self.pathway(id, Content::Outputs)?.steps.len() as u64;
        if written.unsigned_pathways == 0 && shown != found.steps {
            let what =
                format!("the store shows {shown} of its steps, and {} were signed", found.steps);
            return Err(Fault::new(what).into());
        }
        Ok(Verified { unsigned_entries: written.unsigned_pathways, sha256: None, ..found })
    }
}
