//! How long `pathprobe cert` takes over a large store, and over one prompt repeated very often.

use std::{fmt::Write, fs, path::Path, process::Command, time::Instant};

use anyhow::{Result, ensure};
use pathprobe_testbed::{CaptureFile, built, root};
use serde_json::{Value, json};

use super::{print_spread, verdict};
use crate::{
    setup,
    shell::{Run, say},
};

const MANY: u64 = 100_000;
const ROUNDS: usize = 5;
const MAX_SECONDS: f64 = 5.0;
const MAX_RATIO: f64 = 12.0;
/// The different answers to the repeated prompt.
const ANSWERS: u64 = 1000;

pub fn run() -> Result<bool> {
    let (model, directory) = (setup::embedding_model()?, root().join("target/bench-cert"));
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory)?;
    say(format!(
        "importing {MANY} pathways of a pipeline and its parts, and a prompt repeated as often"
    ));
    let (capture, scores) = pipelines();
    fs::write(directory.join("scores.csv"), scores)?;
    for (store, capture) in
        [("pipelines", capture), ("few", repeats(MANY / 10)), ("many", repeats(MANY))]
    {
        fs::write(directory.join("file.pcap"), capture)?;
        pathprobe(&directory, &format!("import file.pcap --store {store}")).run()?;
    }

    // The first run fills the cache, and shows that the figures are there.
    let seconds = |name: &str, flags: &str, runs: u64| {
        let cert = || {
            pathprobe(&directory, &format!("cert --json {flags}")).arg("--model").arg(&model).read()
        };
        let report: Value = serde_json::from_str(&cert()?)?;
        let subjects = || {
            ["agents", "pipelines"]
                .into_iter()
                .filter_map(|kind| report[kind].as_object())
                .flatten()
        };
        let scored: u64 = subjects().filter_map(|(_, it)| it["n"].as_u64()).sum();
        ensure!(scored == runs, "{scored} runs were scored, not {runs}");
        ensure!(subjects().any(|(_, it)| it["consistency"].is_number()), "there is no consistency");
        let timed = |_| {
            let start = Instant::now();
            cert().map(|_| start.elapsed().as_secs_f64())
        };
        Ok(print_spread(name, (0..ROUNDS).map(timed).collect::<Result<_>>()?))
    };
    println!("\n`pathprobe cert` with embeddings cached, s");
    let by_file = seconds(
        &format!("{MANY} pathways, scored by a file"),
        "--store pipelines --scores scores.csv",
        MANY,
    )?;
    let few = seconds(
        &format!("one prompt {} times, scored by Q", MANY / 10),
        "--store few --scorer quality",
        MANY / 10,
    )?;
    let many = seconds(
        &format!("one prompt {MANY} times, scored by Q"),
        "--store many --scorer quality",
        MANY,
    )?;
    fs::remove_dir_all(&directory)?;
    Ok(verdict(
        &format!("{MANY} scored pathways take under {MAX_SECONDS} s"),
        by_file.max(many) < MAX_SECONDS,
    ) & verdict(
        &format!("ten times the repeats takes at most {MAX_RATIO} times as long"),
        many <= MAX_RATIO * few,
    ))
}

pub fn pathprobe(directory: &Path, line: &str) -> Command {
    let mut command = Command::new(built("pathprobe"));
    command.current_dir(directory).args(line.split(' '));
    command
}

fn call(file: &mut CaptureFile, number: u64, [instructions, question, answer]: [&str; 3]) {
    let [system, user, answer] =
        [("system", instructions), ("user", question), ("assistant", answer)]
            .map(|(role, text)| json!({"role": role, "content": text}));
    file.chat([100 * number, 100 * number + 50], &[system, user], &answer);
}

/// Half of the pathways have both agents. One in fifty asks the same as the others of its kind.
fn pipelines() -> (Vec<u8>, String) {
    let (mut file, mut scores, mut calls) =
        (CaptureFile::default(), "id,task,score\n".to_owned(), 0);
    for case in 0..MANY {
        let order = 100_000 + case;
        let mut input = if case % 50 == 0 {
            "What are your hours?".to_owned()
        } else {
            format!("Where is my order {order}, please?")
        };
        for agent in [&["writer"][..], &["writer", "editor"], &["editor"], &["writer", "editor"]]
            [case as usize % 4]
        {
            let answer = format!(
                "As {agent} of order {order}, I will write about order {order} within the week."
            );
            call(&mut file, calls, [&format!("You are the {agent}."), &input, &answer]);
            (input, calls) = (answer, calls + 1);
        }
        let _ =
            writeln!(scores, "chat-{calls},kind {},{}", case % 7, (case * 37 % 101) as f64 / 100.0);
    }
    (file.into_bytes(), scores)
}

fn repeats(count: u64) -> Vec<u8> {
    let mut file = CaptureFile::default();
    for number in 0..count {
        let answer =
            format!("We open at nine, and have {} things in stock today.", number % ANSWERS);
        call(&mut file, number, ["You are the clerk.", "What are your hours?", &answer]);
    }
    file.into_bytes()
}
