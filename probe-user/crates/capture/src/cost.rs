//! What each family of probes takes from the workload: the programs' own time, from the runs that
//! they time themselves, and for a uprobe the kernel's trap, which is timed once in this process.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use aya::{
    Ebpf,
    maps::{MapData, PerCpuArray},
    programs::{
        UProbe,
        uprobe::{UProbeAttachPoint, UProbeScope},
    },
};
use pathprobe_abi::{SHARED_SITE, Tally, probe};
use pathprobe_model::ProbeCost;

use crate::{Error, Raw, error::During, features, probes::share_map, procfs};

/// By tally.
const FAMILIES: [&str; probe::COUNT as usize] = [
    features::PROCESSES,
    features::SOCKETS,
    features::PACKETS,
    features::READS,
    features::RETRANSMITS,
    features::WIRE,
    features::STDIO,
    features::TLS,
    features::TLS,
];
const CALLS: u32 = 100;
const ROUNDS: usize = 5;

/// At an instruction that the kernel emulates, and at one that it single-steps.
static TRAPS: OnceLock<[Duration; 2]> = OnceLock::new();

pub struct CostMeter {
    tallies: PerCpuArray<MapData, Raw<Tally>>,
    last: [Tally; FAMILIES.len()],
}

impl CostMeter {
    pub(crate) fn new(ebpf: &mut Ebpf, has_uprobes: bool) -> Result<CostMeter, Error> {
        if has_uprobes && TRAPS.get().is_none() {
            match time_traps(ebpf) {
                Ok(traps) => _ = TRAPS.set(traps),
                Err(error) => tracing::warn!("{error}; the cost of the TLS probes will read low"),
            }
        }
        let mut meter =
            CostMeter { tallies: share_map(ebpf, "TALLIES")?, last: Default::default() };
        meter.take();
        Ok(meter)
    }

    /// What each family has cost since the last call.
    pub fn take(&mut self) -> Vec<ProbeCost> {
        let mut costs: Vec<ProbeCost> = Vec::new();
        for (index, (last, name)) in (0..).zip(self.last.iter_mut().zip(FAMILIES)) {
            let Ok(per_cpu) = self.tallies.get(&index, 0) else { continue };
            let sum = |member: fn(&Tally) -> u64| per_cpu.iter().map(|it| member(&it.0)).sum();
            let now = Tally {
                runs: sum(|it| it.runs),
                timed_runs: sum(|it| it.timed_runs),
                timed_ns: sum(|it| it.timed_ns),
                ..Tally::default()
            };
            let before = std::mem::replace(last, now);
            let lately = now.timed_ns.saturating_sub(before.timed_ns);
            let mean = lately.checked_div(now.timed_runs.saturating_sub(before.timed_runs));
            let mean = mean.or(now.timed_ns.checked_div(now.timed_runs)).unwrap_or(0);
            let trap = TRAPS.get().zip(index.checked_sub(probe::TLS));
            let trap = trap.map_or(Duration::ZERO, |(traps, kind)| traps[kind as usize]);
            let runs = now.runs.saturating_sub(before.runs);
            let seconds = runs as f64 * (Duration::from_nanos(mean) + trap).as_secs_f64();
            match costs.last_mut().filter(|cost| cost.probe == name) {
                Some(cost) => {
                    (cost.runs, cost.seconds) = (cost.runs + runs, cost.seconds + seconds)
                }
                None => costs.push(ProbeCost { probe: name.to_owned(), runs, seconds }),
            }
        }
        costs
    }
}

/// The kernel emulates its first instruction and single-steps the second, a byte later.
#[cfg_attr(target_arch = "x86_64", unsafe(naked))]
extern "C" fn trapped() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("push rbp", "pop rbp", "ret")
}

fn time_traps(ebpf: &mut Ebpf) -> Result<[Duration; 2], Error> {
    const ACTION: &str = "time a uprobe";
    let start = procfs::own_file_offset(trapped as *const () as u64).during(ACTION)?;
    let program: &mut UProbe = features::program(ebpf, "tls_entry").during(ACTION)?;
    let mut time = |offset: u64| {
        let point = UProbeAttachPoint { location: offset.into(), cookie: Some(SHARED_SITE.into()) };
        let link = program.attach(point, "/proc/self/exe", UProbeScope::CallingProcess);
        let _link = link.and_then(|link| program.take_link(link)).during(ACTION)?;
        let round = || {
            let began = Instant::now();
            (0..CALLS).for_each(|_| trapped());
            began.elapsed() / CALLS
        };
        Ok(std::iter::repeat_with(round).take(ROUNDS).min().unwrap_or_default())
    };
    Ok([time(start)?, time(start + 1)?])
}
