//! The store: one SQLite file in a directory that only its owner can read. `schema.sql` is its
//! format. Whatever is written here must have been through the [`Scrubber`].

mod cache;
mod carried;
mod content;
mod messages;
mod read;
mod scrub;
mod sketches;
mod surroundings;
mod trials;
mod write;

use std::{
    fs::{DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

pub use cache::{Cache, Key};
pub use content::{drop_content, limit_content};
pub use read::Content;
pub use scrub::Scrubber;
pub use trials::Unfinished;
pub use write::Batch;

const FILE: &str = "pathprobe.db";
const FORMAT: u32 = 1;
/// "PPRB", which tells this file from another program's database.
const APPLICATION_ID: u32 = 0x5050_5242;
/// More than the writer has, so that none is compiled twice.
const STATEMENTS: usize = 64;
const CACHE_KIB: i64 = 48 << 10;
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no store in {}; make one with `sudo pathprobe record` or `pathprobe import`, or name another with --store", .0.display())]
    Missing(PathBuf),
    #[error("cannot open the store {}: {cause}{}", .path.display(), remedy(.cause))]
    Open { path: PathBuf, cause: io::Error },
    #[error("{} is not a pathprobe store; name another directory with --store", .0.display())]
    Foreign(PathBuf),
    #[error("{} has format {found}, and this pathprobe reads up to {FORMAT}; use a newer pathprobe", .path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("no pathway or step has an id that starts with {0:?}; `pathprobe list` shows the ids")]
    UnknownId(String),
    #[error("{prefix:?} is the start of more than one id ({found}); give more of it")]
    AmbiguousId { prefix: String, found: String },
    #[error("the store has no run {0}; `pathprobe status --all` shows the runs")]
    UnknownRun(u64),
    #[error("the store failed: {0}")]
    Sqlite(rusqlite::Error),
    #[error("the store is damaged: {0}")]
    Damaged(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        Error::Sqlite(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Error {
        Error::Damaged(error.to_string())
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "; run as the user who owns it, or name another with --store"
        }
        _ => "",
    }
}

pub struct Store {
    database: Connection,
}

impl Store {
    /// Opens the store for writing, and makes it if need be.
    pub fn create(directory: &Path) -> Result<Store, Error> {
        let path = directory.join(FILE);
        let failed = |cause| Error::Open { path: directory.to_owned(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failed)?;
        // SQLite gives its other files this one's mode.
        File::options().create(true).append(true).mode(0o600).open(&path).map_err(failed)?;
        let mut database = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        is_formatted(&database, &path)?;
        database.pragma_update(None, "journal_mode", "wal")?;
        // Deleted memos hold hashes of content.
        database.pragma_update(None, "secure_delete", true)?;
        database.pragma_update(None, "synchronous", "normal")?;
        // Room for the index pages that one batch touches.
        database.pragma_update(None, "cache_size", -CACHE_KIB)?;
        let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !is_formatted(&transaction, &path)? {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", FORMAT)?;
        }
        transaction.commit()?;
        Ok(Store { database })
    }

    /// Opens the store for reading. It shows the store as it is now, while a recording goes on.
    pub fn open(directory: &Path) -> Result<Store, Error> {
        let path = directory.join(FILE);
        File::open(&path).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Missing(directory.to_owned()),
            _ => Error::Open { path: directory.to_owned(), cause },
        })?;
        let begin = |database: Connection| -> Result<Store, Error> {
            database.execute_batch("BEGIN")?;
            if is_formatted(&database, &path)? {
                Ok(Store { database })
            } else {
                Err(Error::Missing(directory.to_owned()))
            }
        };
        match begin(connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?) {
            // A reader makes files beside the store, which it cannot do on read-only media. With no
            // write-ahead log there, the main file is the whole store.
            Err(Error::Sqlite(_)) if !directory.join(format!("{FILE}-wal")).exists() => {
                let escaped = path
                    .to_string_lossy()
                    .replace('%', "%25")
                    .replace('?', "%3f")
                    .replace('#', "%23");
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
                begin(connect(Path::new(&format!("file:{escaped}?immutable=1")), flags)?)
            }
            other => other,
        }
    }
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection, Error> {
    let database = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    database.busy_timeout(BUSY_TIMEOUT)?;
    database.set_prepared_statement_cache_capacity(STATEMENTS);
    // Otherwise a statement whose plan might depend on a bound value is compiled again at each use.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(database)
}

/// False for an empty database. One that is not ours to touch is an error.
fn is_formatted(database: &Connection, path: &Path) -> Result<bool, Error> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    match database.query_row(query, [], |row| <(u32, u32, u32)>::try_from(row)) {
        Ok((0, 0, 0)) => Ok(false),
        Ok((APPLICATION_ID, ..=FORMAT, _)) => Ok(true),
        Ok((APPLICATION_ID, found, _)) => Err(Error::Newer { path: path.to_owned(), found }),
        Err(error) if error.sqlite_error_code() != Some(rusqlite::ErrorCode::NotADatabase) => {
            Err(error.into())
        }
        _ => Err(Error::Foreign(path.to_owned())),
    }
}
