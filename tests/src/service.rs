//! Runs `pathprobe run` on a cgroup, and asks it what an operator would.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{Cgroup, Program, Recording, Sandbox, script, wait_until};

/// Where the sandbox's other commands look.
pub const STORE: &str = ".local/share/pathprobe";
pub const CONFIG: &str = "service.toml";

pub struct Service<'a> {
    sandbox: &'a Sandbox,
    cgroup: &'a Cgroup,
    pub program: Program,
    /// It has the TLS library mapped, so that the service has probed that before any call.
    holder: Program,
}

impl Sandbox {
    /// Starts the service with `config` and these variables, and waits until it records.
    pub fn service<'a>(
        &'a self,
        cgroup: &'a Cgroup,
        config: &str,
        variables: &[&str],
    ) -> Result<Service<'a>> {
        self.configure(config)?;
        let mut holder = self.start(&cgroup.running(script("service.py hold")))?;
        holder.until_waiting()?;
        let program = self.start(&Service::line(cgroup, variables))?;
        let mut service = Service { sandbox: self, cgroup, program, holder };
        service.program.until_logged("recording, as run").map(|()| service)
    }

    /// Writes the service's config. Tables must come last in `config`.
    pub fn configure(&self, config: &str) -> Result<()> {
        let user = "service.user = 'nobody'";
        Ok(fs::write(self.path(CONFIG), format!("{user}\n{config}"))?)
    }
}

impl Service<'_> {
    /// `before` is what `env` takes: variables, and any program that runs the rest.
    pub fn line(cgroup: &Cgroup, before: &[&str]) -> Vec<String> {
        let scope = cgroup.0.to_string_lossy();
        let run = Sandbox::pathprobe_line(&[
            "run", "--store", STORE, "--config", CONFIG, "--cgroup", &scope,
        ]);
        ["env"].iter().chain(before).map(|&word| word.to_owned()).chain(run).collect()
    }

    /// Starts another in the place of one that has ended or been told to, and does not wait for it.
    pub fn start_again(&mut self, before: &[&str]) -> Result<()> {
        self.program.until_ended()?;
        self.program = self.sandbox.start(&Service::line(self.cgroup, before))?;
        Ok(())
    }

    pub fn worker(&self) -> Result<u32> {
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.program.pid()))?;
        Ok(children.split(' ').next().unwrap_or_default().parse()?)
    }

    /// Starts a workload in the scope.
    pub fn start(&self, line: &str) -> Result<Program> {
        self.sandbox.start(&self.cgroup.running(script(line)))
    }

    /// Runs one to its end, and returns its reports.
    pub fn run(&self, line: &str) -> Result<Vec<Value>> {
        Ok(self.start(line)?.finish()?.succeeded()?.json_lines())
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        let (mut stream, mut response) = (TcpStream::connect("127.0.0.1:9477")?, String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").context("no head")?;
        Ok((head.split(' ').nth(1).unwrap_or_default().parse()?, body.to_owned()))
    }

    /// The sum of the series that `query` picks: a name without its prefix, then labels, with spaces.
    pub fn metric(&self, query: &str) -> Result<f64> {
        let (name, labels) = query.split_once(' ').unwrap_or((query, ""));
        let value = |line: &str| {
            let (series, value) =
                line.strip_prefix("pathprobe_")?.strip_prefix(name)?.rsplit_once(' ')?;
            let is_it = (series.is_empty() || series.starts_with('{'))
                && labels.split(' ').all(|it| series.contains(it));
            value.parse::<f64>().ok().filter(|_| is_it)
        };
        Ok(self.get("/metrics")?.1.lines().filter_map(value).sum())
    }

    pub fn until_metric(&self, query: &str, is_reached: impl Fn(f64) -> bool) -> Result<()> {
        wait_until(&format!("{query} is as expected"), || {
            Ok(is_reached(self.metric(query)?).then_some(()))
        })
    }

    pub fn until_probed(&self) -> Result<()> {
        let has_library =
            |status: Value| status["libraries"].to_string().contains("libssl").then_some(());
        wait_until("the TLS library is probed", || Ok(has_library(self.sandbox.status()?)))
    }

    /// Sends SIGHUP, and waits until `logged`.
    pub fn reload(&mut self, config: &str, logged: &str) -> Result<()> {
        self.sandbox.configure(config)?;
        self.program.signal(Signal::SIGHUP)?;
        self.program.until_logged_anew(logged)
    }

    /// Returns its last run.
    pub fn stop(self) -> Result<Recording> {
        self.program.signal(Signal::SIGTERM)?;
        let output = self.program.finish()?.succeeded()?;
        drop(self.holder);
        Recording::read(self.sandbox, output)
    }
}
