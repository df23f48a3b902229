//! A child process to talk to, line by line, with a deadline on every wait.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        mpsc::{self, Receiver},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{SigHandler, Signal, kill, signal},
    unistd::Pid,
};
use serde_json::Value;

/// A guest under software emulation gets longer.
static DEADLINE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(if std::env::var_os(crate::GUEST_VARIABLE).is_some() { 600 } else { 60 })
});

/// Killed when dropped.
pub struct Program {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    /// The lines of each that have been taken so far.
    taken: [String; 2],
    /// How long it may take to end.
    allowed: Duration,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Polls until `condition` gives a value.
pub fn wait_until<T>(what: &str, condition: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_up_to(*DEADLINE, what, condition)
}

fn wait_up_to<T>(
    limit: Duration,
    what: &str,
    mut condition: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = condition()? {
            return Ok(value);
        }
        ensure!(start.elapsed() < limit, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

impl Program {
    pub fn start(mut command: Command) -> Result<Program> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A shell's background job ignores these, and so would all that it starts.
        let restore = || {
            for key in [Signal::SIGINT, Signal::SIGQUIT] {
                // SAFETY: no handler is installed.
                unsafe { signal(key, SigHandler::SigDfl) }?;
            }
            Ok(())
        };
        // SAFETY: `restore` only makes system calls.
        unsafe { command.pre_exec(restore) };
        let mut child =
            command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let (stdout, stderr) = (lines(child.stdout.take()), lines(child.stderr.take()));
        Ok(Program { child, stdout, stderr, taken: Default::default(), allowed: *DEADLINE })
    }

    pub fn allow(&mut self, time: Duration) {
        self.allowed = time;
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid() as i32), signal)?)
    }

    /// Sends an empty line.
    pub fn nudge(&mut self) -> Result<()> {
        self.send("")
    }

    pub fn send(&mut self, line: &str) -> Result<()> {
        let mut input = self.child.stdin.as_ref().context("its input is closed")?;
        Ok(input.write_all(format!("{line}\n").as_bytes())?)
    }

    /// The next line of standard output.
    pub fn line(&mut self) -> Result<String> {
        let Ok(line) = self.stdout.recv_timeout(*DEADLINE) else {
            self.taken[1].extend(std::iter::from_fn(|| {
                self.stderr.recv_timeout(Duration::from_secs(1)).ok()
            }));
            bail!("the program printed no further line: {:?}", self.taken);
        };
        self.taken[0] += &line;
        Ok(line.trim_end().to_owned())
    }

    /// Reads on until a workload says that it is waiting for a nudge.
    pub fn until_waiting(&mut self) -> Result<()> {
        while !self.line()?.contains("\"waiting\"") {}
        Ok(())
    }

    pub fn until_logged(&mut self, text: &str) -> Result<()> {
        self.until_logged_after(0, text)
    }

    /// The same, passing over what has been waited for before.
    pub fn until_logged_anew(&mut self, text: &str) -> Result<()> {
        self.until_logged_after(self.taken[1].len(), text)
    }

    pub fn until_ended(&mut self) -> Result<ExitStatus> {
        wait_up_to(self.allowed, "the program ends", || Ok(self.child.try_wait()?))
    }

    fn until_logged_after(&mut self, start: usize, text: &str) -> Result<()> {
        while !self.taken[1][start..].contains(text) {
            let line = self.stderr.recv_timeout(*DEADLINE);
            self.taken[1] +=
                &line.with_context(|| format!("{text:?} was not logged: {:?}", self.taken))?;
        }
        Ok(())
    }

    /// Closes its input, and waits for it and for all that shares its output.
    pub fn finish(mut self) -> Result<Finished> {
        drop(self.child.stdin.take());
        let status = self.until_ended()?;
        let [mut stdout, mut stderr] = std::mem::take(&mut self.taken);
        stdout.extend(std::iter::from_fn(|| self.stdout.recv_timeout(*DEADLINE).ok()));
        stderr.extend(std::iter::from_fn(|| self.stderr.recv_timeout(*DEADLINE).ok()));
        Ok(Finished { status, stdout, stderr })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    pub fn succeeded(self) -> Result<Finished> {
        ensure!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        Ok(self)
    }

    pub fn json(self) -> Result<Value> {
        Ok(serde_json::from_str(&self.succeeded()?.stdout)?)
    }

    /// The lines of standard output that are JSON objects.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .filter(Value::is_object)
            .collect()
    }
}

fn lines(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let lines = pipe
            .into_iter()
            .flat_map(|pipe| BufReader::new(pipe).split(b'\n').map_while(Result::ok));
        lines
            .map(|line| String::from_utf8_lossy(&line).into_owned() + "\n")
            .try_for_each(|line| sender.send(line))
    });
    receiver
}
