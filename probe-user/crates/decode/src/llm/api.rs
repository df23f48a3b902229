//! Which API a call speaks. That is told by its path and body, never by its host: gateways and
//! local servers speak these formats at any address.

use pathprobe_model::Operation::{self, *};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    Answer, Request, anthropic, bedrock, cohere, gemini, ollama, openai, responses, settings,
};
use crate::{json, media};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    OpenAi,
    Responses,
    Anthropic,
    Gemini,
    Converse,
    Invoke,
    Ollama,
    Cohere,
}

/// The end of each path that a call is posted to. The first that fits counts. Vertex AI passes
/// other makers' bodies through, so there the response decides.
const ENDINGS: [(&str, Option<Dialect>, Operation); 24] = [
    ("/chat/completions", Some(Dialect::OpenAi), Chat),
    ("/agents/completions", Some(Dialect::OpenAi), Chat),
    ("/completions", Some(Dialect::OpenAi), Completion),
    ("/api/embeddings", Some(Dialect::Ollama), Embeddings),
    ("/embeddings", Some(Dialect::OpenAi), Embeddings),
    ("/responses", Some(Dialect::Responses), Chat),
    ("/v1/messages", Some(Dialect::Anthropic), Chat),
    (":generateContent", Some(Dialect::Gemini), Chat),
    (":streamGenerateContent", Some(Dialect::Gemini), Chat),
    (":embedContent", Some(Dialect::Gemini), Embeddings),
    (":batchEmbedContents", Some(Dialect::Gemini), Embeddings),
    (":rawPredict", None, Chat),
    (":streamRawPredict", None, Chat),
    ("/converse", Some(Dialect::Converse), Chat),
    ("/converse-stream", Some(Dialect::Converse), Chat),
    ("/invoke", Some(Dialect::Invoke), Chat),
    ("/invoke-with-response-stream", Some(Dialect::Invoke), Chat),
    ("/api/chat", Some(Dialect::Ollama), Chat),
    ("/api/generate", Some(Dialect::Ollama), Completion),
    ("/api/embed", Some(Dialect::Ollama), Embeddings),
    ("/v1/chat", Some(Dialect::Cohere), Chat),
    ("/v2/chat", Some(Dialect::Cohere), Chat),
    ("/v1/embed", Some(Dialect::Cohere), Embeddings),
    ("/v2/embed", Some(Dialect::Cohere), Embeddings),
];

/// What a path says of a call.
#[derive(Default)]
pub struct Endpoint {
    pub dialect: Option<Dialect>,
    pub operation: Operation,
    pub model: Option<String>,
    /// Whether its answer comes as JSON objects, one after another, unless it has other framing.
    pub streams: bool,
}

impl Endpoint {
    pub fn at(method: &str, path: &str) -> Option<Endpoint> {
        let path = percent_decode_str(path.trim_end_matches('/')).decode_utf8_lossy();
        if method == "GET" {
            // A response that is made in the background is fetched by its id.
            let is_poll =
                path.rsplit_once("/responses/resp_").is_some_and(|(_, id)| !id.contains('/'));
            return is_poll
                .then(|| Endpoint { dialect: Some(Dialect::Responses), ..Endpoint::default() });
        }
        let (start, &(ending, dialect, operation)) = ENDINGS
            .iter()
            .find_map(|row| Some((path.strip_suffix(row.0)?, row)))
            .filter(|_| method == "POST")?;
        let model =
            ["/model/", "/models/", "/deployments/"].iter().find_map(|mark| start.split_once(mark));
        let model = model.map(|(_, model)| model.to_owned());
        let is_bedrock = matches!(dialect, Some(Dialect::Converse | Dialect::Invoke));
        let embeds = is_bedrock && model.as_ref()?.contains("embed");
        let operation = if embeds { Embeddings } else { operation };
        Some(Endpoint { dialect, operation, model, streams: ending.starts_with(":stream") })
    }
}

impl Dialect {
    /// By the shape of a response or of any of its events.
    pub fn of_response(event: &Value) -> Option<Dialect> {
        let has = |key: &str| event.get(key).is_some();
        let kind = json::text(&event["type"]);
        Some(match kind {
            _ if event["choices"].is_array() => Dialect::OpenAi,
            _ if event["object"] == "list" && event["data"][0].get("embedding").is_some() => {
                Dialect::OpenAi
            }
            _ if event["object"] == "response" || kind.starts_with("response.") => {
                Dialect::Responses
            }
            "message" if has("stop_reason") => Dialect::Anthropic,
            "message_start" | "message_delta" | "message_stop" => Dialect::Anthropic,
            _ if kind.starts_with("content_block_") => Dialect::Anthropic,
            _ if has("usageMetadata") || event["candidates"][0].get("content").is_some() => {
                Dialect::Gemini
            }
            _ if has("stopReason") || has("contentBlockIndex") => Dialect::Converse,
            _ if has("done") && has("created_at") && has("model") => Dialect::Ollama,
            "message-start" => Dialect::Cohere,
            _ if event["usage"].get("billed_units").is_some() => Dialect::Cohere,
            _ => return None,
        })
    }

    pub fn provider(self) -> &'static str {
        match self {
            Dialect::OpenAi | Dialect::Responses => "openai",
            Dialect::Anthropic => "anthropic",
            Dialect::Gemini => "gemini",
            Dialect::Converse | Dialect::Invoke => "bedrock",
            Dialect::Ollama => "ollama",
            Dialect::Cohere => "cohere",
        }
    }

    /// `None` if the body is not this API's.
    pub fn request(self, body: Value, operation: Operation) -> Option<Request> {
        let (settings, definitions) = (settings::sampling(&body), settings::definitions(&body));
        let request = match self {
            Dialect::OpenAi => openai::request(body, operation),
            Dialect::Responses => responses::request(body),
            Dialect::Anthropic => anthropic::request(body),
            Dialect::Gemini => gemini::request(body, operation),
            Dialect::Converse => bedrock::converse_request(body),
            Dialect::Invoke => bedrock::invoke_request(body),
            Dialect::Ollama => ollama::request(body, operation),
            Dialect::Cohere => cohere::request(body, operation),
        };
        Some(Request { settings, definitions, ..request? })
    }

    /// Adds the event called `name`, or the whole of a response, to `answer`.
    pub fn response(self, name: &str, text: &str, answer: &mut Answer) -> serde_json::Result<()> {
        let event = || serde_json::from_str::<Value>(text);
        match self {
            Dialect::OpenAi => openai::response(text, answer)?,
            Dialect::Responses => responses::response(text, answer)?,
            Dialect::Anthropic => anthropic::response(text, answer)?,
            Dialect::Gemini => event()
                .map(|event| gemini::response(event.get("response").unwrap_or(&event), answer))?,
            Dialect::Ollama => ollama::response(&event()?, answer),
            Dialect::Cohere if text.trim_end() == "[DONE]" => {}
            Dialect::Cohere => cohere::response(&event()?, answer),
            Dialect::Converse | Dialect::Invoke if name.ends_with("Exception") => {
                let message = json::error_message(text.as_bytes()).unwrap_or_default();
                answer.error = Some(format!("{name}: {message}"));
            }
            Dialect::Converse => bedrock::converse(name, &event()?, answer),
            Dialect::Invoke if name == "chunk" => {
                let inner =
                    media::decode_base64(json::text(&event()?["bytes"])).unwrap_or_default();
                bedrock::invoke(&String::from_utf8_lossy(&inner), answer)?;
            }
            Dialect::Invoke => bedrock::invoke(text, answer)?,
        }
        Ok(())
    }
}
