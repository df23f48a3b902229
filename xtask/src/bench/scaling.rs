//! How the time to decode, link and store grows with the number of open pathways, and whether a
//! very long pathway can be read. Both go through `pathprobe import`.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};
use pathprobe_testbed::{CaptureFile, Sandbox};
use serde_json::{Value, json};

use super::{print_spread, verdict};
use crate::shell::say;

const FEW: u64 = 2_000;
const ROUNDS: usize = 5;
const MAX_RATIO: f64 = 12.0;
const LONG: u64 = 10_000;
const POLICY: &str = "Goods may be returned within thirty days for a full refund to the original means of \
    payment, provided that all parts are included and that the fault was not caused by misuse.";

pub fn run() -> Result<bool> {
    say(format!("importing {FEW} and {} interleaved pathways, {ROUNDS} times", 10 * FEW));
    let sandbox = Sandbox::enter()?;
    let timed = |line: &str| -> Result<(f64, String)> {
        let line = Sandbox::pathprobe_line(&line.split(' ').collect::<Vec<_>>());
        let (start, output) = (Instant::now(), sandbox.command(&line).output()?);
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok((
            start.elapsed().as_secs_f64(),
            String::from_utf8([output.stdout, output.stderr].concat())?,
        ))
    };
    for count in [FEW, 10 * FEW] {
        fs::write(sandbox.path(&format!("{count}.pcap")), interleaved(count))?;
    }
    let import = |count: u64| {
        let (seconds, said) = timed(&format!("import {count}.pcap --store store"))?;
        ensure!(said.contains(&format!("{} steps in {count} pathways", 3 * count)), "{said}");
        fs::remove_dir_all(sandbox.path("store"))?;
        Ok(seconds)
    };
    let rounds =
        (0..ROUNDS).map(|_| Ok([import(FEW)?, import(10 * FEW)?])).collect::<Result<Vec<_>>>()?;
    println!("\nPathways of three steps, all open at once, from packets to the store");
    print_spread(&format!("{FEW} pathways, s"), rounds.iter().map(|it| it[0]).collect());
    print_spread(&format!("{} pathways, s", 10 * FEW), rounds.iter().map(|it| it[1]).collect());
    let ratio = print_spread("ratio", rounds.iter().map(|[few, many]| many / few).collect());

    fs::write(sandbox.path("long.pcap"), long())?;
    timed("import long.pcap --store store")?;
    let listed: Value = serde_json::from_str(&timed("list --json --store store")?.1)?;
    let id = listed[0]["id"].as_str().context("no pathway")?;
    println!("\nOne pathway of {} steps", listed[0]["steps"]);
    for command in ["show", "explain"] {
        let times = (0..ROUNDS).map(|_| Ok(timed(&format!("{command} {id} --store store"))?.0));
        print_spread(&format!("{command}, s"), times.collect::<Result<_>>()?);
    }
    Ok(verdict(
        &format!("ten times the pathways takes at most {MAX_RATIO} times as long"),
        ratio <= MAX_RATIO,
    ) & verdict(&format!("a pathway of {LONG} steps is shown"), listed[0]["steps"] == LONG))
}

fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

/// Every pathway takes its first step before any takes its second.
fn interleaved(count: u64) -> Vec<u8> {
    let mut file = CaptureFile::default();
    for case in 0..count {
        let times = |step: u64| [0, 1].map(|end| 2 * (step * count + case) + end);
        let order = 100_000 + case;
        let draft = format!(
            "Order {order} is due a refund, and we will write about order {order} this week."
        );
        let mut turns = vec![
            message("system", POLICY),
            message("user", &format!("Where is my order {order}, please?")),
        ];
        file.chat(times(0), &turns, &message("assistant", "OK"));
        turns.extend([message("assistant", "OK"), message("user", "Go on.")]);
        file.chat(times(1), &turns, &message("assistant", &draft));
        let review = [
            message("system", "You review drafts."),
            message("user", &format!("{POLICY}\n{draft}")),
        ];
        file.chat(times(2), &review, &message("assistant", "OK"));
    }
    file.into_bytes()
}

fn long() -> Vec<u8> {
    let note = |turn: u64| format!("Note {turn} follows from the one before note {turn}.");
    let mut file = CaptureFile::default();
    for turn in 0..LONG {
        file.chat(
            [20 * turn, 20 * turn + 15],
            &[message("user", &note(turn))],
            &message("assistant", &note(turn + 1)),
        );
    }
    file.into_bytes()
}
