//! The times in which the service recorded less than its scope.

use jiff::Timestamp;
use pathprobe_model::{Outage, OutageKind};
use rusqlite::{OptionalExtension, params};

use crate::{Batch, Error, Store, nanoseconds, timestamp};

impl Store {
    /// Oldest first.
    pub fn outages(&self) -> Result<Vec<Outage>, Error> {
        let rows = self
            .all("SELECT kind, start_ns, end_ns, detail FROM outages ORDER BY start_ns, rowid")?;
        let outage = |(kind, start, end, detail): (String, i64, Option<i64>, String)| {
            let (kind, end) =
                (serde_json::from_value(kind.into())?, end.map(timestamp).transpose()?);
            Ok(Outage { kind, start: timestamp(start)?, end, detail })
        };
        rows.into_iter().map(outage).collect()
    }
}

impl Batch<'_> {
    pub fn add_outage(&self, Outage { kind, start, end, detail }: &Outage) -> Result<(), Error> {
        let values = params![kind.name(), nanoseconds(*start), end.map(nanoseconds), detail];
        self.execute("INSERT INTO outages VALUES (?, ?, ?, ?)", values)
    }

    /// Ends those of one kind that last, or all.
    pub fn end_outages(&self, kind: Option<OutageKind>, end: Timestamp) -> Result<(), Error> {
        self.execute(
            "UPDATE outages SET end_ns = max(?1, start_ns) WHERE end_ns IS NULL AND kind = coalesce(?2, kind)",
            params![nanoseconds(end), kind.map(OutageKind::name)],
        )
    }

    /// Notes that the service has stored all that ended before `time`. `None` says that it has
    /// stopped recording, and that an outage says why.
    pub fn set_covered(&self, time: Option<Timestamp>) -> Result<(), Error> {
        self.execute("UPDATE service SET covered_ns = ?", [time.map(nanoseconds)])
    }

    /// If the service is still noted as recording, begins an outage at the last time that it covered.
    pub fn note_gap(&self, kind: OutageKind, detail: &str) -> Result<Option<Timestamp>, Error> {
        let query = "SELECT covered_ns FROM service WHERE covered_ns IS NOT NULL";
        let covered = self.transaction.query_row(query, [], |row| row.get(0)).optional()?;
        let Some(start) = covered.map(timestamp).transpose()? else { return Ok(None) };
        self.end_outages(None, start)?;
        self.add_outage(&Outage { kind, start, end: None, detail: detail.to_owned() })?;
        self.set_covered(None).map(|()| Some(start))
    }
}
