//! JSON-RPC, and the two agent protocols that are built on it.

pub mod a2a;
mod a2a_proto;
mod calls;
pub mod mcp;
mod pipes;

use serde_json::Value;

pub use self::calls::{Address, Calls, Reply, Session};

/// How far into a message its first member's name is looked for.
const OPENING: usize = 64;

/// Whether `bytes` start as SDKs start their messages. Some write `jsonrpc` last.
pub fn may_begin(bytes: &[u8]) -> bool {
    let start = bytes[..bytes.len().min(OPENING)].trim_ascii_start();
    let has = |name: &str| memchr::memmem::find(start, name.as_bytes()).is_some();
    start.starts_with(b"{") && ["\"jsonrpc\"", "\"method\"", "\"result\""].into_iter().any(has)
}

/// Whether `bytes` are worth parsing as a message, or a batch of them.
pub fn is_mentioned(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, b"\"jsonrpc\"").is_some()
}

/// Whether it is a request, a notification or a reply.
pub fn is_message(value: &Value) -> bool {
    value["jsonrpc"] == "2.0"
        && ["method", "result", "error"].iter().any(|key| value.get(key).is_some())
}

/// What a reply's `error` says.
pub fn describe_error(error: &Value) -> String {
    format!("JSON-RPC error {}: {}", error["code"], crate::json::text(&error["message"]))
}
