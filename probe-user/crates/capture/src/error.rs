//! Why capture cannot start. Each message names the cause and, where there is one, the remedy.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot load eBPF programs: this process lacks {0}; run it with sudo, or grant that in its unit"
    )]
    Privileges(String),
    #[error(
        "cannot read the kernel's type information at {path}: {cause}; \
         use a kernel built with CONFIG_DEBUG_INFO_BTF, and in a container mount /sys",
        path = crate::btf::PATH
    )]
    Btf { cause: String },
    #[error("pathprobe's probes support x86-64 only, and this machine is {0}")]
    Architecture(&'static str),
    #[error(
        "no cgroup v2 hierarchy is mounted; \
         mount one, for example with `mount -t cgroup2 none /sys/fs/cgroup/unified`"
    )]
    NoCgroups,
    #[error("{} is not a cgroup v2 directory; they are under {}", .path.display(), .mount.display())]
    NotACgroup { path: PathBuf, mount: PathBuf },
    #[error(
        "no unit named {0} is running; `systemctl list-units --state=running` shows those that are"
    )]
    NoUnit(String),
    #[error(
        "no running container has the id or name {0:?}; `docker ps` or `crictl ps` shows the ids, \
         and only docker, podman and nerdctl are asked for names"
    )]
    NoContainer(String),
    #[error("{name:?} fits more than one cgroup ({found}); give more of it, or one with --cgroup")]
    Ambiguous { name: String, found: String },
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("there is no network interface named {name:?}; this namespace has {known}")]
    NoInterface { name: String, known: String },
    #[error(
        "the kernel refused pathprobe's maps: {0}; it needs Linux 5.15 or later, \
         and bpf() must not be blocked by seccomp, lockdown or a user namespace"
    )]
    Load(String),
    #[error("no probe could be attached: {0}")]
    NothingAttached(String),
    #[error("cannot run {program}: {cause}")]
    Command { program: String, cause: io::Error },
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: String },
}

/// Names the action that a failed call was part of.
pub(crate) trait During<T> {
    fn during(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: std::error::Error> During<T> for Result<T, E> {
    fn during(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|error| Error::System { action: action.into(), cause: describe(&error) })
    }
}

/// An error and its causes on one line. Of a verifier's log, only the verdict is kept.
pub(crate) fn describe(error: &dyn std::error::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for error in std::iter::successors(Some(error), |error| error.source()) {
        let text = error.to_string();
        let text = match text.split_once("Verifier output:") {
            Some((call, log)) => {
                tracing::debug!("{log}");
                let statistics = ["processed ", "verification time", "stack depth"];
                let verdict = log.lines().map(str::trim).rfind(|line| {
                    !line.is_empty() && !statistics.iter().any(|start| line.starts_with(start))
                });
                format!("{call}The verifier said: {}", verdict.unwrap_or("nothing"))
            }
            None => text,
        };
        if !parts.iter().any(|part| part.contains(&text)) {
            parts.push(text);
        }
    }
    parts.join(": ")
}
