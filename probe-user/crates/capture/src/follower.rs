//! Goes on attaching while a recording runs. One thread answers new interfaces, new cgroups and held files.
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

use crate::{Error, Probes, boot_time, error::During, gate::Gate, inquiry, tls::Scanner};

const SCAN_INTERVAL: Duration = Duration::from_millis(200);
/// A large scope is scanned less often, so that scanning takes about one part in this many of a core.
const SCAN_SHARE: u32 = 100;
/// The service is told of new programs, so its scans only find what they load later, and what is no
/// longer in use.
const SERVICE_SCAN_INTERVAL: Duration = Duration::from_secs(10);
const SERVICE_SCAN_SHARE: u32 = 5000;
const SERVICE_TICK: Duration = Duration::from_secs(1);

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
        let cgroups = probes.filter.changes().map(|changes| changes.try_clone_to_owned());
        let cgroups = cgroups.transpose().during("watch for new cgroups")?;
        let inquiries = probes.inquiries.try_clone().during("listen to the reader")?;
        let shared =
            Arc::new(Shared { probes: Mutex::new(probes), latest: Mutex::default(), stop });
        shared.publish();
        let (first, second) = (Arc::clone(&shared), Arc::clone(&shared));
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let answer = move || {
            first.answer(
                [&changes, &cgroups].map(|fd| fd.as_ref().map(AsFd::as_fd)),
                gate.as_deref(),
            )
        };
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
    fn answer(&self, [interfaces, cgroups]: [Option<BorrowedFd>; 2], gate: Option<&Gate>) {
        while let Some([has_interfaces, has_cgroups, opened]) =
            self.wait([interfaces, cgroups, gate.map(Gate::as_fd)], PollTimeout::NONE)
        {
            if has_interfaces {
                lock(&self.probes).follow_interfaces();
            }
            if has_cgroups {
                lock(&self.probes).follow_rules();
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
        let is_service = lock(&self.probes).service_pid.is_some();
        let (tick, interval, share) = match is_service {
            true => (SERVICE_TICK, SERVICE_SCAN_INTERVAL, SERVICE_SCAN_SHARE),
            false => (SCAN_INTERVAL, SCAN_INTERVAL, SCAN_SHARE),
        };
        let mut scanner = Scanner::default();
        let (mut next_tick, mut next_scan) = (Instant::now() + tick, Instant::now() + interval);
        loop {
            let pause =
                next_tick.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            let pause = PollTimeout::try_from(pause).unwrap_or(PollTimeout::MAX);
            let Some([is_asked]) = self.wait([Some(inquiries.as_fd())], pause) else { return };
            if is_asked {
                self.inquire(inquiries, &mut scanner);
            }
            let started = Instant::now();
            if started < next_tick {
                continue;
            }
            lock(&self.probes).follow_cgroup();
            if started >= next_scan {
                self.scan_all(&mut scanner, is_service);
                next_scan = started + (started.elapsed() * share).clamp(interval, interval * 10);
            }
            self.publish();
            next_tick = started + tick;
        }
    }

    fn scan_all(&self, scanner: &mut Scanner, is_service: bool) {
        let (began, processes) = (boot_time(), lock(&self.probes).processes());
        // A static program on a network file system is never held.
        processes.iter().for_each(|&pid| lock(&self.probes).consider_process(pid));
        if is_service {
            scanner.forget();
        }
        scanner.scan(&processes, |file| lock(&self.probes).consider(file).is_some());
        if is_service {
            lock(&self.probes).release_libraries(began);
        }
    }

    fn inquire(&self, inquiries: &UnixDatagram, scanner: &mut Scanner) {
        let mut question = [0; 5];
        if inquiries.recv(&mut question).is_err() {
            return;
        }
        let ([kind, pid @ ..], mut latest) = (question, None);
        let probe = |file: &_| {
            let since = lock(&self.probes).consider(file);
            latest = latest.max(since);
            since.is_some()
        };
        if kind == inquiry::STARTED {
            lock(&self.probes).adopt(&[u32::from_ne_bytes(pid)]);
            return scanner.glance(u32::from_ne_bytes(pid), probe);
        }
        let reason = scanner.examine(u32::from_ne_bytes(pid), probe).unwrap_or_default();
        let latest = latest.unwrap_or_default().0.to_ne_bytes();
        let _ = inquiries.send(&[&pid[..], &latest, reason.as_bytes()].concat());
    }

    /// Which of `sources` are readable, or `None` once it is time to stop.
    fn wait<const N: usize>(
        &self,
        sources: [Option<BorrowedFd>; N],
        timeout: PollTimeout,
    ) -> Option<[bool; N]> {
        // An absent source is stood in for by `stop`.
        let watch = |fd: Option<_>| PollFd::new(fd.unwrap_or(self.stop.as_fd()), PollFlags::POLLIN);
        let mut sources: Vec<PollFd> = sources.into_iter().chain([None]).map(watch).collect();
        let _ = poll(&mut sources, timeout);
        let is_ready = |index: usize| sources[index].any() == Some(true);
        (!is_ready(N)).then(|| std::array::from_fn(is_ready))
    }

    fn publish(&self) {
        let mut probes = lock(&self.probes);
        probes.flush_log();
        let scope_ended = probes.is_pid_scope() && probes.enclosed().is_empty();
        let mut latest = lock(&self.latest);
        probes.report(&mut latest.status);
        latest.scope_ended = scope_ended;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
