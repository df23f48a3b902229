//! Where the store is, and whose it is. Under sudo it is the invoking user's, so that
//! `sudo pathprobe record` can be followed by a plain `pathprobe show`.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, setfsgid, setfsuid};
use pathprobe_capture::Invoker;
use pathprobe_store::{Error, Store};

pub const SERVICE_STORE: &str = "/var/lib/pathprobe";
/// Set on a directory such as /tmp, in which anyone may make things.
const WORLD_WRITABLE: u32 = 0o002;

#[derive(Clone)]
pub struct Location {
    pub directory: PathBuf,
    /// Whether the user named it, so that hints must too.
    pub is_named: bool,
    owner: Option<(Uid, Gid)>,
}

impl Location {
    pub fn new(named: Option<PathBuf>, invoker: Option<&Invoker>) -> Result<Location> {
        let variable = |name: &str| match invoker {
            Some(invoker) => invoker.environment.get(OsStr::new(name)).map(PathBuf::from),
            None => env::var_os(name).map(PathBuf::from),
        };
        let named = named.or_else(|| variable("PATHPROBE_STORE"));
        let is_named = named.is_some();
        let home = || Some(variable("HOME").or_else(env::home_dir)?.join(".local/share"));
        let default = || {
            Some(
                variable("XDG_DATA_HOME")
                    .filter(|data| data.is_absolute())
                    .or_else(home)?
                    .join("pathprobe"),
            )
        };
        let directory = named
            .or_else(default)
            .context("there is no home directory; name a store with --store")?;
        Ok(Location { owner: owner_for(&directory, invoker), directory, is_named })
    }

    pub fn of_service(named: Option<PathBuf>, invoker: Option<&Invoker>) -> Result<Location> {
        let named = Location::new(named, invoker).ok().filter(|location| location.is_named);
        let directory = named.map_or(SERVICE_STORE.into(), |location| location.directory);
        Location::new(Some(std::path::absolute(directory)?), invoker)
    }

    /// For a reader: the service's store, if none is named and the user has none of their own.
    pub fn or_service(self) -> Location {
        let is_theirs = self.is_named || self.as_owner(|| Store::exists(&self.directory));
        if is_theirs || !Store::exists(SERVICE_STORE.as_ref()) {
            return self;
        }
        Location { directory: SERVICE_STORE.into(), is_named: false, owner: None }
    }

    /// The user who ran sudo, if the store is to be theirs.
    pub fn owner(&self) -> Option<Uid> {
        self.owner.map(|(uid, _)| uid)
    }

    pub fn open(&self) -> Result<Store> {
        Ok(self.as_owner(|| Store::open(&self.directory))?)
    }

    /// Runs `work` on the store, which must be there, opened for writing.
    pub fn change<T>(&self, work: impl FnOnce(Store) -> Result<T, Error>) -> Result<T> {
        Ok(self
            .as_owner(|| Store::change(&self.directory).inspect(warn_of_lost_key).and_then(work))?)
    }

    /// What a hinted command needs at its end to find this store.
    pub fn flag(&self) -> String {
        match self.directory.to_string_lossy() {
            _ if !self.is_named => String::new(),
            path if path.contains(|c: char| !c.is_alphanumeric() && !"/._-".contains(c)) => {
                format!(" --store '{}'", path.replace('\'', r"'\''"))
            }
            path => format!(" --store {path}"),
        }
    }

    /// Runs `work` with the owner's access to files, on this thread only.
    pub fn as_owner<T>(&self, work: impl FnOnce() -> T) -> T {
        acting_as(self.owner, work)
    }
}

pub fn warn_of_lost_key(store: &Store) {
    if store.has_lost_key() {
        tracing::warn!(
            "the store's signing key is missing, so a new one will sign, which the old cannot vouch for"
        );
    }
}

/// Who is running this command, for the chain.
pub fn user_name(invoker: Option<&Invoker>) -> String {
    let uid = invoker.map_or_else(Uid::current, |invoker| invoker.uid);
    User::from_uid(uid).ok().flatten().map_or(format!("uid {uid}"), |user| user.name)
}

/// The invoking user, if `path` is theirs or they could make it. Else root keeps it.
pub fn owner_for(path: &Path, invoker: Option<&Invoker>) -> Option<(Uid, Gid)> {
    let invoker = invoker?;
    let path = std::path::absolute(path).ok()?;
    let nearest = path.ancestors().find_map(|ancestor| fs::metadata(ancestor).ok())?;
    let is_open_to_them =
        nearest.uid() == invoker.uid.as_raw() || nearest.mode() & WORLD_WRITABLE != 0;
    let owner = Some((invoker.uid, invoker.gid)).filter(|_| is_open_to_them);
    // A directory of theirs may still lie behind one that they cannot enter.
    let can_reach = || {
        fs::metadata(&path).err().is_none_or(|error| error.kind() == std::io::ErrorKind::NotFound)
    };
    owner.filter(|_| acting_as(owner, can_reach))
}

pub fn acting_as<T>(owner: Option<(Uid, Gid)>, work: impl FnOnce() -> T) -> T {
    let before = owner.map(|(uid, gid)| (setfsgid(gid), setfsuid(uid)));
    let result = work();
    if let Some((gid, uid)) = before {
        setfsuid(uid);
        setfsgid(gid);
    }
    result
}
