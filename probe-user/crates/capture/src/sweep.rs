//! Runs the kernel's TCP iterator in each network namespace in which the scope has a socket.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{ErrorKind, Read},
    os::unix::fs::MetadataExt,
};

use aya::{Ebpf, maps::HashMap, programs::Iter};
use nix::sched::{CloneFlags, setns};

use crate::{Error, error::During, features, procfs};

const ACTION: &str = "look at the sockets that are open";

pub fn run(ebpf: &mut Ebpf, processes: &[u32]) -> Result<(), Error> {
    let Some(owners) = ebpf.map_mut("SOCKET_OWNERS") else {
        return Ok(());
    };
    let mut owners: HashMap<_, u64, u32> = owners.try_into().during(ACTION)?;
    // Those of the last sweep may have been closed.
    let earlier: Vec<u64> = owners.keys().flatten().collect();
    earlier.iter().for_each(|inode| _ = owners.remove(inode));
    let mut namespaces = BTreeMap::new();
    for &pid in processes {
        let inodes = procfs::socket_inodes(pid);
        for inode in &inodes {
            owners.insert(inode, pid, 0).during(ACTION)?;
        }
        if !inodes.is_empty()
            && let Ok(namespace) = File::open(format!("/proc/{pid}/ns/net"))
        {
            namespaces.insert(namespace.metadata().during(ACTION)?.ino(), namespace);
        }
    }

    let program: &mut Iter = features::program(ebpf, "tcp_sweep").during(ACTION)?;
    let visit_all = || {
        for namespace in namespaces.values() {
            setns(namespace, CloneFlags::CLONE_NEWNET).during(ACTION)?;
            let link = program.attach().and_then(|link| program.take_link(link)).during(ACTION)?;
            let mut iterator = link.into_file().during(ACTION)?;
            // The kernel interrupts an iterator that visits a million sockets without output.
            while let Err(error) = iterator.read(&mut [0; 1]) {
                if error.kind() != ErrorKind::WouldBlock {
                    return Err(error).during(ACTION);
                }
            }
        }
        Ok(())
    };
    crate::on_own_thread(visit_all)
}
