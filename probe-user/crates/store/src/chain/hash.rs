//! Every hash of the chain. All are SHA-256.

use std::{fmt, io::Write};

use ring::{
    digest::{Context, SHA256},
    rand::{SecureRandom, SystemRandom},
};
use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Head, Times};
use crate::Error;

/// Hexadecimal in text, and a blob in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bytes<const N: usize>(pub [u8; N]);

pub type Digest = Bytes<32>;
pub type Salt = Bytes<16>;

#[derive(Clone)]
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Hasher {
        Hasher(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        let mut digest = Digest::NONE;
        digest.0.copy_from_slice(self.0.finish().as_ref());
        digest
    }
}

pub fn sha256(parts: &[&[u8]]) -> Digest {
    let mut hasher = Hasher::default();
    parts.iter().for_each(|part| hasher.add(part));
    hasher.finish()
}

/// Of the digests of a step's input, output, definitions and other content.
pub fn content_digest(parts: [Option<Digest>; 4]) -> Digest {
    sha256(&[parts.map(|part| part.unwrap_or(Digest::NONE).0).as_flattened()])
}

pub fn entry_digest(salt: &Salt, head: &Head, body: &[u8]) -> Digest {
    let mut line = Vec::with_capacity(128);
    let _ = write!(line, "{} ", head.kind.name());
    let _ = head.run.map(|run| write!(line, "{run}"));
    line.push(b' ');
    let _ = head.pathway.map(|id| write!(line, "{id}"));
    line.push(b' ');
    head.content.inspect(|content| line.extend(hex::encode(content.0).as_bytes()));
    sha256(&[&salt.0, &line, b"\n", body])
}

pub fn leaf(number: i64, times: Option<Times>, digest: &Digest) -> Digest {
    let times = times.map(|Times(from, to)| [from, to].map(i64::to_be_bytes));
    let times = times.as_ref().map_or(&[][..], |times| times.as_flattened());
    sha256(&[&[0], &number.to_be_bytes(), times, &digest.0])
}

/// The Merkle tree of RFC 9162, built from the left out of leaves and whole subtrees.
#[derive(Default)]
pub struct Tree {
    /// Each with its number of leaves, the largest first.
    subtrees: Vec<(i64, Digest)>,
    pub leaves: i64,
}

impl Tree {
    /// Whether a subtree of this many leaves can come next.
    pub fn fits(&self, leaves: i64) -> bool {
        leaves > 0 && leaves.count_ones() == 1 && self.leaves % leaves == 0
    }

    pub fn push(&mut self, mut leaves: i64, mut hash: Digest) {
        self.leaves += leaves;
        while let Some((_, left)) = self.subtrees.pop_if(|(size, _)| *size == leaves) {
            (leaves, hash) = (2 * leaves, node(left, hash));
        }
        self.subtrees.push((leaves, hash));
    }

    pub fn root(&self) -> Digest {
        let from_the_right = self.subtrees.iter().rev().map(|&(_, hash)| hash);
        from_the_right.reduce(|right, left| node(left, right)).unwrap_or_else(|| sha256(&[]))
    }
}

fn node(left: Digest, right: Digest) -> Digest {
    sha256(&[&[1], &left.0, &right.0])
}

impl<const N: usize> Bytes<N> {
    pub const NONE: Bytes<N> = Bytes([0; N]);

    pub fn random() -> Result<Bytes<N>, Error> {
        let mut bytes = Bytes::NONE;
        let filled = SystemRandom::new().fill(&mut bytes.0);
        filled
            .map(|()| bytes)
            .map_err(|_| Error::Refused("there is no source of randomness".into()))
    }

    pub fn parse(text: &str) -> Option<Bytes<N>> {
        let mut bytes = Bytes::NONE;
        hex::decode_to_slice(text, &mut bytes.0).ok().map(|()| bytes)
    }
}

impl<const N: usize> fmt::Display for Bytes<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl<const N: usize> Serialize for Bytes<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(self.0))
    }
}

impl<'de, const N: usize> Deserialize<'de> for Bytes<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Bytes<N>, D::Error> {
        Bytes::parse(<&str>::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom(format!("expected {} hexadecimal digits", 2 * N)))
    }
}

impl<const N: usize> ToSql for Bytes<N> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl<const N: usize> FromSql for Bytes<N> {
    fn column_result(value: ValueRef) -> FromSqlResult<Bytes<N>> {
        FromSql::column_result(value).map(Bytes)
    }
}
