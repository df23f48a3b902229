//! A store of a million steps: how soon the API answers, and how fast it verifies and exports.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use pathprobe_testbed::{CLAIMS_CONFIG, CaptureFile, root};
use serde_json::Value;

use super::{cert::pathprobe, print_spread, verdict};
use crate::{
    setup,
    shell::{Run, say},
};

/// Each has four steps.
const CLAIMS: u64 = 250_000;
const FILES: u64 = 10;
const REQUESTS: u64 = 21;
const MAX_MS: f64 = 200.0;
const MIN_ENTRIES_A_SECOND: f64 = 100_000.0;
/// An export of ten times as much may take this many times the memory.
const MAX_GROWTH: f64 = 1.5;

pub fn run() -> Result<bool> {
    setup::programs(&[("curl", "curl"), ("time", "time")])?;
    let directory = root().join("target/bench-evidence");
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory)?;
    say(format!("importing {CLAIMS} pathways of four steps"));
    fs::write(directory.join("claims.toml"), CLAIMS_CONFIG)?;
    for first in (0..CLAIMS).step_by((CLAIMS / FILES) as usize) {
        fs::write(
            directory.join("file.pcap"),
            CaptureFile::claims(first..first + CLAIMS / FILES).into_bytes(),
        )?;
        pathprobe(&directory, "import file.pcap --config claims.toml --store s").run()?;
    }
    let mut server = pathprobe(&directory, "serve --listen 127.0.0.1:0 --store s")
        .stdout(Stdio::piped())
        .spawn()?;
    let url = server.stdout.take().and_then(|out| BufReader::new(out).lines().next());
    let slowest = url.context("there is no address").and_then(|url| answers(&url?));
    server.kill().and_then(|()| server.wait())?;
    let (slowest, growth, rate) = (slowest?, exports(&directory)?, verification(&directory)?);
    fs::remove_dir_all(&directory)?;
    Ok(verdict(&format!("every answer takes under {MAX_MS} ms"), slowest < MAX_MS)
        & verdict(
            &format!("`verify` checks {MIN_ENTRIES_A_SECOND} entries a second"),
            rate >= MIN_ENTRIES_A_SECOND,
        )
        & verdict(
            &format!("ten times the export takes at most {MAX_GROWTH} times the memory"),
            growth <= MAX_GROWTH,
        ))
}

/// Returns the milliseconds of the slowest. Each request is about another pathway.
fn answers(url: &str) -> Result<f64> {
    let (origin, token) = url.split_once("/#token=").context("there is no token")?;
    let get = |path: &str| -> Result<(Value, f64)> {
        let mut curl = Command::new("curl");
        curl.args(["-sf", "--noproxy", "*", "-w", "%{time_total}", "--oauth2-bearer", token]);
        let answer = curl.arg(format!("{origin}/api/v1/{path}")).read()?;
        let (body, seconds) = answer.rsplit_once('\n').context("there is no time")?;
        Ok((serde_json::from_str(body)?, 1000.0 * seconds.parse::<f64>()?))
    };
    let names = [
        "the list",
        "a case number",
        "a word, to the first page",
        "a pathway",
        "its messages",
        "its verification",
    ];
    let mut times = names.map(|_| Vec::new());
    for claim in (0..REQUESTS).map(|it| it * (CLAIMS - 1) / REQUESTS) {
        let found = get(&format!("pathways?q=C-{claim}"))?;
        let id = found.0["pathways"][0]["id"].as_str().context("a case was not found")?.to_owned();
        let of_it = |part: &str| get(&format!("pathways/{id}/{part}"));
        let all = [
            get("pathways")?,
            found,
            get("pathways?q=hailstone")?,
            of_it("view")?,
            of_it("messages")?,
            of_it("verification")?,
        ];
        let is_right = all[0].0["pathways"][49].is_object()
            && all[3].0["summary"]["steps"] == 4
            && all[5].0["state"] == "verified";
        ensure!(is_right, "an answer about claim {claim} is wrong");
        times.iter_mut().zip(all).for_each(|(times, (_, ms))| times.push(ms));
    }
    println!("\nThe API, ms");
    let slowest = times.iter().flatten().copied().fold(0.0, f64::max);
    names.into_iter().zip(times).for_each(|(name, times)| _ = print_spread(name, times));
    Ok(slowest)
}

/// Returns the largest ratio of the whole store's peak memory to one recording's.
fn exports(directory: &Path) -> Result<f64> {
    println!("\nThe peak memory of an export, MB: a tenth of the store, and all");
    let mut largest: f64 = 0.0;
    for format in ["csv", "pcapng", "bundle"] {
        let peak = |choice: &str| -> Result<f64> {
            let export = pathprobe(
                directory,
                &format!("export --store s --format {format} --out {format}{choice}"),
            );
            let mut timed = Command::new("time");
            timed.current_dir(directory).args(["-f", "%M", "-o", "peak"]).arg(export.get_program());
            timed.args(export.get_args()).stderr(Stdio::null()).run()?;
            Ok(fs::read_to_string(directory.join("peak"))?.trim().parse::<f64>()? / 1000.0)
        };
        let (tenth, all) = (peak(" --run 1")?, peak("")?);
        println!("  {format:<56}{tenth:>8.1}{all:>8.1}");
        largest = largest.max(all / tenth);
    }
    Ok(largest)
}

/// Returns the lower median rate.
fn verification(directory: &Path) -> Result<f64> {
    println!("\n`verify`, thousands of entries a second");
    let rate = |name: &str, line: &str| -> Result<f64> {
        let timed = |_| {
            let start = Instant::now();
            let found: Value = serde_json::from_str(&pathprobe(directory, line).read()?)?;
            ensure!(found["steps"] == 4 * CLAIMS, "{} steps were verified", found["steps"]);
            Ok(found["entries"].as_f64().unwrap_or(0.0) / start.elapsed().as_secs_f64() / 1000.0)
        };
        Ok(1000.0 * print_spread(name, (0..3).map(timed).collect::<Result<_>>()?))
    };
    Ok(rate("the store", "verify --store s --json")?
        .min(rate("a bundle of all of it", "verify bundle --json")?))
}
