//! The signals that `record` and `run` take over, read from a descriptor.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::{
    signal::{SigHandler, SigSet, SigmaskHow, Signal, signal},
    signalfd::{SfdFlags, SignalFd},
};

const TAKEN: [Signal; 7] = [
    Signal::SIGCHLD,
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

pub struct Signals {
    source: SignalFd,
    /// The mask that this process was started with.
    pub original_mask: SigSet,
}

pub struct Received {
    pub signal: Signal,
    /// A terminal signals its whole foreground group, so a command in that group has it already.
    pub from_terminal: bool,
}

impl Signals {
    /// Must come before any thread is started, so that all of them inherit the mask.
    pub fn take() -> nix::Result<Signals> {
        let mut taken = SigSet::from_iter(TAKEN);
        // SAFETY: no handler is installed, only the default or what was there.
        unsafe {
            // While it is ignored, the command's status would be thrown away.
            signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
            // Under nohup it stays ignored.
            if matches!(signal(Signal::SIGHUP, SigHandler::SigIgn)?, SigHandler::SigIgn) {
                taken.remove(Signal::SIGHUP);
            } else {
                signal(Signal::SIGHUP, SigHandler::SigDfl)?;
            }
        }
        let original_mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let source = SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Signals { source, original_mask })
    }

    /// The same, but SIGHUP is taken under nohup too: it means "reload".
    pub fn take_for_service() -> nix::Result<Signals> {
        // SAFETY: no handler is installed.
        unsafe { signal(Signal::SIGHUP, SigHandler::SigDfl) }?;
        Signals::take()
    }

    /// The next pending signal, other than a child's change of state.
    pub fn next(&self) -> Option<Received> {
        loop {
            let info = self.source.read_signal().ok()??;
            let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
            // A hang-up may go to the session's leader alone.
            let is_key = matches!(signal, Signal::SIGINT | Signal::SIGQUIT);
            if signal != Signal::SIGCHLD {
                return Some(Received {
                    signal,
                    from_terminal: is_key && info.ssi_code == libc::SI_KERNEL,
                });
            }
        }
    }

    /// Dies of SIGINT, which is how a shell knows to stop the script that ran us.
    pub fn die_of_interrupt() {
        let _ = SigSet::from(Signal::SIGINT).thread_unblock();
        let _ = nix::sys::signal::raise(Signal::SIGINT);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}
