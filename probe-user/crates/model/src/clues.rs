//! What linking, naming and scrubbing need beyond a step. Only the timeline is stored.

use serde_json::Value;

use crate::{BootTime, Id, Span, Step, Timeline};

/// A step on its way from decode to the linker.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub step: Step,
    pub clues: Clues,
}

#[derive(Clone, Debug, Default)]
pub struct Clues {
    /// When the request's first byte was seen.
    pub requested: BootTime,
    /// When the last generated content, or the last byte of another body, was seen.
    pub answered: BootTime,
    /// The same for the client's and the server's view, when both ends are in scope.
    pub exchange: Option<u64>,
    /// The step of the shell that started this command.
    pub parent: Option<Id>,
    /// Whether its process was serving exactly one request, and does no work of its own.
    pub serves_one: bool,
    /// The bodies of a call that is not a model call, if they are text.
    pub request_text: String,
    pub response_text: String,
    /// Every request header, with its name in lower case.
    pub headers: Vec<(String, String)>,
    /// The whole query, as it was sent.
    pub query: String,
    /// A decoded call's request, without its messages and other long parts.
    pub outline: Value,
    /// Credentials from the headers and the query, to be removed wherever else they turn up.
    pub credentials: Vec<String>,
    /// The pauses of a token stream that are long enough to be stalls.
    pub pauses: Vec<Span>,
    /// When a stream's content came, or every so many of those times.
    pub token_times: Vec<BootTime>,
    pub timeline: Timeline,
    /// Whether the provider marked the answer as a refusal.
    pub is_refusal: bool,
}

impl Clues {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }
}
