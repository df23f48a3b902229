//! Messages and lists of them, each stored once.

use pathprobe_model::Message;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};

use crate::Error;

type Hash = [u8; 16];

/// Stores a message, or anything else that requests repeat.
pub fn put(database: &Connection, message: &impl Serialize) -> Result<i64, Error> {
    put_body(database, &serde_json::to_string(message)?)
}

/// Stores what is new of a list, and returns its last turn. `None` for an empty list.
pub fn put_list(database: &Connection, messages: &[Message]) -> Result<Option<i64>, Error> {
    let bodies = messages.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let extend = |before: &mut Hash, body: &String| {
        *before = hash(&[before, body.as_bytes()]);
        Some(*before)
    };
    let hashes: Vec<Hash> = bodies.iter().scan(Hash::default(), extend).collect();

    let mut find = database.prepare_cached("SELECT id FROM turns WHERE hash = ?")?;
    let (mut known, mut last) = (hashes.len(), None);
    while known > 0 {
        last = find.query_row([hashes[known - 1]], |row| row.get(0)).optional()?;
        if last.is_some() {
            break;
        }
        known -= 1;
    }
    let mut add =
        database.prepare_cached("INSERT INTO turns (hash, previous, message) VALUES (?, ?, ?)")?;
    for (hash, body) in hashes.iter().zip(&bodies).skip(known) {
        last = Some(add.insert(params![hash, last, put_body(database, body)?])?);
    }
    Ok(last)
}

pub fn get<T: DeserializeOwned>(database: &Connection, id: i64) -> Result<T, Error> {
    let mut select = database.prepare_cached("SELECT body FROM messages WHERE id = ?")?;
    Ok(serde_json::from_str(&select.query_row([id], |row| row.get::<_, String>(0))?)?)
}

pub fn get_list(database: &Connection, last: i64) -> Result<Vec<Message>, Error> {
    // A turn's id is above that of the turn before it, which also ends a loop in a damaged store.
    let mut select = database.prepare_cached(
        "WITH RECURSIVE list AS (
             SELECT * FROM turns WHERE id = ?
             UNION ALL SELECT turns.* FROM turns JOIN list ON turns.id = list.previous AND turns.id < list.id
         ) SELECT body FROM list JOIN messages ON messages.id = list.message ORDER BY list.id",
    )?;
    let bodies = select.query_map([last], |row| row.get::<_, String>(0))?;
    bodies.map(|body| Ok(serde_json::from_str(&body?)?)).collect()
}

/// The last message of the user in the list that ends with the turn `last`.
pub fn get_question(database: &Connection, last: i64) -> Result<Option<Message>, Error> {
    let mut select = database.prepare_cached(
        "SELECT previous, body FROM turns JOIN messages ON messages.id = message WHERE turns.id = ?",
    )?;
    let mut next = Some(last);
    while let Some(turn) = next {
        let (previous, body): (Option<i64>, String) =
            select.query_row([turn], |row| row.try_into())?;
        let message: Message = serde_json::from_str(&body)?;
        if message.role == "user" {
            return Ok(Some(message));
        }
        next = previous.filter(|&previous| previous < turn);
    }
    Ok(None)
}

fn put_body(database: &Connection, body: &str) -> Result<i64, Error> {
    let hash = hash(&[body.as_bytes()]);
    let mut find = database.prepare_cached("SELECT id FROM messages WHERE hash = ?")?;
    if let Some(id) = find.query_row([hash], |row| row.get(0)).optional()? {
        return Ok(id);
    }
    Ok(database
        .prepare_cached("INSERT INTO messages (hash, body) VALUES (?, ?)")?
        .insert(params![hash, body])?)
}

fn hash(parts: &[&[u8]]) -> Hash {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part));
    let mut hash = Hash::default();
    hasher.finalize_xof().fill(&mut hash);
    hash
}
