//! What goes on around the scope: the kernel's log, the journal, log files, and cgroups' counters.

mod file;
mod journal;
mod kernel;
mod meter;

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    process::Child,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, SyncSender, TrySendError},
    },
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pathprobe_model::{BootTime, FeatureStatus, LogLine};

pub use self::{kernel::open as open_kernel_log, meter::Meter};

const QUEUE: usize = 8192;
/// The rest of a longer line is left out.
const MAX_LINE: usize = 64 << 10;
/// Of each file, and of the journal and the kernel's log.
const LINES_PER_SECOND: u32 = 5000;

pub struct LogSources {
    /// From [`open_kernel_log`], which takes privileges.
    pub kernel: Option<io::Result<File>>,
    pub journal: bool,
    pub files: Vec<PathBuf>,
}

/// Lines from now on, whoever they are about. Each source is read by a thread of its own, which
/// ends when this is dropped.
pub struct Logs {
    lines: Receiver<LogLine>,
    dropped: Arc<AtomicU64>,
    journal: Option<Child>,
    _running: PipeWriter,
    pub features: Vec<FeatureStatus>,
}

/// One source's way to [`Logs`].
#[derive(Clone)]
struct Outlet {
    lines: SyncSender<LogLine>,
    dropped: Arc<AtomicU64>,
    /// When the current second began, and its lines so far.
    second: (BootTime, u32),
    stop: Arc<PipeReader>,
}

impl Logs {
    pub fn follow(sources: LogSources) -> io::Result<Logs> {
        let ((sender, lines), dropped) = (mpsc::sync_channel(QUEUE), Arc::default());
        let (stop, _running) = io::pipe()?;
        let (second, stop) = (Default::default(), Arc::new(stop));
        let outlet = Outlet { lines: sender, dropped: Arc::clone(&dropped), second, stop };
        let mut logs = Logs { lines, dropped, journal: None, _running, features: Vec::new() };
        if let Some(log) = sources.kernel {
            let started = log.and_then(|log| kernel::follow(log, outlet.clone()));
            logs.note("kernel_log", started, "OOM kills and hardware faults are not seen");
        }
        if sources.journal && journal::is_running() {
            let started = journal::follow(outlet.clone()).map(|child| logs.journal = Some(child));
            logs.note("journal", started, "its lines are not joined to pathways");
        }
        for path in &sources.files {
            let name = format!("log file {}", path.display());
            logs.note(
                &name,
                file::follow(path.clone(), outlet.clone()),
                "its lines are not joined to pathways",
            );
        }
        Ok(logs)
    }

    pub fn take(&self) -> impl Iterator<Item = LogLine> {
        self.lines.try_iter().take(QUEUE)
    }

    /// Lines that came too fast.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    fn note(&mut self, name: &str, started: io::Result<()>, cost: &str) {
        let detail = started
            .as_ref()
            .map_or_else(|error| format!("{error}; {cost}"), |()| "followed".to_owned());
        self.features.push(FeatureStatus {
            name: name.to_owned(),
            available: started.is_ok(),
            detail,
        });
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        if let Some(child) = &mut self.journal {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Outlet {
    /// False once nobody is listening.
    fn send(&mut self, line: LogLine) -> bool {
        let now = crate::boot_time();
        if now - self.second.0 >= Duration::from_secs(1) {
            self.second = (now, 0);
        }
        self.second.1 += 1;
        let sent = if self.second.1 > LINES_PER_SECOND {
            Err(TrySendError::Full(line))
        } else {
            self.lines.try_send(line)
        };
        if let Err(TrySendError::Full(_)) = sent {
            self.lose();
        }
        !matches!(sent, Err(TrySendError::Disconnected(_)))
    }

    /// Waits for `source`, or for `timeout`. False once nobody is listening.
    fn wait(&self, source: Option<BorrowedFd>, timeout: impl Into<PollTimeout>) -> bool {
        let stop = self.stop.as_fd();
        let mut sources =
            [stop, source.unwrap_or(stop)].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut sources, timeout);
        sources[0].any() != Some(true)
    }

    fn lose(&self) {
        self.dropped.fetch_add(1, Ordering::Relaxed);
    }
}

/// A line that has just been written.
fn line(source: &str, text: &[u8]) -> LogLine {
    let text = String::from_utf8_lossy(&text[..text.len().min(MAX_LINE)]);
    let text = Some(text.trim_start_matches('\u{feff}').trim_end().to_owned());
    LogLine {
        time: crate::boot_time(),
        source: source.to_owned(),
        pid: None,
        priority: None,
        fault: None,
        text,
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name("log".to_owned()).spawn(work).map(drop)
}
