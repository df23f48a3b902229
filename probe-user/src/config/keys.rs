//! The `[[keys]]` entries: where a business key is found.

use pathprobe_pathway::KeyRule;
use serde::Deserialize;

/// A key is stored as it is, so it may not come from a header with one of these in its name.
const CREDENTIALS: [&str; 6] =
    ["authorization", "cookie", "api-key", "apikey", "secret", "password"];

#[derive(Deserialize)]
#[serde(try_from = "Entry")]
pub struct Key(pub KeyRule);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    header: Option<Header>,
    json: Option<Pointer>,
}

impl TryFrom<Entry> for Key {
    type Error = String;

    fn try_from(Entry { name, header, json }: Entry) -> Result<Key, String> {
        if name.trim().is_empty() || (header.is_none() && json.is_none()) {
            return Err(format!("the key {name:?} needs a name, and a `header` or a `json` path"));
        }
        let (header, pointer) = (header.map(|it| it.0), json.map(|it| it.0));
        Ok(Key(KeyRule { name: name.trim().to_owned(), header, pointer }))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Header(String);

impl TryFrom<String> for Header {
    type Error = String;

    fn try_from(name: String) -> Result<Header, String> {
        let lower = name.trim().trim_end_matches(':').to_ascii_lowercase();
        if lower.is_empty()
            || !lower.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        {
            return Err(format!("{name:?} is not a header's name"));
        }
        if CREDENTIALS.iter().any(|word| lower.contains(word)) || lower.ends_with("token") {
            return Err(format!("{name} carries a credential, which is never stored"));
        }
        Ok(Header(lower))
    }
}

/// From `a.b[0].c`, with or without `$.` before it, or from a JSON pointer.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pointer(String);

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Pointer, String> {
        let path = text.trim();
        if path.starts_with('/') {
            return Ok(Pointer(path.to_owned()));
        }
        let dotted = path.trim_start_matches('$').replace('[', ".").replace([']', '\'', '"'], "");
        let names: Vec<&str> = dotted.strip_prefix('.').unwrap_or(&dotted).split('.').collect();
        if names.iter().any(|name| name.is_empty() || name.contains(['*', '?'])) {
            return Err(format!(
                "{text:?} is not a path to one value; write it like \"metadata.case_id\""
            ));
        }
        Ok(Pointer(
            names
                .iter()
                .map(|name| format!("/{}", name.replace('~', "~0").replace('/', "~1")))
                .collect(),
        ))
    }
}
