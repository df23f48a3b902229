//! The CERT paper's experiments with one, two and five agents, on a real local model.
//!
//! A program on the OpenAI SDK is recorded, and `pathprobe lab trial` runs the protocol on it. The
//! trial is itself recorded, into another store, and the figures come from what the probes saw.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use pathprobe_testbed::{Sandbox, built, root, script, tools, wait_until, workload};
use serde_json::Value;

use crate::{
    handover::{copy_out, record_into},
    setup,
    shell::{Run, once, say},
};

const ENDPOINT: &str = "http://127.0.0.1:8080/v1";
const LLAMA_CPP: &str = "llama.cpp=*=cpu*";
/// conda-forge's build is slow at half precision. One thread leaves a core for the recorder.
const SERVER_FLAGS: &str = "--offline --port 8080 --ctx-size 2048 --parallel 1 --threads 1 --flash-attn off -ctk f32 -ctv f32";
const CHAIN: &str = "analyst>critic>analyst>critic>analyst";
const STORES: [&str; 2] = ["sent", "probed"];

#[derive(clap::Args)]
pub struct Options {
    /// The part that needs root
    #[arg(long, hide = true)]
    as_root: bool,
}

fn directory() -> PathBuf {
    root().join("target/experiments")
}

pub fn run(options: &Options) -> Result<()> {
    if options.as_root {
        return record();
    }
    setup::programs(setup::SANDBOX)?;
    setup::python()?;
    setup::build()?;
    let (python, model) = (setup::science()?, setup::embedding_model()?);
    let (server, weights) = (tools().join("llama.cpp"), tools().join("smollm2"));
    once(&server, LLAMA_CPP, || setup::conda(&server, LLAMA_CPP))?;
    once(&weights, &fs::read_to_string(workload("cert/make_gguf.py"))?, || {
        say("fetching SmolLM2-135M-Instruct");
        fs::create_dir(&weights)?;
        Command::new(python)
            .arg(workload("cert/make_gguf.py"))
            .arg(weights.join("model.gguf"))
            .run()
    })?;
    record_into("experiments", &STORES.map(|store| directory().join(store)))?;

    let cert = |store: &str, run: &str| {
        let mut command = Command::new(built("pathprobe"));
        command.args(["cert", "--scorer", "quality", "--run", run, "--model"]).arg(&model);
        command.arg("--store").arg(directory().join(store));
        command
    };
    println!();
    cert("probed", "1").run()?;
    let report = |store, run| {
        Ok::<Value, anyhow::Error>(serde_json::from_str(&cert(store, run).arg("--json").read()?)?)
    };
    let (sent, probed) = (report("sent", "2")?, report("probed", "1")?);
    ensure!(
        probed["pipelines"][CHAIN]["health"].is_number(),
        "the figures for {CHAIN} are missing"
    );
    println!("\nRuns and mean Q, as the probes saw them and as the trial stored them");
    for kind in ["agents", "pipelines"] {
        for (name, own) in sent[kind].as_object().context("no figures")? {
            let [seen, own] = [&probed[kind][name], own].map(|it| {
                format!("{:>4} {:.4}", it["n"].to_string(), it["mean"].as_f64().unwrap_or(f64::NAN))
            });
            println!("  {name:<40}{seen}  {own}");
        }
    }
    println!("\nBoth stores are in target/experiments.");
    Ok(())
}

fn record() -> Result<()> {
    say("starting llama.cpp's server in a network namespace");
    let sandbox = Sandbox::enter()?;
    let [server, weights] = ["llama.cpp/bin/llama-server", "smollm2/model.gguf"]
        .map(|it| tools().join(it).display().to_string());
    let line: Vec<&str> =
        [&*server, "--model", &weights].into_iter().chain(SERVER_FLAGS.split(' ')).collect();
    let _server = sandbox.serve_on(8080, &line)?;
    let health = "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')";
    wait_until("the model is loaded", || {
        Ok(sandbox.start(&["python3", "-c", health])?.finish()?.succeeded().ok())
    })?;

    let config = workload("cert/agents.toml").display().to_string();
    let record = |store: &str, command: &[String]| -> Result<()> {
        let mut recorder =
            sandbox.start_recording(&["--config", &config, "--store", store], command)?;
        recorder.program.allow(Duration::from_secs(3 * 3600));
        eprint!("{}", recorder.program.finish()?.succeeded()?.stderr);
        Ok(())
    };
    say("recording five agents in turn, on five tasks");
    record("sent", &script(&format!("cert/agents.py {ENDPOINT}")))?;
    say("recording the trial, which takes about 20 minutes");
    // The probes must not touch the build's own copy of pathprobe.
    sandbox.make_private(&built("pathprobe"))?;
    let trial =
        ["lab", "trial", "--store", "sent", "--pipeline", CHAIN, "--endpoint", ENDPOINT, "--yes"];
    record("probed", &Sandbox::pathprobe_line(&trial))?;

    for store in STORES {
        for file in fs::read_dir(sandbox.path(store))? {
            copy_out(&file?.path(), &directory().join(store))?;
        }
    }
    Ok(())
}
