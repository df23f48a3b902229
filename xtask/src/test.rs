//! The tests, the lints, and one count of what passed, failed and was skipped.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use pathprobe_testbed::{built, root, tools};
use serde_json::Value;

use crate::{
    ebpf, setup,
    shell::{Run, as_root, cargo, say},
    systemd,
    vm::{Guest, KERNELS, Kernel},
};

const PROGRAMS: &setup::Programs = &[
    ("chromium", "chromium"),
    ("curl", "curl"),
    ("g++", "g++"),
    ("javac", "default-jdk-headless"),
    ("redis-cli", "redis-tools"),
    ("setpriv", "util-linux"),
    ("ss", "iproute2"),
    ("sudo", "sudo"),
    ("tc", "iproute2"),
    ("tcpdump", "tcpdump"),
    ("tshark", "tshark"),
    ("wget", "wget"),
];
const FILES: &setup::Programs = &[
    ("/lib/systemd/systemd-journald", "systemd"),
    ("/usr/include/gnutls/gnutls.h", "libgnutls28-dev"),
    ("/usr/include/openssl/ssl.h", "libssl-dev"),
    ("/usr/lib/x86_64-linux-gnu/android/libssl.so.0", "android-libboringssl"),
    ("/usr/lib/x86_64-linux-gnu/libpython3.11.a", "libpython3.11-dev"),
];
/// They set the clock, or record the whole machine.
const GUEST_ONLY: &str = "whole_machine::";
/// What these test is decoded the same from any kernel's events, and their SDKs, compilers and
/// gigabytes would take hours under emulation.
const HOST_ONLY: &str = "on_the_host::";
/// Each takes over ten minutes under emulation, so a guest runs them only by name.
const BY_NAME_IN_GUESTS: &str = "a_thousand_";
const NEEDS_CONDA: &str = "from_conda";
const NEEDS_PHOENIX: &str = "phoenix";
/// A test takes about half a minute under emulation, so without `--full` the guests run only these,
/// which depend most on the kernel.
const ALWAYS_IN_GUESTS: [&str; 3] =
    ["cpython_is_captured", "every_probe_loads", "killing_pathprobe"];
/// These run here only with `--full`, or by name.
const SLOW: [&str; 20] = [
    NEEDS_CONDA,
    NEEDS_PHOENIX,
    "a_hundred_kills",
    "a_reload_applies",
    "each_capability",
    "each_kind_of_rule",
    "full_disk",
    "only_what_the_specification",
    "retention_keeps",
    "spans_wait",
    "over_budget",
    "under_overload",
    "a_download_of_5_gb",
    "a_thousand_",
    "capped_content",
    "every_format_gives",
    "five_kills",
    "python_over_http",
    "the_largest_wait",
    "two_sessions_with",
];
/// Outside recordings, which are not part of the project.
const OUTSIDE_DATA: &str = "../shared/data";

#[derive(clap::Args)]
pub struct Options {
    /// Run the slow tests, every kernel test in the guests, the packages under systemd, and the demo too
    #[arg(long)]
    full: bool,
    /// Run the kernel tests only here (`host`) or in one guest (`6.1`, `6.12`), or only the
    /// packages' tests (`systemd`)
    #[arg(long, value_name = "KERNEL", value_parser = ["host", "6.1", "6.12", "systemd"])]
    only: Option<String>,
    /// Run only the kernel tests whose names hold this
    filter: Option<String>,
}

#[derive(Default)]
struct Tally {
    passed: u32,
    failed: u32,
    skipped: u32,
    notes: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    setup::programs(&[setup::SANDBOX, PROGRAMS].concat())?;
    setup::python()?;
    setup::node()?;
    setup::files(FILES)?;
    setup::prometheus()?;
    let is_thorough = options.full || options.filter.is_some();
    let has_conda = is_thorough && setup::conda_forge()?;
    setup::go_workloads(has_conda)?;
    if options.filter.as_ref().map_or(options.full, |filter| filter.contains(NEEDS_PHOENIX)) {
        setup::phoenix()?;
    }
    setup::build()?;
    let binary = kernel_tests()?;
    let mut tally = Tally::default();

    if options.only.is_none() && options.filter.is_none() {
        say("running the tests that need no root");
        tally.add("cargo test", cargo_test().arg("--no-fail-fast"))?;
        let outside = ["--ignored", "outside_data"];
        if root().join(OUTSIDE_DATA).exists() {
            tally.add(
                "outside data",
                cargo_test().args(["--tests", "--no-fail-fast", "--"]).args(outside),
            )?;
        } else {
            tally.skip(
                cargo_test().args(["--tests", "--"]).args(outside),
                &format!("{OUTSIDE_DATA} is not there"),
            )?;
        }
    }

    let is_chosen = |place: &str| options.only.as_ref().is_none_or(|only| only == place);
    let mut arguments: Vec<&str> = ["--ignored", "--test-threads=1", "--nocapture"]
        .into_iter()
        .chain(options.filter.as_deref())
        .collect();
    if !is_thorough {
        tally.skip(Command::new(&binary).args(SLOW), "they are slow, and run only with --full")?;
        arguments.extend(SLOW.iter().flat_map(|name| ["--skip", name]));
    } else if !has_conda {
        tally.skip(
            Command::new(&binary).arg(NEEDS_CONDA),
            "micromamba is not there to install their programs",
        )?;
        arguments.extend(["--skip", NEEDS_CONDA]);
    }
    let mut all_in_guests = is_thorough;
    if is_chosen("host") {
        let here = [&arguments[..], &["--skip", GUEST_ONLY]].concat();
        if can_load_probes()? {
            say("running the kernel tests here, in namespaces of their own");
            tally.add("host", as_root(&binary, "run the kernel tests").args(here))?;
        } else {
            tally.skip(
                Command::new(&binary).args(here),
                "this kernel loads no eBPF, so the guests run all that they can",
            )?;
            all_in_guests = true;
        }
    }
    arguments.extend(["--skip", HOST_ONLY]);
    if !all_in_guests {
        arguments.extend(ALWAYS_IN_GUESTS);
    }
    let kernels: Vec<&Kernel> = KERNELS.iter().filter(|kernel| is_chosen(kernel.name)).collect();
    for kernel in kernels.iter().filter(|_| all_in_guests && options.filter.is_none()) {
        let why = format!("the {} guest runs them only by name", kernel.name);
        tally.skip(Command::new(&binary).arg(BY_NAME_IN_GUESTS), &why)?;
        arguments.extend(["--skip", BY_NAME_IN_GUESTS]);
    }
    let line: Vec<&str> = binary.to_str().into_iter().chain(arguments).collect();
    tally.add_guests(&kernels, |guest| guest.command(&line))?;
    if options.only.as_ref().map_or(options.full, |only| only == "systemd") {
        tally.add_guests(&Vec::from_iter(&KERNELS), systemd::command)?;
    } else if options.only.is_none() && options.filter.is_none() {
        tally
            .notes
            .push("SKIPPED the packages under systemd: they run only with --full".to_owned());
    }
    for kernel in kernels.iter().filter(|_| !all_in_guests) {
        let why = format!("the {} guest runs them only with --full", kernel.name);
        let others = ALWAYS_IN_GUESTS.iter().chain([&HOST_ONLY]).flat_map(|name| ["--skip", name]);
        tally.skip(Command::new(&binary).args(others), &why)?;
    }
    if options.full {
        match Command::new(std::env::current_exe()?).arg("demo").run() {
            Ok(()) => tally.passed += 1,
            Err(error) => tally.fail(error.to_string()),
        }
    }

    println!();
    tally.notes.iter().for_each(|note| println!("{note}"));
    println!("{} passed, {} failed, {} skipped", tally.passed, tally.failed, tally.skipped);
    ensure!(tally.failed == 0 && tally.passed > 0, "the tests did not pass");
    Ok(())
}

pub fn lint() -> Result<()> {
    say("running rustfmt, clippy, ruff and tsc");
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["fmt", "--check", "--manifest-path", "probe-ebpf/Cargo.toml"]).run()?;
    ebpf::run(&ebpf::Options { check: true })?;
    // pip keeps one core busy at most.
    let python = thread::spawn(|| setup::python().and_then(|()| setup::node()));
    let clippy = cargo()
        .args(["clippy", "--locked", "--workspace", "--all-targets", "--all-features"])
        .args(["--", "-Dwarnings"])
        // Nothing is linked, so naming any file spares the build of libFuzzer.
        .env("CUSTOM_LIBFUZZER_PATH", root().join("fuzz/Cargo.toml"))
        .run();
    python.join().ok().context("the installation of ruff and tsc panicked")?.and(clippy)?;
    let ruff = || {
        let mut command = Command::new(tools().join("venv/bin/ruff"));
        command.current_dir(root());
        command
    };
    ruff().arg("check").run()?;
    ruff().args(["format", "--check"]).run()?;
    let mut tsc = Command::new(tools().join("node/node_modules/.bin/tsc"));
    tsc.arg("--project").arg(root().join("probe-user/crates/serve/web")).run()
}

fn cargo_test() -> Command {
    let mut command = cargo();
    command.arg("test").args(setup::PACKAGES);
    command
}

fn kernel_tests() -> Result<PathBuf> {
    say("building the tests");
    let messages =
        cargo_test().args(["--no-run", "--message-format=json-render-diagnostics"]).read()?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let found = messages
        .find(|message| message["target"]["name"] == "kernel" && message["executable"].is_string());
    Ok(found.context("the kernel tests were not built")?["executable"]
        .as_str()
        .unwrap_or_default()
        .into())
}

/// False only if the machine lacks what any eBPF program needs. A probe of ours that fails is for
/// the tests to find.
fn can_load_probes() -> Result<bool> {
    let output = as_root(built("pathprobe"), "see whether this kernel loads eBPF")
        .args(["doctor", "--json"])
        .stderr(Stdio::inherit())
        .output()?;
    let report: Value =
        serde_json::from_slice(&output.stdout).context("`pathprobe doctor` gave no report")?;
    let failed =
        report["checks"].as_array().into_iter().flatten().filter(|check| check["ok"] == false);
    let is_the_machine = |check: &&Value| {
        ["kernel", "privileges", "btf", "cgroups"].iter().any(|name| check["name"] == *name)
            || check["detail"]
                .as_str()
                .is_some_and(|detail| check["name"] == "probes" && detail.contains("not permitted"))
    };
    Ok(failed.filter(is_the_machine).inspect(|check| say(check["detail"].to_string())).count() == 0)
}

impl Tally {
    /// Runs a test program, passes its output on, and adds up its results.
    fn add(&mut self, name: &str, command: &mut Command) -> Result<()> {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let (mut passed, mut failed) = (0, 0);
        for line in BufReader::new(child.stdout.take().context("no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            // `cargo test` lists each kernel test as ignored, and they are run next.
            if !line.contains("... ignored, needs ") {
                println!("[{name}] {line}");
            }
            if line.starts_with("test result:") {
                let before =
                    |word: &str| line.split_once(word)?.0.rsplit(' ').next()?.parse::<u32>().ok();
                passed += before(" passed;").unwrap_or(0);
                failed += before(" failed;").unwrap_or(0);
            }
        }
        self.notes.push(format!("{name} ran {} tests, with {failed} failures", passed + failed));
        self.passed += passed;
        self.failed += failed;
        if !child.wait()?.success() && failed == 0 {
            self.fail(format!("{name} ended early"));
        }
        Ok(())
    }

    /// Runs a command in a guest for each kernel, all at once: a test keeps about one core busy.
    fn add_guests(
        &mut self,
        kernels: &[&Kernel],
        command: impl Fn(&Guest) -> Result<Command>,
    ) -> Result<()> {
        let prepare = |kernel: &&Kernel| {
            let guest = Guest::prepare(kernel)?;
            Ok((kernel.name, command(&guest)?, guest))
        };
        let guests = kernels.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let run = |(name, mut command, guest): (&str, Command, Guest)| -> Result<Tally> {
            say(format!("running tests in a {name} guest"));
            let mut tally = Tally::default();
            tally.add(name, &mut command)?;
            if guest.status() != Some(0) && tally.failed == 0 {
                tally.fail(format!("the {name} guest did not finish"));
            }
            Ok(tally)
        };
        thread::scope(|threads| {
            let running: Vec<_> =
                guests.into_iter().map(|guest| threads.spawn(move || run(guest))).collect();
            for thread in running {
                let other = thread.join().ok().context("a guest's thread failed")??;
                self.passed += other.passed;
                self.failed += other.failed;
                self.notes.extend(other.notes);
            }
            Ok(())
        })
    }

    /// Counts the tests that `command` would run.
    fn skip(&mut self, command: &mut Command, why: &str) -> Result<()> {
        let count =
            command.arg("--list").read()?.lines().filter(|line| line.ends_with(": test")).count();
        self.skipped += count as u32;
        self.notes.push(format!("SKIPPED {count} tests: {why}"));
        Ok(())
    }

    fn fail(&mut self, why: String) {
        self.failed += 1;
        self.notes.push(format!("FAILED: {why}"));
    }
}
