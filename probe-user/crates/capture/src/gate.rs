//! Holds each file that a recorded command opens, until any TLS library in it is probed.
//!
//! The marks are on the mounts of the command's own mount namespace, so no other process is held.
//! The kernel lets every held call through when the descriptor closes, however we end.

use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd},
};

use nix::{
    fcntl::AT_FDCWD,
    sys::fanotify::{
        EventFFlags, Fanotify, FanotifyResponse, InitFlags, MarkFlags, MaskFlags, Response,
    },
};
use pathprobe_model::FeatureStatus;

use crate::procfs;

/// The kernel denies an open if it cannot open the file for us too, as can happen to root on FUSE
/// and network file systems. So only these are marked; libraries on others are found by scanning.
const LOCAL_FILE_SYSTEMS: [&str; 14] = [
    "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "ramfs", "rootfs",
    "overlay", "squashfs", "erofs",
];

pub struct Gate(Fanotify);

impl Gate {
    pub fn open() -> (Option<Gate>, FeatureStatus) {
        let flags = InitFlags::FAN_CLASS_CONTENT
            | InitFlags::FAN_CLOEXEC
            | InitFlags::FAN_NONBLOCK
            | InitFlags::FAN_UNLIMITED_QUEUE;
        let opening = EventFFlags::O_RDONLY | EventFFlags::O_LARGEFILE | EventFFlags::O_CLOEXEC;
        let gate = Fanotify::init(flags, opening).map(Gate);
        let detail = match &gate {
            Ok(_) => "fanotify".to_owned(),
            Err(errno) => {
                format!("fanotify: {errno}. Lost: TLS calls made just after a library loads")
            }
        };
        let status =
            FeatureStatus { name: "first_call".to_owned(), available: gate.is_ok(), detail };
        (gate.ok(), status)
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Whether every process is held as it starts, as it is where it opens the system's libraries.
    pub fn holds_every_process() -> bool {
        let mounts = procfs::mounts().unwrap_or_default();
        let root = mounts.iter().rfind(|mount| mount.point.as_os_str() == "/");
        root.is_some_and(|root| LOCAL_FILE_SYSTEMS.contains(&root.kind.as_str()))
    }

    /// Marks the calling thread's mounts, which must be in a namespace of its own.
    pub fn mark_mounts(&self) -> std::io::Result<()> {
        // Of mounts at one point, only the last can be reached.
        let visible: std::collections::BTreeMap<_, _> =
            procfs::mounts()?.into_iter().map(|mount| (mount.point.clone(), mount)).collect();
        for (point, mount) in visible {
            if mount.no_exec || !LOCAL_FILE_SYSTEMS.contains(&mount.kind.as_str()) {
                continue;
            }
            let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_MOUNT;
            // `FAN_OPEN_EXEC_PERM` would miss libraries, which are opened like any other file.
            if let Err(errno) = self.0.mark(flags, MaskFlags::FAN_OPEN_PERM, AT_FDCWD, Some(&point))
            {
                tracing::debug!("cannot hold files on {}: {errno}", point.display());
            }
        }
        Ok(())
    }

    /// Shows each waiting file, and the pid that opens it, to `examine`, then lets the open go on.
    pub fn admit(&self, mut examine: impl FnMut(&File, u32)) {
        for event in self.0.read_events().unwrap_or_default() {
            let Some(fd) = event.fd() else { continue };
            if let Ok(file) = fd.try_clone_to_owned().map(File::from) {
                examine(&file, event.pid() as u32);
            }
            let _ = self.0.write_response(FanotifyResponse::new(fd, Response::FAN_ALLOW));
        }
    }
}
