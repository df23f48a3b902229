//! Keeps the TC programs first in the chain on each interface, as interfaces come and go.
//!
//! A tcx link ends with its process. A netlink filter does not, so each recorder uses the handle of
//! one of a few slots, holds the slot with an abstract socket, and clears the slots nobody holds.

use std::{
    collections::BTreeMap,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};

use aya::{
    Ebpf,
    programs::{
        LinkOrder, ProgramError, SchedClassifier, TcAttachType,
        tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle},
    },
    util::KernelVersion,
};
use nix::{
    net::if_::if_nameindex,
    sys::socket::{
        AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
    },
};
use pathprobe_model::{FeatureStatus, Status};

use crate::{
    Error,
    error::{During, describe},
    features,
};

const HOOKS: [(&str, TcAttachType); 2] =
    [("pathprobe_in", TcAttachType::Ingress), ("pathprobe_out", TcAttachType::Egress)];
/// How many recorders can have netlink filters in one network namespace.
const SLOTS: u16 = 8;
const HANDLE_MAJOR: u16 = 0x7070;
/// A priority is closed to us if a filter of another kind has it, so the next ones are tried.
const PRIORITIES: [u16; 3] = [1, 2, 3];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TcMode {
    /// tcx from Linux 6.6, and netlink filters before.
    #[default]
    Auto,
    Netlink,
}

pub struct Interfaces {
    /// By index. Declared before `slot`, so that the filters go before the slot is free.
    attached: BTreeMap<u32, Attached>,
    /// `None` with tcx.
    slot: Option<Slot>,
    wanted: Option<Vec<String>>,
    changes: OwnedFd,
}

struct Attached {
    name: String,
    links: Result<Vec<SchedClassifierLink>, String>,
}

struct Slot {
    handle: TcHandle,
    _held: UnixDatagram,
}

impl Interfaces {
    pub fn new(wanted: Option<Vec<String>>, mode: TcMode) -> Result<Interfaces, Error> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let changes =
            socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)
                .during("watch for new interfaces")?;
        bind(changes.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32))
            .during("watch for new interfaces")?;

        let present: Vec<String> = present().into_values().collect();
        if let Some(name) = wanted.iter().flatten().find(|name| !present.contains(name)) {
            return Err(Error::NoInterface { name: name.clone(), known: present.join(", ") });
        }
        let mut free: Vec<Slot> = (0..SLOTS).rev().filter_map(Slot::take).collect();
        let has_tcx =
            KernelVersion::current().is_ok_and(|kernel| kernel >= KernelVersion::new(6, 6, 0));
        let slot = if has_tcx && mode == TcMode::Auto {
            None
        } else {
            clear(&free, &present);
            Some(free.pop().ok_or(Error::System {
                action: "attach TC filters".to_owned(),
                cause: format!("{SLOTS} recorders already have them here; stop one"),
            })?)
        };
        Ok(Interfaces { attached: BTreeMap::new(), slot, wanted, changes })
    }

    /// Readable when an interface has come, gone or changed.
    pub fn changes(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }

    pub fn follow(&mut self, ebpf: &mut Ebpf) {
        while recv(self.changes.as_raw_fd(), &mut [0; 64], MsgFlags::empty()).is_ok() {}
        let present = present();
        self.attached
            .retain(|index, attached| present.contains_key(index) && attached.links.is_ok());
        for (index, name) in present {
            let is_wanted = self.wanted.as_ref().is_none_or(|wanted| wanted.contains(&name));
            if let Some(attached) = self.attached.get_mut(&index) {
                attached.name = name;
            } else if is_wanted {
                let links =
                    HOOKS.iter().map(|&(program, hook)| self.attach(ebpf, program, &name, hook));
                let links = links.collect::<Result<_, _>>().map_err(|error| describe(&error));
                self.attached.insert(index, Attached { name, links });
            }
        }
    }

    fn attach(
        &self,
        ebpf: &mut Ebpf,
        program: &str,
        interface: &str,
        hook: TcAttachType,
    ) -> Result<SchedClassifierLink, ProgramError> {
        let program: &mut SchedClassifier = features::program(ebpf, program)?;
        let mut attach = |options| program.attach_with_options(interface, hook, options);
        let link = match &self.slot {
            None => attach(TcAttachOptions::TcxOrder(LinkOrder::first())),
            Some(Slot { handle, .. }) => {
                // This fails if the qdisc is there. It is never removed: others may have joined it.
                let _ = tc::qdisc_add_clsact(interface);
                let mut at = |priority| {
                    attach(TcAttachOptions::Netlink(NlOptions {
                        priority,
                        handle: *handle,
                        classid: None,
                    }))
                };
                let first = at(PRIORITIES[0]);
                PRIORITIES[1..].iter().fold(first, |result, &next| result.or_else(|_| at(next)))
            }
        };
        program.take_link(link?)
    }

    pub fn report(&self, status: &mut Status) {
        let how = if self.slot.is_some() { "TC by netlink" } else { "TC by tcx" };
        if let Some(wire) = status.features.iter_mut().find(|found| found.name == features::WIRE) {
            how.clone_into(&mut wire.detail);
        }
        status.interfaces.clear();
        for Attached { name, links } in self.attached.values() {
            match links {
                Ok(_) => status.interfaces.push(name.clone()),
                Err(cause) => status.features.push(FeatureStatus {
                    name: format!("{} on {name}", features::WIRE),
                    available: false,
                    detail: format!("{cause}. Lost: inbound gaps and jitter on this interface"),
                }),
            }
        }
    }
}

impl Slot {
    fn take(number: u16) -> Option<Slot> {
        let name = SocketAddr::from_abstract_name(format!("pathprobe-tc-{number}")).ok()?;
        let held = UnixDatagram::bind_addr(&name).ok()?;
        Some(Slot { handle: TcHandle::new(HANDLE_MAJOR, number), _held: held })
    }

    /// Removes the filters that an earlier holder of this slot left.
    fn clear(&self, interface: &str) {
        for (_, hook) in HOOKS {
            for priority in PRIORITIES {
                // Dropping a link detaches it, if it exists.
                drop(SchedClassifierLink::attached(interface, hook, priority, self.handle, None));
            }
        }
    }
}

/// Removes the netlink filters that killed recorders have left in this network namespace.
pub fn remove_stale_filters() {
    let free: Vec<Slot> = (0..SLOTS).filter_map(Slot::take).collect();
    clear(&free, &present().into_values().collect::<Vec<_>>());
}

fn clear(slots: &[Slot], interfaces: &[String]) {
    for slot in slots {
        interfaces.iter().for_each(|name| slot.clear(name));
    }
}

fn present() -> BTreeMap<u32, String> {
    let Ok(list) = if_nameindex() else {
        return BTreeMap::new();
    };
    list.iter().map(|found| (found.index(), found.name().to_string_lossy().into_owned())).collect()
}
