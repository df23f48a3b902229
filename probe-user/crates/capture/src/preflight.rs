//! What capture needs of the machine, each checked by itself so that `doctor` can list them all.

use std::{fs, path::PathBuf};

use nix::sched::{CloneFlags, unshare};
use pathprobe_model::{FeatureStatus, Status};

use crate::{
    Error, Launcher, Options, Probes, btf::KernelTypes, cgroup, error::During, gate::Gate,
    on_own_thread, procfs,
};

/// Each capability, and its bit.
const CAPABILITIES: [(&str, u32); 2] = [("CAP_SYS_ADMIN", 21), ("CAP_NET_ADMIN", 12)];

pub fn architecture() -> Result<&'static str, Error> {
    match std::env::consts::ARCH {
        "x86_64" => Ok("x86_64"),
        other => Err(Error::Architecture(other)),
    }
}

pub fn privileges() -> Result<(), Error> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held = procfs::status_value(&status, "CapEff");
    let held = held.and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
    let lacking = CAPABILITIES.iter().filter(|(_, bit)| held >> bit & 1 == 0);
    let lacking: Vec<&str> = lacking.map(|&(name, _)| name).collect();
    if lacking.is_empty() { Ok(()) } else { Err(Error::Privileges(lacking.join(" and "))) }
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
