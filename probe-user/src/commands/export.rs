//! `pathprobe export`: writes pathways one at a time.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result};
use pathprobe_capture::Invoker;
use pathprobe_export::{jsonl::Record, otlp};
use pathprobe_model::Id;
use pathprobe_pathway::analyse;
use pathprobe_serve::otlp::resource_from_environment;
use pathprobe_store::{Content, Store};

use crate::{
    cli::{self, ExportFormat},
    config::Config,
    location::{acting_as, owner_for},
    terminal::{count, tell},
};

enum Format {
    Jsonl,
    Otlp(otlp::Options),
}

pub fn run(
    out: &mut impl Write,
    options: &cli::Export,
    config: &Config,
    store: &Store,
    invoker: Option<&Invoker>,
) -> Result<()> {
    // Every id is resolved first, so that a wrong one leaves an earlier export as it was.
    let mut ids = match options.ids.as_slice() {
        [] => store.pathway_ids(options.runs.run)?,
        named => named.iter().map(|id| store.resolve(id)).collect::<Result<_, _>>()?,
    };
    let mut seen = HashSet::new();
    ids.retain(|&id| seen.insert(id));
    let format = match options.format {
        ExportFormat::Jsonl => Format::Jsonl,
        ExportFormat::Otlp => Format::Otlp(otlp::Options {
            content: config.otlp.content,
            resource: resource_from_environment()?,
        }),
    };
    let Some(path) = options.out.as_ref().filter(|&path| path != "-") else {
        return write(out, &format, store, &ids);
    };
    let create = || File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let to_file = || -> Result<()> {
        let mut file = BufWriter::new(acting_as(owner_for(path, invoker), create)?);
        write(&mut file, &format, store, &ids)?;
        Ok(file.flush()?)
    };
    to_file().with_context(|| format!("cannot write {}", path.display()))?;
    tell(&format!("wrote {} to {}", count(ids.len(), "pathway"), path.display()));
    Ok(())
}

fn write(out: &mut impl Write, format: &Format, store: &Store, ids: &[Id]) -> Result<()> {
    for &id in ids {
        let pathway = store.pathway(id, Content::All)?;
        let analysis = analyse(&pathway);
        match format {
            Format::Jsonl => Record::new(&pathway, &analysis).write_line(&mut *out)?,
            Format::Otlp(options) => {
                let mut requests = otlp::Requests::default();
                requests.add_whole(&pathway, &analysis, options);
                requests.write_lines(&mut *out)?;
            }
        }
    }
    Ok(())
}
