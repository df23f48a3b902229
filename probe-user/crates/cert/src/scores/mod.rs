//! A scores file, as a script or a spreadsheet saves it.

mod cells;
mod json;
mod table;

use std::sync::Arc;

use pathprobe_model::decode_text;
use rustc_hash::FxHashMap;

pub use self::cells::{parse_score, pipeline_name};
use crate::{Context, Run};

const PIPELINE_COLUMNS: [&str; 3] = ["pipeline", "chain", "agent"];
const ID_COLUMNS: [&str; 6] = ["response_id", "step_id", "step", "pathway_id", "pathway", "id"];
const TIME_COLUMNS: [&str; 3] = ["time", "timestamp", "date"];
const PERCENT_COLUMNS: [&str; 3] = ["score_%", "score_percent", "score_pct"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has no header row with the columns `pipeline` and `score`, or `id` and `score`")]
    NoHeader,
    #[error("it is a workbook; save it as CSV")]
    Workbook,
    #[error(
        "its scores are headed as percentages, and none is above 1; head them `score` if they are fractions"
    )]
    Fractions,
    #[error("it has no scores")]
    Empty,
    #[error("line {line}: {problem}")]
    Row { line: u64, problem: String },
}

#[derive(Debug, PartialEq)]
pub enum Scores {
    /// Each row names its pipeline, so no recording is needed.
    ByPipeline(Vec<Run>),
    /// Each row names something recorded.
    ById(Vec<Keyed>),
}

#[derive(Debug, PartialEq)]
pub struct Keyed {
    pub line: u64,
    pub id: String,
    pub category: Option<Arc<str>>,
    pub score: f64,
}

/// Which of a row's cells is what.
struct Header {
    names: Vec<String>,
    key: usize,
    by_pipeline: bool,
    category: Option<usize>,
    time: Option<usize>,
    score: usize,
}

/// The rows so far.
#[derive(Default)]
struct Reader {
    needs_times: bool,
    /// The largest bare number in a column of percentages, as a score.
    largest_percentage: f64,
    runs: Vec<Run>,
    keyed: Vec<Keyed>,
    /// The first spelling of each agent and category, by its lower case.
    agents: FxHashMap<String, Arc<str>>,
    categories: FxHashMap<String, Arc<str>>,
}

impl Scores {
    /// Times are read only if they are needed, since a column of that name may hold durations.
    pub fn parse(bytes: &[u8], needs_times: bool) -> Result<Scores, Error> {
        if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            return Err(Error::Workbook);
        }
        let (text, mut reader) = (decode_text(bytes), Reader { needs_times, ..Reader::default() });
        if json::is_json(&text) {
            json::read(&text, &mut reader)
        } else {
            table::read(&text, &mut reader)
        }?;
        if reader.largest_percentage > 0.0 && reader.largest_percentage <= 0.01 {
            return Err(Error::Fractions);
        }
        match (reader.runs.is_empty(), reader.keyed.first()) {
            (true, None) => Err(Error::Empty),
            (true, Some(_)) => Ok(Scores::ById(reader.keyed)),
            (false, None) => Ok(Scores::ByPipeline(reader.runs)),
            (false, Some(row)) => {
                let problem = "it names an id, and others name a pipeline; use one kind".to_owned();
                Err(Error::Row { line: row.line, problem })
            }
        }
    }
}

impl Header {
    fn of<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Header> {
        let name = |cell: &str| {
            let cell = cell.to_lowercase().replace('%', " % ");
            let words = cell.split(|it: char| !it.is_alphanumeric() && it != '%');
            words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
        };
        let names: Vec<String> = cells.map(name).collect();
        let any =
            |wanted: &[&str]| wanted.iter().find_map(|it| names.iter().position(|name| name == it));
        // A plain `id` beside a pipeline is the row's own, and an `agent` beside an id is a note.
        let pipeline = any(&PIPELINE_COLUMNS[..2])
            .or(any(&PIPELINE_COLUMNS).filter(|_| any(&ID_COLUMNS).is_none()));
        Some(Header {
            key: pipeline.or(any(&ID_COLUMNS))?,
            by_pipeline: pipeline.is_some(),
            category: any(&["category", "task_category", "task"]),
            time: any(&TIME_COLUMNS),
            score: any(&["score"]).or(any(&PERCENT_COLUMNS))?,
            names,
        })
    }

    fn check(&self) -> Result<(), String> {
        let mut used =
            [self.key, self.score].into_iter().chain(self.category).map(|it| &self.names[it]);
        match used.find(|&name| self.names.iter().filter(|&other| other == name).count() > 1) {
            Some(name) => Err(format!("the column `{name}` is there twice; remove one")),
            None => Ok(()),
        }
    }
}

impl Reader {
    fn add(&mut self, line: u64, header: &Header, cells: &[String]) -> Result<(), Error> {
        self.try_add(line, header, cells).map_err(|problem| Error::Row { line, problem })
    }

    fn try_add(&mut self, line: u64, header: &Header, cells: &[String]) -> Result<(), String> {
        let cell = |column: usize| cells.get(column).filter(|cell| !cell.is_empty());
        let required = |column: usize| {
            let name = &header.names[column];
            cell(column)
                .ok_or_else(|| format!("the `{name}` cell is empty; fill it in, or remove the row"))
        };
        let (key, score) = (required(header.key)?, required(header.score)?);
        let is_percentage = header.names[header.score] != "score" && !score.ends_with('%');
        let score =
            if is_percentage { parse_score(&format!("{score}%")) } else { parse_score(score) }?;
        if is_percentage {
            self.largest_percentage = self.largest_percentage.max(score);
        }
        let category =
            header.category.and_then(cell).map(|name| spelling(&mut self.categories, name));
        if !header.by_pipeline {
            self.keyed.push(Keyed { line, id: cells::id(key), category, score });
            return Ok(());
        }
        let time = match header.time {
            _ if !self.needs_times => None,
            Some(column) => Some(cells::time(required(column)?)?),
            None => {
                return Err("it has no `time`, which a time window or a baseline needs".to_owned());
            }
        };
        let name = pipeline_name(key)?;
        let agents: Vec<Arc<str>> =
            name.split('>').map(|agent| spelling(&mut self.agents, agent)).collect();
        self.runs.push(Run {
            context: Context { time, category, ..Context::default() },
            pipeline: agents.join(">").into(),
            score: Some(score),
            ..Run::default()
        });
        Ok(())
    }
}

fn spelling(known: &mut FxHashMap<String, Arc<str>>, name: &str) -> Arc<str> {
    known.entry(name.to_lowercase()).or_insert_with(|| name.into()).clone()
}
