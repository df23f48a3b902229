//! Ollama's own API: chat, generate and embed.

use pathprobe_model::Operation;
use serde_json::Value;

use super::{
    Request,
    answer::{Answer, keep_first},
    openai,
};
use crate::{
    json::{self, items, take, text},
    media,
};

pub fn response(event: &Value, answer: &mut Answer) {
    keep_first(&mut answer.model, text(&event["model"]));
    keep_first(&mut answer.finish_reason, text(&event["done_reason"]));
    answer.note_error(&event["error"]);
    answer.ended |= event["done"] == true;
    answer.usage.read(event, "prompt_eval_count", "eval_count");
    let message = event.get("message").unwrap_or(event);
    answer.add_reasoning(text(&message["thinking"]));
    answer.add_text(0, text(message.get("content").unwrap_or(&event["response"])));
    for call in items(&message["tool_calls"]) {
        let function = &call["function"];
        answer.add_whole_call(text(&call["id"]), text(&function["name"]), &function["arguments"]);
    }
}

/// Many web apps have an `/api/chat` of their own, but few of those are told a model.
pub fn request(mut body: Value, operation: Operation) -> Option<Request> {
    let mut request = Request { stream: body["stream"] != false, ..Request::of(&body) };
    request.model.as_ref()?;
    let images = |holder: &Value| -> String {
        items(&holder["images"])
            .iter()
            .map(|image| media::placeholder("image", text(image)))
            .collect()
    };
    if operation == Operation::Chat {
        for turn in json::into_items(body.get_mut("messages")?.take()) {
            let images = images(&turn);
            request.messages.push(openai::message(turn));
            request.messages.last_mut()?.content += &images;
        }
    } else {
        request.add_system(take(&mut body, "system"));
        request.add_prompts(take(&mut body, "input"));
        request.add_prompts(take(&mut body, "prompt"));
        request.messages.last_mut()?.content += &images(&body);
    }
    Some(request)
}
