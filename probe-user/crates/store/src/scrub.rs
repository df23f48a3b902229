//! Removes secrets from a step, and whatever content is not to be kept.
//!
//! It works on whole, decoded messages, so a key that was split across writes or stream events is
//! in one piece here.

use std::{borrow::Cow, collections::VecDeque, sync::LazyLock};

use pathprobe_model::{Llm, Observed, Process, Step, ToolCall};
use regex::{Captures, Regex};
use serde_json::Value;

const REDACTED: &str = "[REDACTED]";
/// How many of the latest credentials from headers are looked for in text.
const MAX_LEARNED: usize = 64;

/// Secrets that are known by their shape.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let prefixed = [
        r"(?:sk|pk|rk)[-_][A-Za-z0-9_-]{16,}",
        r"(?:gsk_|xai-|hf_|pplx-|nvapi-|r8_|tvly-|npm_|pypi-|glpat-|github_pat_|gh[pousr]_)[A-Za-z0-9_-]{20,}",
        r"xox[abeprs]-[A-Za-z0-9-]{10,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}",
        r"AIza[A-Za-z0-9_-]{30,}",
        r"ya29\.[A-Za-z0-9_.-]{20,}",
        r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}(?:\.[A-Za-z0-9_-]*)?",
        r"bot[0-9]{6,}:[A-Za-z0-9_-]{30,}",
    ];
    // In JSON inside a string, the character before a key may be the `n` of a line break.
    let start = r"(?-u:\b)|\\[nrt]";
    let private_key =
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\z)";
    Regex::new(&format!("(?:{start})(?<secret>{})|{private_key}", prefixed.join("|")))
        .expect("a valid pattern")
});

const NAMES: &str = "api[_ -]?key|access[_-]?key|private[_-]?key|secret[_-]?key|secret|token|passw(?:or)?d|passphrase|credentials?|authorization";

/// Secrets that are known by what comes before them.
static LABELS: LazyLock<Regex> = LazyLock::new(|| {
    let assigned =
        format!(r#"(?<name>{NAMES})\\*["']?[ \t]*[:=][ \t]*\\*["']?(?:(?:bearer|basic|token) +)?"#);
    let flagged = format!(r"--[a-z-]*(?<flag>{NAMES}) +");
    let quoted =
        r#"(?i-u:pass(?:word|wd|phrase))\\*["']?[ \t]*[:=][ \t]*\\*["'](?<quoted>[^"'\\\n]+)"#;
    let labelled = format!(r#"(?i-u:{assigned}|{flagged}|\bbearer +)(?<secret>[^\s"'\\&,;]+)"#);
    let in_url = r#"://[^\s/:@"']*:(?<password>[^\s/@"']+)@"#;
    let pattern = [quoted, &labelled, in_url].join("|");
    Regex::new(&pattern).expect("a valid pattern")
});

static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?i-u)(?:{NAMES}|_key)$")).expect("a valid pattern"));

pub struct Scrubber {
    patterns: Vec<Regex>,
    from_environment: Vec<String>,
    learned: VecDeque<String>,
}

impl Scrubber {
    /// `patterns` are the user's. Secret-looking variables of `environment` are removed by value.
    pub fn new(
        patterns: Vec<Regex>,
        environment: impl IntoIterator<Item = (String, String)>,
    ) -> Scrubber {
        let secrets = environment
            .into_iter()
            .filter(|(name, value)| SECRET_NAME.is_match(name) && is_random(value));
        Scrubber {
            patterns,
            from_environment: secrets.map(|(_, value)| value).collect(),
            learned: VecDeque::new(),
        }
    }

    pub fn step(&mut self, Observed { step, clues }: &mut Observed) {
        for credential in clues.credentials.drain(..).filter(|value| is_random(value)) {
            self.learned.retain(|known| *known != credential);
            self.learned.push_front(credential);
        }
        if let Some(process) = &mut step.process {
            self.process(process);
        }
        if let Some(http) = &mut step.http {
            let maps = [&mut http.query, &mut http.request_headers, &mut http.response_headers];
            let values = maps.into_iter().flat_map(|map| map.values_mut());
            values
                .chain(&mut http.method)
                .chain(&mut http.host)
                .chain(&mut http.path)
                .for_each(|text| self.text(text));
        }
        if let Some(llm) = &mut step.llm {
            let names = [
                &mut llm.model,
                &mut llm.requested_model,
                &mut llm.response_id,
                &mut llm.finish_reason,
            ];
            names.into_iter().flatten().chain(&mut llm.tools).for_each(|text| self.text(text));
            for message in llm.input.iter_mut().flatten() {
                self.text(&mut message.role);
                message.tool_call_id.iter_mut().for_each(|id| self.text(id));
            }
            for call in calls(llm) {
                call.id.iter_mut().chain([&mut call.name]).for_each(|text| self.text(text));
                self.json(&mut call.arguments);
            }
            texts(llm).for_each(|text| self.text(text));
        }
        step.error.iter_mut().for_each(|error| self.text(error));
        self.learned.truncate(MAX_LEARNED);
    }

    pub fn process(&self, process: &mut Process) {
        self.text(&mut process.exe);
        self.text(&mut process.service);
    }

    pub fn text(&self, text: &mut String) {
        for secret in self.from_environment.iter().chain(&self.learned) {
            if memchr::memmem::find(text.as_bytes(), secret.as_bytes()).is_some() {
                *text = text.replace(secret, REDACTED);
            }
        }
        redact(text, &SHAPES, |found| found.name("secret").or(found.get(0)));
        redact(text, &LABELS, |found| {
            let name = found.name("name").or(found.name("flag")).map_or("", |name| name.as_str());
            found
                .name("password")
                .or(found.name("quoted"))
                .or(found.name("secret").filter(|value| is_secret(name, value.as_str())))
        });
        for pattern in &self.patterns {
            redact(text, pattern, |found| {
                found.name("secret").or(found.get(0)).filter(|part| !part.is_empty())
            });
        }
    }

    fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(members) => {
                for (mut name, mut member) in std::mem::take(members) {
                    let label = SECRET_NAME.find(&name).map(|label| label.as_str());
                    match label.zip(member.as_str()) {
                        Some((label, text)) if is_secret(label, text) => member = REDACTED.into(),
                        _ => self.json(&mut member),
                    }
                    self.text(&mut name);
                    members.insert(name, member);
                }
            }
            // A card or account number may be sent as a number.
            Value::Number(number)
                if self.patterns.iter().any(|pattern| pattern.is_match(&number.to_string())) =>
            {
                *value = REDACTED.into();
            }
            _ => {}
        }
    }
}

/// Replaces the part of each match that `part` picks.
fn redact(
    text: &mut String,
    pattern: &Regex,
    part: impl for<'a> Fn(&Captures<'a>) -> Option<regex::Match<'a>>,
) {
    let replace = |found: &Captures| {
        let whole = found.get_match();
        match part(found) {
            Some(part) => {
                [&text[whole.start()..part.start()], REDACTED, &text[part.end()..whole.end()]]
                    .concat()
            }
            None => whole.as_str().to_owned(),
        }
    };
    if let Cow::Owned(replaced) = pattern.replace_all(text, replace) {
        *text = replaced;
    }
}

/// Any value of a password is secret. After "token" or "secret" there is often just a word.
fn is_secret(name: &str, value: &str) -> bool {
    !value.starts_with(REDACTED)
        && (name.to_ascii_lowercase().starts_with("pass") || is_random(value))
}

fn is_random(value: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| value.as_bytes().iter().any(kind);
    let is_mixed = has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic);
    value.len() >= 16 || (value.len() >= 8 && is_mixed)
}

fn texts(llm: &mut Llm) -> impl Iterator<Item = &mut String> {
    let input = llm.input.iter_mut().flatten().map(|message| &mut message.content);
    input.chain(&mut llm.output_text).chain(&mut llm.reasoning_text).chain(&mut llm.other_choices)
}

fn calls(llm: &mut Llm) -> impl Iterator<Item = &mut ToolCall> {
    llm.input
        .iter_mut()
        .flatten()
        .flat_map(|message| &mut message.tool_calls)
        .chain(&mut llm.tool_calls)
}

/// Cuts each text to `limit` bytes. This comes after scrubbing, so that no key is cut in half.
pub fn limit_content(step: &mut Step, limit: usize) {
    let Some(llm) = &mut step.llm else { return };
    let mut truncated = false;
    let mut cut = |text: &mut String| {
        let is_over = text.len() > limit;
        text.truncate(text.floor_char_boundary(limit));
        truncated |= is_over;
        is_over
    };
    texts(llm).for_each(|text| _ = cut(text));
    for call in calls(llm) {
        let mut text = call.arguments.to_string();
        if cut(&mut text) {
            call.arguments = text.into();
        }
    }
    llm.content_truncated |= truncated;
}

/// Leaves the figures, names and ids, and nothing that was said.
pub fn drop_content(step: &mut Step) {
    let Some(llm) = &mut step.llm else { return };
    (llm.input, llm.output_text, llm.reasoning_text) = (None, None, None);
    llm.other_choices.clear();
    llm.content_truncated = false;
    llm.tool_calls.iter_mut().for_each(|call| call.arguments = Value::Null);
    // A server's error message may quote the request.
    if step
        .incomplete_reasons
        .iter()
        .all(|reason| step.error.as_deref() != Some(reason.explanation()))
    {
        let status =
            step.http.as_ref().and_then(|http| http.status).filter(|&status| status >= 400);
        let summary = status
            .map_or("the response reported an error".to_owned(), |status| format!("HTTP {status}"));
        step.error = step.error.take().map(|_| summary);
    }
}
