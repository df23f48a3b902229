//! What went on around the steps: log lines, and what their cgroups used.

use serde::{Deserialize, Serialize};

use crate::{BootTime, Fault};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    pub time: BootTime,
    /// `kernel`, `journal`, or a file's path.
    pub source: String,
    /// The process that wrote it, or that it is about.
    pub pid: Option<u32>,
    /// As in syslog, where 3 is an error.
    pub priority: Option<u8>,
    /// The fault that it reports, if it is of a known kind.
    pub fault: Option<Fault>,
    /// `None` when content is not kept.
    pub text: Option<String>,
}

impl LogLine {
    pub const KERNEL: &str = "kernel";
    pub const JOURNAL: &str = "journal";

    pub fn is_from_kernel(&self) -> bool {
        self.source == LogLine::KERNEL
    }
}

/// A cgroup at one moment. Times are cumulative.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub time: BootTime,
    pub cgroup: String,
    pub cpu_us: Option<u64>,
    pub throttled_us: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// How long at least one task has been stalled for want of CPU, of memory and of I/O.
    pub pressure_us: [Option<u64>; 3],
}

/// What a cgroup used between the samples on either side of a pathway.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Resources {
    pub cgroup: String,
    pub window_ms: f64,
    pub cpu_ms: Option<f64>,
    pub throttled_ms: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub cpu_pressure_ms: Option<f64>,
    pub memory_pressure_ms: Option<f64>,
    pub io_pressure_ms: Option<f64>,
}

impl Resources {
    /// `samples` are of one cgroup, in order. It takes two.
    pub fn over(samples: &[Usage]) -> Option<Resources> {
        let [first, .., last] = samples else { return None };
        let grown = |counter: &dyn Fn(&Usage) -> Option<u64>| {
            Some(counter(last)?.checked_sub(counter(first)?)? as f64 / 1000.0)
        };
        let [cpu_pressure_ms, memory_pressure_ms, io_pressure_ms] =
            [0, 1, 2].map(|resource| grown(&|usage| usage.pressure_us[resource]));
        Some(Resources {
            cgroup: first.cgroup.clone(),
            window_ms: crate::milliseconds(last.time - first.time),
            cpu_ms: grown(&|usage| usage.cpu_us),
            throttled_ms: grown(&|usage| usage.throttled_us),
            peak_memory_bytes: samples.iter().filter_map(|usage| usage.memory_bytes).max(),
            cpu_pressure_ms,
            memory_pressure_ms,
            io_pressure_ms,
        })
    }
}
