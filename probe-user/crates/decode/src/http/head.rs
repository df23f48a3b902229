//! A request's or response's head. Headers and query parameters leave here by allow-list only.

use std::collections::BTreeMap;

use httparse::{EMPTY_HEADER, ParserConfig, Request, Response, Status};
use pathprobe_model::Incomplete;

const MAX_HEADERS: usize = 512;
const KEPT_HEADERS: [&str; 9] = [
    "anthropic-version",
    "content-encoding",
    "content-type",
    "openai-processing-ms",
    "request-id",
    "retry-after",
    "user-agent",
    "x-request-id",
    "x-stainless-retry-count",
];
const KEPT_PARAMETERS: [&str; 3] = ["alt", "api-version", "beta"];
/// A header or parameter whose name holds one of these carries a credential.
const CREDENTIAL_WORDS: [&str; 8] =
    ["auth", "cookie", "credential", "key", "password", "secret", "sig", "token"];
const STARTS: [&str; 9] =
    ["HTTP/1.", "GET ", "POST ", "PUT ", "PATCH ", "DELETE ", "HEAD ", "OPTIONS ", "CONNECT "];

pub struct Head {
    pub start: Start,
    pub minor_version: u8,
    /// Names are in lower case.
    headers: Vec<(String, String)>,
}

pub enum Start {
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
                Ok(Some((Head { start, minor_version, headers: headers.collect() }, len)))
            }
            (Ok(_), ..) => Ok(None),
            (Err(httparse::Error::TooManyHeaders), ..) => Err(Incomplete::TooLarge),
            (Err(_), ..) => Err(Incomplete::Malformed),
        }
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
            Start::Request { method, .. } => Some(method),
            Start::Response { .. } => None,
        }
    }

    pub fn status(&self) -> Option<u16> {
        match self.start {
            Start::Request { .. } => None,
            Start::Response { status } => Some(status),
        }
    }

    pub fn host(&self) -> Option<&str> {
        let authority = self.target().authority.or(self.header("host"))?;
        authority.rsplit('@').next()
    }

    pub fn path(&self) -> &str {
        self.target().path
    }

    pub fn kept_headers(&self) -> BTreeMap<String, String> {
        self.headers
            .iter()
            .filter(|(name, _)| KEPT_HEADERS.contains(&name.as_str()))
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
            CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
        };
        let values = headers.chain(self.parameters()).filter(move |(name, _)| is_credential(name));
        values.flat_map(|(_, value)| value.split([' ', ';', ',', '='])).map(str::to_owned)
    }

    fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.target().query.split('&').filter_map(|pair| pair.split_once('='))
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
