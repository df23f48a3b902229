//! What an exchange's bodies are: a model call, MCP, A2A, or nothing that we decode.

use pathprobe_model::{Direction, Incomplete, Outcome, Side};
use serde_json::Value;

use crate::{
    Limits,
    body::{Body, Interest, Item},
    conversation::{Finished, Output, Place},
    digest_text,
    http::Head,
    json,
    llm::{self, Endpoint},
    rpc::{self, Address, Session, a2a, mcp},
};

const SESSION_HEADER: &str = "mcp-session-id";
const MCP_HEADERS: [&str; 3] = [SESSION_HEADER, "mcp-protocol-version", "mcp-method"];
/// A stream that has shown no model's format in this many events is no model's.
const MAX_UNRECOGNISED: u64 = 16;

pub enum Content {
    Plain,
    Model(Box<llm::Call>),
    A2a(Box<a2a::Call>),
    /// One request or notification. Its reply is in the response, or comes another way.
    Mcp {
        request: Value,
        len: usize,
        reply: Option<Value>,
        channel: mcp::Channel,
    },
    /// Replies or a batch, posted, which are calls of their own.
    Posted(mcp::Channel),
    /// An event stream that may carry a server's MCP messages. In MCP's older transport it has no
    /// session until it has named an endpoint.
    Listening {
        host: String,
        channel: Option<mcp::Channel>,
    },
}

impl Content {
    /// By the request's head alone. With no path to go by, it may be a model call.
    pub fn of(request: Option<&Head>, limits: &Limits) -> Content {
        let model = |endpoint| Content::Model(Box::new(llm::Call::new(endpoint, limits)));
        let Some(head) = request else { return model(Endpoint::default()) };
        let (method, Some(path)) = (head.method().unwrap_or_default(), head.path()) else {
            return if head.method() == Some("POST") {
                model(Endpoint::default())
            } else {
                Content::Plain
            };
        };
        match a2a::Call::at(path, head.header("a2a-version").is_some(), limits) {
            Some(call) => Content::A2a(Box::new(call)),
            None => Endpoint::at(method, path).map_or(Content::Plain, model),
        }
    }

    pub fn held(&self) -> usize {
        match self {
            Content::Model(call) => call.held(),
            Content::A2a(call) => call.held(),
            Content::Mcp { len, .. } => *len,
            _ => 0,
        }
    }

    pub fn is_decoded(&self) -> bool {
        match self {
            Content::Model(call) => call.is_recognised(),
            Content::A2a(_) | Content::Mcp { .. } => true,
            _ => false,
        }
    }

    /// Whether the response's last event has come.
    pub fn has_ended(&self) -> bool {
        match self {
            Content::Model(call) => call.answer.ended,
            Content::A2a(call) => call.ended,
            Content::Mcp { reply, .. } => reply.is_some(),
            _ => false,
        }
    }

    /// Whether the response has turned out to be nothing that we decode.
    pub fn has_given_up(&self, body: &Body) -> bool {
        match self {
            Content::Model(call) => !call.is_recognised() && body.items > MAX_UNRECOGNISED,
            Content::Listening { channel, .. } => channel.is_none() && body.items > 0,
            _ => false,
        }
    }

    pub fn request_interest(&self, head: &Head) -> Interest {
        match self {
            _ if head.is_grpc() => Interest::Grpc { is_kept: matches!(self, Content::A2a(_)) },
            Content::Plain => Interest::Text,
            _ => Interest::Whole,
        }
    }

    pub fn read_request_item(&mut self, item: Item) -> Result<(), Incomplete> {
        if let Content::A2a(call) = self { call.read_grpc_request(item.data) } else { Ok(()) }
    }

    /// Reads a whole request, and returns its outline. A body that has been decoded is let go.
    pub fn read_request(
        &mut self,
        head: &Head,
        body: &mut Vec<u8>,
        place: Place,
        limits: &Limits,
        output: &mut Output,
    ) -> Result<Value, Incomplete> {
        if body.is_empty() || (matches!(self, Content::Plain) && !rpc::is_mentioned(body)) {
            if head.method() == Some("POST") && matches!(self, Content::Model(_)) {
                *self = Content::Plain;
            }
            return Ok(Value::Null);
        }
        let mut parsed = match json::parse(body) {
            Ok(parsed) => parsed,
            Err(reason) if self.is_decoded() || rpc::may_begin(body) => return Err(reason),
            Err(_) => Value::Null,
        };
        let outline = json::outline(&parsed);
        let is_mcp = |message: &Value| {
            MCP_HEADERS.iter().any(|name| head.header(name).is_some())
                || head.query().starts_with("session")
                || mcp::is_request(message)
        };
        let first = parsed.get(0).unwrap_or(&parsed);
        let (is_rpc, is_mcp, is_one_call) =
            (rpc::is_message(first), is_mcp(first), parsed.get("method").is_some());
        let has_version = head.header("a2a-version").is_some();
        if is_rpc
            && !is_mcp
            && let Some(call) = a2a::Call::of_message(&mut parsed, has_version, limits)
        {
            *self = Content::A2a(Box::new(call));
        } else if is_rpc && is_mcp {
            let channel = channel(head.host().unwrap_or_default(), session_of(head), place);
            if parsed["method"] == "notifications/cancelled" {
                channel.read(parsed.clone(), place, output);
            }
            *self = if is_one_call {
                Content::Mcp { request: parsed, len: body.len(), reply: None, channel }
            } else {
                channel.read(parsed, place, output);
                Content::Posted(channel)
            };
        } else {
            let fits = match self {
                Content::Model(call) => call.read_request(parsed, body.len()),
                Content::A2a(call) => {
                    call.read_request(parsed);
                    true
                }
                _ => false,
            };
            if !fits {
                *self = Content::Plain;
                return Ok(Value::Null);
            }
        }
        *body = Vec::new();
        Ok(outline)
    }

    pub fn response_interest(&mut self, request: Option<&Head>, head: &Head) -> Interest {
        let media_type = head.media_type();
        let may_be_decoded = media_type.is_empty()
            || ["json", "event-stream", "eventstream"].iter().any(|word| media_type.contains(word));
        match self {
            _ if !head.may_be_success() => Interest::Text,
            _ if head.is_grpc() => Interest::Grpc { is_kept: matches!(self, Content::A2a(_)) },
            Content::Model(call) if call.is_recognised() || may_be_decoded => {
                Interest::Items { bare_json: call.may_stream_bare_json() }
            }
            Content::A2a(_) | Content::Mcp { .. } | Content::Posted(_) => {
                Interest::Items { bare_json: false }
            }
            Content::Plain
                if media_type == "text/event-stream"
                    && let Some(request) = request =>
            {
                let host = request.host().unwrap_or_default().to_owned();
                let channel =
                    request.header(SESSION_HEADER).map(|session| named_channel(&host, session));
                *self = Content::Listening { host, channel };
                Interest::TextAndEvents
            }
            _ => Interest::Text,
        }
    }

    /// Whether a response with no framing is to be read as one item.
    pub fn wants_whole(&self, head: &Head, body: &[u8]) -> bool {
        match self {
            Content::Model(_) => true,
            Content::A2a(_) => !body.is_empty(),
            Content::Mcp { .. } | Content::Posted(_) => {
                head.status() != Some(202) && !body.is_empty()
            }
            Content::Plain | Content::Listening { .. } => false,
        }
    }

    /// Reads one item of the response.
    pub fn read(
        &mut self,
        item: Item,
        place: Place,
        output: &mut Output,
    ) -> Result<(), Incomplete> {
        match self {
            Content::Model(call) => call.read(item, place.time)?,
            Content::A2a(call) => call.read(item, place.time)?,
            Content::Mcp { request, reply, channel, .. } => match json::parse(item.data)? {
                message if message.get("method").is_none() && message["id"] == request["id"] => {
                    *reply = Some(message)
                }
                other => channel.read(other, place, output),
            },
            Content::Listening { host, channel } if item.name == b"endpoint" => {
                let url = String::from_utf8_lossy(item.data);
                *channel = url.split_once('?').map(|(_, query)| named_channel(host, query));
            }
            Content::Posted(channel) | Content::Listening { channel: Some(channel), .. } => {
                channel.read(json::parse(item.data)?, place, output);
            }
            Content::Plain | Content::Listening { .. } => {}
        }
        Ok(())
    }

    /// Why a successful response is not whole, given what its framing says.
    pub fn judge_end(
        &self,
        cut: Option<Incomplete>,
        head: &Head,
        body: &Body,
    ) -> Option<Incomplete> {
        match self {
            _ if self.has_ended() => None,
            Content::Model(call) if call.is_recognised() && body.is_stream() => {
                let stops_early = call.answer.finish_reason.is_none();
                cut.or(stops_early.then_some(Incomplete::CutShort))
                    .filter(|_| call.answer.error.is_none())
            }
            Content::A2a(call) if call.is_settled() => None,
            // An event stream that answers no call has no other way to end than to be closed.
            _ if !self.is_decoded() && head.media_type() == "text/event-stream" => {
                cut.filter(|reason| !reason.is_failure())
            }
            _ => cut,
        }
    }

    /// Adds what was decoded to the exchange's step. `None` if the exchange is no step of its own.
    pub fn write(
        self,
        mut finished: Finished,
        request: Option<&Head>,
        response: Option<&Head>,
        bodies: [Body; 2],
    ) -> Option<Finished> {
        let observed = &mut finished.observed;
        let succeeded = response.is_some_and(Head::may_be_success);
        match self {
            Content::Model(call) if call.is_recognised() => {
                if let Some(error) =
                    call.answer.error.as_ref().filter(|_| observed.step.error.is_none())
                {
                    observed.step.fail(error);
                }
                call.write(
                    observed,
                    response,
                    bodies[1].is_stream(),
                    succeeded && !bodies[1].damaged,
                );
            }
            Content::A2a(call) => call.write(observed),
            Content::Mcp { request: message, reply, channel, .. } => {
                let id = Some(&message["id"]).filter(|id| !id.is_null()).map(Value::to_string);
                mcp::write_request(observed, message, "http");
                let step = &mut observed.step;
                if let Some(mcp) = step.mcp.as_mut().filter(|mcp| mcp.protocol_version.is_none()) {
                    mcp.protocol_version =
                        request.and_then(|head| head.header(MCP_HEADERS[1])).map(str::to_owned);
                }
                if let Some(reply) = reply {
                    mcp::write_reply(observed, reply);
                } else if let Some(id) = id.filter(|_| succeeded && step.is_complete()) {
                    // The reply comes on another stream, which needs a session to be found by.
                    if request.and_then(session_of).is_some() {
                        let asker =
                            if step.side == Side::Client { Direction::Out } else { Direction::In };
                        step.outcome = Outcome::Unknown;
                        finished.awaits = Some(Address { session: channel.session, asker, id });
                    } else {
                        step.mark(Incomplete::CutShort);
                        step.fail(Incomplete::CutShort.explanation());
                    }
                }
            }
            Content::Posted(_) if succeeded => return None,
            Content::Posted(_) | Content::Listening { channel: Some(_), .. } => {}
            Content::Plain | Content::Model(_) | Content::Listening { .. } => {
                let [request, response] =
                    bodies.map(|body| String::from_utf8_lossy(&body.kept).into_owned());
                (observed.clues.request_text, observed.clues.response_text) = (request, response);
            }
        }
        Some(finished)
    }
}

/// The older transport has its session in the query of the endpoint that the server named.
fn session_of(request: &Head) -> Option<&str> {
    request.header(SESSION_HEADER).or(Some(request.query()).filter(|query| !query.is_empty()))
}

fn named_channel(host: &str, session: &str) -> mcp::Channel {
    mcp::Channel { session: Session::Named(digest_text(&[host, session])), transport: "http" }
}

/// With no session, messages belong together only within their own exchange.
fn channel(host: &str, session: Option<&str>, place: Place) -> mcp::Channel {
    named_channel(host, session.unwrap_or(&format!("{} {}", place.time.0, place.offset)))
}
