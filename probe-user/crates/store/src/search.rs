//! Pathways from the newest back, and a quick way to rule most of them out of a search for a text.

use std::{fmt, str::FromStr};

use pathprobe_model::Id;
use regex::{Regex, RegexBuilder};
use rusqlite::params;
use rustc_hash::FxHashMap;

use crate::{Error, Query, Range, Store, nanoseconds, read::parse_id};

/// A pathway's place in the order of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    began_ns: i64,
    pub id: Id,
}

/// Looks for a word in pathways as they are stored. It remembers what it found in each message.
pub struct Sieve {
    word: Regex,
    messages: FxHashMap<i64, bool>,
    turns: FxHashMap<i64, bool>,
}

impl Store {
    /// At most `count` of those that began in `range` and come before `before`, the newest first.
    pub fn places(
        &self,
        range: Range,
        before: Option<Place>,
        count: u32,
    ) -> Result<Vec<Place>, Error> {
        let until = range.until.map(|until| Place { began_ns: nanoseconds(until), id: Id(0) });
        let end = until.into_iter().chain(before).min();
        let end = end.unwrap_or(Place { began_ns: i64::MAX, id: Id(0) });
        let query = "SELECT began_ns, id FROM pathways INDEXED BY pathways_by_date
                     WHERE id = root AND began_ns BETWEEN ?1 AND ?2 AND (began_ns, id) < (?2, ?3)
                     ORDER BY began_ns DESC, id DESC LIMIT ?4";
        let since = range.since.map_or(i64::MIN, nanoseconds);
        let rows =
            self.database.rows(query, params![since, end.began_ns, end.id.to_string(), count])?;
        rows.into_iter().map(place).collect()
    }

    /// The places of the pathways with a label or an id, the newest first.
    pub fn places_of(&self, label: &str) -> Result<Vec<Place>, Error> {
        let query = "SELECT began_ns, id FROM pathways WHERE id IN (SELECT root FROM pathways WHERE id IN (
                         SELECT pathway FROM labels WHERE label = ?1
                         UNION SELECT lower(?1) UNION SELECT pathway FROM steps WHERE id = lower(?1)))
                     ORDER BY began_ns DESC, id DESC";
        self.database.rows(query, [label])?.into_iter().map(place).collect()
    }
}

fn place((began_ns, id): (i64, String)) -> Result<Place, Error> {
    Ok(Place { began_ns, id: parse_id(&id)? })
}

impl Sieve {
    /// `None` if `text` has no word to go by. Only a word is sure to be stored as it is shown.
    pub fn new(text: &str) -> Option<Sieve> {
        let words = text.split(|it: char| !it.is_alphanumeric());
        let word = words.max_by_key(|word| word.len()).filter(|word| !word.is_empty())?;
        let word = RegexBuilder::new(word).case_insensitive(true).build().ok()?;
        Some(Sieve { word, messages: FxHashMap::default(), turns: FxHashMap::default() })
    }

    /// Whether any step or message of a pathway has the word.
    pub fn passes(&mut self, store: &Store, id: Id) -> Result<bool, Error> {
        let mut select = store.database.prepare_cached(
            "SELECT body, input, output, said FROM pathways JOIN steps ON pathway = pathways.id WHERE root = ?",
        )?;
        let mut rows = select.query([id.to_string()])?;
        while let Some(row) = rows.next()? {
            if row.get_ref(0)?.as_str().is_ok_and(|body| self.word.is_match(body))
                || self.is_in_message(store, row.get(3)?)?
                || self.is_in_message(store, row.get(2)?)?
                || self.is_in_list(store, row.get(1)?)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_in_message(&mut self, store: &Store, id: Option<i64>) -> Result<bool, Error> {
        let Some(id) = id else { return Ok(false) };
        if let Some(&known) = self.messages.get(&id) {
            return Ok(known);
        }
        let mut select = store.database.prepare_cached("SELECT body FROM messages WHERE id = ?")?;
        let found = select.query_row([id], |row| {
            Ok(row.get_ref(0)?.as_str().is_ok_and(|body| self.word.is_match(body)))
        })?;
        self.messages.insert(id, found);
        Ok(found)
    }

    fn is_in_list(&mut self, store: &Store, mut last: Option<i64>) -> Result<bool, Error> {
        let (mut walked, mut found) = (Vec::new(), false);
        while let Some(turn) = last.filter(|_| !found) {
            if let Some(&known) = self.turns.get(&turn) {
                found = known;
                break;
            }
            let query = "SELECT previous, message FROM turns WHERE id = ?";
            let (previous, message): (Option<i64>, _) =
                store.database.row(query, [turn])?.unwrap_or_default();
            (found, last) = (self.is_in_message(store, message)?, previous.filter(|&it| it < turn));
            walked.push(turn);
        }
        self.turns.extend(walked.into_iter().map(|turn| (turn, found)));
        Ok(found)
    }
}

impl Place {
    pub fn began(&self) -> jiff::Timestamp {
        crate::timestamp(self.began_ns).unwrap_or_default()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}_{}", self.began_ns, self.id)
    }
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Place, &'static str> {
        let parts = text.split_once('_');
        let place = parts.and_then(|(time, id)| {
            Some(Place { began_ns: time.parse().ok()?, id: id.parse().ok()? })
        });
        place.ok_or("it is not the `next` of an earlier answer")
    }
}
