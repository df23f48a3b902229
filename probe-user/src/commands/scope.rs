//! The scope flags, as `record` and `run` both take them.

use std::{
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use nix::sys::signal::Signal;
use pathprobe_capture::Scope;

use crate::{cli, signals::Signals};

/// The scope of anything but a command. With no flag, the config's includes narrow the host.
pub fn running(scope: &cli::Scope) -> Result<Scope, pathprobe_capture::Error> {
    match scope {
        cli::Scope { cgroup: Some(path), .. } => Scope::cgroup(path),
        cli::Scope { unit: Some(name), .. } => Scope::unit(name),
        cli::Scope { container: Some(id), .. } => Scope::container(id),
        cli::Scope { pid, .. } if pid.is_empty() => Scope::host(),
        cli::Scope { pid, .. } => Scope::pids(pid),
    }
}

pub fn describe(scope: &cli::Scope) -> String {
    match scope {
        // Arguments are not stored: no pattern knows every way of passing a secret.
        cli::Scope { command, .. } if !command.is_empty() => {
            format!("command {}", command[0].display())
        }
        cli::Scope { cgroup: Some(path), .. } => format!("cgroup {}", path.display()),
        cli::Scope { unit: Some(name), .. } => format!("unit {name}"),
        cli::Scope { container: Some(id), .. } => format!("container {id}"),
        cli::Scope { host: true, .. } => "host".to_owned(),
        cli::Scope { pid, .. } if pid.is_empty() => "the config's includes".to_owned(),
        cli::Scope { pid, .. } => {
            format!("pid {}", pid.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
        }
    }
}

/// The command's code, or 128 and its signal, as a shell gives it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    if status.signal() == Some(Signal::SIGINT as i32) {
        Signals::die_of_interrupt();
    }
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
