//! The faults in a pathway's log lines and cgroups.

use std::collections::BTreeMap;

use pathprobe_model::{Fault, LogLine, Resources, Step, time_in_words};

use super::Found;
use crate::shape::Shape;

/// Shares of the sampled time. Some waiting for a CPU is normal.
const THROTTLED: f64 = 0.1;
const CPU_PRESSURE: f64 = 0.5;
const OTHER_PRESSURE: f64 = 0.2;
/// A shorter wait explains nothing.
const MIN_WAIT_MS: f64 = 100.0;

pub fn find(shape: &Shape) -> Vec<Found> {
    // A driver may repeat one fault thousands of times.
    let mut alike: BTreeMap<(Fault, Option<u32>), (&LogLine, usize)> = BTreeMap::new();
    for line in &shape.pathway.logs {
        if let Some(fault) = line.fault {
            alike.entry((fault, line.pid)).or_insert((line, 0)).1 += 1;
        }
    }
    let logged = alike.into_iter().filter_map(|((kind, pid), (line, count))| {
        let more = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
        let summary =
            format!("{}: {}{more}", line.source, line.text.as_deref().unwrap_or(kind.in_words()));
        Some(Found {
            pid,
            is_ambient: true,
            ..Found::new(nearest(shape, line)?, kind, line.time, summary)
        })
    });
    logged.chain(shape.pathway.resources.iter().flat_map(|used| of_cgroup(shape, used))).collect()
}

pub fn involves(step: &Step, pid: u32) -> bool {
    step.pid() == Some(pid) || step.exec.as_ref().is_some_and(|exec| exec.pid == pid)
}

/// The step of the line's process that was under way, else the closest in time.
fn nearest(shape: &Shape, line: &LogLine) -> Option<usize> {
    let distance = |place: &usize| {
        let step = &shape.steps[*place];
        let is_other = line.pid.is_some_and(|pid| !involves(step, pid));
        (
            is_other,
            (step.span.start - line.time).max(line.time - step.span.end),
            step.span.duration(),
        )
    };
    (0..shape.steps.len()).min_by_key(distance)
}

fn of_cgroup(shape: &Shape, used: &Resources) -> Vec<Found> {
    let is_in_it = |step: &Step| {
        step.process.as_ref().is_some_and(|it| it.origin.cgroup.as_ref() == Some(&used.cgroup))
    };
    let Some(place) = shape.steps.iter().position(is_in_it) else { return Vec::new() };
    let waits = [
        (Fault::CpuLimit, used.throttled_ms, THROTTLED, "was held back by its CPU limit"),
        (Fault::Pressure, used.cpu_pressure_ms, CPU_PRESSURE, "waited for a CPU"),
        (Fault::Pressure, used.memory_pressure_ms, OTHER_PRESSURE, "waited for memory"),
        (Fault::Pressure, used.io_pressure_ms, OTHER_PRESSURE, "waited for I/O"),
    ];
    let found = waits.into_iter().filter_map(|(kind, ms, share, what)| {
        let ms = ms.filter(|&ms| ms >= MIN_WAIT_MS.max(share * used.window_ms))?;
        let [waited, window] = [ms, used.window_ms].map(time_in_words);
        // Throttling is added up over the CPUs, so it can exceed the window.
        let of = if kind == Fault::CpuLimit { "of CPU time in" } else { "of" };
        let summary = format!("cgroup {} {what} for {waited} {of} {window}", used.cgroup);
        Some(Found {
            is_ambient: true,
            ..Found::new(place, kind, shape.steps[place].span.start, summary)
        })
    });
    found.collect()
}
