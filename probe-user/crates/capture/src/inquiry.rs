//! What the reader asks of the privileged side: to look for TLS libraries in a process, and to
//! describe one that is older than the recording.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::{UnixDatagram, UnixStream},
    time::Duration,
};

use pathprobe_model::{BootTime, Event, Exec};
use rustc_hash::FxHashMap;

use crate::procfs;

/// A process that goes on making handshakes is looked at again this often: it may load a library.
const INTERVAL: Duration = Duration::from_secs(5);
/// How long after its start a program is looked at. Most have loaded their libraries by the first.
const GLANCES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];
const MAX_WAITING: usize = 4096;

/// The first byte of a question, which the pid follows. Only a handshake is answered: with the pid,
/// the time by which its libraries were probed, and the reason if it cannot be read.
pub const HANDSHAKE: u8 = 0;
pub const STARTED: u8 = 1;

pub struct Inquirer {
    questions: UnixDatagram,
    /// Only where this process may not look into others itself.
    descriptions: Option<BufReader<UnixStream>>,
    /// When each process was last asked about.
    asked: FxHashMap<u32, BootTime>,
    hellos: VecDeque<(u32, BootTime)>,
    /// For each of `GLANCES`, the programs that await it.
    started: [VecDeque<(u32, BootTime)>; 2],
    /// Connections that began before their TLS library was probed.
    pub late: u64,
}

impl Inquirer {
    pub fn new(questions: UnixDatagram, descriptions: Option<UnixStream>) -> Inquirer {
        Inquirer {
            questions,
            descriptions: descriptions.map(BufReader::new),
            asked: FxHashMap::default(),
            hellos: VecDeque::new(),
            started: Default::default(),
            late: 0,
        }
    }

    pub fn describe(&mut self, pid: u32) -> Option<Exec> {
        let Some(channel) = &mut self.descriptions else { return procfs::describe(pid) };
        channel.get_mut().write_all(&pid.to_ne_bytes()).ok()?;
        let mut line = String::new();
        channel.read_line(&mut line).ok()?;
        let (started, exe, arguments) = serde_json::from_str::<Option<_>>(&line).ok()??;
        Some(Exec { pid, started, exe, arguments, ..Exec::default() })
    }

    pub fn note_hello(&mut self, pid: u32, time: BootTime) {
        remember(&mut self.hellos, (pid, time));
        let is_due = self.asked.get(&pid).is_none_or(|&last| time - last > INTERVAL);
        if is_due && self.ask(HANDSHAKE, pid) {
            self.asked.insert(pid, time);
        }
    }

    /// The service scans its scope seldom, so it has each new program looked at.
    pub fn note_start(&mut self, pid: u32, time: BootTime) {
        self.forget(pid);
        if self.descriptions.is_some() {
            self.started.iter_mut().for_each(|waiting| remember(waiting, (pid, time)));
        }
    }

    pub fn forget(&mut self, pid: u32) {
        self.asked.remove(&pid);
    }

    /// Asks what is due by `now`, and hands over what has been answered.
    pub fn advance(
        &mut self,
        now: BootTime,
        is_running: impl Fn(u32) -> bool,
        handle: &mut impl FnMut(Event),
    ) {
        for (index, delay) in GLANCES.into_iter().enumerate() {
            while let Some((pid, _)) = self.started[index].pop_front_if(|it| it.1 + delay <= now) {
                if is_running(pid) {
                    self.ask(STARTED, pid);
                }
            }
        }
        let mut room = [0; 2048];
        while let Ok(len) = self.questions.recv(&mut room)
            && let Some((pid, rest)) = room[..len].split_first_chunk()
            && let Some((probed, reason)) = rest.split_first_chunk()
        {
            let (pid, probed) = (u32::from_ne_bytes(*pid), BootTime(u64::from_ne_bytes(*probed)));
            let before = self.hellos.len();
            self.hellos.retain(|&(own, time)| own != pid || time >= probed);
            self.late += (before - self.hellos.len()) as u64;
            if !reason.is_empty() {
                handle(Event::ForeignTls { pid, reason: &String::from_utf8_lossy(reason) });
            }
        }
    }

    fn ask(&self, kind: u8, pid: u32) -> bool {
        self.questions.send(&[&[kind], &pid.to_ne_bytes()[..]].concat()).is_ok()
    }
}

fn remember(list: &mut VecDeque<(u32, BootTime)>, entry: (u32, BootTime)) {
    if list.len() == MAX_WAITING {
        list.pop_front();
    }
    list.push_back(entry);
}

/// Describes each process that it is asked about, until the other end closes.
pub fn give_descriptions(mut channel: UnixStream) {
    let mut pid = [0; 4];
    while channel.read_exact(&mut pid).is_ok() {
        let found = procfs::describe(u32::from_ne_bytes(pid));
        let found = found.map(|exec| (exec.started, exec.exe, exec.arguments));
        let line = serde_json::to_string(&found).unwrap_or_default() + "\n";
        if channel.write_all(line.as_bytes()).is_err() {
            return;
        }
    }
}
