//! Removes secrets from a step.
//!
//! It works on whole, decoded messages, so a key that was split across writes or stream events is
//! in one piece here.

use std::{borrow::Cow, collections::VecDeque, sync::LazyLock};

use pathprobe_model::{Observed, Process, Step};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::content;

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

/// The same for a command line, which may be a shell's and hold others. Each group is a secret.
static ARGUMENTS: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#"('[^']*'|"[^"]*"|[^\s-]\S*)"#;
    let patterns = [
        format!(
            r"(?:^|\s)--?[a-zA-Z-]*(?i-u:{NAMES}|-pass|-pwd|-key|cookie|oauth2-bearer) +{value}"
        ),
        r#"\s(?:-[uU]|--user|--proxy-user)[ =]*["']?[^\s:]*:([^\s"']+)"#.to_owned(),
        format!(r"\b(?:mysql\w*|mariadb\S*)\s(?:[^;|&]*?\s)?-p{value}"),
        format!(r"\b(?:sshpass|docker login|podman login|mongosh)\s(?:[^;|&]*?\s)??-p *{value}"),
        format!(r"\b(?:redis|valkey)-cli\s(?:[^;|&]*?\s)??-a +{value}"),
        format!(r"(?:^|\s)\w*(?:_KEY|_PWD|_PASS)={value}"),
        r#"(?i-u:\bcookie): *([^\s"';]+(?:; *[^\s"';]+)*)"#.to_owned(),
    ];
    Regex::new(&patterns.join("|")).expect("a valid pattern")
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

    pub fn set_patterns(&mut self, patterns: Vec<Regex>) {
        self.patterns = patterns;
    }

    pub fn step(&mut self, Observed { step, clues }: &mut Observed) {
        for credential in clues.credentials.drain(..).filter(|value| is_random(value)) {
            self.learned.retain(|known| *known != credential);
            self.learned.push_front(credential);
        }
        if let Some(process) = &mut step.process {
            self.process(process);
        }
        names(step).into_iter().for_each(|name| self.text(name));
        if let Some(arguments) = step.exec.as_mut().and_then(|exec| exec.arguments.as_mut()) {
            command_line(arguments);
        }
        let (texts, values) = content::said(step);
        texts.into_iter().for_each(|text| self.text(text));
        values.into_iter().for_each(|value| self.json(value));
        step.mcp.iter_mut().for_each(|mcp| self.json(&mut mcp.id));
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

/// Every text of a step that came from outside, other than what was said.
fn names(step: &mut Step) -> Vec<&mut String> {
    let mut names: Vec<&mut String> = step.error.iter_mut().collect();
    names.extend(step.keys.values_mut());
    let mut optional: Vec<&mut Option<String>> = Vec::new();
    if let Some(http) = &mut step.http {
        let maps = [&mut http.query, &mut http.request_headers, &mut http.response_headers];
        names.extend(maps.into_iter().flat_map(|map| map.values_mut()));
        optional.extend([&mut http.method, &mut http.host, &mut http.path]);
    }
    if let Some(llm) = &mut step.llm {
        optional.extend([&mut llm.model, &mut llm.requested_model, &mut llm.finish_reason]);
        optional.extend([&mut llm.response_id, &mut llm.previous_response_id]);
        names.extend(&mut llm.tools);
        let mut calls: Vec<_> = llm.tool_calls.iter_mut().collect();
        for message in llm.input.iter_mut().flatten() {
            names.push(&mut message.role);
            optional.push(&mut message.tool_call_id);
            calls.extend(&mut message.tool_calls);
        }
        names.extend(calls.into_iter().flat_map(|call| call.id.iter_mut().chain([&mut call.name])));
    }
    if let Some(mcp) = &mut step.mcp {
        optional.extend([
            &mut mcp.method,
            &mut mcp.name,
            &mut mcp.server,
            &mut mcp.protocol_version,
        ]);
    }
    if let Some(a2a) = &mut step.a2a {
        optional.extend([
            &mut a2a.agent_name,
            &mut a2a.message_id,
            &mut a2a.task_id,
            &mut a2a.context_id,
            &mut a2a.state,
        ]);
        names.extend(a2a.reference_task_ids.iter_mut().chain([&mut a2a.method]));
    }
    optional.extend(step.grpc.iter_mut().flat_map(|grpc| [&mut grpc.service, &mut grpc.method]));
    optional.extend(step.tcp.iter_mut().flat_map(|tcp| [&mut tcp.server_name, &mut tcp.tunnel_to]));
    names.extend(step.exec.iter_mut().map(|exec| &mut exec.exe));
    names.extend(optional.into_iter().flatten());
    names
}

/// Secrets that are known only by the argument before them, or by the program.
fn command_line(arguments: &mut [String]) {
    let line = arguments.join(" ");
    let mut hidden = Vec::new();
    for found in ARGUMENTS.captures_iter(&line) {
        hidden.extend(found.iter().skip(1).flatten().map(|secret| secret.range()));
    }
    let mut start = line.len() + 1;
    for argument in arguments.iter_mut().rev() {
        let end = start - 1;
        start = end - argument.len();
        while let Some(secret) = hidden.pop_if(|secret| secret.start >= start) {
            // A value that is an argument by itself may have spaces in it.
            let is_whole = secret.start == start;
            argument.replace_range(
                secret.start - start..if is_whole {
                    argument.len()
                } else {
                    secret.end.min(end) - start
                },
                REDACTED,
            );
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
