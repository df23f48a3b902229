//! `pathprobe key`: the key that signs the store's checkpoints.

use std::io::Write;

use anyhow::{Context, Result};
use clap::Subcommand;

use crate::{location::Location, terminal::tell};

#[derive(Subcommand)]
pub enum Command {
    /// Print the public key and its fingerprint, for `verify --key`
    Show,
    /// Make a new key, have the old one vouch for it, and delete the old one
    Rotate,
}

pub fn run(out: &mut impl Write, command: &Command, location: &Location) -> Result<()> {
    let key = match command {
        Command::Show => {
            location
                .open()?
                .signers()?
                .pop()
                .context("nothing has been signed yet, so the store has no key")?
                .key
        }
        Command::Rotate => {
            let key = location.change(|mut store| store.rotate_key())?;
            tell(
                "the old key has vouched for this one, so either verifies the store and its new bundles",
            );
            key
        }
    };
    Ok(write!(out, "{key}\n{}", key.pem())?)
}
