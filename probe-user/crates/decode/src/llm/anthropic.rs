//! Anthropic's Messages API.

use pathprobe_model::{Message, ToolCall};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    Request,
    answer::{Answer, keep_first},
};
use crate::json::{self, Text, take, take_string};

/// A whole message, or one event of a stream.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Event<'a> {
    r#type: Text<'a>,
    id: Text<'a>,
    model: Text<'a>,
    stop_reason: Text<'a>,
    content: Option<Vec<Block<'a>>>,
    usage: Option<Usage>,
    message: Option<Box<Event<'a>>>,
    index: Option<u64>,
    content_block: Option<Block<'a>>,
    delta: Option<Block<'a>>,
    error: Value,
}

/// A content block, or a delta.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Block<'a> {
    r#type: Text<'a>,
    text: Text<'a>,
    thinking: Text<'a>,
    id: Text<'a>,
    name: Text<'a>,
    input: Option<&'a RawValue>,
    partial_json: Text<'a>,
    stop_reason: Text<'a>,
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

pub fn response(text: &str, answer: &mut Answer) -> serde_json::Result<()> {
    apply(&serde_json::from_str(text)?, answer);
    Ok(())
}

fn apply(event: &Event, answer: &mut Answer) {
    if let Some(message) = &event.message {
        apply(message, answer);
    }
    keep_first(&mut answer.id, &event.id);
    keep_first(&mut answer.model, &event.model);
    keep_first(&mut answer.finish_reason, &event.stop_reason);
    answer.ended |= &*event.r#type == "message_stop";
    answer.note_error(&event.error);
    if let Some(usage) = &event.usage {
        let cached = usage.cache_read_input_tokens;
        let parts = [usage.input_tokens, cached, usage.cache_creation_input_tokens];
        answer.usage.update(&parts, cached, usage.output_tokens);
    }
    for (index, block) in (0..).zip(event.content.iter().flatten()) {
        add_block(Some(index), block, answer);
    }
    for block in event.content_block.iter().chain(&event.delta) {
        add_block(event.index, block, answer);
    }
}

fn add_block(index: Option<u64>, block: &Block, answer: &mut Answer) {
    keep_first(&mut answer.finish_reason, &block.stop_reason);
    match &*block.r#type {
        "text" | "text_delta" => answer.add_text(0, &block.text),
        "thinking" | "thinking_delta" => answer.add_reasoning(&block.thinking),
        "tool_use" => {
            // In a stream the block starts with an empty input, and the deltas replace it.
            let input = block.input.map_or("", RawValue::get);
            let is_empty = input.strip_prefix('{').is_some_and(|rest| rest.trim_start() == "}");
            answer.add_tool_call(index, &block.id, &block.name, if is_empty { "" } else { input });
        }
        // The provider's own tools have deltas too, but the agent is not asked to run those.
        "input_json_delta" if answer.has_tool_call(index) => {
            answer.add_tool_call(index, "", "", &block.partial_json);
        }
        _ => {}
    }
}

pub fn request(mut body: Value) -> Option<Request> {
    let mut request = Request::of(&body);
    request.add_system(take(&mut body, "system"));
    for mut turn in std::mem::take(body.get_mut("messages")?.as_array_mut()?) {
        let mut message = Message::new(turn["role"].as_str().unwrap_or("user"), "");
        let mut results = Vec::new();
        for mut block in json::into_items(take(&mut turn, "content")) {
            match block["type"].as_str() {
                Some("tool_use") => message.tool_calls.push(ToolCall {
                    id: take_string(&mut block, "id"),
                    name: take_string(&mut block, "name").unwrap_or_default(),
                    arguments: take(&mut block, "input"),
                }),
                Some("tool_result") => results.push(Message {
                    tool_call_id: take_string(&mut block, "tool_use_id"),
                    ..Message::new("tool", json::content_text(take(&mut block, "content")))
                }),
                _ => message.content += &json::content_text(block),
            }
        }
        request.add_turn(results, message);
    }
    Some(request)
}
