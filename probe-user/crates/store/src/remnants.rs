//! Wipes what is left of deleted rows. SQLite's `secure_delete` zeroes a row where it last was, but when
//! it rebuilds a page it leaves older copies in the unused middle of that page. VACUUM would remove
//! them, and keep a recording waiting for as long as it takes to rewrite the whole store.
//!
//! The layouts are those of <https://www.sqlite.org/fileformat2.html>.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    thread,
    time::{Duration, Instant},
};

use rusqlite::Connection;

use crate::{Batch, Error, FILE, Query, Store};

/// The pages that are wiped while a recording waits.
const PAGES_AT_ONCE: usize = 16_384;
const PAUSE: Duration = Duration::from_millis(110);
const PATIENCE: Duration = Duration::from_secs(10);
/// SQLite uses nothing in the page at this offset.
const LOCK_BYTE: u64 = 1 << 30;
/// What the pointer map says of a b-tree's root page, and of its other pages.
const TREE_PAGES: [u8; 2] = [1, 5];

struct Pages {
    file: File,
    size: u64,
}

pub fn wipe(mut store: Store) -> Result<(), Error> {
    // While one connection keeps writers out, only another can move the log into the file.
    let helper = Store::create(&store.directory)?;
    let size = store.database.number("PRAGMA page_size", [])?.unwrap_or(0) as u64;
    let is_mapped = store.database.number("PRAGMA auto_vacuum", [])? != Some(0);
    let file = File::options().read(true).write(true).open(store.directory.join(FILE))?;
    let pages = Pages { file, size };
    let mut wipe_all = || {
        if !is_mapped {
            store.database.execute_batch("PRAGMA auto_vacuum = incremental; VACUUM")?;
        }
        with_empty_log(&mut store, &helper, |_| Ok(()))?;
        let mut found = Vec::new();
        for page in 3..=pages.file.metadata()?.len() / size {
            // Another process may be writing it, or cutting the file. This only picks the pages to look at again.
            found.extend(pages.remnant(page).is_ok_and(|found| found.is_some()).then_some(page));
        }
        for some in found.chunks(PAGES_AT_ONCE) {
            with_empty_log(&mut store, &helper, |batch| {
                let last = pages.file.metadata()?.len() / size;
                for &page in some.iter().filter(|&&page| page <= last) {
                    if let Some(unused) = pages.remnant(page)? {
                        let zeros = vec![0; (unused.end - unused.start) as usize];
                        pages.file.write_all_at(&zeros, unused.start)?;
                    }
                }
                pages.file.sync_data()?;
                // Any commit makes the other connections drop the pages that they have cached.
                batch.commit_signed()
            })?;
            thread::sleep(PAUSE);
        }
        // This keeps writers out while it waits for readers.
        store.database.busy_timeout(PAUSE)?;
        patiently(|| checkpoint(&store.database, "TRUNCATE"))
    };
    let wiped = wipe_all();
    // Closing the file drops this process's locks on it, so the connections go first.
    drop((store, helper));
    wiped
}

/// Runs `work` while nobody else writes, and the file has all that is in the log.
fn with_empty_log(
    store: &mut Store,
    helper: &Store,
    work: impl Fn(Batch) -> Result<(), Error>,
) -> Result<(), Error> {
    patiently(|| {
        let batch = store.batch(0)?;
        Ok(checkpoint(&helper.database, "PASSIVE")? && work(batch).map(|()| true)?)
    })
}

/// Returns whether the file now has all that is in the log. A reader can stand in the way.
fn checkpoint(database: &Connection, mode: &str) -> Result<bool, Error> {
    let done: Option<(bool, i64, i64)> =
        database.row(&format!("PRAGMA wal_checkpoint({mode})"), [])?;
    Ok(done.is_some_and(|(is_busy, frames, moved)| !is_busy && frames == moved))
}

/// A recording goes on between the attempts.
fn patiently(mut attempt: impl FnMut() -> Result<bool, Error>) -> Result<(), Error> {
    let began = Instant::now();
    while !attempt()? {
        if began.elapsed() > PATIENCE {
            return Err(Error::Refused(
                "another program has been reading the store all the while; end it".to_owned(),
            ));
        }
        thread::sleep(PAUSE);
    }
    Ok(())
}

impl Pages {
    /// The unused part of a b-tree's page, as offsets in the file, if it is not all zeros.
    fn remnant(&self, page: u64) -> Result<Option<Range<u64>>, Error> {
        let (lock_page, per_map) = (LOCK_BYTE / self.size + 1, self.size / 5 + 1);
        let map = (page - 2) / per_map * per_map + 2;
        let (map, mut kind) = (map + u64::from(map == lock_page), [0]);
        if page <= map || page == lock_page {
            return Ok(None);
        }
        self.file.read_exact_at(&mut kind, (map - 1) * self.size + 5 * (page - map - 1))?;
        if !TREE_PAGES.contains(&kind[0]) {
            return Ok(None);
        }
        let (start, mut bytes) = ((page - 1) * self.size, vec![0; self.size as usize]);
        self.file.read_exact_at(&mut bytes, start)?;
        let head = match bytes[0] {
            2 | 5 => 12,
            10 | 13 => 8,
            _ => return Ok(None),
        };
        let word = |at: usize| usize::from(u16::from_be_bytes([bytes[at], bytes[at + 1]]));
        let unused = head + 2 * word(3)..word(5);
        let is_used = bytes.get(unused.clone()).is_some_and(|it| it.iter().any(|&byte| byte != 0));
        Ok(is_used.then_some(start + unused.start as u64..start + unused.end as u64))
    }
}
