//! Model calls: a request read whole, and an answer put together as it streams.

mod answer;
mod anthropic;
mod api;
mod bedrock;
mod cohere;
mod gaps;
mod gemini;
mod ollama;
mod openai;
mod request;
mod responses;
mod settings;

use pathprobe_model::{BootTime, Incomplete, Kind, Llm, Observed, Operation};
use serde_json::Value;

use self::{answer::Answer, api::Dialect};
pub use self::{answer::keep_first, api::Endpoint, request::Request, responses::add_input};
use crate::{Limits, body::Item, http::Head, json};

/// A request whose path is not known may be a model call if it has one of these.
const INPUTS: [&str; 4] = ["messages", "contents", "input", "prompt"];

pub struct Call {
    /// With no dialect, the first response or event that has a known shape gives one.
    endpoint: Endpoint,
    request: Option<Request>,
    /// The request's body, until there is a dialect to read it in.
    unread: Value,
    request_len: usize,
    pub answer: Answer,
}

impl Call {
    pub fn new(endpoint: Endpoint, limits: &Limits) -> Call {
        let answer = Answer::new(limits.content_bytes);
        Call { endpoint, request: None, unread: Value::Null, request_len: 0, answer }
    }

    /// A turn on a WebSocket, which speaks the events of the Responses API.
    pub fn turn(request: Request, limits: &Limits) -> Call {
        let endpoint = Endpoint { dialect: Some(Dialect::Responses), ..Endpoint::default() };
        let request_len = request.messages.iter().map(|message| message.content.len()).sum();
        Call { request: Some(request), request_len, ..Call::new(endpoint, limits) }
    }

    /// The request of such a turn, from a `response.create` message that holds all of it.
    pub fn turn_request(message: Value) -> Option<Request> {
        responses::request(message)
    }

    pub fn held(&self) -> usize {
        self.request_len + self.answer.held()
    }

    /// Whether anything shows that this is a model call.
    pub fn is_recognised(&self) -> bool {
        self.endpoint.dialect.is_some()
    }

    pub fn may_stream_bare_json(&self) -> bool {
        match self.endpoint.dialect {
            Some(Dialect::Ollama | Dialect::Cohere) => {
                self.request.as_ref().is_none_or(|request| request.stream)
            }
            Some(_) => self.endpoint.streams,
            None => true,
        }
    }

    /// False if the body, which was `len` bytes long, shows that this is no model call.
    pub fn read_request(&mut self, body: Value, len: usize) -> bool {
        self.request_len = len;
        match self.endpoint.dialect {
            Some(dialect) => self.request = dialect.request(body, self.endpoint.operation),
            None if INPUTS.iter().any(|key| body.get(key).is_some()) => self.unread = body,
            None => {}
        }
        self.request.iter_mut().for_each(|request| request.messages.shrink_to_fit());
        self.request.is_some() || !self.unread.is_null()
    }

    /// Adds one event of a stream, or the whole of another response.
    pub fn read(&mut self, item: Item, time: BootTime) -> Result<(), Incomplete> {
        let Some(dialect) = self.endpoint.dialect.or_else(|| self.recognise(item)) else {
            return Ok(());
        };
        let name = str::from_utf8(item.name).unwrap_or_default();
        json::leniently(item.data, |text| dialect.response(name, text, &mut self.answer))?;
        if name == "error" && self.answer.error.is_none() {
            self.answer.error =
                json::error_message(item.data).or(Some("an error event".to_owned()));
        }
        self.answer.end_event(time);
        Ok(())
    }

    fn recognise(&mut self, item: Item) -> Option<Dialect> {
        let event = json::parse(item.data).ok()?;
        let dialect = Dialect::of_response(&event)?;
        let has = |key| self.unread.get(key).is_some();
        self.endpoint.operation = match dialect {
            Dialect::OpenAi if event["object"] == "list" => Operation::Embeddings,
            Dialect::OpenAi | Dialect::Ollama if has("prompt") => Operation::Completion,
            _ => Operation::Chat,
        };
        self.endpoint.dialect = Some(dialect);
        self.request = dialect.request(self.unread.take(), self.endpoint.operation);
        Some(dialect)
    }

    /// Makes `observed` a model call. `answered` says whether the server gave an answer at all.
    pub fn write(
        mut self,
        observed: &mut Observed,
        response: Option<&Head>,
        streamed: bool,
        answered: bool,
    ) {
        let Observed { step, clues } = observed;
        let Endpoint { dialect: Some(dialect), operation, model, .. } = self.endpoint else {
            return;
        };
        // Bedrock counts for the models that do not.
        if let Some(head) = response.filter(|_| self.answer.usage.is_empty()) {
            let count =
                |way| head.header(&format!("x-amzn-bedrock-{way}-token-count"))?.parse().ok();
            self.answer.usage.update(&[count("input")], None, count("output"));
        }
        let provider = dialect.provider().to_owned();
        let mut llm =
            Llm { provider, operation, streamed, requested_model: model, ..Llm::default() };
        if let Some(request) = self.request {
            llm.requested_model = request.model.or(llm.requested_model);
            (llm.tools, llm.input) = (request.tools, Some(request.messages));
            llm.previous_response_id = request.previous_response_id;
            (llm.settings, llm.definitions) = (request.settings, request.definitions);
        }
        let has_request = !step.incomplete_reasons.contains(&Incomplete::RequestMissed);
        clues.answered = self.answer.last_content.unwrap_or(clues.answered);
        clues.pauses = std::mem::take(&mut self.answer.pauses);
        clues.token_times = if streamed { self.answer.times.all() } else { Vec::new() };
        clues.is_refusal = self.answer.is_refusal;
        self.answer.write(&mut llm, has_request.then_some(clues.requested), answered);
        if operation == Operation::Embeddings {
            llm.output_text = None;
        }
        (step.kind, step.llm) = (Kind::Llm, Some(llm));
    }
}
