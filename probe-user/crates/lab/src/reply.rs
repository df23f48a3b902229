//! A server's reply, and what it means for the trial.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use pathprobe_model::{Llm, ToolCall};
use serde_json::Value;

/// How much of an error's text is kept.
const MAX_MESSAGE: usize = 300;

pub struct Reply {
    pub status: u16,
    pub retry_after: Option<String>,
    pub body: String,
}

impl Reply {
    /// From seconds, or from an HTTP date.
    pub fn wait(&self, now: Timestamp) -> Option<Duration> {
        let value = self.retry_after.as_deref()?.trim();
        let until = || Some(now.duration_until(DateTimeParser::new().parse_timestamp(value).ok()?));
        let seconds = value.parse::<f64>().ok().or_else(|| Some(until()?.as_secs_f64()))?;
        Duration::try_from_secs_f64(seconds.clamp(0.0, 1e9)).ok()
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.status, 408 | 409 | 425 | 429 | 500 | 502..=599)
    }

    /// Whether the fault may lie with this one request, as when it is too long for the model.
    pub fn blames_the_request(&self) -> bool {
        matches!(self.status, 400 | 413 | 422)
    }

    pub fn problem(&self) -> String {
        let body: Value = serde_json::from_str(&self.body).unwrap_or_default();
        let said = [&body["error"]["message"], &body["error"], &body["message"]]
            .into_iter()
            .find_map(Value::as_str);
        let said = said.unwrap_or(&self.body).trim();
        match self.status {
            200..300 => format!(
                "the reply is not a chat completion: {}",
                &said[..said.floor_char_boundary(MAX_MESSAGE)]
            ),
            300..400 => format!("HTTP {}, and a redirect is not followed", self.status),
            status => format!("HTTP {status}: {}", &said[..said.floor_char_boundary(MAX_MESSAGE)]),
        }
    }

    /// The answering side of a call. `None` unless this is a chat completion.
    pub fn answer(&self) -> Option<Llm> {
        let body: Value =
            serde_json::from_str(&self.body).ok().filter(|_| (200..300).contains(&self.status))?;
        let (choice, usage) = (&body["choices"][0], &body["usage"]);
        let message = choice.get("message").filter(|it| it.is_object())?;
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let parts = || {
            Some(
                message["content"]
                    .as_array()?
                    .iter()
                    .filter_map(|part| text(&part["text"]))
                    .collect(),
            )
        };
        let call = |call: &Value| {
            let arguments = &call["function"]["arguments"];
            let parsed = arguments.as_str().and_then(|text| serde_json::from_str(text).ok());
            let name = text(&call["function"]["name"]).unwrap_or_default();
            ToolCall {
                id: text(&call["id"]),
                name,
                arguments: parsed.unwrap_or_else(|| arguments.clone()),
            }
        };
        Some(Llm {
            model: text(&body["model"]),
            response_id: text(&body["id"]),
            finish_reason: text(&choice["finish_reason"]),
            input_tokens: usage["prompt_tokens"].as_u64(),
            cached_input_tokens: usage["prompt_tokens_details"]["cached_tokens"].as_u64(),
            output_tokens: usage["completion_tokens"].as_u64(),
            output_text: Some(
                text(&message["content"])
                    .or_else(parts)
                    .or(text(&message["refusal"]))
                    .unwrap_or_default(),
            ),
            tool_calls: message["tool_calls"].as_array().into_iter().flatten().map(call).collect(),
            ..Llm::default()
        })
    }
}
