//! `pathprobe export`: chooses pathways and a place to write them.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, BufWriter, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::Args;
use pathprobe_capture::Invoker;
use pathprobe_export::otlp;
use pathprobe_query::{
    Filter,
    export::{Export, Exported, Format},
};
use pathprobe_serve::otlp::resource_from_environment;
use pathprobe_store::Store;

use crate::{
    cli::{Runs, WrongCall},
    config::Config,
    location::{Location, acting_as, owner_for},
    terminal::{self, count, tell},
};

/// A recording signs what it has stored within ten seconds.
const PATIENCE: Duration = Duration::from_secs(12);

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// Write to this file, readable by its owner only [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// For pcapng: keep the encrypted payloads, if the config has packets = "full"
    #[arg(long)]
    payload: bool,
    /// Pathways to write [default: all that the filters leave]
    #[arg(value_name = "ID", conflicts_with = "run")]
    ids: Vec<String>,
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(
    out: &mut impl Write,
    options: &Options,
    config: &Config,
    location: &Location,
    invoker: Option<&Invoker>,
) -> Result<()> {
    let path = options.out.as_deref().filter(|&path| path != "-");
    options.check(path)?;
    let is_evidence = matches!(options.format, Format::Bundle | Format::Html);
    let store = if is_evidence { signed(location)? } else { location.open()? };
    let mut ids = options.ids.iter().map(|id| store.resolve(id)).collect::<Result<Vec<_>, _>>()?;
    let mut seen = HashSet::new();
    ids.retain(|&id| seen.insert(id));
    let resource = (options.format == Format::Otlp).then(resource_from_environment).transpose()?;
    let export = Export {
        format: options.format,
        ids: &ids,
        run: options.runs.run,
        filter: &options.filter,
        otlp: otlp::Options {
            content: config.otlp.content,
            resource: resource.unwrap_or_default(),
        },
        has_payload: options.payload,
    };
    let write = |to: &mut dyn Write| -> Result<Exported> {
        let is_hidden = path.is_none() && io::stdout().is_terminal();
        let bar = (!is_hidden).then(|| terminal::progress("exporting", 0, "{percent}%"));
        let advance = |done, total| bar.iter().for_each(|bar| terminal::advance(bar, done, total));
        let exported = export.write(&store, to, &advance)?;
        Ok(to.flush().map(|()| exported)?)
    };
    let exported = match path {
        Some(path) => to_file(path, invoker, write)
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => write(out)?,
    };
    report(&exported, path);
    Ok(())
}

impl Options {
    fn check(&self, path: Option<&Path>) -> Result<()> {
        self.filter.check().map_err(WrongCall::error)?;
        let is_for_a_file = matches!(self.format, Format::Pcapng | Format::Bundle);
        Err(WrongCall::error(if !self.ids.is_empty() && !self.filter.is_empty() {
            "name pathways or give filters, not both"
        } else if self.payload && self.format != Format::Pcapng {
            "--payload is only for --format pcapng"
        } else if is_for_a_file && path.is_none() && io::stdout().is_terminal() {
            "this format is not for a terminal; give --out FILE"
        } else {
            return Ok(());
        }))
    }
}

/// The store, once all that is in it now has been signed, if that happens soon.
fn signed(location: &Location) -> Result<Store> {
    let (mut store, began) = (location.open()?, Instant::now());
    let (signed, wanted) = store.signed_entries()?;
    let cannot_sign = || {
        location.as_owner(|| store.has_lost_key())
            || location.change(|mut store| store.sign_now()).is_err()
    };
    if signed < wanted && cannot_sign() {
        tell("waiting for the recording to sign its latest entries");
    }
    while store.signed_entries()?.0 < wanted && began.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(100));
        store = location.open()?;
    }
    Ok(store)
}

/// A failure leaves an earlier file of that name as it was.
fn to_file(
    path: &Path,
    invoker: Option<&Invoker>,
    write: impl FnOnce(&mut dyn Write) -> Result<Exported>,
) -> Result<Exported> {
    let owner = owner_for(path, invoker);
    let open = |path: &Path, is_new: bool| {
        let mut options = File::options();
        options.write(true).create(true).truncate(true).create_new(is_new).mode(0o600);
        acting_as(owner, || options.open(path)).map(BufWriter::new)
    };
    // A pipe, a device or a link is written through.
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        return write(&mut open(path, false)?);
    }
    let partial = path.with_added_extension(format!("partial-{}", std::process::id()));
    let written = write(&mut open(&partial, true)?).and_then(|exported| {
        Ok(acting_as(owner, || fs::rename(&partial, path)).map(|()| exported)?)
    });
    written.inspect_err(|_| _ = acting_as(owner, || fs::remove_file(&partial)))
}

fn report(Exported { pathways, packets, bundle }: &Exported, path: Option<&Path>) {
    if let Some(path) = path {
        let packets =
            packets.map(|packets| format!("{} of ", count(packets, "packet"))).unwrap_or_default();
        tell(&format!("wrote {packets}{} to {}", count(*pathways, "pathway"), path.display()));
    }
    if *packets == Some(0) && *pathways > 0 {
        tell(
            "the store has none of their packets: see `packets` and `retention.traces` in the config. A bundle has none",
        );
    }
    let Some(bundle) = bundle else { return };
    tell(&format!("the bundle is {}; check it with `pathprobe verify`", bundle.sha256));
    if bundle.unsigned_pathways > 0 {
        let pathways = count(bundle.unsigned_pathways, "pathway");
        tell(&format!("of {pathways}, the latest entries are not signed yet, and are left out"));
    }
}
