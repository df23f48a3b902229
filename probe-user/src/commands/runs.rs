//! How a run begins and is summed up, whether it is recorded or imported.

use std::{env, fs};

use anyhow::Result;
use jiff::Timestamp;
use nix::sys::utsname::uname;
use pathprobe_capture::Invoker;
use pathprobe_export::{missed::problems, text::safe_line};
use pathprobe_model::{Run, Status};
use pathprobe_store::{Scrubber, Store};

use crate::{
    config::Config,
    location::{Location, warn_of_lost_key},
    pipeline::Destination,
    terminal::{count, tell},
};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub fn begin(
    scope: String,
    config: &Config,
    location: &Location,
    invoker: Option<&Invoker>,
) -> Result<Destination> {
    let environment =
        invoker.map_or_else(|| env::vars_os().collect(), |invoker| invoker.environment.clone());
    let environment = environment
        .into_iter()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let system = uname()?;
    Ok(Destination {
        store: location
            .as_owner(|| Store::create(&location.directory).inspect(warn_of_lost_key))?,
        location: location.clone(),
        run: Run {
            host: system.nodename().to_string_lossy().into_owned(),
            boot_id: None,
            kernel: system.release().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            scope,
            content: config.keeps_content(),
            started: Timestamp::now(),
            ended: None,
            bundle: None,
            status: Status::default(),
        },
        scrubber: Scrubber::new(config.redactions(), environment),
        metrics: None,
        claim: None,
    })
}

/// The same for a run whose times are on this boot's clock.
pub fn begin_probed(
    scope: String,
    config: &Config,
    location: &Location,
    invoker: Option<&Invoker>,
) -> Result<Destination> {
    let mut destination = begin(scope, config, location, invoker)?;
    destination.run.boot_id = fs::read_to_string(BOOT_ID).ok().map(|id| id.trim().to_owned());
    Ok(destination)
}

pub fn summarise(number: u64, run: &Run, location: &Location) -> Result<()> {
    let (status, pathways) = (&run.status, location.open()?.pathway_ids(Some(number))?);
    tell(&format!(
        "run {number}: {} in {}, {}",
        count(status.steps, "step"),
        count(pathways.len(), "pathway"),
        count(status.connections, "connection"),
    ));
    for problem in problems(status) {
        tell(&safe_line(&problem));
    }
    let store = location.flag();
    tell(&match pathways.as_slice() {
        [] if status.connections == 0 => "nothing in scope had a TCP connection".to_owned(),
        [] => format!(
            "no connection carried any data; the connections are in: pathprobe tcp --run {number}{store}"
        ),
        [only] => format!("see it with: pathprobe show {only}{store}"),
        _ => format!("see them with: pathprobe list --run {number}{store}"),
    });
    Ok(())
}
