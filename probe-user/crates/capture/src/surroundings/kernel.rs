//! The kernel's log. Each read of `/dev/kmsg` gives one record: `PRIORITY,SEQUENCE,TIME,FLAGS;TEXT`.
//! Its times are on a clock that drifts, so a line is timed when it is read.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    os::fd::AsFd,
};

use caps::Capability;
use nix::poll::PollTimeout;
use pathprobe_model::LogLine;

use super::Outlet;
use crate::preflight;

/// What stands before the pid in the lines that are about a process.
const BEFORE_PID: [&str; 3] = ["Killed process ", "pid=", "["];

pub fn open() -> io::Result<File> {
    File::open("/dev/kmsg").map_err(|error| match preflight::lacking(&[Capability::CAP_SYSLOG]) {
        Some(name) => {
            io::Error::other(format!("{error}, and this process lacks {name}; grant that"))
        }
        None => error,
    })
}

pub fn follow(mut log: File, mut outlet: Outlet) -> io::Result<()> {
    log.seek(SeekFrom::End(0))?;
    super::spawn(move || {
        let mut record = vec![0; 8192];
        while outlet.wait(Some(log.as_fd()), PollTimeout::NONE) {
            match log.read(&mut record) {
                // The kernel has overwritten records that were not read yet.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => outlet.lose(),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(len @ 1..) if parse(&record[..len]).is_none_or(|line| outlet.send(line)) => {}
                _ => return,
            }
        }
    })
}

fn parse(record: &[u8]) -> Option<LogLine> {
    let (head, rest) = str::from_utf8(record).ok()?.split_once(';')?;
    let text = rest.lines().next()?;
    let priority = head.split(',').next()?.parse::<u32>().ok().map(|both| (both & 7) as u8);
    let pid_after = |mark: &&str| {
        let digits = text.split_once(mark)?.1;
        let (digits, rest) =
            digits.split_at(digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len()));
        // The OOM killer lists every candidate in brackets at the start of a line.
        digits
            .parse()
            .ok()
            .filter(|_| *mark != "[" || (rest.starts_with(']') && !text.starts_with('[')))
    };
    let pid = BEFORE_PID.iter().find_map(pid_after);
    Some(LogLine { pid, priority, ..super::line(LogLine::KERNEL, text.as_bytes()) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_gives_its_priority_and_its_process() {
        for (record, priority, pid) in [
            ("3,9,5,-;Out of memory: Killed process 412 (python) total-vm:1kB\n", 3, Some(412)),
            (
                "4,9,5,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=77, name=vllm, Ch 08\n KEY=1\n",
                4,
                Some(77),
            ),
            ("4,9,5,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', GPU has fallen\n", 4, None),
            ("14,9,5,-;python3[9]: segfault at 0 ip 0\n", 6, Some(9)),
            ("6,9,5,-;[123456]     0 123456  2000  100 sshd\n", 6, None),
        ] {
            let line = super::parse(record.as_bytes()).unwrap();
            assert_eq!((line.priority, line.pid), (Some(priority), pid), "{record}");
        }
    }
}
