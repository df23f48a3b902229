//! Text files as editors and spreadsheets save them.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// UTF-8 with LF line ends, from UTF-8, UTF-16 or Windows-1252 with any line ends.
pub fn decode_text(bytes: &[u8]) -> String {
    let guessed = match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    let encoding = Encoding::for_bom(bytes).map_or(guessed, |(marked, _)| marked);
    // A DOS editor may end the file with Ctrl-Z, and each of several joined files may have a mark.
    encoding
        .decode(bytes)
        .0
        .replace(['\u{feff}', '\u{1a}'], "")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}
