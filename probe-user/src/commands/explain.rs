//! `pathprobe explain`: one pathway in a few sentences.

use std::io::Write;

use anyhow::Result;
use pathprobe_export::{explanation::Explanation, jsonl::FindingRecord, text::safe_line};
use pathprobe_model::{Cascade, CriticalPath, Id, Outcome};
use pathprobe_pathway::analyse;
use pathprobe_store::{Content, Store};
use serde::Serialize;

use crate::{cli, terminal};

#[derive(Serialize)]
struct Report<'a> {
    id: Id,
    outcome: Outcome,
    text: String,
    /// Its place in `findings`.
    first_fault: Option<usize>,
    findings: Vec<FindingRecord<'a>>,
    cascades: &'a [Cascade],
    critical_path: &'a CriticalPath,
}

pub fn run(out: &mut impl Write, options: &cli::Explain, store: &Store) -> Result<()> {
    let pathway = store.pathway(store.resolve(&options.id)?, Content::Outputs)?;
    let analysis = analyse(&pathway);
    let explanation = Explanation::new(&pathway, &analysis);
    let paragraphs = explanation.paragraphs();
    if options.format.json {
        let report = Report {
            id: pathway.id,
            outcome: pathway.outcome(),
            text: paragraphs.join("\n\n"),
            first_fault: explanation.first_fault(),
            findings: analysis.findings.iter().map(|it| FindingRecord::new(it, &pathway)).collect(),
            cascades: &analysis.cascades,
            critical_path: &analysis.critical_path,
        };
        return Ok(terminal::json(out, &report)?);
    }
    let paragraphs: Vec<_> = paragraphs.iter().map(|paragraph| safe_line(paragraph)).collect();
    Ok(writeln!(out, "{}", paragraphs.join("\n\n"))?)
}
