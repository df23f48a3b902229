//! From the kernel, or a capture file, to events. This is the only crate that knows aya.
//!
//! [`Probes`] attaches, and needs privileges for as long as it lives. [`Reader`] only drains maps
//! that are already open, which a [`Tap`] hands to it.

mod btf;
mod cgroup;
mod cost;
mod error;
mod features;
mod follower;
mod gate;
mod inquiry;
mod interfaces;
mod invoker;
mod launch;
mod origin;
pub mod pcap;
pub mod preflight;
mod probes;
mod procfs;
mod reader;
mod rules;
mod scope;
mod surroundings;
mod sweep;
mod tap;
pub mod tc_cost;
mod tls;
mod translate;

pub use btf::missing_members;
pub use cost::CostMeter;
pub use error::Error;
pub use follower::Follower;
pub use interfaces::{TcMode, remove_stale_filters};
pub use invoker::Invoker;
pub use launch::Launcher;
pub use probes::{Options, Probes, Stdio};
pub use reader::{Drained, Reader, boot_time};
pub use rules::{MAX_RULES, Peer, RuleSet, Rules};
pub use scope::Scope;
pub use surroundings::{LogSources, Logs, Meter, open_kernel_log};
pub use tap::{Tap, Terms};
pub use tls::{inspect, system_libraries};

/// Lets a layout from the ABI crate be a map's key or value.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Raw<T>(T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks: no padding, and any bytes are valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Raw<T> {}

/// Namespaces belong to a thread, so work that changes them is done on one that then ends.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let result = std::thread::scope(|threads| threads.spawn(work).join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
