//! The format's version, and the way from each version to the next.

use std::{fs, path::Path};

use rusqlite::{Connection, TransactionBehavior, backup::Backup};

use crate::{Error, Query};

/// "PPRB", which tells this file from another program's database.
const APPLICATION_ID: u32 = 0x5050_5242;

/// The statements that make each version from the one before, the first from nothing. Once a
/// version has been released its entry never changes: append another.
#[derive(Clone, Copy)]
pub struct Format(&'static [&'static str]);

pub const CURRENT: Format = Format(&[include_str!("schema.sql")]);

impl Format {
    pub fn version(self) -> u32 {
        self.0.len() as u32
    }

    /// 0 for an empty database. One that is not ours to touch is an error.
    pub fn version_of(self, database: &Connection, path: &Path) -> Result<u32, Error> {
        let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                     FROM pragma_application_id, pragma_user_version";
        match database.query_row(query, [], |row| <(u32, u32, u32)>::try_from(row)) {
            Ok((0, 0, 0)) => Ok(0),
            Ok((APPLICATION_ID, found, _)) if found <= self.version() => Ok(found),
            Ok((APPLICATION_ID, found, _)) => {
                Err(Error::Newer { path: path.to_owned(), found, known: self.version() })
            }
            Err(error) if error.sqlite_error_code() != Some(rusqlite::ErrorCode::NotADatabase) => {
                Err(error.into())
            }
            _ => Err(Error::Foreign(path.to_owned())),
        }
    }

    /// Whether a database has just the tables, indexes and triggers of this version.
    pub fn is_shape_of(self, database: &Connection) -> Result<bool, Error> {
        let mut fresh = Connection::open_in_memory()?;
        self.migrate(&mut fresh, Path::new(""))?;
        let query = "SELECT sql FROM sqlite_schema WHERE name NOT GLOB 'sqlite_*' ORDER BY name";
        Ok(fresh.rows::<(String,)>(query, [])? == database.rows(query, [])?)
    }

    /// Brings the store at `path` up to this version, whole or not at all. A copy of the old one is
    /// left beside it, to roll back to.
    pub fn upgrade(self, database: &mut Connection, path: &Path) -> Result<(), Error> {
        let found = self.version_of(database, path)?;
        if (1..self.version()).contains(&found) {
            let [partial, kept] = [".partial", ""]
                .map(|end| path.with_added_extension(format!("format-{found}{end}")));
            let failed = |cause| Error::Open { path: kept.clone(), cause };
            let mode = fs::metadata(path).map_err(failed)?.permissions();
            fs::File::create(&partial)
                .and_then(|file| file.set_permissions(mode))
                .map_err(failed)?;
            let copied = database.execute("VACUUM INTO ?", [partial.to_string_lossy()]);
            copied.inspect_err(|_| _ = fs::remove_file(&partial))?;
            fs::rename(partial, &kept).map_err(failed)?;
        }
        self.migrate(database, path)
    }

    /// For a reader, which changes nothing: a temporary copy of an older store, in this version.
    pub fn upgraded_copy(self, database: &Connection, path: &Path) -> Result<Connection, Error> {
        let mut copy = Connection::open("")?;
        Backup::new(database, &mut copy)?.step(-1)?;
        self.migrate(&mut copy, path).map(|()| copy)
    }

    fn migrate(self, database: &mut Connection, path: &Path) -> Result<(), Error> {
        let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found = self.version_of(&transaction, path)?;
        if found < self.version() {
            self.0[found as usize..].iter().try_for_each(|step| transaction.execute_batch(step))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", self.version())?;
        }
        Ok(transaction.commit()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE notes (text); INSERT INTO notes VALUES ('kept')";
    const SECOND: &str = "ALTER TABLE notes ADD size; UPDATE notes SET size = length(text)";

    fn notes(database: &Connection) -> Option<(String, u32)> {
        database.query_row("SELECT text, size FROM notes", [], |row| row.try_into()).ok()
    }

    #[test]
    fn an_older_store_is_read_unchanged_and_upgraded_whole_or_not_at_all() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("pathprobe.db");
        let (old, new) = (Format(&[FIRST]), Format(&[FIRST, SECOND]));
        let mut database = Connection::open(&path).unwrap();
        database.pragma_update(None, "journal_mode", "wal").unwrap();
        old.upgrade(&mut database, &path).unwrap();

        let upgraded = Some(("kept".to_owned(), 4));
        assert_eq!(notes(&new.upgraded_copy(&database, &path).unwrap()), upgraded);
        assert!(Format(&[FIRST, SECOND, "NONSENSE"]).upgrade(&mut database, &path).is_err());
        assert_eq!((old.version_of(&database, &path).unwrap(), notes(&database)), (1, None));

        new.upgrade(&mut database, &path).unwrap();
        assert_eq!(notes(&database), upgraded);
        let refused = old.upgrade(&mut database, &path);
        assert!(matches!(refused, Err(Error::Newer { found: 2, known: 1, .. })));
        let kept = Connection::open(directory.path().join("pathprobe.db.format-1")).unwrap();
        assert_eq!(old.version_of(&kept, &path).unwrap(), 1);
        assert_eq!(
            kept.query_row("SELECT text FROM notes", [], |row| row.get(0)),
            Ok("kept".to_owned())
        );
    }
}
