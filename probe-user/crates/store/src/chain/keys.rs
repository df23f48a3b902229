//! The Ed25519 keys that sign checkpoints. The private one is a file beside the store that only its
//! owner can read. Each key signs its own record, which names the key before, and that one signs it too.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{Bytes, Checkpoint, Digest, Fault, Signed, sha256};
use crate::{Batch, Error, FILE, Query, Store};

const CONTEXT: &[u8] = b"pathprobe key 1\n";
/// What stands before the key's 32 bytes in the DER of RFC 8410.
const PUBLIC_DER: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PEM: [&str; 2] = ["-----BEGIN PUBLIC KEY-----", "-----END PUBLIC KEY-----"];
const FINGERPRINT: &str = "SHA256:";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey(Bytes<32>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signer {
    pub(crate) store: Bytes<8>,
    pub key: PublicKey,
    pub previous: Option<PublicKey>,
    pub first_checkpoint: i64,
    pub time: Timestamp,
}

/// A signer with the bytes that were signed.
pub struct KeyRecord {
    pub signer: Signer,
    pub body: String,
    pub signature: Bytes<64>,
    /// `None` for the first key, and after a key was lost.
    pub handover: Option<Bytes<64>>,
}

/// Records that have been checked, in order.
#[derive(Default)]
pub struct Keys(pub Vec<KeyRecord>);

pub struct PrivateKey(Ed25519KeyPair);

impl PublicKey {
    /// The SHA-256 of its DER, which is what `openssl pkey -pubin -outform der | sha256sum` gives.
    pub(crate) fn digest(&self) -> Digest {
        sha256(&[PUBLIC_DER, &self.0.0])
    }

    pub fn pem(&self) -> String {
        format!("{}\n{}\n{}\n", PEM[0], STANDARD.encode([PUBLIC_DER, &self.0.0].concat()), PEM[1])
    }

    /// The digests of the keys in a text: those of its PEM blocks, or else its fingerprints.
    pub(crate) fn digests_in(text: &str) -> Result<Vec<Digest>, &'static str> {
        let block = |rest: &str| {
            let (encoded, _) = rest.split_once(PEM[1]).ok_or("a key in it is cut short")?;
            let der = STANDARD.decode(encoded.split_whitespace().collect::<String>());
            let der = der.map_err(|_| "a key in it is damaged")?;
            let key = der.strip_prefix(PUBLIC_DER).and_then(|key| key.try_into().ok());
            Ok(PublicKey(Bytes(key.ok_or("a key in it is not an Ed25519 key")?)).digest())
        };
        let fingerprint = |rest: &str| {
            rest.get(..64).and_then(Bytes::parse).ok_or("a fingerprint in it is cut short")
        };
        match (text.contains(PEM[0]), text.contains(FINGERPRINT)) {
            (true, _) => text.split(PEM[0]).skip(1).map(block).collect(),
            (_, true) => text.split(FINGERPRINT).skip(1).map(fingerprint).collect(),
            _ => Err("it has no public key or fingerprint; `pathprobe key show` prints both"),
        }
    }

    fn has_signed(&self, context: &[u8], body: &str, signature: &Bytes<64>) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.0.0);
        key.verify(&[context, body.as_bytes()].concat(), &signature.0).is_ok()
    }

    fn file(&self, directory: &Path) -> PathBuf {
        directory.join(format!("signing-{}.key", &self.digest().to_string()[..16]))
    }
}

/// Its fingerprint.
impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{FINGERPRINT}{}", self.digest())
    }
}

impl PrivateKey {
    fn of(seed: &[u8]) -> Option<PrivateKey> {
        Ed25519KeyPair::from_seed_unchecked(seed).ok().map(PrivateKey)
    }

    /// `None` if the file is gone, or no longer holds that key.
    fn read(directory: &Path, public: PublicKey) -> Result<Option<PrivateKey>, Error> {
        let path = public.file(directory);
        match fs::read(&path) {
            Ok(seed) => Ok(PrivateKey::of(&seed).filter(|key| key.public() == public)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::Open { path, cause }),
        }
    }

    fn make(directory: &Path) -> Result<PrivateKey, Error> {
        let seed = Bytes::<32>::random()?;
        let key = PrivateKey::of(&seed.0).expect("any 32 bytes are a seed");
        let path = key.public().file(directory);
        let write = || {
            let mut file = File::options().create_new(true).write(true).mode(0o600).open(&path)?;
            // Root may be acting for the service.
            let owner = fs::metadata(directory.join(FILE))?.uid();
            if file.metadata()?.uid() != owner {
                fchown(&file, Some(owner), None)?;
            }
            file.write_all(&seed.0).and_then(|()| file.sync_all())?;
            File::open(directory)?.sync_all()
        };
        let written = write().inspect_err(|_| _ = fs::remove_file(&path));
        written.map(|()| key).map_err(|cause| Error::Open { path, cause })
    }

    fn public(&self) -> PublicKey {
        let mut key = Bytes::NONE;
        key.0.copy_from_slice(self.0.public_key().as_ref());
        PublicKey(key)
    }

    pub fn sign(&self, context: &[u8], body: &str) -> Bytes<64> {
        let mut signature = Bytes::NONE;
        signature.0.copy_from_slice(self.0.sign(&[context, body.as_bytes()].concat()).as_ref());
        signature
    }
}

impl KeyRecord {
    pub fn all(database: &Connection) -> Result<Vec<KeyRecord>, Error> {
        let rows: Vec<(String, _, _)> =
            database.rows("SELECT body, signature, handover FROM keys ORDER BY number", [])?;
        let record = |(body, signature, handover): (String, _, _)| {
            Ok(KeyRecord { signer: serde_json::from_str(&body)?, body, signature, handover })
        };
        rows.into_iter().map(record).collect()
    }
}

impl Keys {
    pub fn add(&mut self, record: KeyRecord) -> Result<(), Fault> {
        let KeyRecord { signer, body, signature, handover } = &record;
        let before = self.0.last().map(|before| &before.signer);
        let follows = signer.previous == before.map(|before| before.key)
            && before.map_or(signer.first_checkpoint == 1, |before| {
                before.store == signer.store && before.first_checkpoint <= signer.first_checkpoint
            });
        let is_handed_over = handover.is_none_or(|handover| {
            before.is_some_and(|before| before.key.has_signed(CONTEXT, body, &handover))
        });
        if !signer.key.has_signed(CONTEXT, body, signature) || !is_handed_over {
            return Err(Fault::new(format!("the record of key {} was altered", self.0.len() + 1)));
        }
        if !follows {
            return Err(Fault::new(format!("the key before {} is missing", signer.key)));
        }
        self.0.push(record);
        Ok(())
    }

    /// Returns the place of the key that signed it.
    pub fn check(&self, signed: &Signed) -> Result<usize, Fault> {
        let Signed { checkpoint: Checkpoint { number, store, .. }, body, signature } = signed;
        let place = self.0.iter().rposition(|record| record.signer.first_checkpoint <= *number);
        let is_genuine = |&place: &usize| {
            let signer = &self.0[place].signer;
            signer.store == *store && signer.key.has_signed(Checkpoint::CONTEXT, body, signature)
        };
        place.filter(is_genuine).ok_or_else(|| {
            Fault::new(format!(
                "checkpoint {number} was altered, or is not signed by this store's key"
            ))
        })
    }
}

impl Batch<'_> {
    /// The store's id and its key. A lost key must not stop the recording, so another takes its place.
    pub(super) fn signing_key(&self) -> Result<(Bytes<8>, PrivateKey), Error> {
        let current = KeyRecord::all(&self.transaction)?.pop().map(|record| record.signer);
        let read =
            current.as_ref().map(|it| PrivateKey::read(self.directory, it.key)).transpose()?;
        match (&current, read.flatten()) {
            (Some(signer), Some(key)) => Ok((signer.store, key)),
            _ => self.add_key(current, None),
        }
    }

    fn add_key(
        &self,
        before: Option<Signer>,
        old: Option<PrivateKey>,
    ) -> Result<(Bytes<8>, PrivateKey), Error> {
        let key = PrivateKey::make(self.directory)?;
        let latest = self.transaction.number("SELECT max(number) FROM checkpoints", [])?;
        let signer = Signer {
            store: before.as_ref().map_or_else(Bytes::random, |before| Ok(before.store))?,
            key: key.public(),
            previous: before.map(|before| before.key),
            first_checkpoint: latest.unwrap_or(0) + 1,
            time: Timestamp::now(),
        };
        let body = serde_json::to_string(&signer)?;
        self.execute(
            "INSERT INTO keys (signature, handover, body) VALUES (?, ?, ?)",
            params![key.sign(CONTEXT, &body), old.map(|old| old.sign(CONTEXT, &body)), body],
        )?;
        Ok((signer.store, key))
    }
}

impl Store {
    /// Oldest first.
    pub fn signers(&self) -> Result<Vec<Signer>, Error> {
        Ok(KeyRecord::all(&self.database)?.into_iter().map(|record| record.signer).collect())
    }

    /// Whether the next checkpoint would be signed by a new key, as the file of the last is gone.
    pub fn has_lost_key(&self) -> bool {
        let current = self.signers().ok().and_then(|mut signers| signers.pop());
        current.is_some_and(|it| matches!(PrivateKey::read(&self.directory, it.key), Ok(None)))
    }

    /// Makes a checkpoint without waiting for the next that is due.
    pub fn sign_now(&mut self) -> Result<(), Error> {
        self.batch(0)?.commit_signed()
    }

    /// Makes a new key, has the old one vouch for it, and deletes the old one.
    pub fn rotate_key(&mut self) -> Result<PublicKey, Error> {
        // A power cut must not undo the record of the new key, once the old one is deleted.
        self.database.pragma_update(None, "synchronous", "full")?;
        let batch = self.batch(0)?;
        let (_, old) = batch.signing_key()?;
        let (before, file) = (KeyRecord::all(&batch.transaction)?.pop(), old.public());
        let (_, new) = batch.add_key(before.map(|record| record.signer), Some(old))?;
        batch.commit_signed()?;
        let path = file.file(&self.directory);
        fs::remove_file(&path).map_err(|cause| Error::Open { path, cause })?;
        Ok(new.public())
    }
}
