//! OpenAI's Responses API, and the Realtime API, whose items and events are alike.

use pathprobe_model::{Message, ToolCall};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Request,
    answer::{Answer, keep_first},
};
use crate::{
    json::{self, Text, count, items, take, take_string, text},
    media,
};

/// One event of a stream. A whole response has no `type`.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Event<'a> {
    r#type: Text<'a>,
    delta: Text<'a>,
    output_index: Option<u64>,
    item: Value,
    response: Value,
    error: Value,
    message: Value,
}

pub fn response(json: &str, answer: &mut Answer) -> serde_json::Result<()> {
    // Some gateways end this stream as they do a chat's.
    if json.trim_end() == "[DONE]" {
        return Ok(());
    }
    let event: Event = serde_json::from_str(json)?;
    let (index, item) = (event.output_index, &event.item);
    match event.r#type.trim_start_matches("response.") {
        "" => whole(&serde_json::from_str(json)?, answer),
        "output_text.delta"
        | "text.delta"
        | "refusal.delta"
        | "output_audio_transcript.delta"
        | "audio_transcript.delta" => {
            answer.is_refusal |= event.r#type.ends_with("refusal.delta");
            answer.add_text(0, &event.delta);
        }
        "reasoning_summary_text.delta" | "reasoning_text.delta" => {
            answer.add_reasoning(&event.delta)
        }
        "output_audio.delta" | "audio.delta" => answer.add_audio(&event.delta),
        "output_item.added" if is_call(item) => {
            answer.add_tool_call(index, text(&item["call_id"]), text(&item["name"]), "");
        }
        "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
            answer.add_tool_call(index, "", "", &event.delta);
        }
        // Some servers stream no pieces of a call, and none streams those of other items.
        "output_item.done" if is_call(item) && !answer.has_arguments(index) => {
            let (id, name) = (text(&item["call_id"]), text(&item["name"]));
            answer.add_tool_call(index, id, name, text(arguments(item)));
        }
        "output_item.done"
            if !is_call(item) && !["message", "reasoning"].contains(&text(&item["type"])) =>
        {
            add_item(item, answer);
        }
        "created" => whole(&event.response, answer),
        "completed" | "incomplete" | "failed" | "done" => {
            whole(&event.response, answer);
            answer.ended = true;
        }
        "error" => {
            answer.note_error(if event.error.is_null() { &event.message } else { &event.error })
        }
        _ => {}
    }
    Ok(())
}

fn whole(response: &Value, answer: &mut Answer) {
    keep_first(&mut answer.id, text(&response["id"]));
    keep_first(&mut answer.model, text(&response["model"]));
    let details = &response["status_details"];
    answer.note_error(&response["error"]);
    answer.note_error(&details["error"]);
    let status = text(&response["status"]);
    if !matches!(status, "in_progress" | "queued") {
        for reason in
            [text(&response["incomplete_details"]["reason"]), text(&details["reason"]), status]
        {
            keep_first(&mut answer.finish_reason, reason);
        }
    }
    let usage = &response["usage"];
    let cached = ["input_tokens_details", "input_token_details"]
        .iter()
        .find_map(|key| count(&usage[key]["cached_tokens"]));
    answer.usage.update(&[count(&usage["input_tokens"])], cached, count(&usage["output_tokens"]));
    if !answer.has_output() {
        items(&response["output"]).iter().for_each(|item| add_item(item, answer));
    }
}

fn add_item(item: &Value, answer: &mut Answer) {
    let content = |key: &str| json::content_text(item[key].clone());
    match text(&item["type"]) {
        "message" => {
            answer.is_refusal |=
                items(&item["content"]).iter().any(|part| part["type"] == "refusal");
            answer.add_text(0, &content("content"));
        }
        "reasoning" => answer.add_reasoning(&(content("summary") + &content("content"))),
        "image_generation_call" => answer.add_text(0, &media::of_part(item).unwrap_or_default()),
        _ => {
            if let Some(call) = tool_call(item) {
                answer.add_whole_call(&call.id.unwrap_or_default(), &call.name, &call.arguments);
            }
        }
    }
}

fn is_call(item: &Value) -> bool {
    matches!(text(&item["type"]), "function_call" | "custom_tool_call")
}

fn arguments(item: &Value) -> &Value {
    item.get("arguments").unwrap_or(&item["input"])
}

/// What the agent is asked to run. The provider's own tools have no `call_id`.
fn tool_call(item: &Value) -> Option<ToolCall> {
    let id = Some(item["call_id"].as_str()?.to_owned());
    let (name, arguments) = if is_call(item) {
        (text(&item["name"]), json::arguments(text(arguments(item))))
    } else {
        let asked = ["action", "actions", "operation"].iter().find_map(|key| item.get(key));
        (text(&item["type"]).strip_suffix("_call")?, asked?.clone())
    };
    Some(ToolCall { id, name: name.to_owned(), arguments })
}

pub fn request(mut body: Value) -> Option<Request> {
    ["input", "prompt", "previous_response_id"].iter().find(|key| body.get(key).is_some())?;
    let mut request = Request::of(&body);
    request.previous_response_id = take_string(&mut body, "previous_response_id");
    request.add_system(take(&mut body, "instructions"));
    json::into_items(take(&mut body, "input"))
        .into_iter()
        .for_each(|item| add_input(item, &mut request.messages));
    Some(request)
}

/// An answer's text and its calls are items of their own here. They make one message, as in a chat.
pub fn add_input(mut item: Value, messages: &mut Vec<Message>) {
    let message = if let Value::String(prompt) = item {
        Message::new("user", prompt)
    } else if let Some(call) = tool_call(&item) {
        Message { tool_calls: vec![call], ..Message::new("assistant", "") }
    } else if text(&item["type"]).ends_with("_output") {
        let output = match take(&mut item, "output") {
            Value::Array(parts) if parts.iter().any(|part| part.get("type").is_none()) => {
                Value::Array(parts).to_string()
            }
            other => json::content_text(other),
        };
        Message { tool_call_id: take_string(&mut item, "call_id"), ..Message::new("tool", output) }
    } else if item.get("role").is_some() {
        super::openai::message(item)
    } else {
        return;
    };
    match messages.last_mut().filter(|last| last.role == "assistant" && message.role == last.role) {
        Some(last) => {
            last.content += &message.content;
            last.tool_calls.extend(message.tool_calls);
        }
        None => messages.push(message),
    }
}
