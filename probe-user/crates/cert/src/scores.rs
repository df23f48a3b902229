//! A scores file, as a script or a spreadsheet saves it.

use csv::{ReaderBuilder, StringRecord, Trim};
use pathprobe_model::decode_text;

use crate::Trial;

const DELIMITERS: [u8; 4] = *b",;\t|";
const ID_COLUMNS: [&str; 6] = ["id", "response_id", "pathway", "pathway_id", "step", "step_id"];
/// How many rows of titles and notes may stand above the header.
const MAX_PREAMBLE: usize = 50;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has no header row with the columns `pipeline` and `score`, or `id` and `score`")]
    NoHeader,
    #[error("it is a workbook; save it as CSV")]
    Workbook,
    #[error("it has a header and no scores")]
    Empty,
    #[error("line {line}: {problem}")]
    Row { line: u64, problem: String },
}

#[derive(Debug, PartialEq)]
pub enum Scores {
    /// Each row names its pipeline, so no recording is needed.
    ByPipeline(Vec<Trial>),
    /// Each row names something recorded.
    ById(Vec<Keyed>),
}

#[derive(Debug, PartialEq)]
pub struct Keyed {
    pub line: u64,
    pub id: String,
    pub task: Option<String>,
    pub score: f64,
}

struct Header {
    names: Vec<String>,
    key: usize,
    by_pipeline: bool,
    task: Option<usize>,
    score: usize,
}

impl Scores {
    pub fn parse(bytes: &[u8]) -> Result<Scores, Error> {
        if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            return Err(Error::Workbook);
        }
        let text = decode_text(bytes);
        let found = DELIMITERS.into_iter().find_map(|delimiter| {
            let mut rows = rows(&text, delimiter);
            let header = rows
                .by_ref()
                .take(MAX_PREAMBLE)
                .find_map(|(line, row)| Some((line, Header::of(&row)?)))?;
            Some((header, rows))
        });
        let ((header_line, header), rows) = found.ok_or(Error::NoHeader)?;
        header.check().map_err(|problem| Error::Row { line: header_line, problem })?;

        let (mut trials, mut keyed) = (Vec::new(), Vec::new());
        for (line, row) in rows {
            // Files that are joined end to end repeat their header.
            let is_comment =
                row[0].starts_with('#') && row.iter().filter(|cell| !cell.is_empty()).count() < 2;
            if is_comment || Header::of(&row).is_some_and(|again| again.names == header.names) {
                continue;
            }
            let failed = |problem| Error::Row { line, problem };
            let (key, task, score) = header.read(&row).map_err(failed)?;
            if header.by_pipeline {
                trials.push(Trial { agents: pipeline(key).map_err(failed)?, task, score });
            } else {
                keyed.push(Keyed { line, id: key.to_owned(), task, score });
            }
        }
        match (trials.is_empty(), keyed.is_empty()) {
            (true, true) => Err(Error::Empty),
            (false, _) => Ok(Scores::ByPipeline(trials)),
            (true, false) => Ok(Scores::ById(keyed)),
        }
    }
}

/// The rows that are not blank, each with its line.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, StringRecord)> {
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
            position.line()
                + text[position.byte() as usize..].bytes().take_while(|&byte| byte == b'\n').count()
                    as u64
        });
        // After a delimiter and a space, the reader takes quotes for part of the cell.
        let unquoted = |cell: &str| {
            cell.strip_prefix('"')
                .and_then(|cell| cell.strip_suffix('"'))
                .unwrap_or(cell)
                .trim()
                .to_owned()
        };
        (line, row.iter().map(unquoted).collect())
    })
}

impl Header {
    fn of(row: &StringRecord) -> Option<Header> {
        let name = |cell: &str| {
            cell.trim_start_matches(['#', ' ']).to_lowercase().replace([' ', '-'], "_")
        };
        let names: Vec<String> = row.iter().map(name).collect();
        let column = |wanted: &str| names.iter().position(|name| name == wanted);
        Some(Header {
            key: column("pipeline").or_else(|| ID_COLUMNS.into_iter().find_map(column))?,
            by_pipeline: column("pipeline").is_some(),
            task: column("category").or(column("task")),
            score: column("score")?,
            names,
        })
    }

    fn check(&self) -> Result<(), String> {
        let used =
            [self.key, self.score].into_iter().chain(self.task).map(|column| &self.names[column]);
        match used
            .into_iter()
            .find(|&name| self.names.iter().filter(|&other| other == name).count() > 1)
        {
            Some(name) => Err(format!("the column `{name}` is there twice; remove one")),
            None => Ok(()),
        }
    }

    fn read<'a>(&self, row: &'a StringRecord) -> Result<(&'a str, Option<String>, f64), String> {
        let named = self.names.iter().rposition(|name| !name.is_empty()).unwrap_or(0) + 1;
        if row.iter().skip(named).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "it has more cells than the header's {named}; put quotes around a cell that holds the delimiter"
            ));
        }
        let cell = |column: usize| row.get(column).filter(|cell| !cell.is_empty());
        let required = |column: usize| {
            cell(column).ok_or(format!(
                "the `{}` cell is empty; fill it in, or remove the row",
                self.names[column]
            ))
        };
        Ok((
            required(self.key)?,
            self.task.and_then(cell).map(str::to_owned),
            score(required(self.score)?)?,
        ))
    }
}

/// A comma can only be a decimal mark, since no score reaches a thousand.
fn score(cell: &str) -> Result<f64, String> {
    let cell = cell.trim_start_matches('\'');
    let (number, scale) =
        cell.strip_suffix('%').map_or((cell, 1.0), |number| (number.trim_end(), 100.0));
    let value = match number.to_lowercase().as_str() {
        "true" => Ok(1.0),
        "false" => Ok(0.0),
        number => number.replace(',', ".").parse::<f64>().map(|number| number / scale),
    };
    match value {
        Ok(value) if (0.0..=1.0).contains(&value) => Ok(value),
        Ok(value) if value.is_finite() => Err(format!(
            "the score {cell} is not between 0 and 1; divide the scores by their maximum"
        )),
        _ => Err(format!("the score {cell:?} is not a number")),
    }
}

fn pipeline(cell: &str) -> Result<Vec<String>, String> {
    let agents: Vec<String> =
        cell.replace("->", ">").split(['>', '→']).map(|agent| agent.trim().to_owned()).collect();
    if agents.iter().any(String::is_empty) {
        return Err(format!("the pipeline {cell:?} has an agent with no name; write it as a>b"));
    }
    Ok(agents)
}
