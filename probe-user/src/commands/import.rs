//! `pathprobe import`: a bundle, or a capture file through the same stages as a recording.

use std::{
    hash::{BuildHasher, RandomState},
    io::BufRead,
};

use anyhow::{Context, Result, bail};
use pathprobe_capture::{Invoker, pcap::Capture};
use pathprobe_store::{Claim, Store, is_bundle};

use super::{runs, verify};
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
    let wrong = || WrongCall(format!("cannot import {name}"));
    let mut file = verify::open(&options.file, "importing").with_context(wrong)?;
    if is_bundle(file.fill_buf().with_context(wrong)?) {
        return bundle(file, options, location);
    }
    if !options.known.is_empty() {
        return Err(WrongCall::error(format!(
            "{name} is not a bundle, so it has no signer to check"
        )));
    }
    let mut capture =
        Capture::open(Box::new(file), RandomState::new().hash_one(())).with_context(wrong)?;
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

fn bundle(file: impl BufRead, options: &cli::Import, location: &Location) -> Result<()> {
    if options.content == Some(cli::Content::None) {
        return Err(WrongCall::error(
            "a bundle is imported whole; `pathprobe erase` takes content out afterwards",
        ));
    }
    let (trust, directory) = (options.known.trust()?, &location.directory);
    let import = || {
        let mut store = Store::create(directory)?;
        let _claim = Claim::shared(directory)?;
        store.import(file, &trust)
    };
    let (found, new_steps) = location
        .as_owner(import)
        .with_context(|| format!("nothing of {} was imported", options.file.display()))?;
    let (pathways, steps) = (count(found.pathways, "pathway"), count(found.steps, "step"));
    let known = found.steps - new_steps;
    let known =
        if known > 0 { format!(", of which the store had {known} already") } else { String::new() };
    tell(&format!("verified and imported {pathways} with {steps}{known}"));
    if let Some(signer) = found.signers.last().filter(|_| !found.signer_checked) {
        tell(&format!("the signer is unchecked; give --key to check it. It is {signer}"));
    }
    tell(&format!("see them with: pathprobe list{0}, or pathprobe serve{0}", location.flag()));
    Ok(())
}
