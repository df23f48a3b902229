//! Gemini, directly or through Vertex AI. Requests may spell their members in either case.

use pathprobe_model::{Message, Operation, ToolCall};
use serde_json::Value;

use super::{
    Request,
    answer::{Answer, keep_first},
};
use crate::json::{self, count, items, take, take_string, text};

/// Google's own clients may ask for enums as numbers.
const FINISH_REASONS: [&str; 6] = ["", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER"];

pub fn response(event: &Value, answer: &mut Answer) {
    keep_first(&mut answer.id, text(&event["responseId"]));
    keep_first(&mut answer.model, text(&event["modelVersion"]));
    keep_first(&mut answer.finish_reason, text(&event["promptFeedback"]["blockReason"]));
    answer.note_error(&event["error"]);
    let figure = |name| count(&event["usageMetadata"][name]);
    let output = ["candidatesTokenCount", "thoughtsTokenCount"].into_iter().filter_map(figure);
    let output = output.reduce(u64::saturating_add);
    answer.usage.update(&[figure("promptTokenCount")], figure("cachedContentTokenCount"), output);

    for candidate in items(&event["candidates"]) {
        let index = count(&candidate["index"]).unwrap_or(0) as usize;
        for part in items(&candidate["content"]["parts"]) {
            match part.get("functionCall") {
                _ if index > 0 && part["thought"] == true => {}
                _ if part["thought"] == true => answer.add_reasoning(text(&part["text"])),
                Some(call) if index == 0 => {
                    answer.add_whole_call(text(&call["id"]), text(&call["name"]), &call["args"])
                }
                _ => answer.add_text(index, &json::content_text(part.clone())),
            }
        }
        if index == 0 {
            let reason = &candidate["finishReason"];
            let numbered = reason
                .as_u64()
                .map(|number| *FINISH_REASONS.get(number as usize).unwrap_or(&"OTHER"));
            keep_first(&mut answer.finish_reason, numbered.unwrap_or(text(reason)));
        }
    }
}

pub fn request(mut body: Value, operation: Operation) -> Option<Request> {
    let mut request = Request::default();
    if operation == Operation::Embeddings {
        for mut one in
            body.get_mut("requests").map(Value::take).map_or(vec![body], json::into_items)
        {
            request.add_prompts(json::content_text(take(one.get_mut("content")?, "parts")).into());
        }
        return Some(request);
    }
    // Gemini's command-line agent wraps its requests, and gets its events wrapped.
    let model = take_string(&mut body, "model");
    let mut body = body.get_mut("request").map(Value::take).unwrap_or(body);
    request.model = model;
    for mut tool in json::into_items(take(&mut body, "tools")) {
        let functions =
            json::into_items(either(&mut tool, "functionDeclarations", "function_declarations"));
        request.tools.extend(functions.iter().map(|function| text(&function["name"]).to_owned()));
        let built_in =
            tool.as_object().into_iter().flatten().filter(|(_, settings)| settings.is_object());
        request.tools.extend(built_in.map(|(name, _)| name.clone()));
    }
    request.add_system(take(
        &mut either(&mut body, "systemInstruction", "system_instruction"),
        "parts",
    ));
    for mut turn in json::into_items(body.get_mut("contents")?.take()) {
        let mut message =
            Message::new(if turn["role"] == "model" { "assistant" } else { "user" }, "");
        let mut results = Vec::new();
        for mut part in json::into_items(take(&mut turn, "parts")) {
            let mut call = either(&mut part, "functionCall", "function_call");
            let mut result = either(&mut part, "functionResponse", "function_response");
            if let Some(name) = take_string(&mut call, "name") {
                let arguments = call.get_mut("args").map_or(json::arguments(""), Value::take);
                message.tool_calls.push(ToolCall {
                    id: take_string(&mut call, "id"),
                    name,
                    arguments,
                });
            } else if result.is_object() {
                let content = result["response"].to_string();
                results.push(Message {
                    tool_call_id: take_string(&mut result, "id"),
                    ..Message::new("tool", content)
                });
            } else if part["thought"] != true {
                message.content += &json::content_text(part);
            }
        }
        request.add_turn(results, message);
    }
    Some(request)
}

fn either(object: &mut Value, camel: &str, snake: &str) -> Value {
    take(object, if object.get(camel).is_some() { camel } else { snake })
}
