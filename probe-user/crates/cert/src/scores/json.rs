//! Scores as JSON objects: one a line, or in a list.

use serde_json::{Deserializer, Map, Value};

use super::{Error, Header, Reader};

pub fn is_json(text: &str) -> bool {
    let mut lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !is_comment(line));
    let first = lines.next().unwrap_or_default();
    first.trim_start_matches(['[', ' ']).starts_with('{') || first == "[" || first == "[]"
}

fn is_comment(text: &str) -> bool {
    ["#", "//", "```"].iter().any(|start| text.starts_with(start))
}

pub fn read(text: &str, reader: &mut Reader) -> Result<(), Error> {
    let (mut rest, mut line) = (text, 1);
    while let Some(next) = rest.chars().next() {
        let length = if is_comment(rest) {
            rest.find('\n').unwrap_or(rest.len())
        } else if next.is_whitespace() || "[],\u{feff}".contains(next) {
            next.len_utf8()
        } else {
            let mut objects = Deserializer::from_str(rest).into_iter::<Map<String, Value>>();
            let object = objects.next().transpose().map_err(|error| {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                // Python writes these.
                let own_line = rest.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
                let word = ["NaN", "Infinity"].into_iter().find(|word| own_line.contains(word));
                let cause = word.map_or(cause.to_owned(), |word| format!("{word} is not a number"));
                Error::Row { line, problem: format!("it is not a JSON object: {cause}") }
            })?;
            add(line, &object.unwrap_or_default(), reader)?;
            objects.byte_offset()
        };
        line += rest[..length].matches('\n').count() as u64;
        rest = &rest[length..];
    }
    Ok(())
}

fn add(line: u64, object: &Map<String, Value>, reader: &mut Reader) -> Result<(), Error> {
    let header = Header::of(object.keys().map(String::as_str));
    let header =
        header.ok_or("it needs the members `pipeline` and `score`, or `id` and `score`".to_owned());
    let header = header
        .and_then(|it| it.check().map(|()| it))
        .map_err(|problem| Error::Row { line, problem })?;
    reader.add(line, &header, &object.values().map(cell).collect::<Vec<_>>())
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        Value::Array(agents) => agents.iter().map(cell).collect::<Vec<_>>().join(">"),
        other => other.to_string(),
    }
}
