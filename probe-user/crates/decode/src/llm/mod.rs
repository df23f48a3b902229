//! Model calls. An API is recognised by its path and body, never by its host: gateways and local
//! servers speak these formats at any address.

mod answer;
mod anthropic;
mod json;
mod openai;

use pathprobe_model::{BootTime, Message};

pub use self::{answer::Answer, json::error_message};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    OpenAiChat,
    AnthropicMessages,
}

#[derive(Default)]
pub struct Request {
    pub model: Option<String>,
    pub stream: bool,
    pub messages: Vec<Message>,
    pub tools: Vec<String>,
}

impl Api {
    /// What a POST to `path` is, if its body agrees.
    pub fn at(path: &str) -> Option<Api> {
        let path = path.trim_end_matches('/');
        if path.ends_with("/chat/completions") {
            Some(Api::OpenAiChat)
        } else {
            path.ends_with("/v1/messages").then_some(Api::AnthropicMessages)
        }
    }

    pub fn provider(self) -> &'static str {
        match self {
            Api::OpenAiChat => "openai",
            Api::AnthropicMessages => "anthropic",
        }
    }

    /// An error means that the body is not JSON, and `None` that it is not this API's.
    pub fn request(self, body: &[u8]) -> serde_json::Result<Option<Request>> {
        let mut body =
            json::leniently(body, |text| serde_json::from_str::<serde_json::Value>(text))?;
        let Some(serde_json::Value::Array(messages)) =
            body.get_mut("messages").map(serde_json::Value::take)
        else {
            return Ok(None);
        };
        let tools = ["tools", "functions"].iter().filter_map(|key| body[key].as_array()).flatten();
        let name = |tool: &serde_json::Value| {
            let names =
                [&tool["function"]["name"], &tool["custom"]["name"], &tool["name"], &tool["type"]];
            names.into_iter().find_map(|name| name.as_str()).map(str::to_owned)
        };
        Ok(Some(Request {
            model: body["model"].as_str().map(str::to_owned),
            stream: body["stream"] == true,
            tools: tools.filter_map(name).collect(),
            messages: match self {
                Api::OpenAiChat => messages.into_iter().map(openai::message).collect(),
                Api::AnthropicMessages => anthropic::messages(body["system"].take(), messages),
            },
        }))
    }

    /// Adds one event of a stream, or the whole of another response, to `answer`.
    pub fn response(
        self,
        data: &[u8],
        time: BootTime,
        answer: &mut Answer,
    ) -> serde_json::Result<()> {
        json::leniently(data, |text| match self {
            Api::OpenAiChat => openai::response(text, answer),
            Api::AnthropicMessages => anthropic::response(text, answer),
        })?;
        answer.end_event(time);
        Ok(())
    }
}
