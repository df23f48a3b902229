//! All of the project's automation: `cargo xtask --help`.
//!
//! Each task sets up what it lacks as the calling user. The part that needs root then runs in a
//! second copy of this program, through sudo if need be.

mod bench;
mod demo;
mod ebpf;
mod experiments;
mod fuzz;
mod handover;
mod package;
mod setup;
mod shell;
mod systemd;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", about = "pathprobe's automation")]
enum Task {
    /// Record three agents across a lossy link, and print a pathway and the CERT table
    Demo(demo::Options),
    /// Run the tests, with the kernel tests here and in 6.1 and 6.12 guests
    Test(test::Options),
    /// Measure cost, accuracy and scaling, and check the targets
    Bench(bench::Options),
    /// Run the CERT paper's three experiments on a local model, through the probes
    Experiments(experiments::Options),
    /// Build a .deb, an RPM and a tarball, in target/package
    Package(package::Options),
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
    /// Rebuild the prebuilt kernel programs
    Ebpf(ebpf::Options),
    /// Run a command as root in a guest, which sees this machine's files read-only
    Vm(vm::Options),
    /// Run rustfmt, clippy and ruff over everything, and check the prebuilt kernel programs
    Lint,
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(options) => demo::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Experiments(options) => experiments::run(&options),
        Task::Package(options) => package::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Lint => test::lint(),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
