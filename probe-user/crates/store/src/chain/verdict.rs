//! What a check of a store or a bundle is given to trust, and what it finds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pathprobe_model::{Outage, Run};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Digest, Head, Keys, Kind, Mark, PublicKey, Range, Signed, Tallies};
use crate::{erase::ErasureNote, outages::Ended, retention::Cut, runs::Gap};

/// The first thing that is not as it was signed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

/// What is known from outside.
#[derive(Default)]
pub struct Trust {
    keys: Vec<Digest>,
    marks: FxHashMap<i64, Vec<Mark>>,
}

#[derive(Debug, Default, Serialize)]
pub struct Verified {
    pub store: String,
    /// A bundle's, which is also on its last line.
    pub sha256: Option<String>,
    /// The fingerprint of each key, the current one last.
    pub signers: Vec<String>,
    pub signer_checked: bool,
    /// How often a key was lost, and so did not vouch for the next.
    pub lost_keys: usize,
    pub checkpoints: u64,
    /// Those that are the same outside.
    pub confirmed_checkpoints: u64,
    pub last_checkpoint: Option<String>,
    /// The last checkpoint's time.
    pub as_of: Option<Timestamp>,
    pub entries: u64,
    /// Those of a store that came after its last checkpoint.
    pub unsigned_entries: u64,
    pub pathways: u64,
    /// Those that may have had later steps.
    pub open_pathways: u64,
    pub steps: u64,
    pub erased_steps: u64,
    /// The time in which a bundle is proved to leave nothing out.
    pub range: Option<Range>,
    pub runs: BTreeMap<i64, Run>,
    pub outages: Vec<Outage>,
    pub gaps: Vec<Gap>,
    pub erasures: Vec<ErasureNote>,
    pub config_changes: Vec<serde_json::Value>,
    pub retention: Option<Cut>,
}

/// What checking a store and checking a bundle have in common.
pub(crate) struct Findings<'a> {
    trust: &'a Trust,
    pub keys: Keys,
    pub tallies: Tallies,
    pub latest: Option<Signed>,
    /// The place of the last key that has signed a checkpoint.
    last_signer: usize,
    /// The entries that lack their content, by the erasure that must name them.
    erased: BTreeMap<i64, Vec<i64>>,
    outages: BTreeMap<i64, Outage>,
    pub found: Verified,
}

impl Fault {
    pub(crate) fn new(what: impl Into<String>) -> Fault {
        Fault(what.into())
    }
}

impl Trust {
    pub fn add_keys(&mut self, text: &str) -> Result<(), &'static str> {
        PublicKey::digests_in(text).map(|digests| self.keys.extend(digests))
    }

    /// Returns how many marks `text` has.
    pub fn add_marks(&mut self, text: &str) -> usize {
        let add = |mark: Mark| {
            let alike = self.marks.entry(mark.number).or_default();
            alike.extend(Some(mark).filter(|mark| !alike.contains(mark)));
        };
        Mark::all_in(text).map(add).count()
    }
}

impl<'a> Findings<'a> {
    pub fn new(trust: &'a Trust) -> Findings<'a> {
        Findings {
            trust,
            keys: Keys::default(),
            tallies: Tallies::default(),
            latest: None,
            last_signer: 0,
            erased: BTreeMap::new(),
            outages: BTreeMap::new(),
            found: Verified::default(),
        }
    }

    pub fn add_checkpoint(&mut self, signed: Signed) -> Result<(), Fault> {
        self.last_signer = self.keys.check(&signed)?;
        let (mark, number) = (signed.mark(), signed.checkpoint.number);
        if let Some(before) = &self.latest {
            let is_next = before.checkpoint.number.checked_add(1) == Some(number);
            if number <= before.checkpoint.number
                || signed.checkpoint.first <= before.checkpoint.last()
            {
                return Err(Fault::new(format!("checkpoint {number} is out of order")));
            }
            if is_next && signed.checkpoint.previous != before.mark().hash {
                return Err(Fault::new(format!(
                    "checkpoint {number} follows another than the one before it"
                )));
            }
        }
        let outside = self.trust.marks.get(&number).into_iter().flatten();
        let outside: Vec<&Mark> = outside.filter(|it| it.store == mark.store).collect();
        if outside.iter().any(|it| it.hash != mark.hash) {
            return Err(Fault::new(format!(
                "checkpoint {number} is not the one that was kept outside: the chain was rewritten"
            )));
        }
        self.found.confirmed_checkpoints += u64::from(!outside.is_empty());
        self.found.checkpoints += 1;
        self.latest = Some(signed);
        Ok(())
    }

    /// Takes an entry whose digest is right. `erasure` is the entry that is said to have erased it.
    pub fn add_entry(
        &mut self,
        number: i64,
        head: &Head,
        body: &str,
        erasure: Option<i64>,
    ) -> Result<(), Fault> {
        self.tallies.add(number, head, body)?;
        erasure.inspect(|&erasure| self.erased.entry(erasure).or_default().push(number));
        self.found.entries += 1;
        if head.kind == Kind::Step {
            self.found.steps += 1;
            self.found.erased_steps += u64::from(erasure.is_some());
        }
        self.add_note(number, head, body)
            .map_err(|error| Fault::new(format!("{}: {error}", head.in_words(number))))
    }

    fn add_note(&mut self, number: i64, head: &Head, body: &str) -> serde_json::Result<()> {
        let found = &mut self.found;
        match head.kind {
            Kind::Run => _ = found.runs.insert(head.run.unwrap_or(0), serde_json::from_str(body)?),
            Kind::Gap => found.gaps.push(serde_json::from_str(body)?),
            Kind::Config => found.config_changes.push(serde_json::from_str(body)?),
            Kind::Cut => found.retention = Some(serde_json::from_str(body)?),
            Kind::Outage => _ = self.outages.insert(number, serde_json::from_str(body)?),
            Kind::OutageEnd => {
                let Ended { began, outage } = serde_json::from_str(body)?;
                self.outages.insert(began, outage);
            }
            Kind::Erasure => {
                let mut note: ErasureNote = serde_json::from_str(body)?;
                note.entries.sort_unstable();
                if let Some(lacking) = self.erased.get_mut(&number) {
                    lacking.retain(|entry| note.entries.binary_search(entry).is_err());
                }
                found.erasures.push(note);
            }
            _ => {}
        }
        Ok(())
    }

    /// An entry that lacks its content, though no erasure so far has named it.
    pub fn check_erasures(&self) -> Result<(), Fault> {
        self.erased.values().flatten().min().map_or(Ok(()), |entry| {
            Err(Fault::new(format!(
                "the content of entry {entry} is gone, and no signed erasure names it"
            )))
        })
    }

    pub fn has_outage(&self, began: i64) -> bool {
        self.outages.contains_key(&began)
    }

    /// The latest checkpoint of this store that is known outside.
    pub fn last_outside(&self) -> Option<i64> {
        let store = self.keys.0.first()?.signer.store;
        let own = self.trust.marks.values().flatten().filter(|mark| mark.store == store);
        own.map(|mark| mark.number).max()
    }

    pub fn finish(mut self) -> Result<Verified, Fault> {
        self.check_erasures()?;
        // Or else a retired key could sign in the name of its successor.
        if self.last_signer + 1 < self.keys.0.len() {
            return Err(Fault::new("its last key has signed none of its checkpoints"));
        }
        self.check_signer()?;
        if !self.trust.marks.is_empty() && self.found.confirmed_checkpoints == 0 {
            let last = self.latest.as_ref().map_or(0, |it| it.checkpoint.number);
            return Err(Fault::new(match self.last_outside() {
                None => "the checkpoints that were kept outside are all another store's".to_owned(),
                Some(_) => format!(
                    "nothing was found altered, but none of its checkpoints is among those that were kept outside, so nothing confirms it; give its last, number {last}"
                ),
            }));
        }
        let (keys, found) = (&self.keys.0, &mut self.found);
        found.store = keys.first().map(|it| it.signer.store.to_string()).unwrap_or_default();
        found.signers = keys.iter().map(|record| record.signer.key.to_string()).collect();
        found.signer_checked = !self.trust.keys.is_empty();
        found.lost_keys = keys.iter().skip(1).filter(|record| record.handover.is_none()).count();
        found.last_checkpoint = self.latest.as_ref().map(|it| it.mark().to_string());
        found.as_of = self.latest.as_ref().map(|it| it.checkpoint.time);
        if let Some(range) = &mut found.range {
            range.until = range.until.into_iter().chain(found.as_of).min();
        }
        for (_, closed) in self.tallies.pathways() {
            found.pathways += 1;
            found.open_pathways += u64::from(closed != Some(true));
        }
        found.outages = self.outages.into_values().collect();
        found.outages.sort_by_key(|outage| outage.start);
        Ok(self.found)
    }

    /// A trusted key vouches for those before it, and for each later one that was handed over to.
    fn check_signer(&self) -> Result<(), Fault> {
        let keys = &self.keys.0;
        if self.trust.keys.is_empty() {
            return Ok(());
        }
        let Some(trusted) =
            keys.iter().rposition(|it| self.trust.keys.contains(&it.signer.key.digest()))
        else {
            let signer = keys.get(self.last_signer).map(|it| it.signer.key.to_string());
            return Err(Fault::new(format!(
                "it is signed by {}, which is not a key that was given",
                signer.as_deref().unwrap_or("nobody")
            )));
        };
        keys[trusted + 1..].iter().find(|record| record.handover.is_none()).map_or(Ok(()), |it| {
            Err(Fault::new(format!(
                "from checkpoint {} it is signed by {}, which the key before did not vouch for; give that key too if it is known",
                it.signer.first_checkpoint, it.signer.key
            )))
        })
    }
}
