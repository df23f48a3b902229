//! A model call's request, in one form for every provider.

use std::collections::BTreeMap;

use pathprobe_model::Message;
use serde_json::Value;

use crate::json::{self, items};

#[derive(Clone, Default)]
pub struct Request {
    pub model: Option<String>,
    pub stream: bool,
    pub messages: Vec<Message>,
    pub tools: Vec<String>,
    pub previous_response_id: Option<String>,
    pub settings: BTreeMap<String, Value>,
    pub definitions: Value,
}

impl Request {
    /// The members that most APIs name alike. There are no messages yet.
    pub fn of(body: &Value) -> Request {
        let name = |tool: &Value| {
            let names =
                [&tool["function"]["name"], &tool["custom"]["name"], &tool["name"], &tool["type"]];
            names.into_iter().find_map(Value::as_str).map(str::to_owned)
        };
        Request {
            model: body["model"].as_str().map(str::to_owned),
            stream: body["stream"] == true,
            tools: ["tools", "functions"]
                .iter()
                .flat_map(|key| items(&body[key]))
                .filter_map(name)
                .collect(),
            ..Request::default()
        }
    }

    pub fn add_system(&mut self, content: Value) {
        let text = json::content_text(content);
        self.messages.extend((!text.is_empty()).then(|| Message::new("system", text)));
    }

    /// A prompt, or a batch of them. Prompts given as token ids have no text to keep.
    pub fn add_prompts(&mut self, prompts: Value) {
        let texts = json::into_items(prompts).into_iter().map(json::content_text);
        self.messages
            .extend(texts.filter(|text| !text.is_empty()).map(|text| Message::new("user", text)));
    }

    /// Each tool result in a turn becomes a message of its own, as it is in OpenAI's format.
    pub fn add_turn(&mut self, results: Vec<Message>, rest: Message) {
        let has_rest = results.is_empty() || !rest.content.is_empty();
        self.messages.extend(results.into_iter().chain(has_rest.then_some(rest)));
    }
}
