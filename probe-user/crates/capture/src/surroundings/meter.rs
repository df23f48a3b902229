//! A cgroup's CPU, memory and pressure counters.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pathprobe_model::Usage;

use crate::{Error, cgroup::Hierarchy, procfs};

const PAGE: u64 = 4096;
/// With more processes, their memory is not added up.
const MAX_PROCESSES: usize = 256;

pub struct Meter {
    mount: PathBuf,
}

impl Meter {
    pub fn new() -> Result<Meter, Error> {
        Ok(Meter { mount: Hierarchy::find()?.mount })
    }

    /// `None` if the cgroup is gone.
    pub fn read(&self, cgroup: &str) -> Option<Usage> {
        let directory = self.mount.join(cgroup.trim_start_matches('/'));
        let read = |name: &str| fs::read_to_string(directory.join(name)).ok();
        let cpu = read("cpu.stat")?;
        let counter =
            |name: &str| cpu.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        // The first line is `some avg10=… total=MICROSECONDS`.
        let pressure = |name| read(name)?.lines().next()?.rsplit_once("total=")?.1.parse().ok();
        let charged = read("memory.current").and_then(|bytes| bytes.trim().parse().ok());
        Some(Usage {
            time: crate::boot_time(),
            cgroup: cgroup.to_owned(),
            cpu_us: counter("usage_usec "),
            throttled_us: counter("throttled_usec "),
            memory_bytes: charged.or_else(|| resident(&directory)),
            pressure_us: ["cpu.pressure", "memory.pressure", "io.pressure"].map(pressure),
        })
    }
}

/// For a cgroup without the memory controller, as a recorded command's is.
fn resident(directory: &Path) -> Option<u64> {
    let pids = procfs::numbers(&fs::read_to_string(directory.join("cgroup.procs")).ok()?);
    let pages = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/statm"))
            .ok()?
            .split(' ')
            .nth(1)?
            .parse::<u64>()
            .ok()
    };
    (1..=MAX_PROCESSES)
        .contains(&pids.len())
        .then(|| pids.iter().filter_map(pages).sum::<u64>() * PAGE)
}
