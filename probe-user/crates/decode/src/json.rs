//! JSON as model APIs really send it.

use std::{borrow::Cow, fmt, ops::Deref};

use pathprobe_model::Incomplete;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor, value},
};
use serde_json::Value;

use crate::media;

/// Runs `parse`. If that fails on text that is not Unicode, as an emoji cut in half is, the bad
/// parts become U+FFFD and it runs again.
pub fn leniently<T>(
    bytes: &[u8],
    mut parse: impl FnMut(&str) -> serde_json::Result<T>,
) -> Result<T, Incomplete> {
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
    let result = parse(&text).or_else(|error| match without_lone_surrogates(&text) {
        repaired if repaired == text => Err(error),
        repaired => parse(&repaired),
    });
    // serde_json stops at a depth of 128, and has no other way to say so.
    let is_deep = |error: &serde_json::Error| error.to_string().starts_with("recursion limit");
    result
        .map_err(|error| if is_deep(&error) { Incomplete::TooDeep } else { Incomplete::Malformed })
}

pub fn parse(bytes: &[u8]) -> Result<Value, Incomplete> {
    leniently(bytes, |text| serde_json::from_str(text))
}

/// A request's short values, in their places. Its lists of messages and tools are left out.
pub fn outline(request: &Value) -> Value {
    const LISTS: [&str; 4] = ["messages", "contents", "input", "tools"];
    const MAX_VALUES: usize = 512;
    const MAX_TEXT: usize = 256;
    fn prune(value: &Value, room: &mut usize) -> Value {
        let Some(less) = room.checked_sub(1) else { return Value::Null };
        *room = less;
        match value {
            Value::String(text) if text.len() > MAX_TEXT => Value::Null,
            Value::Array(items) => items.iter().take(16).map(|item| prune(item, room)).collect(),
            Value::Object(members) => {
                let is_list =
                    |name: &str, member: &Value| member.is_array() && LISTS.contains(&name);
                let kept = members.iter().filter(|(name, member)| !is_list(name, member));
                kept.take(less).map(|(name, member)| (name.clone(), prune(member, room))).collect()
            }
            other => other.clone(),
        }
    }
    prune(request, &mut { MAX_VALUES })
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

/// The same, with the text of any `thinking` parts apart, which is how Mistral gives its reasoning.
#[derive(Default)]
pub struct Content<'a> {
    pub text: Text<'a>,
    pub thinking: String,
}

impl<'a, T: Into<Cow<'a, str>>> From<T> for Content<'a> {
    fn from(text: T) -> Content<'a> {
        Content { text: Text(text.into()), thinking: String::new() }
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Content::deserialize(deserializer).map(|content| content.text)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Content<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Content<'de>;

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
        let mut parts = Vec::<Value>::deserialize(value::SeqAccessDeserializer::new(parts))?;
        let thinking = parts.iter_mut().map(|part| content_text(take(part, "thinking"))).collect();
        Ok(Content { thinking, ..content_text(parts.into()).into() })
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Self::Value, A::Error> {
        Ok(Value::deserialize(value::MapAccessDeserializer::new(object))?.to_string().into())
    }
}

/// The text of a message's content: a string, or a list of parts. Media become placeholders.
pub fn content_text(content: Value) -> String {
    match content {
        Value::String(text) => text,
        Value::Array(parts) => {
            parts.into_iter().map(content_text).reduce(|all, next| all + &next).unwrap_or_default()
        }
        Value::Object(_) => {
            let mut part = content;
            for pointer in ["/text", "/refusal", "/transcript", "/resource/text"] {
                if let Some(Value::String(text)) = part.pointer_mut(pointer).map(Value::take) {
                    return text;
                }
            }
            let structured = [&part["json"], &part["data"], &part["document"]["data"]];
            match structured.into_iter().find(|found| found.is_object() || found.is_array()) {
                Some(structured) => structured.to_string(),
                None => media::of_part(&part).unwrap_or_default(),
            }
        }
        _ => String::new(),
    }
}

/// A string's text, and nothing for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array's items, and none for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The items of a list, or of one thing that stands for a list of one.
pub fn into_items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        one => vec![one],
    }
}

/// Some servers write their counts as floats.
pub fn count(value: &Value) -> Option<u64> {
    value.as_u64().or(value.as_f64().map(|count| count as u64))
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
    let kind =
        [&error["type"], &error["status"], &error["code"]].into_iter().find_map(Value::as_str);
    match (kind, error["message"].as_str().or(error.as_str())) {
        (Some(kind), Some(message)) => format!("{kind}: {message}"),
        (None, Some(text)) | (Some(text), None) => text.to_owned(),
        (None, None) => error.to_string(),
    }
}

/// What the body of a failed call says, if it is an API's error.
pub fn error_message(body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    // Gemini's streams put even an error in an array.
    let body = body.get(0).unwrap_or(&body);
    ["error", "message", "Message", "detail"]
        .iter()
        .find_map(|key| body.get(key))
        .map(describe_error)
}
