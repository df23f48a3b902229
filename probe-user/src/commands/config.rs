//! `pathprobe config check`: whether the service could start with a file, or reload it.

use std::{io::Write, path::Path};

use anyhow::{Result, anyhow};

use crate::service::Source;

const PACKAGED: &str = "/etc/pathprobe/config.toml";

pub fn check(out: &mut impl Write, path: Option<&Path>) -> Result<()> {
    let path = path.unwrap_or(Path::new(PACKAGED));
    // Here a bad file is a failed check, and not a wrong call.
    let (_, config) = Source::read(Some(path), None).map_err(|error| anyhow!("{error:#}"))?;
    config.service.check().map_err(|error| anyhow!("{error:#}"))?;
    Ok(writeln!(out, "{} is valid", path.display())?)
}
