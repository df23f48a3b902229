//! What is recorded. The kernel programs test this before they read anything.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    Error,
    cgroup::{self, Hierarchy},
    origin, procfs,
};

/// The programs that can turn a container's name into its id.
const RUNTIMES: [&str; 3] = ["docker", "podman", "nerdctl"];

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

    /// Every process, or in a container, every one that its cgroup mount shows.
    pub fn host() -> Result<Scope, Error> {
        Ok(Scope { cgroup: Hierarchy::find()?.mount, pids: None })
    }

    /// A running systemd unit.
    pub fn unit(name: &str) -> Result<Scope, Error> {
        let wanted = &unit_name(name);
        let mut found = named(|directory| directory == wanted)?;
        // The system's own unit wins over a user's or a container's of the same name.
        let depth = found.iter().map(|path| path.components().count()).min();
        found.retain(|path| Some(path.components().count()) == depth);
        only(found, wanted)?.ok_or(Error::NoUnit(wanted.to_owned()))
    }

    /// A running container, by its id, the start of that, or its name.
    pub fn container(name: &str) -> Result<Scope, Error> {
        let by_id = |start: &str| {
            let is_it = |directory: &str| {
                origin::container_id(directory).is_some_and(|id| {
                    id == start || (id.starts_with(start) && !directory.starts_with("lxc."))
                })
            };
            only(named(is_it)?, start)
        };
        // Kubernetes writes ids as `containerd://ID`. A short word such as `db` is first a name.
        let id = name.rsplit("://").next().filter(|id| !id.is_empty()).unwrap_or("?");
        let is_surely_id = id.len() >= 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let resolved = if is_surely_id { None } else { id_of_container(name) };
        by_id(resolved.as_deref().unwrap_or(id))?.ok_or(Error::NoContainer(name.to_owned()))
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

/// A name without a type is a service's, as it is for `systemctl`.
pub(crate) fn unit_name(name: &str) -> String {
    let has_type = [".service", ".scope", ".slice"].iter().any(|ending| name.ends_with(ending));
    if has_type { name.to_owned() } else { format!("{name}.service") }
}

/// The outermost cgroups whose own names are `wanted`.
fn named(wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>, Error> {
    let mut found = cgroup::tree(&Hierarchy::find()?.mount);
    found.retain(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(&wanted));
    found.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(found)
}

fn only(mut found: Vec<PathBuf>, name: &str) -> Result<Option<Scope>, Error> {
    if found.len() > 1 {
        let paths: Vec<_> = found.iter().map(|path| path.to_string_lossy()).collect();
        return Err(Error::Ambiguous { name: name.to_owned(), found: paths.join(", ") });
    }
    Ok(found.pop().map(|cgroup| Scope { cgroup, pids: None }))
}

fn id_of_container(name: &str) -> Option<String> {
    RUNTIMES.iter().find_map(|runtime| {
        let question = ["container", "inspect", "--format", "{{.Id}}", "--", name];
        let output = Command::new(runtime).args(question).output().ok()?;
        let id = String::from_utf8(output.stdout).ok()?.trim().to_owned();
        (output.status.success() && !id.is_empty()).then_some(id)
    })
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
