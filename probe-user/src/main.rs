//! The `pathprobe` command. Results go to stdout; progress, logs and errors go to stderr.

mod cli;
mod commands;
mod config;
mod location;
mod logging;
mod pipeline;
mod service;
mod signals;
mod terminal;
mod web;

use std::{io, process::ExitCode};

use clap::Parser;
use pathprobe_export::text::safe_line;
use tracing::Level;

use crate::cli::{Cli, Command, WrongCall};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let is_service = matches!(cli.command, Command::Run(_) | Command::Worker);
    let usual = if is_service { Level::INFO } else { Level::WARN };
    logging::start(if cli.verbose { Level::DEBUG } else { usual });
    commands::run(cli).unwrap_or_else(|error| {
        // The reader has all that it wants, as `head` does.
        let of_writing = match error.downcast_ref() {
            Some(pathprobe_store::Error::Io(error)) => Some(error),
            _ => error.downcast_ref::<io::Error>(),
        };
        if of_writing.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let message = format!("{error:#}");
        let message = message.lines().map(safe_line).collect::<Vec<_>>().join("\n");
        if logging::is_journal() {
            tracing::error!("{message}");
        } else {
            terminal::tell(&message);
        }
        match error.downcast_ref() {
            // As a shell does.
            Some(pathprobe_capture::Error::Command { cause, .. })
                if cause.kind() == io::ErrorKind::NotFound =>
            {
                127
            }
            Some(pathprobe_capture::Error::Command { .. }) => 126,
            _ if error.is::<WrongCall>() => 2,
            _ => 1,
        }
        .into()
    })
}
