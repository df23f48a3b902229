//! Tables, figures and JSON for people and scripts. Every cell is made safe for a terminal here.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::{Timestamp, tz::TimeZone};
use pathprobe_export::text::{safe_json, safe_line};
pub use pathprobe_export::words::{UNKNOWN, count, known, shorten, time};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// Writes to stderr. Unlike `eprintln!`, it survives a terminal that has hung up.
pub fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "pathprobe: {message}");
}

/// A bar on stderr, drawn only on a terminal. `amounts` is a template of indicatif's.
pub fn progress(label: &str, total: u64, amounts: &str) -> ProgressBar {
    let template = format!("{label} {{bar:30}} {amounts}, {{eta}} left");
    let style = ProgressStyle::with_template(&template).expect("the templates are constants");
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Moves a bar whose total may change.
pub fn advance(bar: &ProgressBar, done: u64, total: u64) {
    bar.set_length(total);
    bar.set_position(done);
}

pub fn json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    writeln!(out, "{}", safe_json(&serde_json::to_string_pretty(value)?))
}

/// Writes rows under `header`. A heading that starts with `>` marks a column of numbers, which is
/// aligned to the right.
pub fn table(
    out: &mut impl Write,
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let headings =
        header.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
    let safe = |row: Vec<String>| row.iter().map(|cell| safe_line(cell).into_owned()).collect();
    let rows: Vec<Vec<String>> =
        std::iter::once(headings).chain(rows.into_iter().map(safe)).collect();
    let widths: Vec<usize> = (0..header.len())
        .map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0))
        .collect();
    for row in rows.iter().filter(|row| row.iter().any(|cell| !cell.is_empty())) {
        let cells = row.iter().zip(&widths).zip(header).map(|((cell, width), heading)| {
            let padding = " ".repeat(width - cell.width());
            if heading.starts_with('>') { padding + cell } else { cell.clone() + &padding }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// In the local time zone.
pub fn date(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T %Z").to_string()
}
