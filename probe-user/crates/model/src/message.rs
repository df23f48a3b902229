//! Messages in one form for every provider, so that an answer equals its copy in a later request.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    pub content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a `tool` message answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: Option<String>,
    pub name: String,
    /// A string when the arguments are not valid JSON, and null when content is not kept.
    pub arguments: Value,
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Message {
        Message { role: role.to_owned(), content: content.into(), ..Message::default() }
    }

    pub fn is_system(&self) -> bool {
        self.role == "system"
    }

    /// Its content, and a line for each tool call.
    pub fn text(&self) -> String {
        let calls = self.tool_calls.iter().map(|call| format!("{} {}", call.name, call.arguments));
        let content = Some(self.content.clone()).filter(|content| !content.is_empty());
        content.into_iter().chain(calls).collect::<Vec<_>>().join("\n")
    }
}
