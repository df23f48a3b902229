//! The rules that narrow a scope. Each table gives a [`verdict`] for one fact about a task or a peer.

use bytemuck::{Pod, Zeroable};

/// The bits of `Settings::rules`: the tables to consult, and whether one of them must include.
pub mod rules {
    pub const CGROUPS: u32 = 1;
    pub const USERS: u32 = 2;
    pub const PROGRAMS: u32 = 4;
    pub const LISTED_TASKS: u32 = 8;
    pub const PEERS: u32 = 16;
    pub const LISTED_PEERS: u32 = 32;
    pub const ON_TASKS: u32 = CGROUPS | USERS | PROGRAMS;
}

/// The bits of a table's value.
pub mod verdict {
    pub const INCLUDE: u8 = 1;
    pub const EXCLUDE: u8 = 2;

    /// Whether all the verdicts on a subject together let it in.
    #[inline(always)]
    pub const fn admits(verdicts: u8, must_be_listed: bool) -> bool {
        verdicts & EXCLUDE == 0 && (!must_be_listed || verdicts & INCLUDE != 0)
    }
}

/// The entries in each table of users, programs or peers.
pub const MAX_RULES: u32 = 1024;
pub const MAX_RULED_CGROUPS: u32 = 32768;

/// The start of a program's file name, with its terminating zero if that fits.
pub type ProgramName = [u8; 48];

/// A key of `RULE_PEERS`, in network order.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PeerKey {
    /// The server's port, or 0 in a rule for every port.
    pub port: u32,
    pub address: [u32; 4],
}
