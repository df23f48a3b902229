//! Cgroups for a test's own processes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{Sandbox, wait_until};

/// An empty cgroup below this process's own.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new(sandbox: &Sandbox) -> Result<Cgroup> {
        let mount =
            sandbox.sh("findmnt --noheadings --first-only --types cgroup2 --output TARGET")?;
        let table = fs::read_to_string("/proc/self/cgroup")?;
        let own = table
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .context("there is no cgroup v2")?;
        let name = sandbox.path("").file_name().context("the sandbox has no name")?.to_owned();
        let directory = Path::new(mount.trim()).join(own).join(name);
        fs::create_dir(&directory)?;
        Ok(Cgroup(directory))
    }

    /// One below this, which must be dropped first.
    pub fn child(&self, name: &str) -> Result<Cgroup> {
        fs::create_dir(self.0.join(name))?;
        Ok(Cgroup(self.0.join(name)))
    }

    /// The command line that runs `line` in this cgroup.
    pub fn running(&self, line: Vec<String>) -> Vec<String> {
        let join =
            ["sh", "-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#, &self.0.to_string_lossy()];
        join.map(str::to_owned).into_iter().chain(line).collect()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
        let _ = wait_until("the cgroup is empty", || Ok(fs::remove_dir(&self.0).ok()));
    }
}
