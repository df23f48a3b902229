//! The processes in scope, by pid, and the commands that they run.
//!
//! A command is a program that a process starts, itself or through shells. What that program goes
//! on to start, as `make` does, is part of it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use pathprobe_model::{
    BootTime, Clues, Command, Exec, Id, Incomplete, Kind, Observed, Outcome, Process, Span, Step,
};
use rustc_hash::FxHashMap;

use crate::serving::Serving;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ash", "ksh", "fish"];
const INTERPRETERS: [&str; 9] =
    ["python", "pypy", "node", "nodejs", "bun", "deno", "ruby", "perl", "java"];
const SCRIPT_ENDINGS: [&str; 8] = [".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jar"];
/// What Python's own library runs to learn about its host, as model SDKs have it do on each start.
const HOST_QUESTIONS: [[&str; 2]; 4] =
    [["uname", "-p"], ["uname", "-rs"], ["lsb_release", "-a"], ["/sbin/ldconfig", "-p"]];
/// Only lost exits can fill the table.
const MAX_PROCESSES: usize = 1 << 18;

#[derive(Default)]
pub struct Processes(FxHashMap<u32, Entry>);

/// One program in one process. Sockets and streams keep it after the process has gone.
#[derive(Default)]
pub struct Running {
    pub process: Process,
    /// Whether its commands are steps: it is an interpreter, or has made calls as agents do.
    pub may_be_agent: Cell<bool>,
    /// Whether any of its TLS plaintext has been seen.
    pub has_readable_tls: Cell<bool>,
    /// Whether it has made calls on a TLS connection that is bound to no socket.
    pub has_unbound_calls: Cell<bool>,
    /// Why some of its TLS cannot be read, if it is known to have such a library.
    pub foreign_tls: RefCell<Option<String>>,
    pub serving: RefCell<Serving>,
}

struct Entry {
    running: Rc<Running>,
    /// Whose commands the programs that it starts are, if not its own.
    starts_for: Option<Starter>,
    /// Whose command its own next program is. `None` once it has run one.
    forked_by: Option<Starter>,
    command: Option<Started>,
}

#[derive(Clone)]
struct Starter {
    process: Rc<Running>,
    /// The step of the shell that it came through.
    shell: Option<Id>,
}

/// A command that has not ended.
pub struct Started {
    id: Id,
    starter: Starter,
    time: BootTime,
    command: Command,
}

impl Processes {
    pub fn get(&self, pid: u32) -> Option<Rc<Running>> {
        self.0.get(&pid).map(|entry| entry.running.clone())
    }

    pub fn exec(
        &mut self,
        Exec { pid, time, started, exe, arguments, is_truncated, origin }: Exec,
    ) {
        let (forked_by, command) =
            self.0.remove(&pid).map_or((None, None), |old| (old.forked_by, old.command));
        let is_shell = SHELLS.contains(&file_name(&exe));
        // A shell that reads its commands from its input serves one sequence after another.
        let has_script = arguments.iter().skip(1).any(|argument| !argument.starts_with('-'));
        let process = Process { pid, started, service: service(&exe, &arguments), exe, origin };
        // A program that only runs another in its place is still the command.
        let command = command.or(forked_by.zip(time).map(|(starter, time)| Started {
            id: Id(crate::digest(&[pid.into(), time.0])),
            starter,
            time,
            command: Command {
                pid,
                exe: process.exe.clone(),
                arguments: Some(arguments),
                arguments_truncated: is_truncated,
                ..Command::default()
            },
        }));
        let starts_for = command.as_ref().filter(|_| is_shell).map(|shell| Starter {
            process: shell.starter.process.clone(),
            shell: has_script.then_some(shell.id),
        });
        let may_be_agent = is_interpreter(&process.exe).into();
        let running = Rc::new(Running { process, may_be_agent, ..Running::default() });
        self.insert(Entry { running, starts_for, forked_by: None, command });
    }

    pub fn fork(&mut self, pid: u32, parent: u32, started: BootTime) {
        self.0.remove(&pid);
        let Some(parent) = self.0.get(&parent) else { return };
        let process = Process { pid, started: Some(started), ..parent.running.process.clone() };
        let may_be_agent = parent.running.may_be_agent.clone();
        let own = || Starter { process: parent.running.clone(), shell: None };
        self.insert(Entry {
            running: Rc::new(Running { process, may_be_agent, ..Running::default() }),
            starts_for: parent.starts_for.clone(),
            forked_by: Some(parent.starts_for.clone().unwrap_or_else(own)),
            command: None,
        });
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Running>> {
        self.0.values().map(|entry| &entry.running)
    }

    pub fn exit(&mut self, pid: u32) -> Option<Started> {
        self.0.remove(&pid)?.command
    }

    /// The commands that are still running.
    pub fn take_commands(&mut self) -> Vec<Started> {
        self.0.values_mut().filter_map(|entry| entry.command.take()).collect()
    }

    fn insert(&mut self, entry: Entry) {
        if self.0.len() < MAX_PROCESSES {
            self.0.insert(entry.running.process.pid, entry);
        }
    }
}

impl Started {
    pub fn id(&self) -> Id {
        self.id
    }

    /// `None` unless an agent started it. With no `status`, the recording ended first.
    pub fn into_step(mut self, end: BootTime, status: Option<u32>) -> Option<Observed> {
        let starter = Some(self.starter.process).filter(|starter| starter.may_be_agent.get())?;
        let arguments = self.command.arguments.as_deref().unwrap_or_default();
        if self.starter.shell.is_none()
            && HOST_QUESTIONS.iter().any(|question| arguments == question)
        {
            return None;
        }
        let mut step = Step {
            id: self.id,
            kind: Kind::Exec,
            span: Span { start: self.time, end: end.max(self.time) },
            process: Some(starter.process.clone()),
            ..Step::default()
        };
        step.wait_ms.unattributed = pathprobe_model::milliseconds(step.span.duration());
        match status.map(|status| ((status >> 8) as u8, status as u8 & 0x7f)) {
            None => step.mark(Incomplete::RecordingEnded),
            Some((code, 0)) => self.command.exit_code = Some(code),
            Some((_, signal)) => self.command.signal = Some(signal),
        }
        match (self.command.exit_code, self.command.signal) {
            (Some(0), _) => step.outcome = Outcome::Ok,
            (Some(code), _) => step.fail(format!("exit status {code}")),
            (_, Some(signal)) => step.fail(format!("killed by signal {signal}")),
            _ => {}
        }
        let clues = Clues {
            requested: self.time,
            answered: step.span.end,
            parent: self.starter.shell,
            serves_one: starter.serving.borrow_mut().call(self.time, false),
            ..Clues::default()
        };
        step.exec = Some(self.command);
        Some(Observed { step, clues })
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_interpreter(exe: &str) -> bool {
    INTERPRETERS
        .contains(&file_name(exe).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The script or module that an interpreter runs, else the program's own name.
fn service(exe: &str, arguments: &[String]) -> String {
    let program = file_name(exe);
    if !is_interpreter(exe) {
        return program.to_owned();
    }
    let mut rest = arguments.iter().skip(1).map(String::as_str).enumerate();
    while let Some((position, argument)) = rest.next() {
        let is_script =
            position == 0 || SCRIPT_ENDINGS.iter().any(|ending| argument.ends_with(ending));
        match argument {
            "-c" | "-e" | "-p" | "--eval" | "-" => break,
            "-m" => return rest.next().map_or(program, |(_, module)| module).to_owned(),
            "run" => {}
            _ if is_script && !argument.starts_with('-') => return file_name(argument).to_owned(),
            _ => {}
        }
    }
    program.to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_service_is_named_after_its_script() {
        for (line, expected) in [
            ("/usr/bin/curl https://example.com/a.py", "curl"),
            ("/venv/bin/python3.11 -u -X dev app/agents.py --key 1", "agents.py"),
            ("/usr/bin/python3 -m vllm.entrypoints.api", "vllm.entrypoints.api"),
            ("/usr/bin/python3 /venv/bin/uvicorn app:main", "uvicorn"),
            ("/usr/bin/python3 -c secret.py", "python3"),
            ("/usr/bin/node --max-old-space-size=64 /srv/bot.mjs", "bot.mjs"),
        ] {
            let arguments: Vec<String> = line.split(' ').map(str::to_owned).collect();
            assert_eq!(super::service(&arguments[0], &arguments), expected, "{line}");
        }
    }
}
