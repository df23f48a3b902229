//! Tables, figures and JSON for people and scripts. Every cell is made safe for a terminal here.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::{Timestamp, tz::TimeZone};
use pathprobe_export::text::{safe_json, safe_line};
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// What stands for a figure that is not known.
pub const UNKNOWN: &str = "-";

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

pub fn known(value: Option<impl ToString>) -> String {
    value.map_or(UNKNOWN.to_owned(), |value| value.to_string())
}

/// A time in milliseconds, to about three figures.
pub fn time(milliseconds: impl Into<Option<f64>>) -> String {
    known(milliseconds.into().map(pathprobe_model::time_in_words))
}

/// In the local time zone.
pub fn date(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T %Z").to_string()
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// The start of `text` on one line, at most `width` columns wide.
pub fn shorten(text: &str, width: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars()));
    let (mut line, mut used) = (String::new(), 0);
    for next in words.skip(1) {
        used += next.width().unwrap_or(1).max(1);
        if used > width {
            line.pop();
            return line + "…";
        }
        line.push(next);
    }
    line
}
