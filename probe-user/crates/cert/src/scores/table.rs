//! Scores in delimited rows under a header.

use csv::{ReaderBuilder, Trim};

use super::{Error, Header, Reader, parse_score};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows of titles and notes may stand above the header.
const MAX_PREAMBLE: usize = 50;

pub fn read(text: &str, reader: &mut Reader) -> Result<(), Error> {
    let header_in = |row: &[String]| Header::of(row.iter().map(String::as_str));
    let found = DELIMITERS.into_iter().find_map(|delimiter| {
        let mut rows = rows(text, delimiter);
        let header = rows
            .by_ref()
            .take(MAX_PREAMBLE)
            .find_map(|(line, row)| Some((line, header_in(&row)?)))?;
        Some((header, rows, char::from(delimiter)))
    });
    let ((line, mut header), rows, delimiter) = found.ok_or(Error::NoHeader)?;
    header.check().map_err(|problem| Error::Row { line, problem })?;
    for (line, row) in rows {
        let filled = |cell: &&String| !cell.is_empty();
        let is_comment = row[0].starts_with(['#', '`']) && row.iter().filter(filled).count() < 2;
        let is_rule = row.iter().all(|cell| cell.chars().all(|it| "-:=".contains(it)));
        if is_comment || is_rule {
            continue;
        }
        let is_row = |text: &str| {
            let cells: Vec<&str> = text.split(delimiter).collect();
            cells.len() > header.key
                && cells.get(header.score).is_some_and(|it| parse_score(it).is_ok())
        };
        if row.iter().any(|cell| cell.lines().skip(1).any(is_row)) {
            let problem = "a quote is not closed, and takes in the rows after it".to_owned();
            return Err(Error::Row { line, problem });
        }
        let named = header.names.iter().rposition(|name| !name.is_empty()).unwrap_or(0) + 1;
        let added = if row.iter().skip(named).any(|cell| filled(&cell)) {
            let problem = format!(
                "it has more cells than the header's {named}; put quotes around a cell that holds the delimiter"
            );
            Err(Error::Row { line, problem })
        } else {
            reader.add(line, &header, &row)
        };
        // Files that are joined end to end each bring their header.
        if let Err(error) = added {
            header = header_in(&row).filter(|next| next.check().is_ok()).ok_or(error)?;
        }
    }
    Ok(())
}

/// The rows that are not blank, each with its line.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    let rows =
        reader.into_records().flatten().filter(|row| row.iter().any(|cell| !cell.is_empty()));
    rows.map(|row| {
        // The reader's position is before any blank lines that it skipped.
        let line = row.position().map_or(0, |position| {
            let blank = text[position.byte() as usize..].bytes().take_while(|&byte| byte == b'\n');
            position.line() + blank.count() as u64
        });
        // After a delimiter and a space, the reader takes quotes for part of the cell.
        let unquoted = |cell: &str| {
            let inner = cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"'));
            inner.unwrap_or(cell).trim().to_owned()
        };
        (line, row.iter().map(unquoted).collect())
    })
}
