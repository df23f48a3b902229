//! What the two processes say to each other. The keeper gives an order, and waits for its answer.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
};

use jiff::Timestamp;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use pathprobe_capture::Terms;
use pathprobe_model::{OutageKind, ProbeCost, Status};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Source, account::Account};

const MAX_DESCRIPTORS: usize = 16;
/// The keeper takes no more than this from the worker, which it does not trust.
const MAX_ANSWER: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Drop all privileges, and open the store. The answer brings the control socket.
    Begin {
        directory: PathBuf,
        account: Account,
    },
    Configure(Source),
    RefusedReload,
    /// It brings a tap's descriptors, after the kernel log's if that is `Ok`.
    Record {
        scope: String,
        terms: Terms,
        kernel_log: Option<Result<(), String>>,
        attachments: Status,
        /// Why some probes are left out, if any are.
        over_budget: Option<String>,
    },
    /// The probes have been detached since `at`.
    Stop {
        kind: OutageKind,
        detail: String,
        at: Timestamp,
    },
    /// `attachments` come only when they have changed.
    Tick {
        attachments: Option<Status>,
        costs: Vec<ProbeCost>,
    },
}

/// For `Begin`, whether the service was paused when it last ran.
pub type Answer = Result<bool, String>;

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&mut self, message: &impl Serialize, descriptors: &[OwnedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let (head, raw) =
            ((body.len() as u32).to_ne_bytes(), descriptors.iter().map(AsRawFd::as_raw_fd));
        let raw: Vec<RawFd> = raw.collect();
        let rights: Vec<_> =
            (!raw.is_empty()).then_some(ControlMessage::ScmRights(&raw)).into_iter().collect();
        sendmsg::<()>(
            self.0.as_raw_fd(),
            &[IoSlice::new(&head)],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        self.0.write_all(&body)
    }

    pub fn order(&mut self) -> io::Result<(Order, Vec<OwnedFd>)> {
        self.receive(usize::MAX)
    }

    pub fn answer(&mut self) -> io::Result<(Answer, Vec<OwnedFd>)> {
        self.receive(MAX_ANSWER)
    }

    fn receive<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<(T, Vec<OwnedFd>)> {
        let (mut head, mut room) = ([0; 4], nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]));
        let mut parts = [IoSliceMut::new(&mut head)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_WAITALL;
        let received = recvmsg::<()>(self.0.as_raw_fd(), &mut parts, Some(&mut room), flags)?;
        let mut descriptors = Vec::new();
        for message in received.cmsgs()? {
            if let ControlMessageOwned::ScmRights(raw) = message {
                // SAFETY: the kernel has just made these descriptors for this process.
                descriptors.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
            }
        }
        let (count, len) = (received.bytes, u32::from_ne_bytes(head) as usize);
        if count < head.len() || len > limit {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut body = vec![0; len];
        self.0.read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }
}
