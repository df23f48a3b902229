//! What the end-to-end tests, the demo and the benchmark run in.
//!
//! pathprobe's probes read plaintext, and a uprobe traps every process that maps its file. So all
//! of them run in a [`Sandbox`], where they can touch no other process.

mod capture_file;
mod cgroup;
mod claims;
mod injected;
mod link;
mod program;
mod recording;
mod sandbox;
mod service;

use std::path::{Path, PathBuf};

pub use capture_file::CaptureFile;
pub use cgroup::Cgroup;
pub use claims::{CLAIM_INTERVAL, CLAIMS_CONFIG};
pub use injected::{Injected, Trial, inject};
pub use link::{FAR, FAR_V6, Link, NEAR_INTERFACE, Way};
pub use program::{Finished, Program, wait_until};
pub use recording::{Recorder, Recording};
pub use sandbox::Sandbox;
pub use service::{CONFIG, STORE, Service};

/// Set in a test guest, where a test may change the whole machine.
pub const GUEST_VARIABLE: &str = "PATHPROBE_TEST_GUEST";

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the checkout")
}

/// Where `cargo xtask` installs things.
pub fn tools() -> PathBuf {
    root().join("target/tools")
}

pub fn workload(name: &str) -> PathBuf {
    root().join("tests/workloads").join(name)
}

/// A program that was built with this one, such as `pathprobe`.
pub fn built(name: &str) -> PathBuf {
    let own = std::env::current_exe().expect("Linux knows a process's program");
    let profile = own.ancestors().skip(1).find(|directory| !directory.ends_with("deps"));
    profile.expect("the program is in a directory").join(name)
}

/// The first `name` on `PATH`.
pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

/// The command line for a workload: its file, then its arguments, with spaces between.
pub fn script(line: &str) -> Vec<String> {
    let mut words = line.split(' ');
    let file = workload(words.next().unwrap_or_default());
    let is_python = file.extension().is_some_and(|ending| ending == "py");
    let interpreter = if is_python { tools().join("venv/bin/python") } else { "node".into() };
    [interpreter, file]
        .iter()
        .map(|path| path.display().to_string())
        .chain(words.map(str::to_owned))
        .collect()
}
