//! Images, audio and files in a message. Each is kept only as its type, its size and its hash.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;
use sha2::{Digest, Sha256};

const LENIENT: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
const ALPHABETS: [GeneralPurpose; 2] = [
    GeneralPurpose::new(&alphabet::STANDARD, LENIENT),
    GeneralPurpose::new(&alphabet::URL_SAFE, LENIENT),
];

const KINDS: [&str; 5] = ["image", "audio", "video", "document", "file"];
/// The members under which the providers and protocols put each thing.
const WRAPPERS: [&str; 13] = [
    "image_url",
    "input_audio",
    "source",
    "inlineData",
    "inline_data",
    "fileData",
    "file_data",
    "image",
    "audio",
    "video",
    "document",
    "file",
    "resource",
];
const TYPES: [&str; 4] = ["media_type", "mediaType", "mimeType", "mime_type"];
const PAYLOADS: [&str; 7] = ["data", "bytes", "blob", "raw", "file_data", "audio", "result"];
const REFERENCES: [&str; 7] =
    ["url", "image_url", "file_url", "fileUri", "file_uri", "uri", "file_id"];

/// Bytes that come in pieces.
#[derive(Default)]
pub struct Media {
    hasher: Sha256,
    len: u64,
}

impl Media {
    pub fn add(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
    }

    /// What is not base64 is taken as it is.
    pub fn add_base64(&mut self, text: &str) {
        self.add(decode_base64(text).as_deref().unwrap_or(text.as_bytes()));
    }

    pub fn placeholder(self, media_type: &str) -> String {
        let hash: String =
            self.hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        format!("[{media_type}, {} bytes, sha256:{hash}]", self.len)
    }
}

pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let decode = |text: &str| ALPHABETS.iter().find_map(|engine| engine.decode(text).ok());
    decode(text).or_else(|| decode(&text.replace(['\r', '\n'], "")))
}

/// For base64, or a `data:` URL, which has its own type.
pub fn placeholder(media_type: &str, data: &str) -> String {
    let url = data.strip_prefix("data:").and_then(|rest| rest.split_once(','));
    let (media_type, data) = url.unwrap_or((media_type, data));
    let mut media = Media::default();
    media.add_base64(data);
    media.placeholder(media_type.split(';').next().unwrap_or_default())
}

/// What stands for a part of a message, if the part is media.
pub fn of_part(part: &Value) -> Option<String> {
    let inner = |outer| {
        WRAPPERS.iter().find_map(|key| Value::get(outer, key).filter(|found| found.is_object()))
    };
    let layers: Vec<&Value> = std::iter::successors(Some(part), |outer| inner(outer)).collect();
    let find = |keys: &[&str]| {
        layers
            .iter()
            .flat_map(|layer| keys.iter().map(move |key| layer[key].as_str()))
            .flatten()
            .next()
    };
    let is_kind = |kind: &&str| {
        part["type"].as_str().is_some_and(|name| name.contains(kind)) || part.get(kind).is_some()
    };
    let kind = KINDS.into_iter().find(is_kind);
    let media_type = match (find(&TYPES), kind, find(&["format", "output_format"])) {
        (Some(media_type), ..) => media_type.to_owned(),
        (None, Some(kind), Some(format)) => format!("{kind}/{format}"),
        (None, Some(kind), None) => kind.to_owned(),
        (None, None, _) => find(&["raw", "url", "blob"]).and(Some("file"))?.to_owned(),
    };
    Some(match (find(&PAYLOADS), find(&REFERENCES)) {
        // A document may be given as plain text.
        (Some(text), _) if part["source"]["type"] == "text" => text.to_owned(),
        (Some(data), _) => placeholder(&media_type, data),
        (None, Some(url)) if url.starts_with("data:") => placeholder(&media_type, url),
        // A signed link has its credential in the query.
        (None, Some(url)) => {
            format!("[{media_type} at {}]", url.split('?').next().unwrap_or_default())
        }
        (None, None) => format!("[{media_type}]"),
    })
}
