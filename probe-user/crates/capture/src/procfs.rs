//! What `/proc` says about processes and mounts.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::{
        ffi::OsStringExt,
        fs::{FileTypeExt, MetadataExt},
    },
    path::PathBuf,
};

use nix::unistd::{SysconfVar, sysconf};
use pathprobe_model::{BootTime, Exec};

pub struct Mount {
    /// The directory of the file system that shows at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub no_exec: bool,
}

/// The mounts of the calling thread's namespace.
pub fn mounts() -> io::Result<Vec<Mount>> {
    let table = fs::read("/proc/thread-self/mountinfo")?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse_mount).collect())
}

fn parse_mount(line: &[u8]) -> Option<Mount> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let separator = fields.iter().position(|&field| field == b"-")?;
    Some(Mount {
        root: unescape(fields.get(3)?),
        point: unescape(fields.get(4)?),
        kind: String::from_utf8_lossy(fields.get(separator + 1)?).into_owned(),
        no_exec: fields.get(5)?.split(|&byte| byte == b',').any(|option| option == b"noexec"),
    })
}

/// The kernel writes a space, tab, newline or backslash in a path as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let [first, rest @ ..] = field {
        field = rest;
        if let (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..]) =
            (first, rest)
        {
            path.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
            field = rest;
        } else {
            path.push(*first);
        }
    }
    OsString::from_vec(path).into()
}

/// One line of a `status` file.
pub fn status_value<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

/// The inode that names one of the calling thread's namespaces.
pub fn namespace(kind: &str) -> io::Result<u32> {
    Ok(fs::metadata(format!("/proc/thread-self/ns/{kind}"))?.ino() as u32)
}

/// The children of every thread of a process.
pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| numbers(&list)).collect()
}

/// A process's real user.
pub fn user(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    numbers(status_value(&String::from_utf8_lossy(&status), "Uid")?).first().copied()
}

/// The name of a process's program, also once that file has been replaced.
pub fn program_name(pid: u32) -> Option<Vec<u8>> {
    let path = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let name = path.file_name()?.as_encoded_bytes();
    Some(name.strip_suffix(b" (deleted)").unwrap_or(name).to_vec())
}

/// Where in its file the code at one of this process's addresses lies.
pub fn own_file_offset(address: u64) -> io::Result<u64> {
    let maps = fs::read("/proc/self/maps")?;
    let within = |line: &str| {
        let mut fields = line.split([' ', '-']).map(|field| u64::from_str_radix(field, 16).ok());
        let (start, end) = (fields.next()??, fields.next()??);
        let offset = u64::from_str_radix(line.split(' ').nth(2)?, 16).ok()?;
        (start..end).contains(&address).then(|| address - start + offset)
    };
    String::from_utf8_lossy(&maps).lines().find_map(within).ok_or(io::ErrorKind::NotFound.into())
}

pub fn socket_inodes(pid: u32) -> Vec<u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let inode = |target: PathBuf| {
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    descriptors.filter_map(|entry| inode(fs::read_link(entry.path()).ok()?)).collect()
}

pub fn numbers(list: &str) -> Vec<u32> {
    list.split_whitespace().filter_map(|number| number.parse().ok()).collect()
}

/// Whether a process exists and is not a zombie.
pub fn is_running(pid: u32) -> bool {
    stat_field(pid, 3).is_some_and(|state| state != "Z")
}

/// A process whose exec the probes did not see.
pub fn describe(pid: u32) -> Option<Exec> {
    let exe = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK).ok()?? as u64;
    let ticks = stat_field(pid, 22).and_then(|ticks| ticks.parse::<u64>().ok());
    Some(Exec {
        pid,
        started: ticks.map(|ticks| BootTime(ticks * (1_000_000_000 / ticks_per_second))),
        exe: exe.to_string_lossy().into_owned(),
        arguments: split_arguments(&fs::read(format!("/proc/{pid}/cmdline")).ok()?),
        ..Exec::default()
    })
}

/// A field of `stat`, numbered as in proc(5). The name in field 2 may hold spaces and brackets.
fn stat_field(pid: u32, number: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3).map(str::to_owned)
}

/// The arguments of a command line. One that is cut short loses its last word, which might be half
/// of a secret that could then not be recognised.
pub fn split_arguments(line: &[u8]) -> Vec<String> {
    let whole = line.split_inclusive(|&byte| byte == 0).filter_map(|part| {
        part.get(..part.iter().rposition(|&byte| byte == 0 || byte.is_ascii_whitespace())?)
    });
    whole.map(|argument| String::from_utf8_lossy(argument).into_owned()).collect()
}

/// A file that a process has mapped as code.
pub struct Mapping {
    /// The device and inode, as `maps` writes them.
    pub identity: String,
    /// Opens the very file, in any mount namespace and after it is deleted.
    pub link: PathBuf,
}

pub fn code_mappings(pid: u32) -> Vec<Mapping> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let parse = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().take(5).collect();
        let &[range, access, _, device, inode] = fields.as_slice() else {
            return None;
        };
        if !access.contains('x') || inode == "0" {
            return None;
        }
        // `map_files` writes addresses without the leading zeros that `maps` has.
        let (start, end) = range.split_once('-')?;
        let (start, end) = (start.trim_start_matches('0'), end.trim_start_matches('0'));
        Some(Mapping {
            identity: format!("{device} {inode}"),
            link: format!("/proc/{pid}/map_files/{start}-{end}").into(),
        })
    };
    String::from_utf8_lossy(&maps).lines().filter_map(parse).collect()
}

/// Whether a process's standard input and output are both pipes or sockets.
pub fn is_piped(pid: u32) -> bool {
    [0, 1].iter().all(|descriptor| {
        let kind =
            fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).map(|found| found.file_type());
        kind.is_ok_and(|kind| kind.is_fifo() || kind.is_socket())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_keeps_its_spaces() {
        let line = br"36 35 98:0 /sub /mnt/my\040disk rw,noexec master:1 - ext4 /dev/sda rw";
        let mount = parse_mount(line).unwrap();
        assert_eq!(mount.point, PathBuf::from("/mnt/my disk"));
        assert_eq!((mount.kind.as_str(), mount.no_exec), ("ext4", true));
    }

    #[test]
    fn a_word_that_is_cut_short_is_dropped() {
        assert_eq!(split_arguments(b"sh\0\0make test KEY=sk-12"), ["sh", "", "make test"]);
        assert_eq!(split_arguments(b"python\0app.py\0--key=sk-12"), ["python", "app.py"]);
    }
}
