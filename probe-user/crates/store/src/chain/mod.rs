//! The hash chain. Entries are appended, and a signed checkpoint covers each run of them and names the
//! checkpoint before. docs/evidence-format.md defines every byte, and a change to any is a new format.

mod checkpoint;
mod hash;
mod keys;
mod seal;
mod tally;
mod verdict;
mod verify;

use pathprobe_model::Id;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use self::verdict::Findings;
pub use self::{
    checkpoint::{Checkpoint, Mark, Range, Signed, Times},
    hash::{Bytes, Digest, Hasher, Salt, Tree, content_digest, entry_digest, leaf, sha256},
    keys::{KeyRecord, Keys, PublicKey, Signer},
    tally::{Merge, Tallies},
    verdict::{Fault, Trust, Verified},
};
use crate::{Batch, Error, Query};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Step,
    Edge,
    Log,
    Usage,
    Anchor,
    Alias,
    Merge,
    Finding,
    Tally,
    Run,
    Gap,
    Config,
    Outage,
    OutageEnd,
    Cut,
    Erasure,
    Hold,
    Release,
}

/// A table that has the bodies of one kind of entry. The rest are expressions on one of its rows.
pub struct Table {
    pub name: &'static str,
    pub body: &'static str,
    pub run: &'static str,
    pub pathway: &'static str,
    /// Whether its other columns say what its body does.
    pub is_sound: &'static str,
}

/// In the order of the first kinds.
pub const TABLES: [Table; 6] = [
    Table {
        name: "steps",
        body: "body",
        run: "run",
        pathway: "pathway",
        is_sound: "substr(CAST(body AS BLOB), 8, 16) = CAST(id AS BLOB)",
    },
    Table {
        name: "edges",
        body: "json_object('from', source, 'to', target, 'evidence', evidence)",
        run: "NULL",
        pathway: "pathway",
        is_sound: "1",
    },
    Table {
        name: "logs",
        body: "body",
        run: "run",
        pathway: "NULL",
        is_sound: "time_ns = body ->> 'time' AND rank = (body ->> 'fault' IS NULL)
            AND (pid IS body ->> 'pid' OR (pid IS NULL AND rank = 0))",
    },
    Table {
        name: "usage",
        body: "body",
        run: "run",
        pathway: "NULL",
        is_sound: "time_ns = body ->> 'time' AND cgroup = body ->> 'cgroup'",
    },
    Table {
        name: "anchors",
        body: "json_object('boot_ns', boot_ns, 'wall_ns', wall_ns)",
        run: "run",
        pathway: "NULL",
        is_sound: "1",
    },
    Table {
        name: "aliases",
        body: "json_object('name', name, 'agent', agent)",
        run: "NULL",
        pathway: "NULL",
        is_sound: "1",
    },
];

/// The entries that belong to no pathway and hold their own body. It lets a query use their index.
pub const IS_NOTE: &str = "pathway IS NULL AND body IS NOT NULL";
/// The notes that say how well a time was recorded.
pub const IS_NOTICE: &str = "kind IN ('gap', 'config', 'outage', 'outage_end')";

impl Kind {
    const NAMES: [(Kind, &str); 18] = [
        (Kind::Step, "step"),
        (Kind::Edge, "edge"),
        (Kind::Log, "log"),
        (Kind::Usage, "usage"),
        (Kind::Anchor, "anchor"),
        (Kind::Alias, "alias"),
        (Kind::Merge, "merge"),
        (Kind::Finding, "finding"),
        (Kind::Tally, "tally"),
        (Kind::Run, "run"),
        (Kind::Gap, "gap"),
        (Kind::Config, "config"),
        (Kind::Outage, "outage"),
        (Kind::OutageEnd, "outage_end"),
        (Kind::Cut, "cut"),
        (Kind::Erasure, "erasure"),
        (Kind::Hold, "hold"),
        (Kind::Release, "release"),
    ];

    pub fn name(self) -> &'static str {
        Kind::NAMES[self as usize].1
    }

    pub fn named(name: &str) -> Option<Kind> {
        Kind::NAMES.iter().find(|(_, known)| *known == name).map(|&(kind, _)| kind)
    }

    pub fn table(self) -> Option<&'static Table> {
        TABLES.get(self as usize)
    }

    pub fn has_content(self) -> bool {
        matches!(self, Kind::Step | Kind::Log)
    }
}

/// What an entry has beside its body.
#[derive(Clone, Copy, Default)]
pub struct Head {
    pub kind: Kind,
    pub run: Option<i64>,
    pub pathway: Option<Id>,
    /// A bundle for a time range must show each entry whose times meet it.
    pub times: Option<Times>,
    pub content: Option<Digest>,
}

impl Head {
    pub fn of(kind: Kind) -> Head {
        Head { kind, ..Head::default() }
    }

    /// As an error names it.
    pub fn in_words(&self, number: i64) -> String {
        let place = self.pathway.map(|id| format!(" of pathway {id}")).unwrap_or_default();
        format!("entry {number} ({}{place})", self.kind.name())
    }
}

impl Batch<'_> {
    /// The number that the next entry will have.
    pub(crate) fn next_entry(&self) -> Result<i64, Error> {
        if self.next_entry.get() == 0 {
            self.next_entry.set(last_entry(&self.transaction)? + 1);
        }
        Ok(self.next_entry.get())
    }

    /// Returns the entry's number. The body is stored only for a kind that has no table.
    pub(crate) fn append(&self, head: Head, body: &str) -> Result<i64, Error> {
        let (number, salt) = (self.next_entry()?, Salt::random()?);
        self.execute(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                number,
                self.stored,
                head.kind.name(),
                head.run,
                head.pathway.map(String::from),
                head.times.map(|times| times.0),
                head.times.map(|times| times.1),
                salt,
                entry_digest(&salt, &head, body.as_bytes()),
                head.kind.table().is_none().then_some(body),
            ],
        )?;
        self.next_entry.set(number + 1);
        Ok(number)
    }

    pub(crate) fn note(&self, head: Head, body: &impl Serialize) -> Result<i64, Error> {
        self.append(head, &serde_json::to_string(body)?)
    }

    /// Appends the entry for the row that has just been given [`Batch::next_entry`], if one was.
    pub(crate) fn append_row(&self, head: Head) -> Result<(), Error> {
        let body = body_in_table(&self.transaction, head.kind, self.next_entry()?)?;
        body.map_or(Ok(()), |body| self.append(head, &body).map(drop))
    }

    /// A head for something that happens now.
    pub(crate) fn dated(&self, kind: Kind) -> Head {
        Head { times: Some(Times(self.stored, self.stored)), ..Head::of(kind) }
    }
}

pub fn last_entry(database: &Connection) -> Result<i64, Error> {
    let query = "SELECT max(coalesce((SELECT max(number) FROM entries), 0),
                            coalesce((SELECT max(last) FROM checkpoints), 0))";
    Ok(database.number(query, [])?.unwrap_or(0))
}

pub fn body_in_table(
    database: &Connection,
    kind: Kind,
    entry: i64,
) -> Result<Option<String>, Error> {
    let Some(Table { name, body, .. }) = kind.table() else { return Ok(None) };
    let query = format!("SELECT {body} FROM {name} WHERE entry = ?");
    Ok(database.row(&query, [entry])?.map(|(body,)| body))
}

/// The notes of one kind that come after an entry, each with its number.
pub fn notes<T: DeserializeOwned>(
    database: &Connection,
    kind: Kind,
    after: i64,
) -> Result<Vec<(i64, T)>, Error> {
    let query = format!(
        "SELECT number, body FROM entries WHERE {IS_NOTE} AND kind = ? AND number > ? ORDER BY number"
    );
    let rows: Vec<(i64, String)> = database.rows(&query, params![kind.name(), after])?;
    rows.into_iter().map(|(number, body)| Ok((number, serde_json::from_str(&body)?))).collect()
}

pub struct Note<T> {
    pub number: i64,
    pub stored: i64,
    pub body: T,
}

/// The last note of one kind up to an entry, about one run or about none.
pub fn last_note<T: DeserializeOwned>(
    database: &Connection,
    kind: Kind,
    run: Option<i64>,
    up_to: i64,
) -> Result<Option<Note<T>>, Error> {
    let query = format!(
        "SELECT number, stored_ns, body FROM entries
         WHERE {IS_NOTE} AND kind = ? AND run IS ? AND number <= ? ORDER BY number DESC LIMIT 1"
    );
    let row: Option<(_, _, String)> = database.row(&query, params![kind.name(), run, up_to])?;
    row.map(|(number, stored, body)| {
        Ok(Note { number, stored, body: serde_json::from_str(&body)? })
    })
    .transpose()
}
