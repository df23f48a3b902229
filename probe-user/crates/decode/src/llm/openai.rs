//! OpenAI's chat completions, completions and embeddings, and the many servers that copy them.
//!
//! A stream event is read into borrowed structures: this runs once for every token.

use pathprobe_model::{Message, Operation, ToolCall};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Request,
    answer::{Answer, keep_first},
};
use crate::json::{self, Content, Text, take, take_string};

/// A whole completion, or one chunk of a stream.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Completion<'a> {
    id: Text<'a>,
    model: Text<'a>,
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Usage>,
    x_groq: Option<Extension>,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Choice<'a> {
    index: Option<usize>,
    delta: Option<Delta<'a>>,
    message: Option<Delta<'a>>,
    text: Text<'a>,
    finish_reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Delta<'a> {
    content: Content<'a>,
    audio: Option<Box<Audio<'a>>>,
    refusal: Text<'a>,
    reasoning: Text<'a>,
    reasoning_content: Text<'a>,
    tool_calls: Option<Vec<Call<'a>>>,
    function_call: Option<Function<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Call<'a> {
    index: Option<u64>,
    id: Text<'a>,
    #[serde(alias = "custom")]
    function: Option<Function<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Function<'a> {
    name: Text<'a>,
    #[serde(alias = "input")]
    arguments: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Audio<'a> {
    data: Text<'a>,
    transcript: Text<'a>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<PromptDetails>,
    /// Mistral's and DeepSeek's names for the cached tokens.
    num_cached_tokens: Option<u64>,
    prompt_cache_hit_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Extension {
    usage: Option<Usage>,
}

pub fn response(text: &str, answer: &mut Answer) -> serde_json::Result<()> {
    if text.trim_end() == "[DONE]" {
        answer.ended = true;
        return Ok(());
    }
    let completion: Completion = serde_json::from_str(text)?;
    keep_first(&mut answer.id, &completion.id);
    keep_first(&mut answer.model, &completion.model);
    answer.note_error(&completion.error);
    if let Some(usage) =
        completion.usage.or(completion.x_groq.and_then(|extension| extension.usage))
    {
        let cached = usage.prompt_tokens_details.and_then(|details| details.cached_tokens);
        let cached = cached.or(usage.num_cached_tokens).or(usage.prompt_cache_hit_tokens);
        answer.usage.update(&[usage.prompt_tokens], cached, usage.completion_tokens);
    }
    for choice in completion.choices.iter().flatten() {
        let index = choice.index.unwrap_or(0);
        if index == 0 {
            keep_first(&mut answer.finish_reason, &choice.finish_reason);
        }
        let Some(delta) = choice.delta.as_ref().or(choice.message.as_ref()) else {
            answer.add_text(index, &choice.text);
            continue;
        };
        answer.add_text(index, &delta.content.text);
        if !delta.refusal.is_empty() {
            answer.is_refusal = true;
            answer.add_text(index, &delta.refusal);
        }
        if index == 0 {
            add_reasoning_and_calls(delta, choice.delta.is_some(), answer);
        }
    }
    Ok(())
}

fn add_reasoning_and_calls(delta: &Delta, streamed: bool, answer: &mut Answer) {
    if let Some(audio) = &delta.audio {
        answer.add_text(0, &audio.transcript);
        answer.add_audio(&audio.data);
    }
    answer.add_reasoning(&delta.content.thinking);
    // Some servers send the same reasoning under both names.
    answer.add_reasoning(if delta.reasoning.is_empty() {
        &delta.reasoning_content
    } else {
        &delta.reasoning
    });
    for (position, call) in (0..).zip(delta.tool_calls.iter().flatten()) {
        let index = if streamed { call.index } else { Some(position) };
        let (name, arguments) = call
            .function
            .as_ref()
            .map_or(("", ""), |function| (&function.name, &function.arguments));
        answer.add_tool_call(index, &call.id, name, arguments);
    }
    if let Some(function) = &delta.function_call {
        answer.add_tool_call(None, "", &function.name, &function.arguments);
    }
}

pub fn request(mut body: Value, operation: Operation) -> Option<Request> {
    let mut request = Request::of(&body);
    match operation {
        Operation::Chat => {
            let messages = std::mem::take(body.get_mut("messages")?.as_array_mut()?);
            request.messages.extend(messages.into_iter().map(message));
        }
        Operation::Completion => request.add_prompts(body.get_mut("prompt")?.take()),
        Operation::Embeddings => request.add_prompts(body.get_mut("input")?.take()),
    }
    Some(request)
}

pub fn message(mut message: Value) -> Message {
    let role = match message["role"].as_str().unwrap_or("user") {
        "developer" => "system",
        "function" => "tool",
        other => other,
    };
    let role = role.to_owned();
    let mut tool_calls = Vec::new();
    if let Value::Array(calls) = take(&mut message, "tool_calls") {
        tool_calls.extend(calls.into_iter().map(|mut call| {
            let key = if call.get("custom").is_some() { "custom" } else { "function" };
            tool_call(take_string(&mut call, "id"), take(&mut call, key))
        }));
    }
    if let function @ Value::Object(_) = take(&mut message, "function_call") {
        tool_calls.push(tool_call(None, function));
    }
    let refusal = take_string(&mut message, "refusal").unwrap_or_default();
    Message {
        role,
        content: json::content_text(take(&mut message, "content")) + &refusal,
        tool_calls,
        tool_call_id: take_string(&mut message, "tool_call_id"),
    }
}

fn tool_call(id: Option<String>, mut function: Value) -> ToolCall {
    let key = if function.get("input").is_some() { "input" } else { "arguments" };
    let arguments = match take(&mut function, key) {
        object @ Value::Object(_) => object,
        other => json::arguments(other.as_str().unwrap_or_default()),
    };
    ToolCall { id, name: take_string(&mut function, "name").unwrap_or_default(), arguments }
}
