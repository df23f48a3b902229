//! What capture needs of the machine, each checked by itself so that `doctor` can list them all.

use std::path::PathBuf;

use caps::{
    CapSet,
    Capability::{self, *},
};
use nix::sched::{CloneFlags, unshare};
use pathprobe_model::{FeatureStatus, Status};

use crate::{
    Error, Launcher, Options, Probes, btf::KernelTypes, cgroup, error::During, gate::Gate,
    on_own_thread,
};

pub fn architecture() -> Result<&'static str, Error> {
    match std::env::consts::ARCH {
        "x86_64" => Ok("x86_64"),
        other => Err(Error::Architecture(other)),
    }
}

pub fn privileges() -> Result<(), Error> {
    lacking(&[CAP_SYS_ADMIN, CAP_NET_ADMIN]).map(Error::Privileges).map_or(Ok(()), Err)
}

/// A failure, if other users' processes cannot be looked into.
pub(crate) fn discovery() -> Option<FeatureStatus> {
    let overrides = lacking(&[CAP_DAC_OVERRIDE]).is_none();
    let needed = &[CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH][..if overrides { 1 } else { 2 }];
    let detail = format!(
        "this process lacks {}; grant that. Lost: the TLS libraries, programs' names and older \
         sockets of other users' processes",
        lacking(needed)?
    );
    Some(FeatureStatus { name: "discovery".to_owned(), available: false, detail })
}

/// The names of those `capabilities` that this process does not have.
pub fn lacking(capabilities: &[Capability]) -> Option<String> {
    let is_lacking =
        |it: &&Capability| !caps::has_cap(None, CapSet::Effective, **it).unwrap_or(false);
    let names: Vec<String> =
        capabilities.iter().filter(is_lacking).map(Capability::to_string).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}

/// Where the kernel's types were read from.
pub fn kernel_types() -> Result<&'static str, Error> {
    KernelTypes::read().map(|_| crate::btf::PATH)
}

/// Where the cgroup v2 hierarchy is mounted.
pub fn cgroups() -> Result<PathBuf, Error> {
    cgroup::Hierarchy::find().map(|hierarchy| hierarchy.mount)
}

/// Attaches every probe to an empty cgroup and an empty network namespace, and says how it went.
pub fn probes(options: &Options) -> Result<Vec<FeatureStatus>, Error> {
    let options = Options { interfaces: None, stdio: crate::Stdio::Always, ..options.clone() };
    on_own_thread(|| {
        let launcher = Launcher::new()?;
        unshare(CloneFlags::CLONE_NEWNET).during("make a network namespace")?;
        let mut status = Status::default();
        Probes::attach_some(launcher.scope(), &options, |_| true)?.0.report(&mut status);
        status.features.push(Gate::open().1);
        Ok(status.features)
    })
}
