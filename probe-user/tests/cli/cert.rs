//! `cert` on recorded runs: its scorers, windows, drift and checks.

use std::{io::Write, net::TcpListener, thread};

use pathprobe_testbed::CaptureFile;
use serde_json::json;
use tempfile::TempDir;

use crate::*;

pub const AGENTS: &str = "[[agents]]\nname = 'writer'\ninstructions = 'writer'\n[[agents]]\nname = 'editor'\ninstructions = 'editor'";
/// Prints the number at the end of each answer, as a percentage.
const SCORER: &str = "sed -E 's/.*graded ([0-9]+).*/\\1%/'";

pub fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

pub fn imported(file: CaptureFile, flags: &str) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("file"), file.into_bytes()).unwrap();
    fs::write(home.path().join("c.toml"), AGENTS).unwrap();
    fs::write(home.path().join("score"), SCORER).unwrap();
    assert_eq!(run(home.path(), &format!("import file --config c.toml{flags}")).0, 0);
    home
}

/// In each of two hours, ten runs of each agent and of both. The pair's scores fall in the second.
fn two_hours(flags: &str) -> TempDir {
    let mut file = CaptureFile::default();
    for case in 0..60 {
        let (hour, noise) = (case / 30, case / 3 % 5);
        let writer = ("writer", 48 + noise);
        let stages = [
            vec![writer],
            vec![("editor", 68 + noise)],
            vec![writer, ("editor", 78 + noise - 20 * hour)],
        ];
        let mut input = format!("Where is order {}?", 1000 + case);
        for (turn, (agent, score)) in (0..).zip(&stages[case as usize % 3]) {
            let answer = format!(
                "The {agent} of order {0} has order {0} ready for sending, graded {score}",
                1000 + case
            );
            let start = hour * 3_600_000 + case * 1000 + turn * 200;
            let messages = [said("system", &format!("You are the {agent}.")), said("user", &input)];
            file.chat([start, start + 100], &messages, &said("assistant", &answer));
            input = answer;
        }
    }
    imported(file, flags)
}

fn cert(home: &TempDir, command: &str, flags: &str) -> (i32, String, String) {
    let line = ["cert", "--score-command", command].into_iter().chain(flags.split_whitespace());
    output(pathprobe(home.path()).args(line))
}

#[test]
fn a_scoring_command_gives_lift_stage_gain_windows_and_a_verdict() {
    let home = two_hours("");
    let (code, table, stderr) =
        cert(&home, "sh score", "--until 2026-03-01T13:00Z --check lift.low>1");
    let verdict = table.lines().last().unwrap_or_default();
    assert_eq!(code, 0, "{stderr}");
    assert!(
        verdict.starts_with("writer>editor: it beats its best agent: lift 1.14 (1.1"),
        "{table}"
    );
    assert!(verdict.ends_with("against editor alone, for 3.0 times the latency."), "{table}");

    let report: Value =
        serde_json::from_str(&cert(&home, "sh score", "--window 1h --json").1).unwrap();
    let figure = |window: usize, name| {
        format!(
            "{:.3}",
            report["windows"][window]["pipelines"]["writer>editor"][name].as_f64().unwrap()
        )
    };
    assert_eq!(
        [figure(0, "stage_gain"), figure(1, "stage_gain"), figure(1, "lift")],
        ["0.300", "0.100", "0.857"]
    );
    assert_eq!(report["scorer"], "score_command");
}

#[test]
fn drift_fails_a_check_and_becomes_a_finding() {
    let home = two_hours("");
    let drifted = || {
        serde_json::from_str::<Vec<Value>>(&run(home.path(), "list --finding drift --json").1)
            .unwrap()
            .len()
    };
    let flags = "--baseline 2026-03-01T12:00Z --since 2026-03-01T13:00Z --check drift=0";
    let (code, table, stderr) = cert(&home, "sh score", &format!("{flags} --no-findings"));
    assert!(code == 1 && stderr.contains("Check drift=0 fails"), "{stderr}");
    assert!(
        table.contains("Drift: the lift of writer>editor fell from 1.143 in the baseline to 0.857"),
        "{table}"
    );
    assert_eq!(drifted(), 0);
    for _ in 0..2 {
        cert(&home, "sh score", flags);
        assert_eq!(drifted(), 1);
    }
}

#[test]
fn wire_success_passes_no_check_of_quality() {
    let home = two_hours(" --content none");
    let (code, table, stderr) = run(home.path(), "cert --check lift>=1");
    assert!(code == 1 && stderr.contains("says nothing of quality"), "{stderr}");
    assert!(table.ends_with("--scorer quality.\n"), "{table}");
    assert_eq!(run(home.path(), "cert --check mean=1 --check coverage=1").0, 0);
    assert!(run(home.path(), "cert --scorer quality").2.contains("stored without content"));
}

#[test]
fn a_scoring_command_that_goes_wrong_is_an_error() {
    let home = two_hours("");
    for (command, cause) in [
        ("exit 3", "the scoring command failed: exit status: 3"),
        ("echo 1", "printed 1 score for 80 answers"),
        ("sh score | sed '2s/.*/7/'", "line 2 of the scoring command's output: the score 7"),
    ] {
        let (code, stdout, stderr) = cert(&home, command, "");
        assert!(code == 1 && stdout.is_empty() && stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_missing_or_wrong_model_is_said_and_nothing_takes_its_place() {
    let mut file = CaptureFile::default();
    for turn in 0..3 {
        file.chat(
            [turn * 100, turn * 100 + 10],
            &[said("system", "writer"), said("user", "Hours?")],
            &said("assistant", "Nine."),
        );
    }
    let home = imported(file, "");
    let (code, stdout, stderr) = run(home.path(), "cert --json");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let (writer, missing) = (&report["agents"]["writer"], "all-MiniLM-L6-v2 is missing");
    assert!(code == 0 && stderr.contains(missing) && writer["consistency"].is_null(), "{stderr}");
    assert!(writer["unavailable"]["consistency"].as_str().unwrap().contains(missing));
    let (code, _, stderr) = run(home.path(), "cert --scorer quality");
    assert!(code == 1 && stderr.contains(missing) && stderr.contains("--model DIR"), "{stderr}");
    let (code, _, stderr) = run(home.path(), "cert --model .");
    assert!(code == 2 && stderr.contains("has no config.json"), "{stderr}");

    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", hub.local_addr().unwrap());
    thread::spawn(move || {
        let mut client = hub.accept().unwrap().0;
        crate::server::read_request(&client);
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")
    });
    let mut fetch = pathprobe(home.path());
    let (code, _, stderr) = output(
        fetch
            .args(["cert", "--fetch-model"])
            .env_remove("HF_HUB_OFFLINE")
            .env("HF_ENDPOINT", address),
    );
    assert!(code == 1 && stderr.contains("hash is not that of the published file"), "{stderr}");
    assert!(!home.path().join(".cache").exists());
}
