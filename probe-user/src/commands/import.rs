//! `pathprobe import`: a capture file, through the same stages as a recording.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    io::{self, Read},
};

use anyhow::{Context, Result, bail};
use pathprobe_capture::{
    Invoker,
    pcap::{Capture, Error},
};

use super::runs;
use crate::{
    cli::{self, WrongCall},
    config::Config,
    location::Location,
    pipeline,
    terminal::{count, tell},
};

pub fn run(
    options: &cli::Import,
    mut config: Config,
    location: &Location,
    invoker: Option<&Invoker>,
) -> Result<()> {
    config.content = options.content.or(config.content);
    let name = options.file.display();
    let open = || -> Result<Capture, Error> {
        let file: Box<dyn Read + Send> = if options.file.as_os_str() == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&options.file)?)
        };
        Capture::open(file, RandomState::new().hash_one(()))
    };
    let mut capture = open().with_context(|| WrongCall(format!("cannot import {name}")))?;
    let destination = runs::begin(format!("file {name}"), &config, location, invoker)?;
    let (number, run) = pipeline::import(&mut capture, destination, &config)?;

    let summary = &capture.summary;
    tell(&format!("read {}", count(summary.packets, "packet")));
    let unknown: Vec<String> = summary.unknown_links.keys().map(i32::to_string).collect();
    if summary.packets > 0 && summary.unknown_links.values().sum::<u64>() == summary.packets {
        bail!(
            "{name} has link type {}; only Ethernet, Linux cooked, loopback and raw IP are read",
            unknown.join(", ")
        );
    }
    runs::summarise(number, &run, location)
}
