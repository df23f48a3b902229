//! The cgroup v2 hierarchy, and the cgroup that `record` makes for its command.

use std::{
    fs,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use nix::fcntl::{Flock, FlockArg};

use crate::{Error, error::During, procfs};

const PREFIX: &str = "pathprobe-record-";

pub struct Hierarchy {
    pub mount: PathBuf,
    root: PathBuf,
}

impl Hierarchy {
    pub fn find() -> Result<Hierarchy, Error> {
        let mounts = procfs::mounts().during("read the mount table")?;
        // A later mount can cover an earlier one.
        let visible = |point: &Path| point.join("cgroup.controllers").exists();
        let found =
            mounts.into_iter().find(|mount| mount.kind == "cgroup2" && visible(&mount.point));
        found
            .map(|mount| Hierarchy { mount: mount.point, root: mount.root })
            .ok_or(Error::NoCgroups)
    }

    /// The directory of a process's cgroup.
    pub fn of_process(&self, pid: u32) -> Result<PathBuf, Error> {
        let table =
            fs::read_to_string(format!("/proc/{pid}/cgroup")).map_err(|_| Error::NoProcess(pid))?;
        let path =
            table.lines().find_map(|line| line.strip_prefix("0::")).ok_or(Error::NoCgroups)?;
        self.resolve(Path::new(path))
    }

    /// The path within the hierarchy, from `/`, of a directory below the mount.
    pub fn path_of(&self, directory: &Path) -> PathBuf {
        Path::new("/")
            .join(directory.strip_prefix(&self.mount).unwrap_or(directory))
            .components()
            .collect()
    }

    /// Takes a cgroup's directory, or its path within the hierarchy as `systemctl status` shows it.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, Error> {
        let within = path.strip_prefix(&self.root).unwrap_or(path);
        let candidates = [self.mount.join(within), path.to_owned()];
        let found = candidates.into_iter().find(|path| path.join("cgroup.controllers").exists());
        found.ok_or_else(|| Error::NotACgroup { path: path.to_owned(), mount: self.mount.clone() })
    }
}

/// The processes in a cgroup and in those below it.
pub fn processes(directory: &Path) -> Vec<u32> {
    let list =
        |cgroup: PathBuf| fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    tree(directory).into_iter().flat_map(|cgroup| procfs::numbers(&list(cgroup))).collect()
}

/// A cgroup and all those below it, each before its children.
pub fn tree(directory: &Path) -> Vec<PathBuf> {
    let below = subdirectories(directory).flat_map(|child| tree(&child));
    std::iter::once(directory.to_owned()).chain(below).collect()
}

fn subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// A cgroup below this process's own, so that the limits on that one still apply. Dropping it
/// moves any process that is left back up.
pub struct OwnCgroup {
    pub directory: PathBuf,
    /// Tells other recorders that this cgroup is in use, even while it is empty.
    _lock: Flock<fs::File>,
}

impl OwnCgroup {
    pub fn create() -> Result<OwnCgroup, Error> {
        let parent = Hierarchy::find()?.of_process(std::process::id())?;
        let _turn = lock(&parent, FlockArg::LockExclusive)?;
        // A recorder that was killed leaves its cgroup. Removing one fails while it has processes.
        for old in subdirectories(&parent) {
            let is_ours =
                old.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
            if is_ours && lock(&old, FlockArg::LockExclusiveNonblock).is_ok() {
                let _ = fs::remove_dir(old);
            }
        }
        let directory = parent.join(format!("{PREFIX}{}", crate::boot_time().0));
        fs::create_dir(&directory).during(format!("create the cgroup {}", directory.display()))?;
        Ok(OwnCgroup { _lock: lock(&directory, FlockArg::LockExclusive)?, directory })
    }
}

fn lock(directory: &Path, how: FlockArg) -> Result<Flock<fs::File>, Error> {
    let action = || format!("lock {}", directory.display());
    let opened = fs::File::options().read(true).custom_flags(libc::O_DIRECTORY).open(directory);
    Flock::lock(opened.during(action())?, how).map_err(|(_, errno)| errno).during(action())
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        // A process may fork while the others are being moved.
        for _ in 0..10 {
            if fs::remove_dir(&self.directory).is_ok() {
                return;
            }
            let list = fs::read_to_string(self.directory.join("cgroup.procs")).unwrap_or_default();
            for pid in procfs::numbers(&list) {
                let _ = fs::write(self.directory.with_file_name("cgroup.procs"), pid.to_string());
            }
        }
    }
}
