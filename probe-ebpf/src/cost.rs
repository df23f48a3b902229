//! What the programs cost, for the service: each run is counted, and one in some dozens is timed.
//! The kernel's own statistics would slow every other eBPF program on the host too.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use pathprobe_abi::{Tally, probe};

use crate::kernel::{now, setting};

#[map]
static TALLIES: PerCpuArray<Tally> = PerCpuArray::with_max_entries(probe::COUNT, 0);

/// A prime, so that a workload's own rhythm does not choose the runs that are timed.
const TIMED_ONE_IN: u64 = 61;
/// A longer run was preempted.
const MAX_RUN_NS: u64 = 1_000_000;

/// The two halves are exported functions, so that the verifier does not walk `work` once for a run
/// that is timed and again for one that is not.
#[inline(always)]
pub fn metered(probe: u32, work: impl FnOnce()) {
    let is_on = || setting(|settings| &settings.service_pid) != 0;
    if is_on() {
        core::hint::black_box(start_run(probe));
    }
    work();
    if is_on() {
        core::hint::black_box(end_run(probe));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn start_run(probe: u32) -> u64 {
    let Some(tally) = tally(probe) else { return 0 };
    tally.runs += 1;
    if tally.runs > tally.next_timed {
        tally.next_timed = tally.runs + TIMED_ONE_IN - 1;
        // Reading the clock takes time too, which is left out.
        let (first, second) = (now(), now());
        tally.began = second + (second - first);
    }
    tally.runs
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn end_run(probe: u32) -> u64 {
    let Some(tally) = tally(probe) else { return 0 };
    if tally.began != 0 {
        let taken = now().saturating_sub(core::mem::take(&mut tally.began));
        if taken <= MAX_RUN_NS {
            tally.timed_runs += 1;
            tally.timed_ns += taken;
        }
    }
    tally.runs
}

#[inline(always)]
fn tally(probe: u32) -> Option<&'static mut Tally> {
    // SAFETY: the entry is this CPU's, and a program that preempts another can only miscount.
    TALLIES.get_ptr_mut(probe).map(|tally| unsafe { &mut *tally })
}
