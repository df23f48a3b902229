//! systemd's journal, through `journalctl`, so that pathprobe needs no libsystemd to start.

use std::{
    io::{self, BufRead, BufReader},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use nix::sys::{prctl::set_pdeathsig, signal::Signal};
use pathprobe_model::LogLine;
use serde_json::Value;

use super::Outlet;

pub fn is_running() -> bool {
    Path::new("/run/systemd/journal/socket").exists()
}

/// The calling thread must outlive the child.
pub fn follow(mut outlet: Outlet) -> io::Result<Child> {
    let mut command = Command::new("journalctl");
    command
        .args(["--follow", "--all", "--quiet", "--no-tail", "--output=json"])
        .arg("--output-fields=MESSAGE,PRIORITY,_PID,_TRANSPORT,_SOURCE_REALTIME_TIMESTAMP")
        .arg(format!("--since=@{:.6}", since_epoch().as_secs_f64()))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        // Ctrl-C is for the recorded command.
        .process_group(0);
    // SAFETY: this only makes a system call.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
    let mut child = command
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run journalctl: {error}")))?;
    let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    super::spawn(move || {
        let entries = BufReader::new(output).split(b'\n').map_while(Result::ok);
        entries.filter_map(|entry| parse(&entry)).all(|line| outlet.send(line));
    })?;
    Ok(child)
}

/// The kernel's lines are read from the kernel, and have no pid here.
fn parse(entry: &[u8]) -> Option<LogLine> {
    let entry: Value = serde_json::from_slice(entry).ok()?;
    let number = |name: &str| entry[name].as_str()?.parse::<u64>().ok();
    // A message that is not printable text comes as a list of bytes.
    let text: Vec<u8> = match &entry["MESSAGE"] {
        Value::String(text) => text.clone().into_bytes(),
        other => serde_json::from_value(other.clone()).ok()?,
    };
    let line = super::line(LogLine::JOURNAL, &text);
    let written = number("_SOURCE_REALTIME_TIMESTAMP").or(number("__REALTIME_TIMESTAMP"))?;
    Some(LogLine {
        time: line.time - since_epoch().saturating_sub(Duration::from_micros(written)),
        pid: Some(number("_PID")? as u32),
        priority: number("PRIORITY").map(|priority| priority as u8),
        ..line
    })
}

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
