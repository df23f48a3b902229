//! Three agents on the real SDKs, scripted models behind a lossy link, and the real probes.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use pathprobe_testbed::{FAR, Link, Sandbox, Way, built, root, script, workload};
use serde_json::Value;

use crate::{
    handover::{copy_out, record_into},
    setup,
    shell::{Run, say},
};

const CHAIN: &str = "researcher>analyst>reviewer";

#[derive(clap::Args)]
pub struct Options {
    /// The part that needs root
    #[arg(long, hide = true)]
    as_root: bool,
}

fn directory() -> PathBuf {
    root().join("target/demo")
}

pub fn run(options: &Options) -> Result<()> {
    if options.as_root {
        return record();
    }
    setup::programs(setup::SANDBOX)?;
    setup::python()?;
    setup::build()?;
    record_into("demo", &[directory()])?;

    let pathprobe = |arguments: &[&str]| {
        let mut command = Command::new(built("pathprobe"));
        command.current_dir(root()).args(arguments).args(["--store", "target/demo"]);
        command
    };
    let exported = pathprobe(&["export", "--format", "jsonl"]).read()?;
    let pathways = exported.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let size =
        |pathway: &&Value| ["steps", "findings"].map(|list| pathway[list].as_array().map(Vec::len));
    let id = pathways
        .iter()
        .max_by_key(size)
        .and_then(|pathway| pathway["id"].as_str())
        .context("nothing was recorded")?;
    let scores = ["cert", "--scores", "target/demo/scores.csv"];
    for arguments in [&["show", id][..], &scores] {
        println!("\n$ pathprobe {} --store target/demo\n", arguments.join(" "));
        pathprobe(arguments).run()?;
    }

    // Every scored run must have come out as one pathway, with the chain of agents that it had.
    let report: Value = serde_json::from_str(&pathprobe(&scores).arg("--json").read()?)?;
    let runs = fs::read_to_string(directory().join("scores.csv"))?.lines().count() - 1;
    let groups =
        ["agents", "pipelines"].into_iter().filter_map(|kind| report[kind].as_object()).flatten();
    let sizes: Vec<&Value> = groups.map(|(_, group)| &group["n"]).collect();
    ensure!(
        pathways.len() == runs && sizes == [runs / 6; 6],
        "{runs} runs gave {} pathways, scored as {sizes:?}",
        pathways.len()
    );
    ensure!(
        report["pipelines"][CHAIN]["health"].is_number(),
        "the figures for {CHAIN} are missing"
    );
    println!("\nThe models are scripted, so these figures show the method, not any real model.");
    println!("Look further with: target/release/pathprobe list --store target/demo");
    Ok(())
}

fn record() -> Result<()> {
    say("starting the scripted models in a network namespace, behind a link that loses packets");
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    link.lose(Way::In, "meta length > 200", 40)?;
    link.lose(Way::Out, "meta length > 200", 50)?;
    let _models = link.serve(script("demo_models.py"))?;

    say("recording three agents: each alone, in pairs, and all together");
    let config = workload("demo.toml").display().to_string();
    let agents = script(&format!("demo_agents.py https://{FAR}:8443 scores.csv"));
    let recording = sandbox.record(&["--config", &config], &agents)?;
    let hints = ["see it with", "see them with"];
    let summary = recording
        .output
        .stderr
        .lines()
        .filter(|line| !hints.iter().any(|hint| line.contains(hint)));
    summary.for_each(|line| eprintln!("{line}"));

    for name in ["scores.csv", ".local/share/pathprobe/pathprobe.db"] {
        copy_out(&sandbox.path(name), &directory())?;
    }
    Ok(())
}
