//! Keys by which a later request is matched to the conversation and the tool calls that it resends.

use pathprobe_model::{Message, ToolCall};

use crate::digest;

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
