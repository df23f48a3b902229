//! What a step holds when it is a tool call, a message between agents, a command or a channel.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mcp {
    /// `stdio`, `http` or `websocket`.
    pub transport: String,
    /// `None` for a reply whose request was not seen.
    pub method: Option<String>,
    /// Null for a notification.
    pub id: Value,
    /// The tool, prompt or resource.
    pub name: Option<String>,
    /// The name that the server gave itself.
    pub server: Option<String>,
    pub protocol_version: Option<String>,
    pub arguments: Value,
    pub result_text: Option<String>,
    /// Whether the tool reported a failure in a successful reply.
    pub is_error: bool,
    pub content_truncated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct A2a {
    /// `jsonrpc`, `grpc` or `rest`.
    pub binding: String,
    /// As A2A 1.0 names it, or `GetAgentCard`.
    pub method: String,
    /// From the card.
    pub agent_name: Option<String>,
    pub message_id: Option<String>,
    pub task_id: Option<String>,
    pub context_id: Option<String>,
    pub reference_task_ids: Vec<String>,
    /// The task's last state, such as `completed` or `input_required`.
    pub state: Option<String>,
    pub input_text: Option<String>,
    pub output_text: Option<String>,
    /// Replies, of which a stream has several.
    pub events: u64,
    pub content_truncated: bool,
}

/// A program that the step's process ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub pid: u32,
    pub exe: String,
    pub arguments: Option<Vec<String>>,
    pub arguments_truncated: bool,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grpc {
    pub service: Option<String>,
    pub method: Option<String>,
    pub status: Option<u32>,
    pub request_messages: u64,
    pub response_messages: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WebSocket {
    pub client_messages: u64,
    pub server_messages: u64,
    pub deflate: bool,
    pub close_code: Option<u16>,
}
