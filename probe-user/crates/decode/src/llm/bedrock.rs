//! Amazon Bedrock: Converse, and InvokeModel, in which each family of models has its own body.

use pathprobe_model::{Message, ToolCall};
use serde_json::Value;

use super::{
    Dialect, Request,
    answer::{Answer, keep_first},
    anthropic,
};
use crate::json::{self, count, items, take, take_string, text};

/// Where Llama, Mistral, Titan and Cohere's models put their text, and why they stopped.
const TEXTS: [&str; 7] = [
    "/generation",
    "/outputs/0/text",
    "/results/0/outputText",
    "/outputText",
    "/generations/0/text",
    "/text",
    "/completion",
];
const REASONS: [&str; 6] = [
    "/stop_reason",
    "/outputs/0/stop_reason",
    "/results/0/completionReason",
    "/completionReason",
    "/generations/0/finish_reason",
    "/finish_reason",
];

/// A whole answer, or the event called `name`.
pub fn converse(name: &str, event: &Value, answer: &mut Answer) {
    keep_first(&mut answer.finish_reason, text(&event["stopReason"]));
    answer.ended |= name == "metadata";
    let figure = |name: &str| count(&event["usage"][name]);
    let cached = figure("cacheReadInputTokens").or(figure("cacheReadInputTokenCount"));
    let written = figure("cacheWriteInputTokens").or(figure("cacheWriteInputTokenCount"));
    answer.usage.update(&[figure("inputTokens"), cached, written], cached, figure("outputTokens"));

    let index = count(&event["contentBlockIndex"]);
    let streamed = [&event["start"], &event["delta"]].map(|block| (block, true));
    let whole = items(&event["output"]["message"]["content"]).iter().map(|block| (block, false));
    for (block, is_piece) in whole.chain(streamed) {
        if let Some(call) = block.get("toolUse") {
            let (id, name) = (text(&call["toolUseId"]), text(&call["name"]));
            if is_piece {
                answer.add_tool_call(index, id, name, text(&call["input"]));
            } else {
                answer.add_whole_call(id, name, &call["input"]);
            }
        } else if let Some(reasoning) = block.get("reasoningContent") {
            answer
                .add_reasoning(text(&reasoning.get("reasoningText").unwrap_or(reasoning)["text"]));
        } else if block.is_object() {
            answer.add_text(0, &json::content_text(block.clone()));
        }
    }
}

/// A whole answer, or the JSON inside one chunk.
pub fn invoke(json: &str, answer: &mut Answer) -> serde_json::Result<()> {
    let event: Value = serde_json::from_str(json)?;
    let mut members = event.as_object().into_iter().flatten();
    let is_nova = |name: &str| {
        name == "metadata" || name.starts_with("contentBlock") || name == "messageStop"
    };
    match (Dialect::of_response(&event), members.find(|(name, _)| is_nova(name))) {
        (_, Some((name, inner))) => converse(name, inner, answer),
        (Some(dialect), _) => dialect.response("", json, answer)?,
        (None, None) => {
            let find = |pointers: &[&str]| {
                pointers.iter().find_map(|pointer| event.pointer(pointer)?.as_str())
            };
            answer.add_text(0, find(&TEXTS).unwrap_or_default());
            keep_first(&mut answer.finish_reason, find(&REASONS).unwrap_or_default());
            answer.usage.read(&event, "prompt_token_count", "generation_token_count");
            answer.usage.read(&event, "inputTextTokenCount", "totalOutputTextTokenCount");
            answer.usage.update(&[], None, count(&event["results"][0]["tokenCount"]));
        }
    }
    // A stream's last chunk has Bedrock's own counts. The model's, if it gave any, are what an SDK reports.
    if let Some(metrics) = event.get("amazon-bedrock-invocationMetrics") {
        answer.ended = true;
        if answer.usage.is_empty() {
            answer.usage.read(metrics, "inputTokenCount", "outputTokenCount");
        }
    }
    Ok(())
}

pub fn converse_request(mut body: Value) -> Option<Request> {
    let mut request = Request::default();
    let tools = items(&body["toolConfig"]["tools"]).iter();
    request
        .tools
        .extend(tools.filter_map(|tool| tool["toolSpec"]["name"].as_str()).map(str::to_owned));
    request.add_system(take(&mut body, "system"));
    for mut turn in std::mem::take(body.get_mut("messages")?.as_array_mut()?) {
        let mut message = Message::new(turn["role"].as_str().unwrap_or("user"), "");
        let mut results = Vec::new();
        for mut block in json::into_items(take(&mut turn, "content")) {
            if let Some(call) = block.get_mut("toolUse") {
                let (id, name) =
                    (take_string(call, "toolUseId"), take_string(call, "name").unwrap_or_default());
                message.tool_calls.push(ToolCall { id, name, arguments: take(call, "input") });
            } else if let Some(result) = block.get_mut("toolResult") {
                let content = json::content_text(take(result, "content"));
                results.push(Message {
                    tool_call_id: take_string(result, "toolUseId"),
                    ..Message::new("tool", content)
                });
            } else {
                message.content += &json::content_text(block);
            }
        }
        request.add_turn(results, message);
    }
    Some(request)
}

pub fn invoke_request(mut body: Value) -> Option<Request> {
    if body.get("anthropic_version").is_some() && body.get("messages").is_some() {
        return anthropic::request(body);
    }
    // Nova's blocks have no type. Those of the models that copy OpenAI do, or are strings.
    match body.pointer("/messages/0/content/0").map(|block| block.get("type")) {
        Some(None) => return converse_request(body),
        _ if body.get("messages").is_some() => {
            return super::openai::request(body, Default::default());
        }
        _ => {}
    }
    let mut request = Request::default();
    for key in ["prompt", "inputText", "message", "texts"] {
        request.add_prompts(take(&mut body, key));
    }
    Some(request)
}
