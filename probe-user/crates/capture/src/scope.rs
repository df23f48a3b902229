//! What is recorded. The kernel programs test this before they read anything.

use std::path::{Path, PathBuf};

use crate::{
    Error,
    cgroup::{self, Hierarchy},
    procfs,
};

#[derive(Clone, Debug)]
pub struct Scope {
    /// Where the packet programs attach. For a pid scope it is the nearest cgroup that holds all
    /// the processes, and the programs pass over every socket that is not theirs.
    pub(crate) cgroup: PathBuf,
    /// `None` when the scope is the whole of `cgroup`.
    pub(crate) pids: Option<Vec<u32>>,
}

impl Scope {
    /// A cgroup and those below it.
    pub fn cgroup(path: &Path) -> Result<Scope, Error> {
        Ok(Scope { cgroup: Hierarchy::find()?.resolve(path)?, pids: None })
    }

    /// Processes and their descendants, present and future.
    pub fn pids(pids: &[u32]) -> Result<Scope, Error> {
        let hierarchy = Hierarchy::find()?;
        let mut processes = Vec::new();
        let mut common: Option<PathBuf> = None;
        for &pid in pids {
            // A thread's id stands for its process.
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            let process = procfs::status_value(&status, "Tgid").and_then(|id| id.parse().ok());
            processes.push(process.ok_or(Error::NoProcess(pid))?);
        }
        for pid in with_descendants(&processes) {
            // A descendant may have ended since it was listed.
            let Ok(own) = hierarchy.of_process(pid) else { continue };
            let common = common.get_or_insert_with(|| own.clone());
            while !own.starts_with(&common) && common.pop() {}
        }
        Ok(Scope { cgroup: common.ok_or(Error::NoCgroups)?, pids: Some(processes) })
    }

    /// The processes in scope now, as far as `/proc` shows.
    pub(crate) fn processes(&self) -> Vec<u32> {
        match &self.pids {
            Some(pids) => with_descendants(pids),
            None => cgroup::processes(&self.cgroup),
        }
    }
}

fn with_descendants(pids: &[u32]) -> Vec<u32> {
    let mut all = pids.to_vec();
    let mut next = 0;
    while let Some(&pid) = all.get(next) {
        all.extend(procfs::children(pid));
        next += 1;
    }
    all
}
