//! Captured text stays text: nothing in it may act on the terminal that shows it.

use std::{borrow::Cow, fmt::Write};

/// For one line of a terminal. Line breaks and whatever could act become visible escapes.
pub fn safe_line(text: &str) -> Cow<'_, str> {
    escape(text, acts, |out, found| write!(out, "{}", found.escape_default()))
}

/// For a document. Line breaks and tabs stay, and a carriage return before a line break goes.
pub fn safe_text(text: &str) -> String {
    let needs = |found| !matches!(found, '\n' | '\t') && acts(found);
    let text = text.replace("\r\n", "\n");
    escape(&text, needs, |out, found| write!(out, "{}", found.escape_default())).into_owned()
}

/// The same JSON, with escapes for the acting characters that JSON allows bare.
pub fn safe_json(json: &str) -> Cow<'_, str> {
    escape(
        json,
        |found| found != '\n' && acts(found),
        |out, found| write!(out, "\\u{:04x}", u32::from(found)),
    )
}

/// Control characters, line separators, and the marks that reverse the direction of text.
fn acts(found: char) -> bool {
    found.is_control() || matches!(found, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(
    text: &str,
    needs: fn(char) -> bool,
    write: fn(&mut String, char) -> std::fmt::Result,
) -> Cow<'_, str> {
    if !text.contains(needs) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len() + 16);
    for found in text.chars() {
        if needs(found) {
            let _ = write(&mut out, found);
        } else {
            out.push(found);
        }
    }
    out.into()
}

#[cfg(test)]
mod tests {
    const HOSTILE: &str = "a\u{1b}[2J\u{9b}31m\u{202e}\r\n語";

    #[test]
    fn a_line_has_no_control_characters() {
        assert_eq!(super::safe_line(HOSTILE), r"a\u{1b}[2J\u{9b}31m\u{202e}\r\n語");
    }

    #[test]
    fn json_has_none_either_and_means_the_same() {
        let json = serde_json::to_string(HOSTILE).unwrap();
        let safe = super::safe_json(&json);
        assert_eq!(safe, r#""a\u001b[2J\u009b31m\u202e\r\n語""#);
        assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), HOSTILE);
    }
}
