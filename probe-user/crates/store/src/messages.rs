//! Messages and lists of them, each stored once.

use pathprobe_model::Message;
use rusqlite::{Connection, params};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, Query,
    chain::{Digest, Salt, sha256},
};

/// Finds what is stored already. It is not salted, and so is nowhere but in the row that it finds.
type Hash = [u8; 16];

const FIND_TURN: &str = "SELECT id, digest FROM turns WHERE hash = ?";

/// A row of `messages` or of `turns`.
#[derive(Clone, Copy)]
pub struct Stored {
    pub id: i64,
    pub digest: Digest,
    hash: Hash,
}

/// A step's input, output, definitions and other content.
pub type Parts = [Option<Stored>; 4];

/// Stores a message, or anything else that is content.
pub fn put(database: &Connection, message: &impl Serialize) -> Result<Stored, Error> {
    put_body(database, &serde_json::to_string(message)?)
}

/// Stores what is new of a list, and returns its last turn. `None` for an empty list.
pub fn put_list(database: &Connection, messages: &[Message]) -> Result<Option<Stored>, Error> {
    let bodies = messages.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let extend = |before: &mut Hash, body: &String| {
        *before = hash(&[before, &hash(&[body.as_bytes()])]);
        Some(*before)
    };
    let hashes: Vec<Hash> = bodies.iter().scan(Hash::default(), extend).collect();
    let (mut known, mut last) = (hashes.len(), None);
    while known > 0 {
        last = find(database, FIND_TURN, hashes[known - 1])?;
        if last.is_some() {
            break;
        }
        known -= 1;
    }
    for body in &bodies[known..] {
        last = Some(put_turn(database, last, put_body(database, body)?)?);
    }
    Ok(last)
}

pub fn put_turn(
    database: &Connection,
    previous: Option<Stored>,
    message: Stored,
) -> Result<Stored, Error> {
    let hash = hash(&[&previous.map_or(Hash::default(), |it| it.hash), &message.hash]);
    let digest = sha256(&[&previous.map_or(Digest::NONE, |it| it.digest).0, &message.digest.0]);
    let added = database.change(
        "INSERT INTO turns (hash, digest, previous, message) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        params![hash, digest, previous.map(|it| it.id), message.id],
    )?;
    let known = if added == 0 { find(database, FIND_TURN, hash)? } else { None };
    Ok(known.unwrap_or(Stored { id: database.last_insert_rowid(), digest, hash }))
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

pub fn put_body(database: &Connection, body: &str) -> Result<Stored, Error> {
    let hash = hash(&[body.as_bytes()]);
    if let Some(known) = find(database, "SELECT id, digest FROM messages WHERE hash = ?", hash)? {
        return Ok(known);
    }
    let salt = Salt::random()?;
    let digest = sha256(&[&salt.0, body.as_bytes()]);
    database.change(
        "INSERT INTO messages (hash, salt, digest, body) VALUES (?, ?, ?, ?)",
        params![hash, salt, digest, body],
    )?;
    Ok(Stored { id: database.last_insert_rowid(), digest, hash })
}

/// Deletes what nothing refers to any more, of the parts that a step or a log line had.
pub fn release(database: &Connection, [input, others @ ..]: [Option<i64>; 4]) -> Result<(), Error> {
    let (mut last, mut messages) = (input, Vec::from_iter(others.into_iter().flatten()));
    let unused =
        "DELETE FROM turns WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM steps WHERE input = ?1)
                      AND NOT EXISTS (SELECT 1 FROM turns WHERE previous = ?1)
                  RETURNING previous, message";
    while let Some(turn) = last
        && let Some((previous, message)) = database.row(unused, [turn])?
    {
        messages.push(message);
        last = previous;
    }
    let unused =
        "DELETE FROM messages WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM turns WHERE message = ?1)
                      AND NOT EXISTS (SELECT 1 FROM steps WHERE output = ?1)
                      AND NOT EXISTS (SELECT 1 FROM steps WHERE defined = ?1)
                      AND NOT EXISTS (SELECT 1 FROM steps WHERE said = ?1)
                      AND NOT EXISTS (SELECT 1 FROM logs WHERE said = ?1)";
    messages.into_iter().try_for_each(|message| database.change(unused, [message]).map(drop))
}

fn find(database: &Connection, query: &str, hash: Hash) -> Result<Option<Stored>, Error> {
    Ok(database.row(query, [hash])?.map(|(id, digest)| Stored { id, digest, hash }))
}

fn hash(parts: &[&[u8]]) -> Hash {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part));
    let mut hash = Hash::default();
    hasher.finalize_xof().fill(&mut hash);
    hash
}
