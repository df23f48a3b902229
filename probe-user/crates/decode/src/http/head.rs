//! A request's or response's head. Headers and query parameters leave here by allow-list only.

use std::collections::BTreeMap;

use httparse::{EMPTY_HEADER, ParserConfig, Request, Response, Status};
use pathprobe_model::{Incomplete, TRIAL_HEADER};

const MAX_HEADERS: usize = 512;
/// Any header that has "ratelimit" in its name is kept too.
const KEPT_HEADERS: [&str; 16] = [
    "a2a-version",
    "anthropic-version",
    "apim-request-id",
    "content-encoding",
    "content-type",
    "openai-processing-ms",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "user-agent",
    "x-amzn-errortype",
    "x-amzn-requestid",
    "x-ms-region",
    TRIAL_HEADER,
    "x-request-id",
    "x-stainless-retry-count",
];
const KEPT_PARAMETERS: [&str; 4] = ["alt", "api-version", "beta", "model"];
/// A header or parameter whose name holds one of these carries a credential.
const CREDENTIAL_WORDS: [&str; 8] =
    ["auth", "cookie", "credential", "key", "password", "secret", "sig", "token"];
const STARTS: [&str; 9] =
    ["HTTP/1.", "GET ", "POST ", "PUT ", "PATCH ", "DELETE ", "HEAD ", "OPTIONS ", "CONNECT "];

pub struct Head {
    start: Start,
    pub version: &'static str,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// About how many bytes it holds.
    pub len: usize,
    /// Whether some of its fields are not known, as when HTTP/2 was joined late.
    pub is_partial: bool,
}

/// What is not known is empty, or 0.
enum Start {
    Request { method: String, target: String },
    Response { status: u16 },
}

/// Whether `bytes` begin as a head does.
pub fn starts(bytes: &[u8]) -> bool {
    STARTS.iter().any(|start| bytes.starts_with(start.as_bytes()))
}

impl Head {
    /// The head and its length, or `None` if more bytes are needed.
    pub fn parse(bytes: &[u8]) -> Result<Option<(Head, usize)>, Incomplete> {
        let mut config = ParserConfig::default();
        config
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true);
        let mut room = [EMPTY_HEADER; MAX_HEADERS];
        let (status, start, version, headers) =
            if b"HTTP/".starts_with(&bytes[..bytes.len().min(5)]) {
                let mut response = Response::new(&mut room);
                let status = config.parse_response(&mut response, bytes);
                (
                    status,
                    response.code.map(|status| Start::Response { status }),
                    response.version,
                    response.headers,
                )
            } else {
                let mut request = Request::new(&mut room);
                let status = config.parse_request(&mut request, bytes);
                let line = request.method.zip(request.path);
                let start = line.map(|(method, target)| Start::Request {
                    method: method.into(),
                    target: target.into(),
                });
                (status, start, request.version, request.headers)
            };
        match (status, start, version) {
            (Ok(Status::Complete(len)), Some(start), Some(minor_version)) => {
                let text = |value| String::from_utf8_lossy(value).into_owned();
                let headers = headers
                    .iter()
                    .map(|header| (header.name.to_ascii_lowercase(), text(header.value)));
                let version = if minor_version == 0 { "1.0" } else { "1.1" };
                Ok(Some((
                    Head { start, version, headers: headers.collect(), len, is_partial: false },
                    len,
                )))
            }
            (Ok(_), ..) => Ok(None),
            (Err(httparse::Error::TooManyHeaders), ..) => Err(Incomplete::TooLarge),
            (Err(_), ..) => Err(Incomplete::Malformed),
        }
    }

    /// From HTTP/2's fields, where `None` is one that could not be resolved.
    pub fn of_fields(fields: Vec<Option<(String, String)>>, is_request: bool) -> Head {
        let is_partial = fields.contains(&None);
        let headers: Vec<(String, String)> = fields.into_iter().flatten().collect();
        let len = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let mut head =
            Head { start: Start::Response { status: 0 }, version: "2", headers, len, is_partial };
        let field = |name| head.header(name).unwrap_or_default().to_owned();
        head.start = if is_request {
            Start::Request { method: field(":method"), target: field(":path") }
        } else {
            Start::Response { status: field(":status").parse().unwrap_or(0) }
        };
        head
    }

    /// From `name: value` lines.
    pub fn of_lines(lines: &[u8]) -> Head {
        let field = |line: &str| {
            line.split_once(':')
                .map(|(name, value)| (name.to_ascii_lowercase(), value.trim().to_owned()))
        };
        Head::of_fields(
            String::from_utf8_lossy(lines).lines().take(MAX_HEADERS).map(field).collect(),
            false,
        )
    }

    pub fn is_request(&self) -> bool {
        matches!(self.start, Start::Request { .. })
    }

    pub fn is_grpc(&self) -> bool {
        self.header("content-type")
            .is_some_and(|value| value.starts_with("application/grpc") && !value.contains("-text"))
    }

    /// Whether the status is a success, or is not known.
    pub fn may_be_success(&self) -> bool {
        self.status().is_none_or(|status| (200..300).contains(&status))
    }

    /// Whether it names its origin as a request to a proxy does.
    pub fn is_for_proxy(&self) -> bool {
        self.target().authority.is_some_and(|authority| !authority.is_empty())
    }

    pub fn content_length(&self) -> Option<u64> {
        self.header("content-length")?.split(',').next()?.trim().parse().ok()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// In lower case, without parameters. Empty if there is none.
    pub fn media_type(&self) -> String {
        let value = self.header("content-type").unwrap_or_default();
        value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }

    pub fn method(&self) -> Option<&str> {
        match &self.start {
            Start::Request { method, .. } => {
                Some(method.as_str()).filter(|known| !known.is_empty())
            }
            Start::Response { .. } => None,
        }
    }

    pub fn status(&self) -> Option<u16> {
        match self.start {
            Start::Request { .. } => None,
            Start::Response { status } => (status != 0).then_some(status),
        }
    }

    pub fn host(&self) -> Option<&str> {
        let authority =
            self.header(":authority").or(self.target().authority).or(self.header("host"))?;
        authority.rsplit('@').next()
    }

    pub fn path(&self) -> Option<&str> {
        Some(self.target().path).filter(|known| !known.is_empty())
    }

    pub fn query(&self) -> &str {
        self.target().query
    }

    pub fn kept_headers(&self) -> BTreeMap<String, String> {
        self.headers
            .iter()
            .filter(|(name, _)| KEPT_HEADERS.contains(&name.as_str()) || name.contains("ratelimit"))
            .cloned()
            .collect()
    }

    pub fn kept_query(&self) -> BTreeMap<String, String> {
        let kept = self.parameters().filter(|(name, _)| KEPT_PARAMETERS.contains(name));
        kept.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Each word of each credential: a server may quote one back in an error.
    pub fn credentials(&self) -> impl Iterator<Item = String> {
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let is_credential = |name: &str| {
            let name = name.to_ascii_lowercase();
            CREDENTIAL_WORDS.iter().any(|word| name.contains(word)) && name != ":authority"
        };
        let values = headers.chain(self.parameters()).filter(move |(name, _)| is_credential(name));
        values.flat_map(|(_, value)| value.split([' ', ';', ',', '='])).map(str::to_owned)
    }

    fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.query().split('&').filter_map(|pair| pair.split_once('='))
    }

    fn target(&self) -> Target<'_> {
        let Start::Request { method, target } = &self.start else {
            return Target::default();
        };
        let (place, query) = target.split_once('?').unwrap_or((target, ""));
        let (authority, path) = match place.split_once("://") {
            _ if method == "CONNECT" => (Some(place), ""),
            Some((_, rest)) if !place.starts_with('/') => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                (Some(authority), path)
            }
            _ => (None, place),
        };
        Target { authority, path, query }
    }
}

#[derive(Default)]
struct Target<'a> {
    authority: Option<&'a str>,
    path: &'a str,
    query: &'a str,
}
