//! The `pathprobe` command. Results go to stdout; progress, logs and errors go to stderr.

mod cli;
mod commands;
mod config;
mod describe;
mod explanation;
mod filter;
mod location;
mod pipeline;
mod signals;
mod terminal;
mod web;

use std::{io, process::ExitCode};

use clap::Parser;
use pathprobe_export::text::safe_line;
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::cli::{Cli, WrongCall};

fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(cli.verbose);
    commands::run(cli).unwrap_or_else(|error| {
        // The reader has all that it wants, as `head` does.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let message = format!("{error:#}");
        terminal::tell(&message.lines().map(safe_line).collect::<Vec<_>>().join("\n"));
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

/// Logs never hold captured bytes, at any level.
fn start_logging(verbose: bool) {
    let level = if verbose { Level::DEBUG } else { Level::WARN };
    let filter = Targets::new().with_default(Level::ERROR).with_target("pathprobe", level);
    let format = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .without_time()
        .log_internal_errors(false);
    tracing_subscriber::registry().with(format).with(filter).init();
}
