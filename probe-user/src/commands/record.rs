//! `pathprobe record`: attaches, runs the pipeline until the scope ends, and sums up on stderr.

use std::{
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::{Child, ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use pathprobe_capture::{Follower, Invoker, Launcher, Probes, Reader, open_kernel_log, preflight};
use pathprobe_model::Status;
use pathprobe_store::Claim;
use tokio::io::{Interest, unix::AsyncFd};

use super::{runs, scope};
use crate::{
    cli, config::Config, location::Location, pipeline::Pipeline, signals::Signals, terminal::tell,
};

/// How often the ring is drained, when no burst wakes us sooner.
const TICK: Duration = Duration::from_millis(20);

pub fn run(
    options: cli::Record,
    mut config: Config,
    location: Location,
    invoker: Option<Invoker>,
) -> Result<ExitCode> {
    config.content = options.content.or(config.content);
    config.take_flags(&options.probes);
    preflight::privileges()?;
    let signals = Signals::take().context("cannot take over signals")?;

    let launch = options
        .scope
        .command
        .split_first()
        .map(|command| Launcher::new().map(|launcher| (launcher, command)))
        .transpose()?;
    let scope = launch
        .as_ref()
        .map_or_else(|| scope::running(&options.scope), |(launcher, _)| Ok(launcher.scope()))?;
    let (probes, tap) = Probes::attach(scope, &config.capture())?;
    let reader = Reader::new(tap)?;
    let mut destination =
        runs::begin_probed(scope::describe(&options.scope), &config, &location, invoker.as_ref())?;
    destination.claim = Some(location.as_owner(|| Claim::shared(&location.directory))?);
    if let Some(received) = signals.next() {
        return Ok(scope::exit_code(ExitStatus::from_raw(received.signal as i32)));
    }

    let ring = reader.wakeups().context("cannot watch the ring")?;
    let kernel_log = config.reads_kernel_log().then(open_kernel_log);
    let mut pipeline = Pipeline::start(reader, destination, &config, kernel_log)?;
    let started = match &launch {
        Some((launcher, command)) => {
            let launched = launcher.launch(probes, *command, invoker, signals.original_mask);
            launched.map(|(follower, child)| (follower, Some(child)))
        }
        None => Follower::start(probes).map(|follower| (follower, None)),
    };
    let (follower, child) = match started {
        Ok(started) => started,
        Err(error) => return pipeline.finish(&Status::default()).and(Err(error.into())),
    };
    let mut attached = Status::default();
    follower.report(&mut attached);
    for feature in
        attached.features.iter().chain(pipeline.log_features()).filter(|feature| !feature.available)
    {
        tell(&format!("{} is not available: {}", feature.name, feature.detail));
    }
    if child.is_none() {
        tell("recording; press Ctrl-C to stop");
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(watch(&mut pipeline, ring, &signals, &follower, child))?;
    pipeline.sample_cgroups();
    let mut probes = follower.stop()?;
    probes.sweep_sockets();
    probes.report(&mut attached);
    drop((probes, launch));

    let stored = pipeline
        .finish(&attached)
        .and_then(|(number, run)| runs::summarise(number, &run, &location));
    match (stored, status.filter(|status| !status.success())) {
        (stored, None) => stored.map(|()| ExitCode::SUCCESS),
        (stored, Some(failure)) => {
            stored.unwrap_or_else(|error| tell(&format!("{error:#}")));
            Ok(scope::exit_code(failure))
        }
    }
}

/// Runs until the command has ended, which gives its status, or the scope has, or we are told to.
async fn watch(
    pipeline: &mut Pipeline,
    ring: OwnedFd,
    signals: &Signals,
    follower: &Follower,
    mut child: Option<Child>,
) -> Result<Option<ExitStatus>> {
    // SAFETY: each descriptor stays open and the same for as long as its `AsyncFd` lives.
    let [ring, pending] = [ring.as_fd(), signals.as_fd()]
        .map(|fd| unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) });
    let (ring, pending) =
        (ring.map_err(std::io::Error::from)?, pending.map_err(std::io::Error::from)?);
    loop {
        if pipeline.pump(|status| follower.report(status)) {
            tokio::select! {
                ready = ring.readable() => ready?.clear_ready(),
                ready = pending.readable() => ready?.clear_ready(),
                () = tokio::time::sleep(TICK) => {}
            }
        }
        while let Some(received) = signals.next() {
            match &child {
                Some(_) if received.from_terminal => {}
                // The child has not been waited for, so the pid is still its own.
                Some(child) => _ = kill(Pid::from_raw(child.id() as i32), received.signal),
                None if matches!(received.signal, Signal::SIGUSR1 | Signal::SIGUSR2) => {}
                None => return Ok(None),
            }
        }
        let status = child.as_mut().map(Child::try_wait).transpose()?.flatten();
        if status.is_some() || follower.scope_ended() {
            return Ok(status);
        }
    }
}
