//! The ways in which people write a score, a pipeline, an id and a time.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use pathprobe_model::Id;

/// A comma can only be a decimal mark, since no score reaches a thousand.
pub fn parse_score(cell: &str) -> Result<f64, String> {
    let cell = cell.trim().trim_start_matches('\'');
    let number = |text: &str| text.trim().replace(',', ".").parse::<f64>().ok();
    let value = match cell.to_lowercase().as_str() {
        "true" | "pass" | "passed" | "yes" => Some(1.0),
        "false" | "fail" | "failed" | "no" => Some(0.0),
        // Moving the point gives the very number that 0.616 does. Dividing 61.6 need not.
        text if text.ends_with('%') => number(&format!("{}e-2", text.trim_end_matches('%').trim())),
        text => number(text),
    };
    match value {
        Some(value) if (0.0..=1.0).contains(&value) => Ok(value.abs()),
        Some(value) if value.is_finite() => Err(format!(
            "the score {cell} is not between 0 and 1; divide the scores by their maximum"
        )),
        _ => Err(format!("the score {cell:?} is not a number, a percentage, pass or fail")),
    }
}

/// As `a>b`.
pub fn pipeline_name(cell: &str) -> Result<String, String> {
    let plain = ["-->", "->", "=>", "–>", "→"]
        .iter()
        .fold(cell.to_owned(), |it, arrow| it.replace(arrow, ">"));
    let agents: Vec<&str> = plain.split('>').map(str::trim).collect();
    if agents.contains(&"") {
        return Err(format!("the pipeline {cell:?} has an agent with no name; write it as a>b"));
    }
    Ok(agents.join(">"))
}

/// Our own ids may come in upper case, or with the mark that keeps a spreadsheet from rounding them.
pub fn id(cell: &str) -> String {
    let cell = cell.trim_start_matches('\'');
    cell.parse::<Id>().map_or_else(|_| cell.to_owned(), |id| id.to_string())
}

/// A time with no offset is in UTC.
pub fn time(cell: &str) -> Result<Timestamp, String> {
    let civil = || TimeZone::UTC.to_timestamp(cell.parse::<DateTime>().ok()?).ok();
    let seconds = || {
        let seconds = cell.parse::<f64>().ok().filter(|seconds| (1e9..1e10).contains(seconds))?;
        Timestamp::from_millisecond((seconds * 1000.0) as i64).ok()
    };
    let found = cell.parse().ok().or_else(seconds).or_else(civil);
    found.ok_or_else(|| format!("the time {cell:?} is not like 2026-03-01T09:30+01:00, 2026-03-01, or seconds since 1970"))
}
