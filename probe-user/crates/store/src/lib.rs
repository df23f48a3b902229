//! The store: one SQLite file in a directory that only its owner can read, and for the service one
//! group too. `schema.sql` is its format. Whatever is written here must have been through the
//! [`Scrubber`].

mod bundle;
mod cache;
mod carried;
mod chain;
mod claim;
mod content;
mod erase;
mod feed;
mod format;
mod holds;
mod messages;
mod outages;
mod read;
mod remnants;
mod retention;
mod runs;
mod said;
mod scores;
mod scrub;
mod search;
mod sketches;
mod surroundings;
mod traces;
mod trials;
mod write;

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use nix::{
    fcntl::{AT_FDCWD, AtFlags},
    unistd::{AccessFlags, faccessat},
};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, config::DbConfig};

pub use bundle::{Checker, Choice, Progress, Written, is_bundle};
pub use cache::{Cache, Key};
pub use chain::{Fault as Alteration, Mark, PublicKey, Range, Signer, Trust, Verified};
pub use claim::Claim;
pub use content::{drop_content, limit_content, shed_content};
pub use erase::{Erased, Erasure};
pub use feed::{Feed, Instalment};
pub use holds::Hold;
pub use read::Content;
pub use retention::{Retention, Swept};
pub use scores::Score;
pub use scrub::Scrubber;
pub use search::{Place, Sieve};
pub use trials::Unfinished;
pub use write::Batch;

const FILE: &str = "pathprobe.db";
/// What SQLite adds to that name for each of its files.
const ENDINGS: [&str; 3] = ["", "-wal", "-shm"];
/// More than the writer has, so that none is compiled twice.
const STATEMENTS: usize = 160;
/// Room for the index pages that one batch touches.
const CACHE_BYTES: usize = 48 << 20;
/// What the write-ahead log is cut back to after a burst.
const LOG_BYTES: i64 = 16 << 20;
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no store in {}; make one with `sudo pathprobe record` or `pathprobe import`, or name another with --store", .0.display())]
    Missing(PathBuf),
    #[error("cannot open the store {}: {cause}{}", .path.display(), remedy(.cause))]
    Open { path: PathBuf, cause: io::Error },
    #[error("{} is not a pathprobe store; name another directory with --store", .0.display())]
    Foreign(PathBuf),
    #[error("{} has format {found}, and this pathprobe reads up to {known}; use a newer pathprobe, or to roll back, put {FILE}.format-{known} in its place", .path.display())]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error("the service is recording into {}, and would have each call a second time; name another store with --store", .0.display())]
    InService(PathBuf),
    #[error("another pathprobe is recording into {}; stop it, or name another store with --store", .0.display())]
    InUse(PathBuf),
    #[error(
        "a reader has held the store open for so long that its write-ahead log is at the size limit; end that program"
    )]
    Held,
    #[error("no pathway or step has an id that starts with {0:?}; `pathprobe list` shows the ids")]
    UnknownId(String),
    #[error("{prefix:?} is the start of more than one id ({found}); give more of it")]
    AmbiguousId { prefix: String, found: String },
    #[error("the store has no run {0}; `pathprobe status --all` shows the runs")]
    UnknownRun(u64),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Altered(#[from] Alteration),
    #[error(transparent)]
    Io(#[from] io::Error),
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
            "; reading it takes its owner or a member of its group, and changing it its owner or root"
        }
        _ => "",
    }
}

pub struct Store {
    database: Connection,
    directory: PathBuf,
}

impl Store {
    /// Opens the store for writing, and makes it if need be.
    pub fn create(directory: &Path) -> Result<Store, Error> {
        let path = directory.join(FILE);
        let failed = |cause| Error::Open { path: directory.to_owned(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failed)?;
        // SQLite gives its other files this one's mode.
        match File::options().create_new(true).write(true).mode(0o600).open(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(failed(error));
            }
            made => drop(made),
        }
        check_access(&path, AccessFlags::W_OK).map_err(failed)?;
        let mut database = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // A store that is refused is not even tidied.
        database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        if format::CURRENT.version_of(&database, &path)? == 0 {
            database.pragma_update(None, "auto_vacuum", "incremental")?;
        }
        database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        database.pragma_update(None, "journal_mode", "wal")?;
        database.pragma_update(None, "journal_size_limit", LOG_BYTES)?;
        // Deleted memos hold hashes of content.
        database.pragma_update(None, "secure_delete", true)?;
        database.pragma_update(None, "synchronous", "normal")?;
        database.pragma_update(None, "foreign_keys", false)?;
        format::CURRENT.upgrade(&mut database, &path)?;
        let store = Store { database, directory: directory.to_owned() };
        store.set_cache(CACHE_BYTES).map(|()| store)
    }

    /// Opens for writing a store that is there already.
    pub fn change(directory: &Path) -> Result<Store, Error> {
        Store::open(directory).and_then(|_| Store::create(directory))
    }

    pub fn exists(directory: &Path) -> bool {
        directory.join(FILE).try_exists().unwrap_or(true)
    }

    /// Lets one group read the store, and nobody else but its owner.
    pub fn share_with(&self, group: u32) -> Result<(), Error> {
        let files = ENDINGS.map(|ending| (self.file(ending), 0o640));
        for (path, mode) in files.into_iter().chain([(self.directory.clone(), 0o750)]) {
            let shared = chown(&path, None, Some(group));
            let shared =
                shared.and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)));
            shared.map_err(|cause| Error::Open { path, cause })?;
        }
        Ok(())
    }

    pub fn set_cache(&self, bytes: usize) -> Result<(), Error> {
        Ok(self.database.pragma_update(None, "cache_size", -((bytes >> 10) as i64))?)
    }

    /// The size of its files.
    pub fn bytes(&self) -> u64 {
        ENDINGS.iter().map(|ending| self.file_bytes(ending)).sum()
    }

    /// The room that is left on its file system.
    pub fn free_bytes(&self) -> Option<u64> {
        let found = nix::sys::statvfs::statvfs(&self.directory).ok()?;
        Some(found.blocks_available() * found.fragment_size())
    }

    fn file(&self, ending: &str) -> PathBuf {
        self.directory.join(format!("{FILE}{ending}"))
    }

    fn file_bytes(&self, ending: &str) -> u64 {
        fs::metadata(self.file(ending)).map_or(0, |found| found.len())
    }

    /// For a store that was opened for reading: runs `read` on it as it is now. Until the next call
    /// it then does not hold the writer's log back.
    pub fn afresh<T>(&self, read: impl FnOnce(&Store) -> Result<T, Error>) -> Result<T, Error> {
        if !self.database.is_autocommit() {
            self.database.execute_batch("COMMIT")?;
        }
        let _snapshot = self.database.unchecked_transaction()?;
        read(self)
    }

    /// Opens the store for reading. It shows the store as it is now, while a recording goes on.
    pub fn open(directory: &Path) -> Result<Store, Error> {
        let path = directory.join(FILE);
        check_access(&path, AccessFlags::R_OK).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Missing(directory.to_owned()),
            _ => Error::Open { path: directory.to_owned(), cause },
        })?;
        let begin = |database: Connection| -> Result<Store, Error> {
            database.execute_batch("BEGIN")?;
            let database = match format::CURRENT.version_of(&database, &path)? {
                0 => return Err(Error::Missing(directory.to_owned())),
                found if found == format::CURRENT.version() => database,
                _ => format::CURRENT.upgraded_copy(&database, &path)?,
            };
            Ok(Store { database, directory: directory.to_owned() })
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

/// Statements are compiled once, and rows come as tuples.
trait Query {
    fn change(&self, statement: &str, values: impl Params) -> Result<usize, Error>;
    fn rows<T: FromRow>(&self, query: &str, values: impl Params) -> Result<Vec<T>, Error>;
    fn row<T: FromRow>(&self, query: &str, values: impl Params) -> Result<Option<T>, Error>;

    /// The first column of the first row. `None` if that is null, or there is none.
    fn number(&self, query: &str, values: impl Params) -> Result<Option<i64>, Error> {
        Ok(self.row::<(Option<i64>,)>(query, values)?.and_then(|(number,)| number))
    }
}

trait FromRow: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}

impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> FromRow for T {}

impl Query for Connection {
    fn change(&self, statement: &str, values: impl Params) -> Result<usize, Error> {
        Ok(self.prepare_cached(statement)?.execute(values)?)
    }

    fn rows<T: FromRow>(&self, query: &str, values: impl Params) -> Result<Vec<T>, Error> {
        let mut select = self.prepare_cached(query)?;
        Ok(select.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    fn row<T: FromRow>(&self, query: &str, values: impl Params) -> Result<Option<T>, Error> {
        Ok(self.prepare_cached(query)?.query_row(values, |row| row.try_into()).optional()?)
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

/// The file is not opened: closing it would drop the locks of this process's other connections.
fn check_access(path: &Path, access: AccessFlags) -> io::Result<()> {
    Ok(faccessat(AT_FDCWD, path, access, AtFlags::AT_EACCESS)?)
}

fn nanoseconds(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn timestamp(nanoseconds: i64) -> Result<Timestamp, Error> {
    Timestamp::from_nanosecond(nanoseconds.into())
        .map_err(|error| Error::Damaged(error.to_string()))
}
