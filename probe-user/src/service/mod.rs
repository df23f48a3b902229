//! `pathprobe run`, which is two processes.
//!
//! - The `keeper` has the privileges. It attaches the probes, and parses no traffic.
//! - The `worker` has none. It reads the ring, stores, serves and exports, on the keeper's orders.
//!
//! Whatever changes the probes, be it a pause, a new scope or the overhead budget, detaches them all
//! and attaches afresh. So no stream goes on with bytes silently missing: each such time is an
//! outage, and each attachment is a run.

mod account;
mod budget;
mod channel;
pub mod control;
pub mod keeper;
mod logbook;
mod source;
pub mod worker;

pub use self::source::Source;

/// By itself glibc raises these limits after each large buffer, and then a thread keeps its peak.
pub fn keep_memory_tight() {
    #[cfg(target_env = "gnu")]
    for limit in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it has no preconditions.
        unsafe { libc::mallopt(limit, 1 << 20) };
    }
}

/// Gives the system back what the allocator holds unused.
pub fn trim_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
