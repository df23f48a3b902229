//! Figures and texts in short, for people.

use unicode_width::UnicodeWidthChar;

/// What stands for a figure that is not known.
pub const UNKNOWN: &str = "-";

pub fn known(value: Option<impl ToString>) -> String {
    value.map_or(UNKNOWN.to_owned(), |value| value.to_string())
}

/// A time in milliseconds, to about three figures.
pub fn time(milliseconds: impl Into<Option<f64>>) -> String {
    known(milliseconds.into().map(pathprobe_model::time_in_words))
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
