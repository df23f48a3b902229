//! A recorded request, and the same request about other text.

use std::collections::BTreeMap;

use pathprobe_model::{Llm, Message};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A shorter answer may turn up by chance, so only its last copy is taken for a quote.
pub const DISTINCTIVE: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub model: String,
    pub messages: Vec<Message>,
    pub settings: BTreeMap<String, Value>,
    pub definitions: Value,
}

/// Where a request holds the recorded answer of an earlier stage.
#[derive(Clone, Copy)]
pub struct Quote {
    pub stage: usize,
    message: usize,
    start: usize,
    end: usize,
    is_escaped: bool,
}

impl Request {
    /// `model` replaces the recorded one. An error says why the call cannot be sent again.
    pub fn of(llm: &Llm, model: Option<&str>, output_limit: u64) -> Result<Request, &'static str> {
        let messages = llm.input.clone().ok_or("the messages are not stored")?;
        if llm.content_truncated {
            return Err("the messages were cut at the content limit");
        }
        if llm.previous_response_id.is_some() {
            return Err("the provider holds the history");
        }
        if messages.iter().any(|message| message.content.lines().any(stands_for_media)) {
            return Err("an image, audio or a file is not stored");
        }
        let model = model
            .or(llm.requested_model.as_deref())
            .ok_or("the model is not known; give --model")?;
        let (settings, definitions) = (llm.settings.clone(), llm.definitions.clone());
        let mut request = Request { model: model.to_owned(), messages, settings, definitions };
        if request.output_limit().is_none() {
            // OpenAI's reasoning models refuse the older name, and many other servers know only that.
            let is_reasoning =
                ["o1", "o3", "o4", "gpt-5"].iter().any(|start| model.starts_with(start));
            let name = if is_reasoning { "max_completion_tokens" } else { "max_tokens" };
            request.settings.insert(name.to_owned(), output_limit.into());
        }
        Ok(request)
    }

    pub fn output_limit(&self) -> Option<u64> {
        ["max_tokens", "max_completion_tokens"]
            .iter()
            .filter_map(|name| self.settings.get(*name)?.as_u64())
            .max()
    }

    pub fn has_instructions(&self) -> bool {
        self.messages.iter().any(Message::is_system)
    }

    /// In order, and not overlapping. Where stages gave one answer, it counts as the latest's.
    pub fn quotes(&self, answers: &[&str]) -> Vec<Quote> {
        let mut stages: Vec<(usize, &str)> =
            answers.iter().map(|it| it.trim()).enumerate().collect();
        stages.sort_by_key(|&(stage, answer)| std::cmp::Reverse((answer.len(), stage)));
        let mut quotes: Vec<Quote> = Vec::new();
        for (stage, answer) in stages.into_iter().filter(|(_, answer)| !answer.is_empty()) {
            let forms = [(answer.to_owned(), false), (escaped(answer), true)];
            let mut found = Vec::new();
            for (message, Message { content, .. }) in self.messages.iter().enumerate() {
                for (form, is_escaped) in &forms {
                    for (start, _) in content.match_indices(form) {
                        let quote = Quote {
                            stage,
                            message,
                            start,
                            end: start + form.len(),
                            is_escaped: *is_escaped,
                        };
                        let stands_alone = !content[..start].ends_with(char::is_alphanumeric)
                            && !content[quote.end..].starts_with(char::is_alphanumeric);
                        let is_free =
                            !quotes.iter().chain(&found).any(|other| quote.overlaps(other));
                        found.extend(
                            (is_free && (stands_alone || answer.len() >= DISTINCTIVE))
                                .then_some(quote),
                        );
                    }
                }
            }
            let chance = if answer.len() < DISTINCTIVE { found.len().saturating_sub(1) } else { 0 };
            quotes.extend(&found[chance..]);
        }
        quotes.sort_by_key(|quote| (quote.message, quote.start));
        quotes
    }

    pub fn filled<'a>(&self, quotes: &[Quote], text_of: impl Fn(usize) -> &'a str) -> Request {
        let mut request = self.clone();
        for quote in quotes.iter().rev() {
            let content = &mut request.messages[quote.message].content;
            let is_in_json =
                quote.is_escaped || serde_json::from_str::<Map<String, Value>>(content).is_ok();
            let text = text_of(quote.stage).trim();
            content.replace_range(
                quote.start..quote.end,
                &if is_in_json { escaped(text) } else { text.to_owned() },
            );
        }
        request
    }

    /// For OpenAI's chat API. No tool is run, so a request that must be answered forbids calling one.
    pub fn body(&self, needs_text: bool) -> String {
        let mut body: Map<String, Value> = self.settings.clone().into_iter().collect();
        body.extend(self.definitions.as_object().cloned().unwrap_or_default());
        body.insert("model".to_owned(), self.model.clone().into());
        body.insert("messages".to_owned(), self.messages.iter().map(wire_form).collect());
        if needs_text && body.contains_key("tools") {
            body.insert("tool_choice".to_owned(), "none".into());
        }
        Value::from(body).to_string()
    }
}

impl Quote {
    fn overlaps(&self, other: &Quote) -> bool {
        self.message == other.message && self.start < other.end && other.start < self.end
    }
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Such as `[image/png, 512 bytes, sha256:…]` or `[image at https://…]`.
fn stands_for_media(line: &str) -> bool {
    let is_media = ["[image", "[audio", "[video", "[file", "[document", "[application/"]
        .iter()
        .any(|it| line.starts_with(it));
    line.contains(" bytes, sha256:") || (is_media && line.ends_with(']'))
}

fn wire_form(message: &Message) -> Value {
    let mut wire = json!({"role": message.role, "content": message.content});
    let calls = message.tool_calls.iter().map(|call| {
        let arguments = call.arguments.as_str().map_or_else(|| call.arguments.to_string(), str::to_owned);
        let id = call.id.as_ref().unwrap_or(&call.name);
        json!({"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
    });
    if !message.tool_calls.is_empty() {
        wire["tool_calls"] = calls.collect();
    }
    if let Some(id) = &message.tool_call_id {
        wire["tool_call_id"] = id.clone().into();
    }
    wire
}
