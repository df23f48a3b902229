//! A step: one exchange or one command, understood.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    A2a, BootTime, Command, Fault, Grpc, Id, Mcp, Message, SocketId, Span, Stall, ToolCall,
    Traffic, Waits, WebSocket,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: Id,
    pub kind: Kind,
    pub side: Side,
    pub agent: String,
    /// From the request, or from `connect` if the connection was opened for it, to the last byte.
    pub span: Span,
    pub outcome: Outcome,
    pub error: Option<String>,
    /// What we missed. Empty when the step is complete.
    pub incomplete_reasons: Vec<Incomplete>,
    pub process: Option<Process>,
    pub http: Option<Http>,
    pub llm: Option<Llm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcp: Option<Mcp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub a2a: Option<A2a>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exec: Option<Command>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpc: Option<Grpc>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub websocket: Option<WebSocket>,
    pub tcp: Option<Tcp>,
    pub wait_ms: Waits,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stalls: Vec<Stall>,
    /// Business keys, by their configured names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, String>,
    /// From W3C trace context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_span_id: Option<String>,
    #[serde(default)]
    pub signs: Signs,
    /// Whether its content has been erased from the store.
    #[serde(skip)]
    pub is_erased: bool,
}

impl Step {
    pub fn is_complete(&self) -> bool {
        self.incomplete_reasons.is_empty()
    }

    pub fn mark(&mut self, reason: Incomplete) {
        if let Err(place) = self.incomplete_reasons.binary_search(&reason) {
            self.incomplete_reasons.insert(place, reason);
        }
    }

    pub fn fail(&mut self, error: impl Into<String>) {
        (self.outcome, self.error) = (Outcome::Error, Some(error.into()));
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.pid)
    }

    pub fn status(&self) -> Option<u16> {
        self.http.as_ref()?.status
    }

    /// The ids and keys by which its pathway can be looked up.
    pub fn labels(&self) -> impl Iterator<Item = &String> {
        let headers =
            self.http.iter().flat_map(|http| [&http.request_headers, &http.response_headers]);
        let is_id = |name: &str| name.ends_with("request-id") || name.ends_with("requestid");
        let ids = headers.flatten().filter(move |(name, _)| is_id(name)).map(|(_, id)| id);
        let a2a = self.a2a.iter().flat_map(|a2a| a2a.task_id.iter().chain(&a2a.context_id));
        let response = self.llm.iter().flat_map(|llm| &llm.response_id);
        ids.chain(response).chain(a2a).chain(&self.trace_id).chain(self.keys.values())
    }

    /// Whether it is a call to a model, a tool or another agent.
    pub fn is_agent_call(&self) -> bool {
        matches!(self.kind, Kind::Llm | Kind::Mcp | Kind::A2a)
    }

    /// Whether it is a model call that generates, as one for embeddings does not.
    pub fn is_generation(&self) -> bool {
        self.kind == Kind::Llm
            && self.llm.as_ref().is_none_or(|llm| llm.operation != Operation::Embeddings)
    }
}

/// An agent's name as it would be with content off. One that was not configured ends in
/// `/WORDS-HASH`, and the words are from its instructions.
pub fn discreet_name(agent: &str) -> String {
    let parts = agent
        .rsplit_once('/')
        .and_then(|(service, rest)| Some((service, rest.rsplit_once('-')?.1)));
    match parts {
        Some((service, hash))
            if hash.len() == 6 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
        {
            format!("{service}/{hash}")
        }
        _ => agent.to_owned(),
    }
}

/// What a step's content showed. It is noted while recording, as the content may not be kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signs {
    /// Each with its summary, which quotes no content.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<(Fault, String)>,
    /// The same for steps that ask the same of a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Id>,
    /// Whether a model's answer speaks of something having failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub admits_failure: bool,
}

impl Signs {
    pub fn has(&self, fault: Fault) -> bool {
        self.faults.iter().any(|(found, _)| *found == fault)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Llm,
    Mcp,
    A2a,
    #[default]
    Http,
    Exec,
    Tcp,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["llm", "mcp", "a2a", "http", "exec", "tcp"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    #[default]
    Client,
    Server,
}

impl Side {
    pub fn name(self) -> &'static str {
        ["client", "server"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Error,
    #[default]
    Unknown,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Outcome::Ok => "ok",
            Outcome::Error => "error",
            Outcome::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Incomplete {
    BytesLost,
    RequestMissed,
    CutShort,
    Cancelled,
    RecordingEnded,
    Evicted,
    Malformed,
    UnsupportedEncoding,
    TooLarge,
    TooDeep,
    TooCompressed,
    TooManyStreams,
}

impl Incomplete {
    pub fn explanation(self) -> &'static str {
        match self {
            Incomplete::BytesLost => "some of its bytes were lost in capture",
            Incomplete::RequestMissed => "its request was not seen",
            Incomplete::CutShort => "the connection ended before the response did",
            Incomplete::Cancelled => "the client gave up before the response ended",
            Incomplete::RecordingEnded => "the recording ended before the response did",
            Incomplete::Evicted => "it was dropped to stay within the limits on memory",
            Incomplete::Malformed => "part of it could not be parsed",
            Incomplete::UnsupportedEncoding => "its content encoding is not supported",
            Incomplete::TooLarge => "it is over a size limit",
            Incomplete::TooDeep => "its JSON is nested past the limit",
            Incomplete::TooCompressed => "it expands past the limit on decompression",
            Incomplete::TooManyStreams => "its connection is past the limit on open streams",
        }
    }

    /// Whether the call itself failed, and not only our view of it.
    pub fn is_failure(self) -> bool {
        matches!(self, Incomplete::CutShort | Incomplete::Cancelled)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub started: Option<BootTime>,
    pub exe: String,
    /// The script's name under an interpreter, else the program's.
    pub service: String,
    #[serde(flatten)]
    pub origin: Origin,
}

/// What a process's cgroup says of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub unit: Option<String>,
    pub container_id: Option<String>,
    pub pod_uid: Option<String>,
    /// Its path in the hierarchy.
    pub cgroup: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Http {
    pub version: Option<String>,
    pub method: Option<String>,
    /// The origin, also through a proxy.
    pub host: Option<String>,
    /// The address of the proxy that the client went through.
    pub proxy: Option<SocketAddr>,
    /// Without the query.
    pub path: Option<String>,
    pub status: Option<u16>,
    pub tls: bool,
    /// The query and the headers hold only names that are on an allow-list.
    pub query: BTreeMap<String, String>,
    pub request_headers: BTreeMap<String, String>,
    pub response_headers: BTreeMap<String, String>,
    /// Bytes of each body, before decompression.
    pub request_bytes: u64,
    pub response_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Llm {
    /// The API that was spoken, whoever serves it.
    pub provider: String,
    pub operation: Operation,
    /// The model that answered, else the one asked for.
    pub model: Option<String>,
    pub requested_model: Option<String>,
    pub response_id: Option<String>,
    /// The response that this one goes on from, where the server keeps the history.
    pub previous_response_id: Option<String>,
    pub streamed: bool,
    pub finish_reason: Option<String>,
    /// Includes cached tokens.
    pub input_tokens: Option<u64>,
    pub cached_input_tokens: Option<u64>,
    /// Includes reasoning.
    pub output_tokens: Option<u64>,
    pub ttft_ms: Option<f64>,
    pub token_gap_ms: Option<TokenGaps>,
    /// Stream events that carried generated content. One may hold several tokens.
    pub content_events: Option<u64>,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// The request's sampling settings, under the names of OpenAI's chat API.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, Value>,
    /// Its `tools`, `response_format` and `stop`, in that API's form. They are content.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub definitions: Value,
    /// For a call of a trial: the root task of its run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// For a call of a trial: the agents that its run is to go through, as `a>b`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<String>,
    pub input: Option<Vec<Message>>,
    pub output_text: Option<String>,
    pub reasoning_text: Option<String>,
    pub tool_calls: Vec<ToolCall>,
    /// The text of each choice after the first.
    pub other_choices: Vec<String>,
    /// Whether some text was cut at the content limit.
    pub content_truncated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    #[default]
    Chat,
    Completion,
    Embeddings,
}

impl Llm {
    /// The answer, as a later request would repeat it.
    pub fn output(&self) -> Option<Message> {
        let tool_calls = self.tool_calls.clone();
        Some(Message { tool_calls, ..Message::new("assistant", self.output_text.as_deref()?) })
    }

    /// Whether the model stopped because it ran out of tokens.
    pub fn hit_token_limit(&self) -> bool {
        self.finish_reason.as_deref().is_some_and(is_token_limit)
    }
}

pub fn is_token_limit(finish_reason: &str) -> bool {
    ["length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"]
        .iter()
        .any(|limit| finish_reason.eq_ignore_ascii_case(limit))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenGaps {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

/// A connection's facts over one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tcp {
    pub connection_id: SocketId,
    /// Whether other steps used the connection at the same time.
    pub shared: bool,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub traffic: Traffic,
    /// From the ClientHello.
    pub server_name: Option<String>,
    /// Where a CONNECT proxy at `remote` was asked to lead.
    pub tunnel_to: Option<String>,
    /// Only for a `tcp` step: its data, each byte once.
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
    pub rtt_ms: Option<f64>,
    pub jitter_ms: Option<f64>,
    /// Segments that this host sent again.
    pub retransmits: Option<u32>,
    /// Those that the peer says it already had, as when it was only slow to acknowledge them.
    pub spurious_retransmits: Option<u32>,
    /// Holes in the inbound stream: segments lost or reordered on the way here.
    pub inbound_gaps: Option<u32>,
    pub inbound_gap_ms: Option<f64>,
    /// Times that the last segment before a pause was lost, which leaves no hole.
    pub inbound_tail_losses: Option<u32>,
    pub reset: bool,
}
