//! The measurements, each checked against its target.

mod accuracy;
mod cert;
mod evidence;
mod footprint;
mod scaling;
mod statistics;
mod tokens;
mod waits;

use std::{env, thread};

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;

use crate::{
    setup,
    shell::{Run, as_root},
};

#[derive(clap::Args)]
pub struct Options {
    /// [default: all]
    parts: Vec<Part>,
    /// Rounds of the token stream
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Tokens in each stream
    #[arg(long, default_value_t = 50_000, value_parser = clap::value_parser!(u64).range(1..=5_000_000))]
    tokens: u64,
    /// Chooses the cases of the accuracy benchmark
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// How long the soak lasts
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(5..))]
    minutes: u32,
    /// The part that needs root
    #[arg(long, hide = true)]
    as_root: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// What recording adds to a token, beside bpftrace, and to a packet
    Tokens,
    /// Whether concurrent sequences on real frameworks come out as the right pathways
    Accuracy,
    /// Whether the largest wait names an injected fault
    Waits,
    /// How time grows with the number of pathways, and with one pathway's steps
    Scaling,
    /// How long `cert` takes over 100,000 pathways
    Cert,
    /// CERT's figures against scipy and ONNX Runtime, and its intervals and alarms in simulation
    Statistics,
    /// The API, `verify` and exports on a store of a million steps
    Evidence,
    /// The memory and CPU time of a service with nothing to do
    Idle,
    /// The service's memory and descriptors, with 10,000 streams and process churn
    Soak,
}

pub fn run(options: &Options) -> Result<()> {
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let needs_root = |part: &Part| ![Part::Cert, Part::Statistics, Part::Evidence].contains(part);
    if !options.as_root {
        setup::build()?;
    }
    let mut all_hold = true;
    for part in parts.iter().filter(|part| needs_root(part) == options.as_root) {
        let measure = || match part {
            Part::Tokens => tokens::run(options),
            Part::Accuracy => accuracy::run(options.seed),
            Part::Waits => waits::run(),
            Part::Scaling => scaling::run(),
            Part::Idle => footprint::idle(),
            Part::Soak => footprint::soak(options.minutes),
            Part::Cert => cert::run(),
            Part::Evidence => evidence::run(),
            Part::Statistics => statistics::run(),
        };
        // A sandbox is its thread's.
        all_hold &= thread::scope(|threads| threads.spawn(measure).join())
            .map_err(|_| anyhow!("it panicked"))??;
    }
    if !options.as_root && parts.iter().any(needs_root) {
        setup::programs(setup::SANDBOX)?;
        setup::python()?;
        if parts.contains(&Part::Tokens) {
            tokens::prepare()?;
        }
        if parts.contains(&Part::Accuracy) {
            setup::frameworks()?;
        }
        if parts.contains(&Part::Soak) {
            setup::programs(&[("bpftool", "bpftool"), ("curl", "curl")])?;
            setup::go_workloads(false)?;
        }
        let mut second = as_root(env::current_exe()?, "load the probes");
        second.args(env::args_os().skip(1)).arg("--as-root").run()?;
    }
    ensure!(all_hold, "a target was missed");
    Ok(())
}

/// Prints the median and the range, and returns the median.
fn print_spread(name: &str, mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let median = (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0;
    let digits = if median < 1.0 { 3 } else { 1 };
    println!(
        "  {name:<56}{median:>8.digits$}  ({:.digits$} to {:.digits$})",
        values[0],
        values[values.len() - 1]
    );
    median
}

fn verdict(target: &str, holds: bool) -> bool {
    println!("{} {target}", if holds { "MET:   " } else { "MISSED:" });
    holds
}
