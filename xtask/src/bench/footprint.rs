//! What the service takes of its host: when idle, and through a soak.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use pathprobe_testbed::{Cgroup, Sandbox, Service, script, wait_until};
use serde_json::Value;

use super::verdict;

const STREAMS: u32 = 10_000;
const IDLE_FOR: Duration = Duration::from_secs(120);
/// Longer than a cgroup is sampled, and a pathway waits to be counted, after the last call.
const COOLING: Duration = Duration::from_secs(60);
/// The kernel's tables that have an entry for each live socket or process.
const EXACT_TABLES: [&str; 3] = ["SOCKETS", "FLOWS", "SCOPE_PIDS"];

/// Memory is in MB.
#[derive(Default)]
struct Footprint {
    /// The proportional set size of both processes, without the ring.
    processes: f64,
    ring: f64,
    tables: f64,
    descriptors: usize,
    cpu: Duration,
    /// Runs of programs that the kernel skipped, as they were running on that CPU already.
    skipped: f64,
    map_ids: Vec<String>,
}

impl Footprint {
    fn of(service: &Service) -> Result<Footprint> {
        let (mut found, mut maps) = (Footprint::default(), std::collections::BTreeMap::new());
        let value = |text: &str, name: &str| {
            text.lines().find_map(|line| {
                line.strip_prefix(name)?.split_whitespace().next()?.parse::<f64>().ok()
            })
        };
        for pid in [service.program.pid(), service.worker()?] {
            let mut is_ring = false;
            for line in fs::read_to_string(format!("/proc/{pid}/smaps"))?.lines() {
                if line.split(' ').next().is_some_and(|first| first.contains('-')) {
                    is_ring = line.contains("bpf-map");
                }
                found.processes +=
                    value(line, "Pss:").filter(|_| !is_ring).unwrap_or(0.0) * 1024.0 / 1e6;
            }
            for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
                let info = fs::read_to_string(entry?.path()).unwrap_or_default();
                found.descriptors += 1;
                found.skipped += value(&info, "recursion_misses:").unwrap_or(0.0);
                let size = value(&info, "map_type:")
                    .zip(value(&info, "max_entries:"))
                    .zip(value(&info, "memlock:"));
                maps.extend(value(&info, "map_id:").map(|id| id.to_string()).zip(size));
            }
            // With the threads that have ended.
            let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32))?;
            found.cpu += clock.now()?.into();
        }
        for &((kind, entries), bytes) in maps.values() {
            const RING: f64 = 27.0;
            match kind == RING && entries > 1e6 {
                true => found.ring += entries / 1e6,
                false => found.tables += bytes / 1e6,
            }
        }
        found.map_ids = maps.into_keys().collect();
        Ok(found)
    }

    fn total(&self) -> f64 {
        self.processes + self.ring + self.tables
    }

    fn entries(&self, sandbox: &Sandbox) -> Result<usize> {
        let ask = |line: String| -> Result<Value> {
            Ok(serde_json::from_str(&sandbox.sh(&format!("bpftool -j map {line}"))?)?)
        };
        let mut counts = Vec::new();
        for id in &self.map_ids {
            if EXACT_TABLES
                .iter()
                .any(|&name| ask(format!("show id {id}")).is_ok_and(|map| map["name"] == name))
            {
                counts.push(ask(format!("dump id {id}"))?.as_array().context("no entries")?.len());
            }
        }
        anyhow::ensure!(counts.len() == EXACT_TABLES.len(), "a table was not found");
        Ok(counts.iter().sum())
    }
}

pub fn idle() -> Result<bool> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let _receiver = sandbox.serve(&script("otlp_receiver.py"))?;
    let service = sandbox.service(&cgroup, "otlp.endpoint = 'http://127.0.0.1:4318'", &[])?;
    service.run("calls.py every_form")?;
    thread::sleep(COOLING);
    let before = Footprint::of(&service)?;
    thread::sleep(IDLE_FOR);
    let after = Footprint::of(&service)?;
    let percent = 100.0 * (after.cpu - before.cpu).as_secs_f64() / IDLE_FOR.as_secs_f64();
    println!(
        "\nThe service, idle for {} s after a few calls, with an exporter",
        IDLE_FOR.as_secs()
    );
    println!(
        "  both processes {:.1} MB, the ring {:.1} MB, the kernel's tables {:.1} MB",
        after.processes, after.ring, after.tables
    );
    println!("  {percent:.3}% of a core\n");
    Ok(verdict("idle, both processes hold under 40 MB beside the ring", after.processes < 40.0)
        & verdict("idle, they take under 0.1% of a core", percent < 0.1))
}

/// The exporter's receiver accepts and never answers, and retention is reached early.
pub fn soak(minutes: u32) -> Result<bool> {
    let sandbox = Sandbox::enter()?;
    // The server is another file, so that it pays for no probe.
    let _server = sandbox.serve(&sandbox.go("debian-stripped", "soak-server")?)?;
    let cgroup = Cgroup::new(&sandbox)?;
    let client = sandbox.go("debian-plain", &format!("soak {STREAMS}"))?;
    let config = "content = 'full'\nretention.size = '128 MiB'\nbudgets.overhead = '50%'\notlp.endpoint = 'http://127.0.0.1:4318'";
    let mut load = sandbox.start(&cgroup.running(client))?;
    load.until_waiting()?;
    let service = sandbox.service(&cgroup, config, &[])?;
    // A library that is probed keeps its descriptors, so curl's are found before the count.
    let curl = "curl -s -m 5 --http1.1 -d {} https://127.0.0.1:8443/v1/chat/completions";
    sandbox.start(&cgroup.running(curl.split(' ').map(str::to_owned).collect()))?.finish()?;
    let (first, began) = (Footprint::of(&service)?, Instant::now());
    load.nudge()?;

    println!(
        "\nThe service with {STREAMS} streams at once\n  minute  streams    calls  processes  with ring and tables  descriptors  store"
    );
    let mut totals: Vec<f64> = Vec::new();
    let mut fewest = u64::MAX;
    for minute in 1..=minutes {
        let mut most = Footprint::default();
        while began.elapsed() < Duration::from_secs(60) * minute {
            thread::sleep(Duration::from_secs(5));
            most = std::cmp::max_by(most, Footprint::of(&service)?, |a, b| {
                a.total().total_cmp(&b.total())
            });
        }
        load.send("report")?;
        let report: Value = serde_json::from_str(&load.line()?)?;
        let (open, stored) =
            (report["open"].as_u64().unwrap_or(0), service.metric("store_size_bytes")? / 1e6);
        let (calls, Footprint { processes, descriptors, .. }) =
            (report["calls"].to_string(), &most);
        println!(
            "  {minute:>6} {open:>8} {calls:>8} {processes:>7.1} MB {:>18.1} MB {descriptors:>12} {stored:>4.0} MB",
            most.total()
        );
        totals.push(most.total());
        fewest = if minute > 2 { fewest.min(open) } else { fewest };
    }
    let cpu =
        (Footprint::of(&service)?.cpu - first.cpu).as_secs_f64() / began.elapsed().as_secs_f64();
    load.allow(Duration::from_secs(600));
    let report = load.finish()?.succeeded()?.json_lines().pop().context("no last report")?;
    // A closed socket may stay in the kernel for a minute.
    let _ =
        wait_until("the tables are empty", || Ok((first.entries(&sandbox)? == 0).then_some(())));
    let (last, entries) = (Footprint::of(&service)?, first.entries(&sandbox)?);
    let whole = service.metric(r#"steps_total kind="llm" outcome="ok""#)?;
    println!(
        "  {report}\n  {whole} model calls recorded, at {:.1}% of a core; losses: {}",
        100.0 * cpu,
        sandbox.status()?["losses"]
    );
    println!(
        "  descriptors {} before and {} after; {entries} entries left in the kernel's tables; {} nested runs skipped\n",
        first.descriptors, last.descriptors, last.skipped
    );

    let peak = |part: &[f64]| part.iter().copied().fold(0.0, f64::max);
    let thirds: Vec<f64> = totals.chunks(totals.len().div_ceil(3)).map(peak).collect();
    Ok(
        verdict("the load held 10,000 streams, within 1%, and saw no error", fewest * 100 >= u64::from(STREAMS) * 99 && report["errors"] == 0)
        & verdict("every call was recorded", Some(whole) == report["calls"].as_f64())
        & verdict("memory, with the ring and the kernel's tables, stays under 256 MB", peak(&totals) < 256.0)
        & verdict("the last third's peak is within 5% of the middle third's", thirds[2] <= 1.05 * thirds[1])
        // The stalled exporter may hold a connection.
        & verdict("no descriptor or table entry is left over", last.descriptors <= first.descriptors + 1 && entries == 0),
    )
}
