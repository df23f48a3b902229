//! `pathprobe lab trial`: CERT's protocol, against an endpoint that the user names.

mod endpoint;
mod journal;
mod planning;

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use pathprobe_capture::Invoker;
use pathprobe_export::text::safe_line;
use pathprobe_lab::{Budget, Ledger, Plan, Stop};
use pathprobe_store::Unfinished;
use serde_json::json;

use self::{endpoint::Server, journal::Steps};
use crate::{
    cli::{Format, Runs, WrongCall},
    config::Config,
    location::Location,
    terminal::{self, count, tell},
};

const BUDGET: &str = "Budget, over all attempts at one trial";

#[derive(Args)]
pub struct Options {
    /// Use only this pathway's task [default: those of the latest runs]
    #[arg(value_name = "ID")]
    id: Option<String>,
    /// The recorded pipeline, such as 'planner>writer', or one agent [default: the only one]
    #[arg(long, value_parser = pathprobe_cert::pipeline_name)]
    pipeline: Option<String>,
    /// A server with OpenAI's chat API, such as http://localhost:8080/v1. Nothing goes elsewhere
    #[arg(long, value_name = "URL")]
    endpoint: String,
    /// The environment variable that holds its key [default: PATHPROBE_API_KEY, if it is set]
    #[arg(long, value_name = "NAME")]
    key_env: Option<String>,
    /// The model to ask for [default: the recorded one]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Runs of each agent alone, each pair and the whole chain
    #[arg(long = "runs", value_name = "N", default_value_t = 15, value_parser = value_parser!(u16).range(..=10_000))]
    rounds: u16,
    /// Times that one recorded request of each agent is sent again
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u16).range(..=10_000))]
    repeats: u16,
    /// Show the calls, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before sending
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    recording: Runs,
    #[command(flatten)]
    format: Format,

    /// Requests, retries included
    #[arg(long, value_name = "N", default_value_t = 1000, help_heading = BUDGET)]
    max_calls: u64,
    /// Input and output tokens
    #[arg(long, value_name = "N", default_value_t = 1_000_000, help_heading = BUDGET)]
    max_tokens: u64,
    /// Tokens of one answer, where the recorded request sets no limit
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u64).range(1..), help_heading = BUDGET)]
    answer_tokens: u64,
    /// Calls under way at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256), help_heading = BUDGET)]
    concurrency: u16,
}

pub fn trial(
    out: &mut impl Write,
    options: &Options,
    config: &Config,
    location: &Location,
    invoker: Option<&Invoker>,
) -> Result<()> {
    let server = Server::new(&options.endpoint, options.key_env.as_deref())?;
    if !config.keeps_content() {
        return Err(WrongCall::error(
            "a trial stores its answers, and the config sets content = \"none\"",
        ));
    }
    let fresh = planning::plan(options, config, &location.open()?)?;
    // What makes two commands the same trial. The budget may change between them.
    let Options { id, model, rounds, repeats, answer_tokens, recording, .. } = options;
    let call = json!([
        server.address(),
        fresh.agents,
        id,
        model,
        rounds,
        repeats,
        answer_tokens,
        recording.run
    ])
    .to_string();
    let _lock = (!options.dry_run).then(|| lock(location)).transpose()?;
    let (number, plan, mut ledger) = match location.open()?.unfinished_trial(&call)? {
        Some(Unfinished { run, plan, ledger }) => (Some(run), plan, ledger),
        None => (None, fresh, Ledger::default()),
    };
    if let Some(other) = location.open()?.last_unfinished_trial()?.filter(|_| number.is_none()) {
        tell(&format!(
            "this is a new trial; the unfinished one, run {other}, resumes only with its own options"
        ));
    }
    describe(&plan, options, &server);
    if let Some(number) = number {
        tell(&format!(
            "resuming run {number}, which has {} and has spent {}",
            count(ledger.answered, "answer"),
            spent(&ledger)
        ));
    }
    let mut summary = |number: Option<u64>, ledger: &Ledger, is_finished: bool| {
        let Ledger { calls, tokens, answered, failed, .. } = ledger;
        let summary = json!({
            "run": number, "pipeline": plan.agents.join(">"), "tasks": plan.tasks.len(), "planned_calls": plan.calls(),
            "calls": calls, "tokens": tokens, "answered": answered, "failed": failed, "finished": is_finished,
        });
        if options.format.json { terminal::json(out, &summary) } else { Ok(()) }
    };
    if options.dry_run {
        return Ok(summary(number, &ledger, false)?);
    }
    confirm(options.yes)?;

    let mut steps = Steps::open(number, &call, &plan, &server, config, location, invoker)?;
    let budget = Budget {
        calls: options.max_calls,
        tokens: options.max_tokens,
        concurrency: options.concurrency.into(),
    };
    let stop = location
        .as_owner(|| pathprobe_lab::run(&plan, budget, &mut ledger, &server, &mut steps))?;
    let number = steps.close(stop.is_none())?;
    summary(Some(number), &ledger, stop.is_none())?;
    let refused = (ledger.failed > 0)
        .then(|| format!(" and {} that the server refused", count(ledger.failed, "call")));
    tell(&format!(
        "run {number}: {}{}, for {}",
        count(ledger.answered, "answer"),
        refused.unwrap_or_default(),
        spent(&ledger)
    ));
    match stop {
        None => tell(&format!(
            "see the figures with: pathprobe cert --run {number} --scorer quality{}",
            location.flag()
        )),
        Some(Stop::Calls) => bail!("the trial has reached --max-calls; raise that to resume it"),
        Some(Stop::Tokens(next)) => bail!(
            "the next call may use {next} tokens, which would pass --max-tokens; raise that to resume the trial"
        ),
        Some(Stop::Wait(until)) => bail!(
            "the server asks for a pause until {}; the same command then resumes the trial",
            terminal::date(until)
        ),
        Some(Stop::Failing(problem)) => {
            bail!("{}: {problem}\nthe same command resumes the trial", server.address())
        }
    }
    Ok(())
}

/// Two copies of one trial would both send its calls.
fn lock(location: &Location) -> Result<File> {
    let path = location.directory.join("trial.lock");
    let file =
        location.as_owner(|| File::options().create(true).append(true).mode(0o600).open(&path));
    let file = file
        .with_context(|| format!("cannot write to the store {}", location.directory.display()))?;
    ensure!(
        file.try_lock().is_ok(),
        "another trial is running in this store; wait for it, or end it"
    );
    Ok(file)
}

fn describe(plan: &Plan, options: &Options, server: &Server) {
    let requests = plan.tasks.iter().flat_map(|task| &task.stages);
    let models: std::collections::BTreeSet<&str> =
        requests.map(|(request, _)| request.model.as_str()).collect();
    let chains: Vec<String> =
        plan.chains().into_iter().map(|stages| plan.agents[stages].join(">")).collect();
    let lines = [
        format!(
            "the trial makes {} to {}, for {}",
            count(plan.calls(), "call"),
            server.address(),
            Vec::from_iter(models).join(", ")
        ),
        format!(
            "  {} on {}, of each of: {}",
            count(plan.runs, "run"),
            count(plan.tasks.len(), "recorded task"),
            chains.join(", ")
        ),
        format!("  {} of one request of each agent", count(plan.repeats, "repeat")),
        format!(
            "  it stops at {} or {}, and {}",
            count(options.max_calls, "call"),
            count(options.max_tokens, "token"),
            server.about_key()
        ),
    ];
    lines.iter().for_each(|line| tell(&safe_line(line)));
}

fn spent(ledger: &Ledger) -> String {
    format!("{} and {}", count(ledger.calls, "call"), count(ledger.tokens, "token"))
}

fn confirm(is_confirmed: bool) -> Result<()> {
    if is_confirmed {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(WrongCall::error("nothing was sent; give --yes to send these calls"));
    }
    write!(io::stderr(), "Send the recorded prompts there? [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was sent");
    Ok(())
}
