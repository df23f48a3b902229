//! The user who typed `sudo pathprobe`, and the environment that they typed it in.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CString, OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
};

use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist};

use crate::procfs;

/// What sudo sets for the target user, or replaces by policy.
const SET_BY_SUDO: [&str; 9] =
    ["HOME", "LOGNAME", "MAIL", "PATH", "PS1", "SHELL", "TERM", "USER", "USERNAME"];

#[derive(Clone, Debug)]
pub struct Invoker {
    pub uid: Uid,
    pub gid: Gid,
    pub(crate) groups: Vec<Gid>,
    pub environment: BTreeMap<OsString, OsString>,
}

impl Invoker {
    /// `None` unless this process is root through sudo.
    pub fn find() -> Option<Invoker> {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let uid = Uid::from_raw(number("SUDO_UID")?);
        let gid = Gid::from_raw(number("SUDO_GID")?);
        if !geteuid().is_root() {
            return None;
        }
        let user = User::from_uid(uid).ok().flatten();
        let name = user.as_ref().and_then(|user| CString::new(user.name.as_str()).ok());
        let groups = name.and_then(|name| getgrouplist(&name, gid).ok()).unwrap_or(vec![gid]);

        let mut environment: BTreeMap<OsString, OsString> = env::vars_os().collect();
        environment.retain(|name, _| !name.as_bytes().starts_with(b"SUDO_"));
        if let Some(mut original) = environment_before_sudo() {
            // What is left was kept by sudo, or given on its command line.
            environment.retain(|name, _| !SET_BY_SUDO.iter().any(|set| name == set));
            original.append(&mut environment);
            environment = original;
        } else if let Some(user) = user {
            environment.insert("HOME".into(), user.dir.into());
            environment.insert("USER".into(), user.name.clone().into());
            environment.insert("LOGNAME".into(), user.name.into());
        }
        Some(Invoker { uid, gid, groups, environment })
    }
}

/// sudo clears the environment for its child, but its own process still has the original.
fn environment_before_sudo() -> Option<BTreeMap<OsString, OsString>> {
    let parent = std::os::unix::process::parent_id();
    let status = fs::read_to_string(format!("/proc/{parent}/status")).ok()?;
    if !matches!(procfs::status_value(&status, "Name")?, "sudo" | "sudo-rs") {
        return None;
    }
    let block = fs::read(format!("/proc/{parent}/environ")).ok()?;
    let pairs = block.split(|&byte| byte == 0).filter_map(|entry| {
        let (name, value) = entry.split_at(memchr::memchr(b'=', entry)?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    });
    Some(pairs.collect())
}
