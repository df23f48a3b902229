//! One module for each command.

pub mod cert;
mod config;
mod doctor;
pub mod erase;
mod explain;
pub mod export;
pub mod hold;
mod import;
pub mod key;
pub mod lab;
mod list;
mod record;
pub mod runs;
pub mod scope;
pub mod serve;
mod show;
mod status;
mod tcp;
pub mod verify;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::CommandFactory;
use pathprobe_capture::{Invoker, preflight, remove_stale_filters};

use crate::{
    cli::{Cli, Command, ConfigCommand, Lab},
    config::Config,
    location::Location,
    service::{self, control::Request},
    terminal::tell,
};

pub fn run(cli: Cli) -> Result<ExitCode> {
    let Cli { command, config: path, store, verbose } = cli;
    let invoker = Invoker::find();
    let mut buffered = BufWriter::new(io::stdout());
    let out = &mut buffered;
    let mut code = ExitCode::SUCCESS;
    let ask = |request: Request| {
        let named = store
            .clone()
            .map_or_else(|| Config::load(path.as_deref()).map(|it| it.store), |it| Ok(Some(it)))?;
        request.make(&Location::of_service(named, invoker.as_ref())?.directory)
    };
    match command {
        Command::Run(flags) => code = service::keeper::run(flags, path, store, invoker, verbose)?,
        Command::Worker => service::worker::run()?,
        Command::Pause => ask(Request::Pause).map(|()| tell("paused: every probe is detached"))?,
        Command::Resume => ask(Request::Resume).map(|()| tell("recording"))?,
        Command::Config(ConfigCommand::Check { file }) => {
            config::check(out, file.or(path).as_deref())?
        }
        Command::Clean => preflight::privileges().map(|()| remove_stale_filters())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pathprobe", &mut script);
            out.write_all(&script)?;
        }
        Command::Manual { directory } => clap_mangen::generate_to(Cli::command(), directory)?,
        other => {
            let config = Config::load(path.as_deref())?;
            let location = Location::new(store.or(config.store.clone()), invoker.as_ref())?;
            code = with_store(out, other, config, location, invoker)?;
        }
    }
    // A failure stands, also if the reader has gone.
    out.flush().or_else(|error| if code == ExitCode::SUCCESS { Err(error) } else { Ok(()) })?;
    Ok(code)
}

fn with_store(
    out: &mut impl Write,
    command: Command,
    config: Config,
    location: Location,
    invoker: Option<Invoker>,
) -> Result<ExitCode> {
    let (existing, invoked) = (location.clone().or_service(), invoker.as_ref());
    let open = || existing.open();
    match command {
        Command::Record(options) => return record::run(options, config, location, invoker),
        Command::Doctor(format) => return doctor::run(out, &format, &config, &location),
        Command::Cert(options) => return cert::run(out, &options, &config, &existing),
        Command::Import(options) => import::run(&options, config, &location, invoked)?,
        Command::List(options) => list::run(out, &options, &open()?)?,
        Command::Show(options) => show::run(out, &options, &open()?)?,
        Command::Explain(options) => explain::run(out, &options, &open()?)?,
        Command::Tcp(options) => tcp::run(out, &options, &open()?)?,
        Command::Status(options) => status::run(out, &options, &open()?)?,
        Command::Lab(Lab::Trial(options)) => {
            lab::trial(out, &options, &config, &location, invoked)?
        }
        Command::Export(options) => export::run(out, &options, &config, &existing, invoked)?,
        Command::Verify(options) => return verify::run(out, &options, &existing),
        Command::Erase(options) => return erase::run(out, &options, &existing, invoked),
        Command::Hold(command) => hold::run(out, command, &existing, invoked)?,
        Command::Key(command) => key::run(out, &command, &existing)?,
        Command::Serve(options) => serve::run(out, &options, &config, &existing)?,
        _ => unreachable!("the other commands open no store"),
    }
    Ok(ExitCode::SUCCESS)
}
