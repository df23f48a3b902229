//! Whether the largest wait names the fault that was injected.

use anyhow::Result;
use pathprobe_testbed::{Injected, Sandbox, inject};

use super::verdict;
use crate::shell::say;

const ROUNDS: u64 = 10;
const MIN_RIGHT: f64 = 0.95;

pub fn run() -> Result<bool> {
    say(format!("making {} calls across a link, each with one fault or none", ROUNDS * 24));
    let trials = inject(&Sandbox::enter()?, 0..ROUNDS)?;
    println!("\nThe largest wait names the injected fault");
    let (mut faults_hold, mut clean_holds) = (true, true);
    for fault in Injected::ALL {
        let trials: Vec<_> = trials.iter().filter(|trial| trial.fault == fault).collect();
        let right = trials.iter().filter(|trial| trial.is_right()).count();
        let name = if fault == Injected::Nothing {
            "no fault, and no network finding".to_owned()
        } else {
            format!("{fault:?}")
        };
        println!("  {name:<56}{right:>8} of {}", trials.len());
        for wrong in trials.iter().filter(|trial| !trial.is_right()) {
            println!("    wrong: {} gave {}", wrong.order, wrong.step["wait_ms"]);
        }
        match fault {
            Injected::Nothing => clean_holds = right == trials.len(),
            _ => faults_hold &= right as f64 >= MIN_RIGHT * trials.len() as f64,
        }
    }
    Ok(verdict("each fault is named in at least 95% of its calls", faults_hold)
        & verdict("clean calls get no network finding", clean_holds))
}
