//! Cohere's chat and embed, in versions 1 and 2. Token counts are the billed ones.

use pathprobe_model::{Message, Operation};
use serde_json::Value;

use super::{
    Request,
    answer::{Answer, keep_first},
    openai,
};
use crate::json::{self, count, items, take, text};

pub fn response(event: &Value, answer: &mut Answer) {
    let kind = text(event.get("event_type").unwrap_or(&event["type"]));
    let summary = event.get("delta").or(event.get("response")).unwrap_or(event);
    for id in ["id", "generation_id"] {
        keep_first(&mut answer.id, text(&event[id]));
    }
    for holder in [event, summary] {
        keep_first(&mut answer.finish_reason, text(&holder["finish_reason"]));
    }
    answer.note_error(&summary["error"]);
    if let Some(reason) = answer.finish_reason.as_ref().filter(|reason| reason.starts_with("ERROR"))
    {
        answer.error.get_or_insert_with(|| format!("the answer ended with {reason}"));
    }
    answer.ended |= matches!(kind, "message-end" | "stream-end");
    let usage = summary.get("usage").unwrap_or(&summary["meta"]);
    answer.usage.read(&usage["billed_units"], "input_tokens", "output_tokens");
    answer.usage.update(&[], count(&usage["cached_tokens"]), None);

    // Version 1 has its text and calls at the top.
    if matches!(kind, "" | "text-generation") {
        answer.add_text(0, text(&event["text"]));
    }
    for call in items(&event["tool_calls"]) {
        answer.add_whole_call("", text(&call["name"]), &call["parameters"]);
    }

    let message = &summary["message"];
    answer.add_reasoning(text(&message["tool_plan"]));
    for block in items(&message["content"]).iter().chain([&message["content"]]) {
        answer.add_reasoning(text(&block["thinking"]));
        answer.add_text(0, text(&block["text"]));
    }
    let calls = &message["tool_calls"];
    for call in items(calls) {
        answer.add_whole_call(
            text(&call["id"]),
            text(&call["function"]["name"]),
            &call["function"]["arguments"],
        );
    }
    if calls.is_object() {
        let [name, arguments] = ["name", "arguments"].map(|key| text(&calls["function"][key]));
        answer.add_tool_call(count(&event["index"]), text(&calls["id"]), name, arguments);
    }
}

pub fn request(mut body: Value, operation: Operation) -> Option<Request> {
    let mut request = Request::of(&body);
    if operation == Operation::Embeddings {
        request.add_prompts(body.get_mut("texts")?.take());
        return Some(request);
    }
    // Other apps have a `/v1/chat` too. Cohere's has a model, or options that are its own.
    ["model", "chat_history", "preamble", "stream"].iter().find(|key| body.get(key).is_some())?;
    if body.get("messages").is_some() {
        return openai::request(body, operation);
    }
    request.add_system(take(&mut body, "preamble"));
    for turn in items(&body["chat_history"]) {
        let role = text(&turn["role"]).to_ascii_lowercase().replace("chatbot", "assistant");
        request.messages.push(Message::new(&role, text(&turn["message"])));
    }
    for result in json::into_items(take(&mut body, "tool_results")) {
        request.messages.push(Message::new("tool", result["outputs"].to_string()));
    }
    request.add_prompts(body.get_mut("message")?.take());
    Some(request)
}
