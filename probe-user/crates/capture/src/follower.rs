//! The thread that goes on attaching while a recording runs: to new interfaces, to the libraries
//! that a held command opens, and to those that turn up in the scope's memory maps.

use std::{
    io::{PipeReader, PipeWriter},
    os::fd::AsFd,
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pathprobe_model::Status;

use crate::{Error, Probes, error::During, gate::Gate};

const SCAN_INTERVAL: Duration = Duration::from_millis(200);
/// A large scope is scanned less often, so that scanning takes at most this share of a core.
const SCAN_SHARE: u32 = 100;

pub struct Follower {
    /// Closing this stops the thread.
    running: PipeWriter,
    thread: JoinHandle<Probes>,
    latest: Arc<Mutex<Latest>>,
}

#[derive(Default)]
struct Latest {
    status: Status,
    scope_ended: bool,
}

impl Follower {
    pub fn start(probes: Probes) -> Result<Follower, Error> {
        Follower::with_gate(probes, None)
    }

    /// The thread is the gate's only lasting owner. If it ends for any reason, nothing stays held.
    pub(crate) fn with_gate(probes: Probes, gate: Option<Arc<Gate>>) -> Result<Follower, Error> {
        let (stop, running) = std::io::pipe().during("create a pipe")?;
        let latest = Arc::new(Mutex::new(Latest::default()));
        publish(&probes, &latest);
        let shared = Arc::clone(&latest);
        let thread = thread::Builder::new()
            .name("attach".to_owned())
            .spawn(move || follow(probes, gate.as_deref(), &stop, &shared))
            .during("start a thread")?;
        Ok(Follower { running, thread, latest })
    }

    /// Writes what is attached, and what is not, into `status`.
    pub fn report(&self, status: &mut Status) {
        status.set_attachments(&self.latest.lock().unwrap_or_else(PoisonError::into_inner).status);
    }

    /// Whether the scope is a set of pids, and all those processes have ended.
    pub fn scope_ended(&self) -> bool {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).scope_ended
    }

    pub fn stop(self) -> Result<Probes, Error> {
        drop(self.running);
        self.thread.join().map_err(|_| Error::System {
            action: "keep the probes attached".to_owned(),
            cause: "the attaching thread failed".to_owned(),
        })
    }
}

fn follow(
    mut probes: Probes,
    gate: Option<&Gate>,
    stop: &PipeReader,
    latest: &Mutex<Latest>,
) -> Probes {
    let mut next_scan = Instant::now() + SCAN_INTERVAL;
    loop {
        let changes = probes.interfaces.as_ref().map(|interfaces| interfaces.changes());
        let sources = [Some(stop.as_fd()), changes, gate.map(Gate::as_fd)];
        // An absent source is stood in for by `stop`, which is looked at first.
        let mut sources =
            sources.map(|fd| PollFd::new(fd.unwrap_or(stop.as_fd()), PollFlags::POLLIN));
        let wait = next_scan.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        let _ = poll(&mut sources, PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX));
        let [stopped, interfaces_changed, opened] =
            sources.map(|source| source.any() == Some(true));
        if stopped {
            return probes;
        }
        if interfaces_changed {
            probes.follow_interfaces();
        }
        if let Some(gate) = gate.filter(|_| opened) {
            gate.admit(|file| {
                if let Some(libraries) = &mut probes.libraries {
                    libraries.consider(&mut probes.ebpf, file);
                }
            });
        }
        let started = Instant::now();
        if started >= next_scan {
            probes.scan_libraries();
            publish(&probes, latest);
            let pause = (started.elapsed() * SCAN_SHARE).clamp(SCAN_INTERVAL, SCAN_INTERVAL * 10);
            next_scan = Instant::now() + pause;
        }
    }
}

fn publish(probes: &Probes, latest: &Mutex<Latest>) {
    let scope_ended = probes.is_pid_scope() && probes.processes().is_empty();
    let mut latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
    probes.report(&mut latest.status);
    latest.scope_ended = scope_ended;
}
