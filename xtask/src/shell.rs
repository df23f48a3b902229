//! Running other programs, as this user or as root, and saying so.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use pathprobe_testbed::root;

pub fn say(message: impl AsRef<str>) {
    eprintln!("==> {}", message.as_ref());
}

pub trait Run {
    /// Fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// Its standard output, trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status =
            self.status().with_context(|| format!("cannot run {:?}", self.get_program()))?;
        ensure!(status.success(), "`{}` failed: {status}", line(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {:?}", self.get_program()))?;
        ensure!(output.status.success(), "`{}` failed: {}", line(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root());
    // These describe the xtask package, and would make build scripts run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command
}

/// Runs `program` as root, with this user's `PATH`, through sudo if need be.
pub fn as_root(program: impl AsRef<OsStr>, why: &str) -> Command {
    let path = env::join_paths(search_path()).unwrap_or_default();
    if geteuid().is_root() {
        let mut command = Command::new(program);
        command.env("PATH", path);
        return command;
    }
    say(format!("using sudo to {why}"));
    let mut command = Command::new("sudo");
    // The workloads run as root too: they make namespaces of their own.
    command.args(["env", "-u", "SUDO_UID", "-u", "SUDO_GID"]);
    command.arg(format!("PATH={}", path.to_string_lossy())).arg(program);
    command
}

pub fn find(program: &str) -> Option<PathBuf> {
    search_path().into_iter().map(|directory| directory.join(program)).find(|path| path.is_file())
}

/// `PATH`, and the system directories that Debian leaves out of a user's.
fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from)).collect()
}

/// Runs `make` unless it has already succeeded for `directory` with the same `recipe`.
pub fn once(directory: &Path, recipe: &str, make: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = directory.join(".made");
    if std::fs::read_to_string(&stamp).is_ok_and(|made| made == recipe) {
        return Ok(());
    }
    if directory.exists() {
        std::fs::remove_dir_all(directory)?;
    }
    std::fs::create_dir_all(directory.parent().unwrap_or(directory))?;
    make()?;
    Ok(std::fs::write(stamp, recipe)?)
}
