//! `pathprobe verify`: checks a bundle or the store.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::Args;
use pathprobe_export::text::safe_line;
use pathprobe_model::decode_text;
use pathprobe_query::verification::{contents, coverage, signatures};
use pathprobe_store::{Checker, Error, Mark, Trust, Verified};
use serde::Serialize;

use crate::{
    cli::{Format, WrongCall},
    location::Location,
    terminal,
};

#[derive(Args)]
pub struct Options {
    /// `-` is standard input [default: check the whole store]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Known {
    /// The public key that must have signed, as `key show` prints it, or its fingerprint. May be repeated
    #[arg(long, value_name = "FILE")]
    key: Vec<String>,
    /// Checkpoints that were kept outside the host: any text that has them, such as the journal's, or
    /// one itself. May be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<String>,
}

/// These fields are a public interface: add to them, and rename none.
#[derive(Serialize)]
struct Verdict<'a> {
    verified: bool,
    error: Option<String>,
    #[serde(flatten)]
    found: Option<&'a Verified>,
}

pub fn run(out: &mut impl Write, options: &Options, location: &Location) -> Result<ExitCode> {
    let trust = options.known.trust()?;
    let (what, checked) = match &options.bundle {
        Some(path) => {
            let unreadable = || WrongCall(format!("cannot read {}", path.display()));
            match Checker::new(&trust).check(open(path, "verifying").with_context(unreadable)?) {
                Err(Error::Io(error)) => return Err(error).with_context(unreadable),
                checked => ("bundle", checked),
            }
        }
        None => {
            let store = location.open()?;
            let bar =
                terminal::progress("verifying", store.signed_entries()?.1 as u64, "{percent}%");
            ("store", store.verify(&trust, &|done| bar.set_position(done)))
        }
    };
    let (found, error) = match checked {
        Ok(found) => (Some(found), None),
        Err(error @ (Error::Altered(_) | Error::Damaged(_))) => (None, Some(error.to_string())),
        Err(other) => return Err(other.into()),
    };
    let verdict = Verdict { verified: found.is_some(), error, found: found.as_ref() };
    let printed = match &verdict {
        _ if options.format.json => terminal::json(out, &verdict),
        Verdict { found: Some(found), .. } => describe(out, what, found),
        Verdict { error, .. } => {
            writeln!(out, "NOT VERIFIED: {}", safe_line(error.as_deref().unwrap_or_default()))
        }
    };
    if verdict.verified { Ok(printed.map(|()| ExitCode::SUCCESS)?) } else { Ok(ExitCode::FAILURE) }
}

fn describe(out: &mut impl Write, what: &str, found: &Verified) -> io::Result<()> {
    writeln!(out, "Verified: the {what} is as it was signed.")?;
    if !found.signer_checked {
        writeln!(
            out,
            "The signer is unchecked, and anyone can sign with a key of their own. Compare its"
        )?;
        writeln!(out, "fingerprint with the host's, or give --key.")?;
    }
    writeln!(out)?;
    let facts = [signatures(found), contents(found), coverage(found)].concat();
    terminal::table(
        out,
        &["", ""],
        facts.into_iter().map(|(label, fact)| vec![label.to_owned(), fact]),
    )
}

/// A file, or standard input, with a bar that follows the reading.
pub fn open(path: &Path, label: &str) -> io::Result<BufReader<Box<dyn Read + Send>>> {
    if path == "-" {
        return Ok(BufReader::new(Box::new(io::stdin())));
    }
    let file = File::open(path)?;
    let bar = terminal::progress(label, file.metadata()?.len(), "{percent}%");
    Ok(BufReader::with_capacity(1 << 18, Box::new(bar.wrap_read(file))))
}

impl Known {
    pub fn is_empty(&self) -> bool {
        self.key.is_empty() && self.checkpoint.is_empty()
    }

    pub fn trust(&self) -> Result<Trust> {
        let mut trust = Trust::default();
        let wrong = |flag: &str, name: &str, why: &dyn std::fmt::Display| {
            WrongCall::error(format!("cannot use {flag} {name}: {why}"))
        };
        let text = |flag, name: &str, is_itself: bool| match name {
            _ if is_itself => Ok(name.to_owned()),
            "-" => io::read_to_string(io::stdin()).map_err(|error| wrong(flag, name, &error)),
            _ => fs::read(name)
                .map(|bytes| decode_text(&bytes))
                .map_err(|error| wrong(flag, name, &error)),
        };
        for name in &self.key {
            let text = text("--key", name, name.starts_with("SHA256:"))?;
            trust.add_keys(&text).map_err(|why| wrong("--key", name, &why))?;
        }
        for name in &self.checkpoint {
            if trust.add_marks(&text("--checkpoint", name, Mark::all_in(name).next().is_some())?)
                == 0
            {
                return Err(wrong(
                    "--checkpoint",
                    name,
                    &"it has no checkpoint, which looks like STORE/NUMBER/HASH",
                ));
            }
        }
        Ok(trust)
    }
}
