//! One module for each command.

pub mod cert;
mod doctor;
mod explain;
mod export;
mod import;
pub mod lab;
mod list;
mod record;
mod runs;
mod show;
mod status;
mod tcp;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::Result;
use pathprobe_capture::Invoker;

use crate::{
    cli::{Cli, Command, Lab},
    config::Config,
    location::Location,
};

pub fn run(cli: Cli) -> Result<ExitCode> {
    let config = Config::load(cli.config.as_deref())?;
    let invoker = Invoker::find();
    let location = Location::new(cli.store.or(config.store.clone()), invoker.as_ref())?;
    let mut buffered = BufWriter::new(io::stdout());
    let out = &mut buffered;
    let mut code = ExitCode::SUCCESS;
    match cli.command {
        Command::Record(options) => code = record::run(options, config, location, invoker)?,
        Command::Import(options) => import::run(&options, config, &location, invoker.as_ref())?,
        Command::Doctor(format) => code = doctor::run(out, &format, &config, &location)?,
        Command::List(options) => list::run(out, &options, &location.open()?)?,
        Command::Show(options) => show::run(out, &options, &location.open()?)?,
        Command::Explain(options) => explain::run(out, &options, &location.open()?)?,
        Command::Tcp(options) => tcp::run(out, &options, &location.open()?)?,
        Command::Status(options) => status::run(out, &options, &location.open()?)?,
        Command::Cert(options) => code = cert::run(out, &options, &config, &location)?,
        Command::Lab(Lab::Trial(options)) => {
            lab::trial(out, &options, &config, &location, invoker.as_ref())?
        }
        Command::Export(options) => {
            export::run(out, &options, &location.open()?, invoker.as_ref())?
        }
    }
    // A failure stands, also if the reader has gone.
    out.flush().or_else(|error| if code == ExitCode::SUCCESS { Err(error) } else { Ok(()) })?;
    Ok(code)
}
