//! Vectors that are dear to compute, by a hash of what they come from. They say much about the
//! texts, so the file is the owner's alone, as the store is. It can be deleted at any time.

use std::{fmt, fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use rusqlite::{Connection, OpenFlags, OptionalExtension, params};

use crate::{Error, connect};

const FILE: &str = "embeddings.db";
const SCHEMA: &str =
    "PRAGMA journal_mode = wal; PRAGMA synchronous = normal; PRAGMA mmap_size = 2000000000;
    CREATE TABLE IF NOT EXISTS vectors (key BLOB NOT NULL UNIQUE, vector BLOB NOT NULL) STRICT;
    BEGIN";

pub struct Cache {
    database: Connection,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key([u8; 16]);

impl Key {
    pub fn of(parts: &[&str]) -> Key {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
        }
        let mut key = [0; 16];
        hasher.finalize_xof().fill(&mut key);
        Key(key)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Cache {
    /// The cache beside the store in `directory`.
    pub fn open(directory: &Path) -> Result<Cache, Error> {
        let path = directory.join(FILE);
        let file = File::options().create(true).append(true).mode(0o600).open(&path);
        drop(file.map_err(|cause| Error::Open { path: path.clone(), cause })?);
        Cache::with(connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?)
    }

    pub fn in_memory() -> Result<Cache, Error> {
        Cache::with(Connection::open_in_memory()?)
    }

    fn with(database: Connection) -> Result<Cache, Error> {
        database.execute_batch(SCHEMA)?;
        Ok(Cache { database })
    }

    pub fn get(&self, key: Key) -> Result<Option<Vec<f32>>, Error> {
        let mut select =
            self.database.prepare_cached("SELECT vector FROM vectors WHERE key = ?")?;
        let bytes: Option<Vec<u8>> = select.query_row([key.0], |row| row.get(0)).optional()?;
        Ok(bytes.map(|bytes| bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
    }

    pub fn put(&self, entries: &[(Key, Vec<f32>)]) -> Result<(), Error> {
        // Reads share one transaction, which must end before another can wait for the write lock.
        self.database.execute_batch("COMMIT; BEGIN IMMEDIATE")?;
        let mut add =
            self.database.prepare_cached("INSERT OR IGNORE INTO vectors VALUES (?, ?)")?;
        for (key, vector) in entries {
            let bytes: Vec<u8> = vector.iter().flat_map(|number| number.to_le_bytes()).collect();
            add.execute(params![key.0, bytes])?;
        }
        Ok(self.database.execute_batch("COMMIT; BEGIN")?)
    }
}

/// Deletes the cache beside the store in `directory`, if there is one.
pub fn delete(directory: &Path) -> Result<(), Error> {
    for path in crate::ENDINGS.map(|ending| directory.join(format!("{FILE}{ending}"))) {
        match std::fs::remove_file(&path) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                return Err(Error::Open { path, cause });
            }
            _ => {}
        }
    }
    Ok(())
}
