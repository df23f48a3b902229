//! `pathprobe record`: attaches, runs the pipeline until the scope ends, and sums up on stderr.

use std::{
    env,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::{Child, ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::{
    sys::{
        signal::{Signal, kill},
        utsname::uname,
    },
    unistd::Pid,
};
use pathprobe_capture::{Follower, Invoker, Launcher, Probes, Scope, preflight};
use pathprobe_export::text::safe_line;
use pathprobe_model::{Run, Status};
use pathprobe_store::{Scrubber, Store};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{
    cli::{self, Content},
    config::Config,
    location::Location,
    pipeline::Pipeline,
    signals::Signals,
    terminal::{count, tell},
};

/// How often the ring is drained, when no burst wakes us sooner.
const TICK: Duration = Duration::from_millis(20);

pub fn run(
    options: cli::Record,
    mut config: Config,
    location: Location,
    invoker: Option<Invoker>,
) -> Result<ExitCode> {
    config.content = options.content.unwrap_or(config.content);
    config.interfaces = options.interfaces.or(config.interfaces);
    preflight::privileges()?;
    let signals = Signals::take().context("cannot take over signals")?;
    let run = describe(&options.scope, &config)?;
    let environment = invoker
        .as_ref()
        .map_or_else(|| env::vars_os().collect(), |invoker| invoker.environment.clone());
    let environment = environment
        .into_iter()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let scrubber = Scrubber::new(config.redactions(), environment);

    let cli::Scope { pid, cgroup, command } = &options.scope;
    let launch = command
        .split_first()
        .map(|command| Launcher::new().map(|launcher| (launcher, command)))
        .transpose()?;
    let scope = match (&launch, cgroup) {
        (Some((launcher, _)), _) => launcher.scope(),
        (None, Some(path)) => Scope::cgroup(path)?,
        (None, None) => Scope::pids(pid)?,
    };
    let (probes, reader) = Probes::attach(scope, &config.capture())?;
    let store = location.as_owner(|| Store::create(&location.directory))?;
    if let Some(received) = signals.next() {
        return Ok(exit_code(ExitStatus::from_raw(received.signal as i32)));
    }

    let ring = reader.wakeups().context("cannot watch the ring")?;
    let mut pipeline = Pipeline::start(reader, (store, location.clone()), run, scrubber, &config)?;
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
    for feature in attached.features.iter().filter(|feature| !feature.available) {
        tell(&format!("{} is not available: {}", feature.name, feature.detail));
    }
    if child.is_none() {
        tell("recording; press Ctrl-C to stop");
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(watch(&mut pipeline, ring, &signals, &follower, child))?;
    let mut probes = follower.stop()?;
    probes.sweep_sockets();
    probes.report(&mut attached);
    drop((probes, launch));

    let number = pipeline.run;
    let stored = pipeline.finish(&attached).and_then(|run| summarise(number, &run, &location));
    match (stored, status.filter(|status| !status.success())) {
        (stored, None) => stored.map(|()| ExitCode::SUCCESS),
        (stored, Some(failure)) => {
            stored.unwrap_or_else(|error| tell(&format!("{error:#}")));
            Ok(exit_code(failure))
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

fn describe(scope: &cli::Scope, config: &Config) -> Result<Run> {
    let system = uname()?;
    let pids: Vec<String> = scope.pid.iter().map(u32::to_string).collect();
    Ok(Run {
        host: system.nodename().to_string_lossy().into_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        // Arguments are not stored: no pattern knows every way of passing a secret.
        scope: match (scope.command.first(), &scope.cgroup) {
            (Some(program), _) => format!("command {}", program.display()),
            (None, Some(path)) => format!("cgroup {}", path.display()),
            (None, None) => format!("pid {}", pids.join(",")),
        },
        content: config.content == Content::Full,
        started: Timestamp::now(),
        ended: None,
        status: Status::default(),
    })
}

fn summarise(number: u64, run: &Run, location: &Location) -> Result<()> {
    let (status, pathways) = (&run.status, location.open()?.pathway_ids(Some(number))?);
    tell(&format!(
        "run {number}: {} in {}, {}",
        count(status.steps, "step"),
        count(pathways.len(), "pathway"),
        count(status.connections, "connection"),
    ));
    for problem in super::status::problems(status) {
        tell(&safe_line(&problem));
    }
    let store = match location.directory.to_string_lossy() {
        _ if !location.is_named => String::new(),
        path if path.contains(|c: char| !c.is_alphanumeric() && !"/._-".contains(c)) => {
            format!(" --store '{}'", path.replace('\'', r"'\''"))
        }
        path => format!(" --store {path}"),
    };
    tell(&match pathways.as_slice() {
        [] if status.connections == 0 => "nothing in scope had a TCP connection".to_owned(),
        [] => format!(
            "no HTTP/1 call was seen; the connections are in: pathprobe tcp --run {number}{store}"
        ),
        [only] => format!("see it with: pathprobe show {only}{store}"),
        _ => format!("see them with: pathprobe list --run {number}{store}"),
    });
    Ok(())
}

/// The command's code, or 128 and its signal, as a shell gives it.
fn exit_code(status: ExitStatus) -> ExitCode {
    if status.signal() == Some(Signal::SIGINT as i32) {
        Signals::die_of_interrupt();
    }
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
