//! The processes in scope, by pid.

use std::{cell::Cell, rc::Rc};

use pathprobe_model::{BootTime, Exec, Process};
use rustc_hash::FxHashMap;

const INTERPRETERS: [&str; 9] =
    ["python", "pypy", "node", "nodejs", "bun", "deno", "ruby", "perl", "java"];
const SCRIPT_ENDINGS: [&str; 8] = [".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jar"];
/// Only lost exits can fill the table.
const MAX_PROCESSES: usize = 1 << 18;

#[derive(Default)]
pub struct Processes(FxHashMap<u32, Rc<Running>>);

/// One program in one process. Sockets and streams keep it after the process has gone.
pub struct Running {
    pub process: Process,
    /// Whether any of its TLS plaintext has been seen.
    pub has_readable_tls: Cell<bool>,
}

impl Processes {
    pub fn get(&self, pid: u32) -> Option<Rc<Running>> {
        self.0.get(&pid).cloned()
    }

    pub fn exec(&mut self, Exec { pid, started, exe, arguments }: Exec) {
        self.insert(Process { pid, started, service: service(&exe, &arguments), exe });
    }

    pub fn fork(&mut self, pid: u32, parent: u32, started: BootTime) {
        match self.get(parent) {
            Some(parent) => {
                self.insert(Process { pid, started: Some(started), ..parent.process.clone() })
            }
            None => self.exit(pid),
        }
    }

    pub fn exit(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    fn insert(&mut self, process: Process) {
        if self.0.len() < MAX_PROCESSES || self.0.contains_key(&process.pid) {
            self.0.insert(
                process.pid,
                Rc::new(Running { process, has_readable_tls: Cell::new(false) }),
            );
        }
    }
}

/// The script or module that an interpreter runs, else the program's own name.
fn service(exe: &str, arguments: &[String]) -> String {
    fn file_name(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
    let program = file_name(exe);
    if !INTERPRETERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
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
