//! Runs `pathprobe record`, and reads the result back through its public commands.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{Finished, Program, Sandbox};

pub struct Recorder<'a> {
    sandbox: &'a Sandbox,
    pub program: Program,
}

pub struct Recording {
    /// pathprobe's own output, which includes its command's.
    pub output: Finished,
    pub pathways: Vec<Value>,
    pub status: Value,
    pub connections: Vec<Value>,
}

impl Sandbox {
    /// Records `command` to its end.
    pub fn record(&self, options: &[&str], command: &[impl AsRef<str>]) -> Result<Recording> {
        self.start_recording(options, command)?.finish()
    }

    pub fn start_recording(
        &self,
        options: &[&str],
        command: &[impl AsRef<str>],
    ) -> Result<Recorder<'_>> {
        let command: Vec<&str> = command.iter().map(AsRef::as_ref).collect();
        let line = Sandbox::pathprobe_line(&[&["record"], options, &["--"], &command].concat());
        Ok(Recorder { sandbox: self, program: self.start(&line)? })
    }

    /// The same with no standard input, as under systemd. What the test sends is on descriptor 3.
    pub fn start_recording_unpiped(
        &self,
        options: &[&str],
        command: &[String],
    ) -> Result<Recorder<'_>> {
        let command: Vec<&str> = command.iter().map(AsRef::as_ref).collect();
        let line = Sandbox::pathprobe_line(&[&["record"], options, &["--"], &command].concat());
        let shell =
            ["sh", "-c", r#"TEST_INPUT=3 exec "$@" 3<&0 </dev/null"#, "sh"].map(String::from);
        Ok(Recorder { sandbox: self, program: self.start(&[&shell, &line[..]].concat())? })
    }

    /// Starts to record a `--pid` or `--cgroup` scope, and waits until the probes are attached.
    pub fn attach(&self, options: &[&str]) -> Result<Recorder<'_>> {
        let mut program = self.start(&Sandbox::pathprobe_line(&[&["record"], options].concat()))?;
        program.until_logged("recording;")?;
        Ok(Recorder { sandbox: self, program })
    }

    pub fn status(&self) -> Result<Value> {
        self.pathprobe(&["status", "--json"])?.json()
    }
}

impl Recorder<'_> {
    pub fn interrupt(self) -> Result<Recording> {
        self.program.signal(Signal::SIGINT)?;
        self.finish()
    }

    pub fn finish(self) -> Result<Recording> {
        Recording::read(self.sandbox, self.program.finish()?.succeeded()?)
    }
}

impl Recording {
    /// The latest run. `output` is that of the command that made it.
    pub fn read(sandbox: &Sandbox, output: Finished) -> Result<Recording> {
        let status = sandbox.status()?;
        for library in status["libraries"].as_array().context("no libraries")? {
            let path = Path::new(library["path"].as_str().context("no path")?);
            ensure!(
                sandbox.is_private(path) || status["scope"] == "host",
                "{} was probed, and is not a private copy",
                path.display()
            );
        }
        let run = status["run"].to_string();
        let pathways = sandbox
            .pathprobe(&["export", "--format", "jsonl", "--run", &run])?
            .succeeded()?
            .json_lines();
        let connections =
            sandbox.pathprobe(&["tcp", "--connections", "--json", "--run", &run])?.json()?;
        Ok(Recording {
            output,
            pathways,
            status,
            connections: serde_json::from_value(connections)?,
        })
    }

    pub fn steps_of(&self, kind: &str) -> Vec<&Value> {
        self.steps().into_iter().filter(|step| step["kind"] == kind).collect()
    }

    /// Every step, in order of start.
    pub fn steps(&self) -> Vec<&Value> {
        let mut steps: Vec<&Value> = self
            .pathways
            .iter()
            .filter_map(|pathway| pathway["steps"].as_array())
            .flatten()
            .collect();
        steps.sort_by_key(|step| step["start"].as_str());
        steps
    }

    /// The workload's reports that have `field`.
    pub fn reports(&self, field: &str) -> Vec<Value> {
        self.output.json_lines().into_iter().filter(|report| report.get(field).is_some()).collect()
    }
}
