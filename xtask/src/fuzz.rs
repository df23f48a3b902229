//! Runs libFuzzer on each parser, with overflow checks on. Corpora and findings stay in
//! `target/fuzz`.

use std::{fs, path::PathBuf, process::Command, sync::Mutex, thread};

use anyhow::{Result, ensure};
use pathprobe_testbed::root;

use crate::{
    setup,
    shell::{Run, cargo, say},
};

const TRIPLE: &str = "x86_64-unknown-linux-gnu";
const COVERAGE: [&str; 7] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Coverflow-checks",
    "-Copt-level=2",
];

#[derive(clap::Args)]
pub struct Options {
    /// How long each target runs
    #[arg(long, default_value_t = 180)]
    seconds: u32,
    /// [default: all]
    targets: Vec<String>,
}

fn directory() -> PathBuf {
    root().join("target/fuzz")
}

pub fn run(options: &Options) -> Result<()> {
    setup::programs(&[("g++", "g++")])?;
    let corpora = directory().join("corpus");
    let known = cargo()
        .arg("run")
        .args(["--release", "--locked", "--quiet", "--bin", "seeds", "--"])
        .arg(&corpora)
        .read()?;
    let known: Vec<&str> = known.lines().collect();
    let mut chosen: Vec<&str> = options.targets.iter().map(String::as_str).collect();
    ensure!(chosen.iter().all(|name| known.contains(name)), "the targets are {}", known.join(", "));
    if chosen.is_empty() {
        chosen = known;
    }
    say("building the fuzzer");
    cargo()
        .args(["build", "--release", "--locked", "--package", "pathprobe-fuzz", "--bin", "fuzzer"])
        .args(["--features", "libfuzzer", "--target", TRIPLE, "--target-dir"])
        .arg(directory())
        .env("CARGO_ENCODED_RUSTFLAGS", COVERAGE.join("\x1f"))
        .run()?;

    let queue = Mutex::new(chosen.into_iter());
    let next = || queue.lock().ok()?.next();
    let work = || -> Result<usize> {
        std::iter::from_fn(next)
            .map(|name| fuzz(name, options.seconds).map(|held| usize::from(!held)))
            .sum()
    };
    let failures: Result<usize> = thread::scope(|threads| {
        let workers: Vec<_> =
            (0..thread::available_parallelism()?.get()).map(|_| threads.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap_or(Ok(1))).sum()
    });
    ensure!(failures? == 0, "a target failed");
    Ok(())
}

/// Whether nothing was found.
fn fuzz(name: &str, seconds: u32) -> Result<bool> {
    let log = directory().join(format!("{name}.log"));
    let status = Command::new(directory().join(TRIPLE).join("release/fuzzer"))
        .args([format!("-max_total_time={seconds}"), format!("-artifact_prefix={name}-")])
        .args(["-max_len=6000", "-timeout=20", "-rss_limit_mb=1024", &format!("corpus/{name}")])
        .current_dir(directory())
        .env("PATHPROBE_FUZZ", name)
        .stderr(fs::File::create(&log)?)
        .status()?;
    let output = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let last = output.lines().last().filter(|_| status.success());
    println!("{name}: {}", last.map_or(format!("FAILED; see {}", log.display()), str::to_owned));
    Ok(status.success())
}
