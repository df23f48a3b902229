//! Whom the worker runs as, and how it gives up everything else.

use std::{
    ffi::CString,
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, MetadataExt, lchown},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use caps::{CapSet, Capability, CapsHashSet};
use nix::{
    errno::Errno,
    sys::prctl,
    unistd::{
        Gid, Group, Uid, User, getegid, geteuid, getgrouplist, getgroups, setgroups, setresgid,
        setresuid,
    },
};
use pathprobe_capture::preflight::lacking;
use pathprobe_store::Store;
use serde::{Deserialize, Serialize};

use crate::{
    config,
    location::{Location, SERVICE_STORE},
};

/// The user that the packages make.
const PACKAGED: &str = "pathprobe";
const JOURNAL_READERS: &str = "systemd-journal";

#[derive(Serialize, Deserialize)]
pub struct Account {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    /// The one group that may read the store.
    pub readers: u32,
}

impl Account {
    /// Started as anyone but root, the service stays that user.
    pub fn choose(named: &config::Service, location: &Location) -> Result<Account> {
        let (named, readers) = named.check()?;
        let (group, user) = (
            |name| Group::from_name(name).ok().flatten(),
            |name| User::from_name(name).ok().flatten(),
        );
        let owner = fs::metadata(&location.directory).ok().map(|found| Uid::from_raw(found.uid()));
        let owner = owner.or(location.owner()).filter(|uid| !uid.is_root());
        let packaged = || user(PACKAGED).filter(|_| location.directory == Path::new(SERVICE_STORE));
        let usual = || owner.and_then(|uid| User::from_uid(uid).ok().flatten()).or_else(packaged);
        let chosen = if geteuid().is_root() { named.or_else(usual) } else { named };
        let (uid, gid, mut groups) = match chosen.filter(|user| user.uid != geteuid()) {
            Some(user) => (user.uid, user.gid, getgrouplist(&CString::new(user.name)?, user.gid)?),
            None => (geteuid(), getegid(), getgroups()?),
        };
        if uid.is_root() {
            tracing::warn!(
                "traffic is parsed as root, though with no capabilities; name a user in service.user"
            );
        }
        groups.extend(readers.into_iter().chain(group(JOURNAL_READERS).map(|it| it.gid)));
        let groups = groups.into_iter().map(Gid::as_raw).collect();
        Ok(Account {
            uid: uid.as_raw(),
            gid: gid.as_raw(),
            groups,
            readers: readers.unwrap_or(gid).as_raw(),
        })
    }

    /// Makes `directory` this account's, and the process too. It must have one thread.
    pub fn enter(&self, directory: &Path) -> Result<()> {
        let changes_user = self.uid != geteuid().as_raw();
        let needed = [Capability::CAP_SETUID, Capability::CAP_SETGID, Capability::CAP_CHOWN];
        if let Some(names) = lacking(&needed).filter(|_| changes_user) {
            bail!(
                "cannot hand over to user {}: this process lacks {names}; grant that, or start it as that user",
                self.uid
            );
        }
        self.take_over(directory)
            .with_context(|| format!("cannot make the store {}", directory.display()))?;
        // Without CAP_SETPCAP the bounding set stays, but with no new privileges it can give nothing.
        let _ = caps::clear(None, CapSet::Bounding);
        prctl::set_no_new_privs()?;
        prctl::set_keepcaps(true)?;
        if lacking(&[Capability::CAP_SETGID]).is_none() {
            setgroups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        }
        if changes_user {
            let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
            setresgid(gid, gid, gid).and_then(|()| setresuid(uid, uid, uid))?;
        }
        for set in [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective] {
            caps::clear(None, set)?;
        }
        let kept = CapsHashSet::from_iter(maps_need_privileges().then_some(Capability::CAP_BPF));
        if !kept.is_empty() {
            tracing::warn!(
                "this kernel lets nobody read a map without CAP_BPF, so the worker keeps that one"
            );
        }
        let keep = caps::set(None, CapSet::Permitted, &kept)
            .and_then(|()| caps::set(None, CapSet::Effective, &kept));
        keep.context("cannot drop capabilities; before Linux 5.19, grant CAP_BPF")?;
        // Its memory holds traffic, secrets and all.
        Ok(prctl::set_dumpable(false)?)
    }

    fn take_over(&self, directory: &Path) -> Result<()> {
        DirBuilder::new().recursive(true).create(directory.parent().unwrap_or(directory))?;
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let entries =
            fs::read_dir(directory)?.flatten().filter(|entry| entry.file_name() != "lost+found");
        let entries: Vec<_> = entries.map(|entry| entry.path()).collect();
        ensure!(
            entries.is_empty() || Store::exists(directory),
            "it holds other files, and its permissions would be changed; name a directory of its own"
        );
        if fs::metadata(directory)?.uid() != self.uid {
            let own = directory.join(".");
            entries
                .iter()
                .chain([&own])
                .try_for_each(|path| lchown(path, Some(self.uid), Some(self.gid)))?;
        }
        Ok(())
    }
}

/// Before Linux 5.19, `kernel.unprivileged_bpf_disabled` refuses every `bpf` call, and not only those
/// that make something.
fn maps_need_privileges() -> bool {
    const MAP_LOOKUP: libc::c_int = 1;
    let no_map = [-1_i32];
    // SAFETY: the kernel reads as many bytes as it is told, and finds no such descriptor.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, MAP_LOOKUP, no_map.as_ptr(), size_of_val(&no_map)) };
    Errno::result(result) == Err(Errno::EPERM)
}
