//! Goes on attaching while a recording runs. One thread answers new interfaces and held files.
//! Another looks for libraries in the scope's memory maps: its own opens are held like any other,
//! so it cannot be the thread that releases them.

use std::{
    io::{PipeReader, PipeWriter},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixDatagram,
    },
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pathprobe_model::Status;

use crate::{Error, Probes, error::During, gate::Gate, tls::Scanner};

const SCAN_INTERVAL: Duration = Duration::from_millis(200);
/// A large scope is scanned less often, so that scanning takes about one part in this many of a core.
const SCAN_SHARE: u32 = 100;

pub struct Follower {
    /// Closing this stops the threads.
    running: PipeWriter,
    threads: [JoinHandle<()>; 2],
    shared: Arc<Shared>,
}

struct Shared {
    probes: Mutex<Probes>,
    /// Apart from `probes`, so that the ring's reader never waits for an attach.
    latest: Mutex<Latest>,
    stop: PipeReader,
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

    /// A thread is the gate's only lasting owner. If it ends for any reason, nothing stays held.
    pub(crate) fn with_gate(
        mut probes: Probes,
        gate: Option<Arc<Gate>>,
    ) -> Result<Follower, Error> {
        // With no way to hold a new process, its first messages would be missed.
        if gate.is_none() || !Gate::holds_every_process() {
            probes.attach_stdio();
        }
        let (stop, running) = std::io::pipe().during("create a pipe")?;
        let changes =
            probes.interfaces.as_ref().map(|interfaces| interfaces.changes().try_clone_to_owned());
        let changes = changes.transpose().during("watch for new interfaces")?;
        let inquiries = probes.inquiries.try_clone().during("listen to the reader")?;
        let shared =
            Arc::new(Shared { probes: Mutex::new(probes), latest: Mutex::default(), stop });
        shared.publish();
        let (first, second) = (Arc::clone(&shared), Arc::clone(&shared));
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let answer = move || first.answer(changes.as_ref().map(AsFd::as_fd), gate.as_deref());
        let threads = [
            named("attach").spawn(answer).during("start a thread")?,
            named("scan").spawn(move || second.scan(&inquiries)).during("start a thread")?,
        ];
        Ok(Follower { running, threads, shared })
    }

    /// Writes what is attached, and what is not, into `status`.
    pub fn report(&self, status: &mut Status) {
        status.set_attachments(&lock(&self.shared.latest).status);
    }

    /// Whether the scope is a set of pids, and all those processes have ended.
    pub fn scope_ended(&self) -> bool {
        lock(&self.shared.latest).scope_ended
    }

    pub fn stop(self) -> Result<Probes, Error> {
        drop(self.running);
        let ended_well = self.threads.map(|thread| thread.join().is_ok()) == [true; 2];
        let probes =
            Arc::into_inner(self.shared).and_then(|shared| shared.probes.into_inner().ok());
        probes.filter(|_| ended_well).ok_or(Error::System {
            action: "keep the probes attached".to_owned(),
            cause: "an attaching thread failed".to_owned(),
        })
    }
}

impl Shared {
    fn answer(&self, changes: Option<BorrowedFd>, gate: Option<&Gate>) {
        while let Some([changed, opened]) =
            self.wait([changes, gate.map(Gate::as_fd)], PollTimeout::NONE)
        {
            if changed {
                lock(&self.probes).follow_interfaces();
            }
            if let Some(gate) = gate.filter(|_| opened) {
                gate.admit(|file, pid| {
                    let mut probes = lock(&self.probes);
                    probes.consider_process(pid);
                    probes.consider(file);
                });
            }
        }
    }

    fn scan(&self, inquiries: &UnixDatagram) {
        let (mut scanner, mut due) = (Scanner::default(), Instant::now() + SCAN_INTERVAL);
        let probe = |file: &_| lock(&self.probes).consider(file);
        loop {
            let pause = due.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            let pause = PollTimeout::try_from(pause).unwrap_or(PollTimeout::MAX);
            if self.wait([Some(inquiries.as_fd()), None], pause).is_none() {
                return;
            }
            let mut pid = [0; 4];
            if inquiries.recv(&mut pid).is_ok()
                && let Some(reason) = scanner.examine(u32::from_ne_bytes(pid), probe)
            {
                let _ = inquiries.send(&[&pid, reason.as_bytes()].concat());
            }
            let started = Instant::now();
            if started >= due {
                lock(&self.probes).follow_cgroup();
                let processes = lock(&self.probes).processes();
                // A static program on a network file system is never held.
                processes.iter().for_each(|&pid| lock(&self.probes).consider_process(pid));
                scanner.scan(&processes, probe);
                self.publish();
                let pause =
                    (started.elapsed() * SCAN_SHARE).clamp(SCAN_INTERVAL, SCAN_INTERVAL * 10);
                due = Instant::now() + pause;
            }
        }
    }

    /// Which of `sources` are readable, or `None` once it is time to stop.
    fn wait(
        &self,
        [first, second]: [Option<BorrowedFd>; 2],
        timeout: PollTimeout,
    ) -> Option<[bool; 2]> {
        // An absent source is stood in for by `stop`.
        let watch = |fd: Option<_>| PollFd::new(fd.unwrap_or(self.stop.as_fd()), PollFlags::POLLIN);
        let mut sources = [None, first, second].map(watch);
        let _ = poll(&mut sources, timeout);
        let [stopped, first, second] = sources.map(|source| source.any() == Some(true));
        (!stopped).then_some([first, second])
    }

    fn publish(&self) {
        let probes = lock(&self.probes);
        let scope_ended = probes.is_pid_scope() && probes.processes().is_empty();
        let mut latest = lock(&self.latest);
        probes.report(&mut latest.status);
        latest.scope_ended = scope_ended;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
