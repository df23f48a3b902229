//! What a step other than a model call asked.

use pathprobe_model::{Clues, Kind, Step};
use percent_encoding::percent_decode_str;

use crate::{digest, json};

const MAX_VALUES: usize = 1024;

/// The values in its body, its query and its path, or its arguments.
pub fn values(step: &Step, clues: &Clues) -> Vec<String> {
    let body = clues.request_text.as_str();
    let mut values = match serde_json::from_str(body) {
        Ok(parsed) => json::leaves(&parsed).into_iter().map(String::from).collect(),
        Err(_) if clues.header("content-type").is_some_and(|it| it.contains("urlencoded")) => {
            form(body).collect()
        }
        Err(_) => vec![body.to_owned()],
    };
    if let Some(http) = step.http.as_ref().filter(|_| step.kind == Kind::Http) {
        values.extend(
            form(&clues.query).chain(http.path.iter().flat_map(|path| path.split('/')).map(decode)),
        );
    }
    let input = step.llm.iter().flat_map(|llm| llm.input.iter().flatten());
    values.extend(input.map(|message| message.content.clone()));
    values
        .extend(step.exec.iter().flat_map(|exec| exec.arguments.iter().flatten().skip(1)).cloned());
    values.retain(|value| !value.is_empty());
    values.truncate(MAX_VALUES);
    values
}

pub fn url(step: &Step, clues: &Clues) -> Option<String> {
    let http = step.http.as_ref()?;
    let scheme = if http.tls { "https" } else { "http" };
    Some(format!("{scheme}://{}{}?{}", http.host.as_ref()?, http.path.as_ref()?, clues.query))
}

/// The same for requests that ask the same. `None` if its request is not known well enough.
pub fn identity(step: &Step, clues: &Clues) -> Option<u64> {
    let mut parts: Vec<&str> = vec![&clues.query, &clues.request_text];
    if let Some(http) = &step.http {
        parts.extend(
            [&http.method, &http.host, &http.path].into_iter().flatten().map(String::as_str),
        );
    }
    let (calls, settings);
    match step {
        Step { llm: Some(llm), .. } => {
            let input = llm.input.as_ref()?;
            // Its text members may hold an id that is new for each attempt.
            let members = clues.outline.as_object().into_iter().flatten();
            let figures = members.filter(|(_, value)| value.is_number() || value.is_boolean());
            settings = figures.map(|(name, value)| format!("{name}={value}")).collect::<String>();
            parts.extend(llm.tools.iter().chain([&settings]).map(String::as_str));
            let called = input.iter().flat_map(|message| &message.tool_calls);
            calls = called.map(|call| call.arguments.to_string()).collect::<String>();
            parts.extend(
                input.iter().map(|message| message.content.as_str()).chain([calls.as_str()]),
            );
            parts.extend(
                [&llm.requested_model, &llm.previous_response_id]
                    .into_iter()
                    .flatten()
                    .map(String::as_str),
            );
        }
        Step { mcp: Some(mcp), .. } => {
            parts.extend([mcp.method.as_deref()?, mcp.name.as_deref().unwrap_or_default()])
        }
        Step { a2a: Some(a2a), .. } if a2a.input_text.is_some() => parts.push(&a2a.method),
        Step { a2a: Some(a2a), .. } => {
            parts.extend([a2a.method.as_str(), a2a.task_id.as_deref().unwrap_or_default()])
        }
        Step { exec: Some(exec), .. } => {
            parts.extend(exec.arguments.as_ref()?.iter().map(String::as_str))
        }
        Step { http: Some(http), .. }
            if http.method.is_some()
                && (http.request_bytes == 0 || !clues.request_text.is_empty()) => {}
        _ => return None,
    }
    Some(digest(parts.into_iter().map(str::as_bytes)))
}

fn form(pairs: &str) -> impl Iterator<Item = String> {
    pairs.split('&').filter_map(|pair| Some(decode(&pair.split_once('=')?.1.replace('+', " "))))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
