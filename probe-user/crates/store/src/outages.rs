//! The times in which the service recorded less than its scope. Each is an entry when it begins, and
//! another when it ends.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use pathprobe_model::{Outage, OutageKind};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::{
    Batch, Error, Query, Store,
    chain::{Head, Kind, Signed, Times, notes},
    nanoseconds, timestamp,
};

#[derive(Serialize, Deserialize)]
pub struct Ended {
    /// The entry of its beginning.
    pub began: i64,
    #[serde(flatten)]
    pub outage: Outage,
}

impl Store {
    /// Oldest first.
    pub fn outages(&self) -> Result<Vec<Outage>, Error> {
        let mut all: BTreeMap<i64, Outage> =
            notes(&self.database, Kind::Outage, 0)?.into_iter().collect();
        let ended = notes::<Ended>(&self.database, Kind::OutageEnd, 0)?;
        all.extend(ended.into_iter().map(|(_, ended)| (ended.began, ended.outage)));
        let mut all: Vec<Outage> = all.into_values().collect();
        all.sort_by_key(|outage| outage.start);
        Ok(all)
    }
}

/// The entries that began the outages that last after the entry `up_to`, which no checkpoint is past.
pub fn lasting(database: &Connection, up_to: i64) -> Result<Vec<i64>, Error> {
    let latest = Signed::latest(database)?.map(|signed| signed.checkpoint);
    let signed = latest.as_ref().map_or(0, |checkpoint| checkpoint.last());
    let mut lasting: BTreeSet<i64> = latest.into_iter().flat_map(|it| it.lasting).collect();
    let begun = notes::<Outage>(database, Kind::Outage, signed)?;
    lasting.extend(begun.iter().map(|(entry, _)| *entry).filter(|&entry| entry <= up_to));
    for (_, ended) in
        notes::<Ended>(database, Kind::OutageEnd, signed)?.iter().filter(|it| it.0 <= up_to)
    {
        lasting.remove(&ended.began);
    }
    Ok(lasting.into_iter().collect())
}

impl Batch<'_> {
    pub fn add_outage(&self, outage: &Outage) -> Result<(), Error> {
        let (start, begun) = (nanoseconds(outage.start), Outage { end: None, ..outage.clone() });
        let head = Head { times: Some(Times(start, start)), ..Head::of(Kind::Outage) };
        let began = self.note(head, &begun)?;
        // Nothing may be written for a long time now.
        self.must_seal.update(|before| before || outage.kind != OutageKind::Overloaded);
        outage.end.map_or(Ok(()), |end| self.end_outage(began, begun, end))
    }

    /// Ends those of one kind that last, or all.
    pub fn end_outages(&self, kind: Option<OutageKind>, end: Timestamp) -> Result<(), Error> {
        for began in lasting(&self.transaction, i64::MAX)? {
            let query = "SELECT body FROM entries WHERE number = ? AND body IS NOT NULL";
            let Some((body,)) = self.transaction.row::<(String,)>(query, [began])? else {
                continue;
            };
            let outage: Outage = serde_json::from_str(&body)?;
            if kind.is_none_or(|kind| kind == outage.kind) {
                self.end_outage(began, outage, end)?;
            }
        }
        Ok(())
    }

    fn end_outage(&self, began: i64, outage: Outage, end: Timestamp) -> Result<(), Error> {
        let end = end.max(outage.start);
        let times = Some(Times(nanoseconds(outage.start), nanoseconds(end)));
        let ended = Ended { began, outage: Outage { end: Some(end), ..outage } };
        self.note(Head { times, ..Head::of(Kind::OutageEnd) }, &ended).map(drop)
    }

    /// Notes that the service has stored all that ended before `time`. `None` says that it has
    /// stopped recording, and that an outage says why.
    pub fn set_covered(&self, time: Option<Timestamp>) -> Result<(), Error> {
        self.execute("UPDATE service SET covered_ns = ?", [time.map(nanoseconds)])
    }

    /// If the service is still noted as recording, begins an outage at the last time that it covered.
    pub fn note_gap(&self, kind: OutageKind, detail: &str) -> Result<Option<Timestamp>, Error> {
        let covered = self.transaction.number("SELECT covered_ns FROM service", [])?;
        let Some(start) = covered.map(timestamp).transpose()? else { return Ok(None) };
        self.end_outages(None, start)?;
        self.add_outage(&Outage { kind, start, end: None, detail: detail.to_owned() })?;
        self.set_covered(None).map(|()| Some(start))
    }
}
