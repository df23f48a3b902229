//! Keeps the store within an age and a size. A pathway goes whole, in the order in which the last
//! steps were stored, with the messages that no other has. What is under a hold stays.

mod cut;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;

pub use self::cut::Cut;
use self::cut::Cutter;
use crate::{Batch, Error, Query, Store, chain::Kind, holds::Held, nanoseconds, timestamp};

/// The rows of each table that one round looks at.
const ROUND: i64 = 128;
/// Those that have a `stored_ns` and are not in the chain.
const LOOSE_TABLES: [&str; 2] = ["connections", "traces"];
/// The write-ahead log is far smaller, unless a reader has held it back for a long time.
const MIN_LOG_LIMIT: u64 = 256 << 20;
/// Less than this says too little of how fast the store grows, unless it is half full already.
const MIN_FORECAST: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
    /// Each entry up to this one has had its turn. What is left is held, or goes with a later one.
    passed: i64,
    /// The holds that were in force then.
    holds: Vec<i64>,
}

/// What a sweep deleted.
#[derive(Debug, Default, PartialEq)]
pub struct Swept {
    pub for_age: u64,
    pub for_size: u64,
}

struct Sweep<'a> {
    batch: &'a Batch<'a>,
    cutter: Cutter<'a>,
    held: Held,
    passed: i64,
    /// The last step of each pathway that has been met.
    lasts: HashMap<String, i64>,
}

impl Retention {
    pub fn new(age: Duration, bytes: u64) -> Retention {
        Retention { age, bytes, passed: 0, holds: Vec::new() }
    }

    /// Deletes pathways until the store is within both limits, or `allowed` is up.
    pub fn sweep(
        &mut self,
        store: &mut Store,
        now: Timestamp,
        allowed: Duration,
    ) -> Result<Swept, Error> {
        let oldest =
            nanoseconds(now).saturating_sub(self.age.as_nanos().try_into().unwrap_or(i64::MAX));
        let (began, mut swept, batch) = (Instant::now(), Swept::default(), store.batch(0)?);
        let held = Held::now(&batch.transaction)?;
        let is_released = self.holds.iter().any(|hold| !held.holds.contains_key(hold));
        let (passed, lasts) = (if is_released { 0 } else { self.passed }, HashMap::new());
        let mut sweep = Sweep { batch: &batch, cutter: Cutter::new(&batch), held, passed, lasts };
        while let Some((first, last)) = sweep.next_round()? {
            let is_large = used_bytes(&batch.transaction)? > self.bytes;
            if (first > oldest && !is_large) || began.elapsed() > allowed {
                break;
            }
            let horizon = if is_large { last } else { last.min(oldest) };
            let is_enough =
                |stored| Ok(stored > oldest && used_bytes(&batch.transaction)? <= self.bytes);
            let deleted = sweep.delete_up_to(horizon, is_enough)?;
            *(if horizon > oldest { &mut swept.for_size } else { &mut swept.for_age }) += deleted;
        }
        let Sweep { mut cutter, held, passed, .. } = sweep;
        // It says what a held pathway's recording missed.
        if held.holds.is_empty() {
            cutter.delete_history(passed, oldest)?;
        }
        cutter.finish(&swept)?;
        give_back_room(&batch, self.bytes)?;
        batch.commit()?;
        (self.passed, self.holds) = (passed, held.holds.into_keys().collect());
        Ok(swept)
    }

    pub fn is_over_size(&self, store: &Store) -> Result<bool, Error> {
        Ok(used_bytes(&store.database)? > self.bytes)
    }

    /// How long pathways can be kept within the size limit, if the store goes on growing as it has.
    /// `None` while it is too early to say.
    pub fn forecast(&self, store: &Store, now: Timestamp) -> Result<Option<Duration>, Error> {
        let query = "SELECT max(coalesce(deleted_ns, 0), (SELECT stored_ns FROM steps ORDER BY number LIMIT 1)),
                         trace_bytes FROM service";
        let Some((Some(first), traces)) = store.database.row::<(Option<i64>, i64)>(query, [])?
        else {
            return Ok(None);
        };
        let kept = Duration::from_nanos((nanoseconds(now) - first).max(0) as u64);
        let [used, room] = [used_bytes(&store.database)?, self.bytes]
            .map(|bytes| (bytes as f64 - traces as f64).max(1.0));
        let reach = Duration::try_from_secs_f64(kept.as_secs_f64() * room / used);
        Ok((kept >= MIN_FORECAST || 2.0 * used >= room).then(|| reach.unwrap_or(Duration::MAX)))
    }

    /// An error if storing more would pass the size limit in a way that deleting cannot help.
    pub fn check_log(&self, store: &Store) -> Result<(), Error> {
        let is_over = || store.file_bytes("-wal") > MIN_LOG_LIMIT.max(self.bytes / 4);
        if is_over() {
            store.database.busy_timeout(Duration::ZERO)?;
            let emptied =
                store.database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            store.database.busy_timeout(crate::BUSY_TIMEOUT)?;
            emptied?;
        }
        if is_over() { Err(Error::Held) } else { Ok(()) }
    }
}

impl Store {
    /// What was stored at this time or earlier may have been deleted.
    pub fn deleted_up_to(&self) -> Result<Option<Timestamp>, Error> {
        self.database.number("SELECT deleted_ns FROM service", [])?.map(timestamp).transpose()
    }
}

impl Sweep<'_> {
    /// The entries after the last that had its turn, as far as retention goes by them.
    const NEXT: &'static str =
        "FROM entries WHERE number > ?1 AND salt IS NOT NULL ORDER BY number LIMIT ?2";

    /// When the first of the oldest rows was stored, and the time up to which one round covers
    /// every table. `None` if there are no rows.
    fn next_round(&self) -> Result<Option<(i64, i64)>, Error> {
        let loose = LOOSE_TABLES
            .map(|it| (format!("FROM {it} WHERE rowid > ?1 ORDER BY rowid LIMIT ?2"), 0));
        let mut spans = Vec::new();
        for (rows, after) in loose.into_iter().chain([(Sweep::NEXT.to_owned(), self.passed)]) {
            let query =
                format!("SELECT min(stored_ns), max(stored_ns) FROM (SELECT stored_ns {rows})");
            let found: Option<(Option<i64>, Option<i64>)> =
                self.batch.transaction.row(&query, [after, ROUND])?;
            spans.extend(found.and_then(|(first, last)| first.zip(last)));
        }
        Ok(spans.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))))
    }

    /// Returns how many pathways went. `is_enough` can stop it at an entry that was stored at some
    /// earlier time.
    fn delete_up_to(
        &mut self,
        mut horizon: i64,
        is_enough: impl Fn(i64) -> Result<bool, Error>,
    ) -> Result<u64, Error> {
        let query = format!(
            "SELECT number, stored_ns, kind, (SELECT root FROM pathways WHERE id = pathway) {}",
            Sweep::NEXT
        );
        let mut entries: Vec<(i64, i64, String, Option<String>)> =
            self.batch.transaction.rows(&query, [self.passed, ROUND])?;
        // One that was stored before the clock was set back goes with those that follow it.
        entries.truncate(entries.iter().rposition(|it| it.1 <= horizon).map_or(0, |last| last + 1));
        let mut deleted = 0;
        for (number, stored, kind, root) in entries {
            if is_enough(stored)? {
                horizon = horizon.min(stored);
                break;
            }
            match (Kind::named(&kind), root) {
                (Some(Kind::Step), Some(root)) if self.is_due(number, &root)? => {
                    self.cutter.delete_pathway(&root)?;
                    deleted += 1;
                }
                (Some(kind @ (Kind::Log | Kind::Usage)), _) if !self.held.is_near(stored) => {
                    self.cutter.delete_row(kind, number)?;
                }
                _ => {}
            }
            self.passed = number;
        }
        for table in LOOSE_TABLES {
            let oldest = format!("SELECT rowid FROM {table} ORDER BY rowid LIMIT {ROUND}");
            self.batch.execute(
                &format!("DELETE FROM {table} WHERE rowid IN ({oldest}) AND stored_ns <= ?"),
                [horizon],
            )?;
        }
        let reached = "UPDATE service SET deleted_ns = max(coalesce(deleted_ns, 0), ?)";
        self.batch.execute(reached, [horizon]).map(|()| deleted)
    }

    /// Whether a step is the last of a pathway that is not held.
    fn is_due(&mut self, entry: i64, root: &str) -> Result<bool, Error> {
        let database = &self.batch.transaction;
        let query = "SELECT max(number) FROM pathways JOIN entries ON pathway = pathways.id
                     WHERE root = ? AND kind = 'step'";
        let last = match self.lasts.get(root) {
            Some(&last) => last,
            None => database.number(query, [root])?.unwrap_or(0),
        };
        if entry != last {
            self.lasts.insert(root.to_owned(), last);
        }
        Ok(entry == last && self.held.covers(database, root)?.is_none())
    }
}

fn used_bytes(database: &rusqlite::Connection) -> Result<u64, Error> {
    let query = "SELECT (page_count - freelist_count) * page_size
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(database.number(query, [])?.unwrap_or(0) as u64)
}

/// Free pages are used again, so the file is cut only if it is well past `limit`.
fn give_back_room(batch: &Batch, limit: u64) -> Result<(), Error> {
    let query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    if batch.transaction.number(query, [])?.unwrap_or(0) as u64 > limit.saturating_add(limit / 16) {
        let mut vacuum = batch.transaction.prepare_cached("PRAGMA incremental_vacuum(4096)")?;
        let mut rows = vacuum.query([])?;
        while rows.next()?.is_some() {}
    }
    Ok(())
}
