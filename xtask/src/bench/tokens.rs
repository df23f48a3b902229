//! What recording costs the workload and ourselves. Each round runs the same token stream bare,
//! under bpftrace's count-only probes and under `pathprobe record`, so that the ratio is within
//! one run. The medians over the rounds are compared with the targets.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use pathprobe_testbed::{Recorder, Sandbox, built, script, tools, wait_until};
use serde_json::Value;

use super::{Options, print_spread, verdict};
use crate::{setup, shell::say};

const EVENT: &str = r#"data: {"id":"chatcmpl-bench","object":"chat.completion.chunk","created":1,"model":"m","choices":[{"index":0,"delta":{"content":" token"},"logprobs":null,"finish_reason":null}]}"#;
const CONTENT: [&str; 2] = ["--content", "full"];
const MAX_SHARE_OF_BPFTRACE: f64 = 0.25;
const MAX_TRACKED_NS: f64 = 100.0;
const MAX_OTHER_NS: f64 = 25.0;

/// The workload's own clocks, in microseconds for each token.
struct Stream {
    wall: f64,
    /// Only Python's workload reports it.
    cpu: Option<f64>,
}

struct Round {
    bare: Stream,
    bpftrace: Stream,
    recorded: Recorded,
    /// The same with pipes for its standard streams, which turns on the probe of system calls.
    piped: Recorded,
    /// Node's and Go's streams, bare and recorded.
    others: Vec<(Stream, Recorded)>,
}

struct Recorded {
    stream: Stream,
    starting_cpu_ms: f64,
    own_cpu_us: f64,
    own_memory_mib: f64,
    lost_tokens: u64,
}

pub fn prepare() -> Result<()> {
    setup::programs(&[("bpftrace", "bpftrace")])?;
    setup::node()?;
    setup::go_workloads(true)
}

pub fn run(options: &Options) -> Result<bool> {
    let sandbox = Sandbox::enter()?.with_node()?;
    sandbox
        .sh("mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug")?;
    let library = libssl(&sandbox)?;
    let mut rounds = Vec::new();
    for number in 1..=options.rounds {
        say(format!("round {number} of {}: {} tokens", options.rounds, options.tokens));
        rounds.push(round(&sandbox, &library, options.tokens)?);
    }
    let tokens_hold = report_tokens(&rounds, options.tokens);
    let packets_hold = report_packets(&sandbox)?;
    Ok(tokens_hold && packets_hold)
}

/// The private copy that the workload loads.
fn libssl(sandbox: &Sandbox) -> Result<PathBuf> {
    let python = script("tokens.py").remove(0);
    let maps = sandbox
        .start(&[&python, "-c", "import ssl; print(open('/proc/self/maps').read())"])?
        .finish()?
        .stdout;
    let path = maps
        .split_whitespace()
        .find(|word| word.contains("/libssl.so"))
        .context("Python has no shared libssl")?;
    ensure!(sandbox.is_private(path.as_ref()), "{path} is not a private copy");
    Ok(path.into())
}

fn round(sandbox: &Sandbox, library: &std::path::Path, tokens: u64) -> Result<Round> {
    let [python, node, go] =
        [script("tokens.py"), script("tokens.cjs"), sandbox.go(go_build(), "tokens")?]
            .map(|line| [line, vec![tokens.to_string(), EVENT.to_owned()]].concat());
    let stream = |line: &[String]| stream_of(&sandbox.start(line)?.finish()?.succeeded()?.stdout);
    let bare = stream(&python)?;

    let probes = ["uprobe", "uretprobe"].into_iter().flat_map(|kind| {
        ["read", "write"].map(|call| {
            format!("{kind}:{}:SSL_{call}_ex {{ @{kind}_{call} = count(); }}", library.display())
        })
    });
    // The interval probe fires only once all the others are attached.
    let program = probes.collect::<String>()
        + r#"interval:ms:500 /!@said/ { @said = 1; printf("ready\n"); }"#;
    let mut tracer = sandbox.start(&["bpftrace", "-B", "line", "-e", &program])?;
    while tracer.line()? != "ready" {}
    let bpftrace = stream(&python)?;
    tracer.signal(Signal::SIGINT)?;
    let counts = tracer.finish()?.stdout;
    let hits = counts
        .lines()
        .filter(|line| line.starts_with("@u"))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
    ensure!(
        hits.filter(|&hits| hits >= tokens).count() == 4,
        "bpftrace did not see every call:\n{counts}"
    );

    let recorded = record(sandbox, sandbox.start_recording_unpiped(&CONTENT, &python)?, tokens)?;
    let record_piped =
        |line: &[String]| record(sandbox, sandbox.start_recording(&CONTENT, line)?, tokens);
    let piped = record_piped(&python)?;
    let others = [node, go].map(|line| Ok((stream(&line)?, record_piped(&line)?)));
    Ok(Round {
        bare,
        bpftrace,
        recorded,
        piped,
        others: others.into_iter().collect::<Result<_>>()?,
    })
}

/// The latest Go that the tests have installed.
fn go_build() -> &'static str {
    if tools().join("go-workloads/conda-plain").exists() { "conda-plain" } else { "debian-plain" }
}

fn record(sandbox: &Sandbox, mut recorder: Recorder, tokens: u64) -> Result<Recorded> {
    recorder.program.until_waiting()?;
    let (starting_cpu_seconds, _) = usage(recorder.program.pid())?;
    recorder.program.nudge()?;
    let stream = stream_of(&recorder.program.line()?)?;
    wait_until("both views of the call are stored", || {
        Ok((sandbox.status()?["steps"].as_u64() >= Some(2)).then_some(()))
    })?;
    let (cpu_seconds, own_memory_mib) = usage(recorder.program.pid())?;
    let recording = recorder.finish()?;
    let whole = |step: &&Value| {
        step["llm"]["output_text"].as_str().map_or(0, |text| text.matches(" token").count() as u64)
    };
    let lost_tokens = (2 * tokens).abs_diff(recording.steps().iter().map(whole).sum());
    Ok(Recorded {
        stream,
        starting_cpu_ms: starting_cpu_seconds * 1e3,
        own_cpu_us: (cpu_seconds - starting_cpu_seconds) * 1e6 / (2 * tokens) as f64,
        own_memory_mib,
        lost_tokens,
    })
}

fn stream_of(output: &str) -> Result<Stream> {
    let report: Value = serde_json::from_str(output.lines().last().unwrap_or_default())?;
    let wall = report["wall_us"].as_f64().context("the workload gave no time")?;
    Ok(Stream { wall, cpu: report["cpu_us"].as_f64() })
}

/// A process's CPU seconds so far, and its peak resident memory in MiB.
fn usage(pid: u32) -> Result<(f64, f64)> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32))?;
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()
    });
    Ok((std::time::Duration::from(clock.now()?).as_secs_f64(), peak.context("no VmHWM")? / 1024.0))
}

fn report_tokens(rounds: &[Round], tokens: u64) -> bool {
    let row = |name: &str, figure: &dyn Fn(&Round) -> f64| {
        print_spread(name, rounds.iter().map(figure).collect())
    };
    println!(
        "\n{:<52}{:>8}  (lowest to highest of {} rounds)",
        "A token: one TLS write and one read, in Python",
        "median",
        rounds.len()
    );
    row("bare, µs", &|round| round.bare.wall);
    row("added by bpftrace's count-only probes, µs", &|round| {
        round.bpftrace.wall - round.bare.wall
    });
    row("added by pathprobe record, µs", &|round| round.recorded.stream.wall - round.bare.wall);
    row("  of which the workload's own CPU, µs", &|round| {
        round
            .recorded
            .stream
            .cpu
            .zip(round.bare.cpu)
            .map_or(f64::NAN, |(recorded, bare)| recorded - bare)
    });
    let share = row("pathprobe ÷ bpftrace", &|round| {
        (round.recorded.stream.wall - round.bare.wall) / (round.bpftrace.wall - round.bare.wall)
    });
    row("added by pathprobe record with stdio read too, µs", &|round| {
        round.piped.stream.wall - round.bare.wall
    });
    row("pathprobe's CPU to start, ms", &|round| round.recorded.starting_cpu_ms);
    row("pathprobe's CPU for each token event, ring to store, µs", &|round| {
        round.recorded.own_cpu_us
    });
    row("pathprobe's peak memory, with the ring twice, MiB", &|round| {
        round.recorded.own_memory_mib
    });
    for (index, runtime) in ["Node", "Go"].into_iter().enumerate() {
        row(&format!("{runtime}, bare, µs"), &|round| round.others[index].0.wall);
        row("  added with stdio read too, µs", &|round| {
            round.others[index].1.stream.wall - round.others[index].0.wall
        });
    }
    let all = || {
        rounds.iter().flat_map(|round| {
            round.others.iter().map(|(_, recorded)| recorded).chain([&round.recorded, &round.piped])
        })
    };
    let (lost, seen) = (
        all().map(|recorded| recorded.lost_tokens).sum::<u64>(),
        2 * tokens * all().count() as u64,
    );
    verdict(
        &format!("adds at most {MAX_SHARE_OF_BPFTRACE} of what bpftrace adds"),
        share <= MAX_SHARE_OF_BPFTRACE,
    ) & verdict(&format!("loses no token: {lost} lost of {seen}, over both ends"), lost == 0)
}

fn report_packets(sandbox: &Sandbox) -> Result<bool> {
    let samples = sandbox.start(&[built("examples/tc_cost")])?.finish()?.succeeded()?.json_lines();
    let row = |name: &str, figure: &dyn Fn(&Value) -> Option<f64>| {
        print_spread(name, samples.iter().filter_map(figure).collect())
    };
    println!("\nA packet, by the kernel's TestRun");
    row("an empty program: the runner's own loop, ns", &|sample| sample["empty"].as_f64());
    let mut holds = true;
    for (flow, limit) in [("tracked", MAX_TRACKED_NS), ("other", MAX_OTHER_NS)] {
        let mut worst: f64 = 0.0;
        for hook in ["ingress", "egress"] {
            row(&format!("{hook}, {flow} flow, with that loop, ns"), &|sample| {
                sample[hook][flow].as_f64()
            });
            worst = worst.max(row("  the program itself, ns", &|sample| {
                Some(sample[hook][flow].as_f64()? - sample["empty"].as_f64()?)
            }));
        }
        holds &= verdict(
            &format!("{flow} flow: the program itself takes at most {limit} ns"),
            worst <= limit,
        );
    }
    Ok(holds)
}
