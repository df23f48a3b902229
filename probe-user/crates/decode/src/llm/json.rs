//! JSON as model APIs really send it.

use std::{borrow::Cow, fmt, ops::Deref};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor, value},
};
use serde_json::Value;

/// Runs `parse`. If that fails on text that is not Unicode, as an emoji cut in half is, the bad
/// parts become U+FFFD and it runs again.
pub fn leniently<T>(
    bytes: &[u8],
    mut parse: impl FnMut(&str) -> serde_json::Result<T>,
) -> serde_json::Result<T> {
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
    parse(&text).or_else(|error| match without_lone_surrogates(&text) {
        repaired if repaired == text => Err(error),
        repaired => parse(&repaired),
    })
}

fn without_lone_surrogates(mut json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut repaired = String::with_capacity(json.len());
    while let Some(escape) = json.find('\\') {
        repaired.push_str(&json[..escape]);
        json = &json[escape..];
        let (kept, len) = match (unit(json), json.get(6..).and_then(unit)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (&json[..12], 12),
            (Some(0xd800..=0xdfff), _) => ("\\ufffd", 6),
            _ if json.starts_with("\\\\") => ("\\\\", 2),
            _ => ("\\", 1),
        };
        repaired.push_str(kept);
        json = &json[len..];
    }
    repaired + json
}

/// A string that is borrowed where it can be. A list of content parts gives their text, an object
/// gives its JSON, and null gives nothing.
#[derive(Default)]
pub struct Text<'a>(Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor).map(Text)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("text")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(number.to_string().into())
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok("".into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<Self::Value, A::Error> {
        Ok(content_text(Value::deserialize(value::SeqAccessDeserializer::new(parts))?).into())
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Self::Value, A::Error> {
        Ok(Value::deserialize(value::MapAccessDeserializer::new(object))?.to_string().into())
    }
}

/// The text of a message's content: a string, or a list of parts. Media become `[their type]`.
pub fn content_text(content: Value) -> String {
    match content {
        Value::String(text) => text,
        Value::Array(parts) => {
            parts.into_iter().map(content_text).reduce(|all, next| all + &next).unwrap_or_default()
        }
        Value::Object(mut part) => {
            match (part.remove("text").or(part.remove("refusal")), part.get("type")) {
                (Some(Value::String(text)), _) => text,
                (_, Some(Value::String(kind))) if is_media(kind) => format!("[{kind}]"),
                _ => String::new(),
            }
        }
        _ => String::new(),
    }
}

fn is_media(kind: &str) -> bool {
    ["image", "audio", "video", "file", "document"].iter().any(|media| kind.contains(media))
}

/// Takes a member out of an object, or gives null.
pub fn take(object: &mut Value, key: &str) -> Value {
    object.get_mut(key).map(Value::take).unwrap_or_default()
}

pub fn take_string(object: &mut Value, key: &str) -> Option<String> {
    match take(object, key) {
        Value::String(text) if !text.is_empty() => Some(text),
        _ => None,
    }
}

/// A tool call's arguments, which stay a string if they are not JSON.
pub fn arguments(text: &str) -> Value {
    if text.trim().is_empty() {
        return Value::Object(Default::default());
    }
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

/// What an `error` member says.
pub fn describe_error(error: &Value) -> String {
    let kind = [&error["type"], &error["code"]].into_iter().find_map(Value::as_str);
    match (kind, error["message"].as_str().or(error.as_str())) {
        (Some(kind), Some(message)) => format!("{kind}: {message}"),
        (None, Some(text)) | (Some(text), None) => text.to_owned(),
        (None, None) => error.to_string(),
    }
}

/// What the body of a failed call says, if it is an API's error.
pub fn error_message(body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    body.get("error").or(body.get("message")).or(body.get("detail")).map(describe_error)
}
