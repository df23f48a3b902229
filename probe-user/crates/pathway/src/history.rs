//! Keys by which a later request is matched to the conversation and the tool calls that it resends.

use pathprobe_model::{Message, Step, ToolCall};
use serde_json::Value;

use crate::digest;

/// Shorter arguments, such as `{"n":1}` or `ls`, could be those of any call.
const MIN_ARGUMENTS: usize = 16;
const MIN_COMMAND: usize = 4;

/// A hash of a conversation up to each message. System messages are left out, since an agent may
/// rewrite them between turns, and so are tool-call ids, which a client may have to invent.
pub fn prefixes<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Vec<u64> {
    let extend = |state: &mut u64, message: &Message| {
        if !message.is_system() {
            let calls = message
                .tool_calls
                .iter()
                .flat_map(|call| [call.name.clone(), call.arguments.to_string()]);
            let (before, calls) = (state.to_le_bytes(), calls.collect::<Vec<String>>());
            let parts = [&before[..], message.role.as_bytes(), message.content.trim().as_bytes()];
            *state = digest(parts.into_iter().chain(calls.iter().map(String::as_bytes)));
        }
        Some(*state)
    };
    messages.into_iter().scan(0, extend).collect()
}

/// The name and arguments are part of the key, because some servers number calls from 0 each time.
pub fn tool_call(call: &ToolCall) -> Option<u64> {
    let arguments = call.arguments.to_string();
    Some(digest([call.id.as_ref()?.as_bytes(), call.name.as_bytes(), arguments.as_bytes()]))
}

/// The key of the call that the message at `position` answers.
pub fn answered_call(messages: &[Message], position: usize) -> Option<u64> {
    let id = messages[position].tool_call_id.as_ref()?;
    let mut earlier = messages[..position].iter().rev().flat_map(|message| &message.tool_calls);
    tool_call(earlier.find(|call| call.id.as_ref() == Some(id))?)
}

/// The keys by which the MCP call or the command that carries out a tool call can find it. A
/// framework may put the server's name before the tool's, so long arguments are enough.
pub fn asked_for(call: &ToolCall) -> Vec<u64> {
    let lines =
        call.arguments.as_object().into_iter().flatten().filter_map(|(_, value)| match value {
            Value::String(line) => Some(line.clone()),
            Value::Array(words) => {
                Some(words.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(" "))
            }
            _ => None,
        });
    invocation(&call.name, &call.arguments)
        .into_iter()
        .chain(lines.filter_map(|line| command(&line)))
        .collect()
}

/// The keys of the tool call that a step may be carrying out.
pub fn carried_out(step: &Step) -> Vec<u64> {
    let tool = step.mcp.as_ref().filter(|mcp| mcp.method.as_deref() == Some("tools/call"));
    if let Some((name, mcp)) = tool.and_then(|mcp| mcp.name.as_ref().zip(tool)) {
        return invocation(name, &mcp.arguments);
    }
    let Some(arguments) = step.exec.as_ref().and_then(|exec| exec.arguments.as_deref()) else {
        return Vec::new();
    };
    let script = arguments.windows(2).find(|pair| ["-c", "-lc", "-e"].contains(&pair[0].as_str()));
    [script.map(|pair| pair[1].clone()), Some(arguments.join(" "))]
        .iter()
        .flatten()
        .filter_map(|line| command(line))
        .collect()
}

fn invocation(name: &str, arguments: &Value) -> Vec<u64> {
    let arguments = arguments.to_string();
    let names = [Some(name), (arguments.len() >= MIN_ARGUMENTS).then_some("")];
    names
        .into_iter()
        .flatten()
        .map(|name| digest([name.as_bytes(), arguments.as_bytes()]))
        .collect()
}

fn command(line: &str) -> Option<u64> {
    (line.trim().len() >= MIN_COMMAND).then(|| digest([line.trim().as_bytes()]))
}
