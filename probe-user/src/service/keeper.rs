//! The privileged process. It keeps the probes attached, within their budget, and answers signals,
//! the control socket and systemd.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            net::{UnixListener, UnixStream},
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::PathBuf,
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{Signal, kill},
    unistd::{Pid, SysconfVar, sysconf},
};
use pathprobe_capture::{
    CostMeter, Follower, Invoker, Launcher, Probes, Scope, open_kernel_log, preflight,
};
use pathprobe_export::text::safe_line;
use pathprobe_model::{OutageKind, Status};
use sd_notify::NotifyState;

use super::{
    Source,
    account::Account,
    budget::{Allowance, Budget},
    channel::{Channel, Order},
    control::{self, Request},
    trim_memory,
};
use crate::{
    cli::{self, WrongCall},
    commands::scope,
    config::Config,
    location::Location,
    signals::Signals,
};

const TICK: Duration = Duration::from_secs(2);
/// How long after probes could not be attached again they are tried once more.
const RETRY: Duration = Duration::from_secs(10);

struct Keeper {
    flags: cli::Run,
    path: Option<PathBuf>,
    source: Source,
    config: Config,
    scope: Scope,
    worker: Worker,
    attached: Option<Attached>,
    is_paused: bool,
    budget: Budget,
    next_attempt: Instant,
}

struct Attached {
    follower: Follower,
    meter: CostMeter,
    /// What the worker was last told.
    reported: Status,
}

struct Worker {
    process: Child,
    channel: Channel,
}

pub fn run(
    flags: cli::Run,
    path: Option<PathBuf>,
    store: Option<PathBuf>,
    invoker: Option<Invoker>,
    verbose: bool,
) -> Result<ExitCode> {
    let (source, config) = Source::read(path.as_deref(), Some(&flags))?;
    check_scope(&flags.scope, &config)?;
    preflight::privileges()?;
    let signals = Signals::take_for_service().context("cannot take over signals")?;
    let location = Location::of_service(store.or(config.store.clone()), invoker.as_ref())?;
    let command = flags.scope.command.clone();
    let launcher = (!command.is_empty()).then(Launcher::new).transpose()?;
    let scope =
        launcher.as_ref().map_or_else(|| scope::running(&flags.scope), |it| Ok(it.scope()))?;

    let (account, mut worker) =
        (Account::choose(&config.service, &location)?, Worker::start(verbose)?);
    let (is_paused, mut descriptors) =
        worker.ask(&Order::Begin { directory: location.directory, account }, &[])?;
    let control =
        UnixListener::from(descriptors.pop().context("the worker gave no control socket")?);
    worker.tell(&Order::Configure(source.clone()))?;
    let (budget, next_attempt) = (Budget::new(Instant::now()), Instant::now());
    let mut keeper = Keeper {
        flags,
        path,
        source,
        config,
        scope,
        worker,
        attached: None,
        is_paused,
        budget,
        next_attempt,
    };
    if is_paused { keeper.pause() } else { keeper.attach() }?;
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let launch = |(launcher, command): (&Launcher, _)| {
        launcher.launch_freely(command, invoker, signals.original_mask)
    };
    let child = launcher.as_ref().zip(command.split_first()).map(launch).transpose();
    let ended = child.map_err(Into::into).and_then(|child| keeper.watch(&signals, &control, child));
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    let stopped = keeper.detach(OutageKind::Stopped, "the service was stopped");
    let status = ended?;
    stopped.inspect(|()| tracing::info!("stopped"))?;
    Ok(status.map_or(ExitCode::SUCCESS, scope::exit_code))
}

/// The host is recorded only when it is asked for by name.
fn check_scope(flags: &cli::Scope, config: &Config) -> Result<()> {
    if !flags.is_given() && !config.rules().include.names_processes() {
        return Err(WrongCall::error(
            "name a scope, such as --unit NAME or --host, or list processes under [scope.include] in the config",
        ));
    }
    Ok(())
}

impl Keeper {
    /// Runs until it is told to stop or the scope has ended. Returns the command's status, if any.
    fn watch(
        &mut self,
        signals: &Signals,
        control: &UnixListener,
        mut child: Option<Child>,
    ) -> Result<Option<ExitStatus>> {
        let (mut next_tick, has_watchdog) =
            (Instant::now() + TICK, sd_notify::watchdog_enabled().is_some());
        loop {
            let mut sources =
                [signals.as_fd(), control.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let pause =
                next_tick.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            let _ = poll(&mut sources, PollTimeout::try_from(pause).unwrap_or(PollTimeout::MAX));
            let [is_signalled, is_asked] = sources.map(|source| source.any() == Some(true));
            while is_signalled && let Some(received) = signals.next() {
                match (received.signal, &child) {
                    (Signal::SIGHUP, _) => self.reload()?,
                    (Signal::SIGUSR1 | Signal::SIGUSR2, _) => {}
                    (_, None) => return Ok(None),
                    (_, Some(_)) if received.from_terminal => {}
                    // The child has not been waited for, so the pid is still its own.
                    (signal, Some(child)) => _ = kill(Pid::from_raw(child.id() as i32), signal),
                }
            }
            if is_signalled {
                self.worker.check()?;
                if let Some(status) = child.as_mut().map(Child::try_wait).transpose()?.flatten() {
                    return Ok(Some(status));
                }
            }
            if is_asked {
                control::serve(control, |request| match request {
                    Request::Pause if !self.is_paused => self.pause(),
                    Request::Resume if self.attached.is_none() => self.resume(),
                    _ => Ok(()),
                });
            }
            if Instant::now() >= next_tick {
                self.tick()?;
                next_tick = Instant::now() + TICK;
                if has_watchdog {
                    let _ = sd_notify::notify(&[NotifyState::Watchdog]);
                }
                if self.attached.as_ref().is_some_and(|it| it.follower.scope_ended()) {
                    return Ok(None);
                }
            }
        }
    }

    /// The worker's answer is also what shows the watchdog that it is alive.
    fn tick(&mut self) -> Result<()> {
        let (mut attachments, mut costs, now) = (None, Vec::new(), Instant::now());
        if let Some(Attached { follower, meter, reported }) = &mut self.attached {
            let mut latest = Status::default();
            follower.report(&mut latest);
            if latest != *reported {
                trim_memory();
                reported.clone_from(attachments.insert(latest));
            }
            costs = meter.take();
        }
        let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as f64;
        let allowance = Allowance {
            share: self.config.budgets.overhead.0,
            cpus,
            rest: self.config.budgets.rest.0,
            detachable: self.config.rules().detachable(),
        };
        let has_changed = self.attached.is_some() && self.budget.note(&costs, now, allowance);
        self.worker.tell(&Order::Tick { attachments, costs })?;
        if has_changed {
            self.detach(
                OutageKind::Reattached,
                "the overhead budget changed which probes are attached",
            )?;
        }
        if self.attached.is_none() && !self.is_paused && now >= self.next_attempt {
            self.attach_or_wait()?;
        }
        Ok(())
    }

    fn attach(&mut self) -> Result<()> {
        let options = pathprobe_capture::Options {
            service_pid: Some(self.worker.process.id()),
            detached: self.budget.detached.clone(),
            ..self.config.capture()
        };
        let (mut probes, tap) = Probes::attach(self.scope.clone(), &options)?;
        let flags = &self.flags.scope;
        if (flags.host || !flags.command.is_empty()) && !options.rules.include.names_processes() {
            probes.attach_ahead();
        }
        let (meter, follower, mut reported) =
            (probes.cost_meter()?, Follower::start(probes)?, Status::default());
        follower.report(&mut reported);

        let mut descriptors = tap.descriptors;
        let opened = self.config.reads_kernel_log().then(open_kernel_log);
        let kernel_log = opened.map(|log| {
            log.map(|log| descriptors.insert(0, log.into())).map_err(|it| it.to_string())
        });
        let (scope, over_budget) =
            (scope::describe(flags), self.budget.reason().map(str::to_owned));
        let state = over_budget.clone().unwrap_or_else(|| format!("recording: {scope}"));
        let order = Order::Record {
            scope,
            terms: tap.terms,
            kernel_log,
            attachments: reported.clone(),
            over_budget,
        };
        if let Err(error) = self.worker.ask(&order, &descriptors) {
            return follower.stop().map_err(Into::into).and(Err(error));
        }
        self.attached = Some(Attached { follower, meter, reported });
        self.budget.begin_window(Instant::now());
        let _ = sd_notify::notify(&[NotifyState::Status(&safe_line(&state))]);
        trim_memory();
        Ok(())
    }

    /// What fails here, such as a unit that is down, may work later.
    fn attach_or_wait(&mut self) -> Result<()> {
        let Err(error) = self.attach() else { return Ok(()) };
        self.next_attempt = Instant::now() + RETRY;
        self.detach(
            OutageKind::Reattached,
            &format!("the probes cannot be attached, and are tried again: {error:#}"),
        )?;
        tracing::error!("{}", safe_line(&format!("cannot attach the probes: {error:#}")));
        Ok(())
    }

    fn detach(&mut self, kind: OutageKind, detail: &str) -> Result<()> {
        let at = Timestamp::now();
        if let Some(Attached { follower, mut meter, .. }) = self.attached.take() {
            follower.stop()?.sweep_sockets();
            self.worker.tell(&Order::Tick { attachments: None, costs: meter.take() })?;
        }
        let _ = sd_notify::notify(&[NotifyState::Status(&safe_line(detail))]);
        self.worker.tell(&Order::Stop { kind, detail: detail.to_owned(), at })
    }

    fn pause(&mut self) -> Result<()> {
        (self.is_paused, self.budget) = (true, Budget::new(Instant::now()));
        tracing::info!("paused, until `pathprobe resume`");
        self.detach(OutageKind::Paused, "it was paused with `pathprobe pause`")
    }

    fn resume(&mut self) -> Result<()> {
        self.attach().inspect(|()| self.is_paused = false)
    }

    fn reload(&mut self) -> Result<()> {
        let now = NotifyState::monotonic_usec_now();
        let _ = now.and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now]));
        let read = Source::read(self.path.as_deref(), Some(&self.flags));
        match read.and_then(|(source, config)| self.adopt(source, config)) {
            Ok(()) => tracing::info!("the config is reloaded"),
            Err(error) => {
                let lines = format!("the old config stays in force: {error:#}");
                lines.lines().for_each(|line| tracing::error!("{}", safe_line(line)));
                self.worker.tell(&Order::Configure(self.source.clone()))?;
                self.worker.tell(&Order::RefusedReload)?;
                if self.attached.is_none() && !self.is_paused {
                    self.attach_or_wait()?;
                }
            }
        }
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        Ok(())
    }

    fn adopt(&mut self, source: Source, config: Config) -> Result<()> {
        check_scope(&self.flags.scope, &config)?;
        let is_same_place =
            (&config.service, &config.store) == (&self.config.service, &self.config.store);
        ensure!(is_same_place, "a change to `store` or `[service]` needs a restart");
        self.worker.tell(&Order::Configure(source.clone()))?;
        let old = std::mem::replace(&mut self.config, config);
        if !self.is_paused && !self.config.records_like(&old) {
            let attached =
                self.detach(OutageKind::Reattached, "the config changed what is recorded");
            attached.and_then(|()| self.attach()).inspect_err(|_| self.config = old)?;
        }
        self.source = source;
        Ok(())
    }
}

impl Worker {
    fn start(verbose: bool) -> Result<Worker> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("pathprobe").arg("worker").args(verbose.then_some("--verbose"));
        // Each of the allocator's arenas keeps the most that its threads ever held.
        command
            .env("MALLOC_ARENA_MAX", "2")
            .env_remove("NOTIFY_SOCKET")
            .env_remove("PATHPROBE_CONFIG");
        let process = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn();
        Ok(Worker { process: process.context("cannot start the worker")?, channel: Channel(ours) })
    }

    fn ask(&mut self, order: &Order, descriptors: &[OwnedFd]) -> Result<(bool, Vec<OwnedFd>)> {
        let answered = self.channel.send(order, descriptors).and_then(|()| self.channel.answer());
        let (answer, descriptors) = answered.map_err(|error| self.loss(&error))?;
        Ok((answer.map_err(anyhow::Error::msg)?, descriptors))
    }

    fn tell(&mut self, order: &Order) -> Result<()> {
        self.ask(order, &[]).map(drop)
    }

    fn check(&mut self) -> Result<()> {
        self.process
            .try_wait()?
            .map_or(Ok(()), |_| Err(self.loss(&io::ErrorKind::BrokenPipe.into())))
    }

    /// With its channel closed, a worker that is still there ends by itself.
    fn loss(&mut self, error: &io::Error) -> anyhow::Error {
        let _ = self.channel.0.shutdown(std::net::Shutdown::Both);
        match self.process.wait() {
            Ok(status) if status.signal() == Some(Signal::SIGKILL as i32) => {
                anyhow!(
                    "the worker was killed; if for want of memory, lower budgets.memory or raise the limit"
                )
            }
            Ok(status) if !status.success() => anyhow!("the worker ended: {status}"),
            _ => anyhow!("the worker cannot be reached: {error}"),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.loss(&io::ErrorKind::BrokenPipe.into());
    }
}
