//! The Model Context Protocol: what its requests ask, and what its replies say.

use pathprobe_model::{
    BootTime, Clues, Direction, Incomplete, Kind, Mcp, Observed, Outcome, Side, Span, Step,
};
use serde_json::Value;

use super::{Address, Reply, Session};
use crate::{
    conversation::{Finished, Output, Place},
    json::{self, take, take_string, text},
    waits::Moments,
};

const FAMILIES: [&str; 11] = [
    "tools/",
    "resources/",
    "prompts/",
    "notifications/",
    "sampling/",
    "elicitation/",
    "roots/",
    "completion/",
    "logging/",
    "subscriptions/",
    "server/discover",
];
const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const META_SERVER: &str = "io.modelcontextprotocol/serverInfo";

/// Whether a request or notification is surely MCP's. Language servers have `initialize` too, and
/// A2A has `tasks/get`.
pub fn is_request(message: &Value) -> bool {
    let (method, params) = (text(&message["method"]), &message["params"]);
    FAMILIES.iter().any(|family| method.starts_with(family))
        || (method == "initialize" && params["protocolVersion"].is_string())
        || (method.starts_with("tasks/") && params.get("taskId").is_some())
        || params["_meta"].get(META_VERSION).is_some()
}

/// Makes `observed` the call that `message` begins.
pub fn write_request(observed: &mut Observed, mut message: Value, transport: &str) {
    observed.clues.outline = json::outline(&message);
    let mut params = take(&mut message, "params");
    let method = take_string(&mut message, "method");
    let version = take_string(&mut take(&mut params, "_meta"), META_VERSION);
    let name = take_string(&mut params, "name").or_else(|| take_string(&mut params, "uri"));
    let arguments = match method.as_deref() {
        Some("tools/call" | "prompts/get") => {
            params.get_mut("arguments").map_or(json::arguments(""), Value::take)
        }
        // Its messages may hold media.
        Some("sampling/createMessage") => {
            let turns = json::into_items(take(&mut params, "messages")).into_iter();
            turns.map(|mut turn| json::content_text(take(&mut turn, "content"))).collect()
        }
        Some("elicitation/create") => take(&mut params, "message"),
        _ => Value::Null,
    };
    observed.clues.request_text =
        if arguments.is_null() { String::new() } else { arguments.to_string() };
    observed.clues.response_text.clear();
    observed.step.kind = Kind::Mcp;
    observed.step.mcp = Some(Mcp {
        transport: transport.to_owned(),
        method,
        id: take(&mut message, "id"),
        name,
        protocol_version: version,
        arguments,
        ..Mcp::default()
    });
}

/// Adds a reply to the call that it answers.
pub fn write_reply(Observed { step, clues }: &mut Observed, mut reply: Value) {
    let Some(mcp) = &mut step.mcp else { return };
    if let Some(error) = reply.get("error").filter(|error| !error.is_null()) {
        return step.fail(super::describe_error(error));
    }
    let mut result = take(&mut reply, "result");
    let server = [&result["serverInfo"], &result["_meta"][META_SERVER]]
        .into_iter()
        .find_map(|info| info["name"].as_str());
    mcp.server = server.map(str::to_owned);
    mcp.protocol_version =
        take_string(&mut result, "protocolVersion").or(mcp.protocol_version.take());
    mcp.is_error = result["isError"] == true;
    let said = said(&mut result);
    // A list, or a server's description of itself, is the same for every sequence.
    clues.response_text = said.clone().unwrap_or_default();
    mcp.result_text = said.or_else(|| listed(&result));
    step.outcome = Outcome::Ok;
    if mcp.is_error {
        let summary = clues.response_text.lines().next().unwrap_or_default();
        step.fail(format!("the tool failed: {summary}"));
    }
}

/// The content of a tool's result, a resource, a prompt or a sampled message.
fn said(result: &mut Value) -> Option<String> {
    let key =
        ["content", "contents", "messages"].into_iter().find(|key| result.get(key).is_some())?;
    let part = |mut part: Value| match part.get_mut("content").map(Value::take).unwrap_or(part) {
        // What the user filled in, for an elicitation.
        form @ Value::Object(_) if key == "content" && form.get("type").is_none() => {
            form.to_string()
        }
        other => json::content_text(other),
    };
    let parts: Vec<String> = json::into_items(take(result, key)).into_iter().map(part).collect();
    let structured = result.get("structuredContent").filter(|_| parts.is_empty());
    Some(structured.map_or_else(|| parts.join("\n"), Value::to_string))
}

/// The names in a list of tools, prompts or resources.
fn listed(result: &Value) -> Option<String> {
    let list = ["tools", "prompts", "resources", "resourceTemplates"]
        .iter()
        .find_map(|key| result[key].as_array())?;
    Some(list.iter().map(|entry| text(&entry["name"])).collect::<Vec<_>>().join(", "))
}

/// Where messages travel that are not an HTTP request and its own response.
#[derive(Clone, Copy)]
pub struct Channel {
    pub session: Session,
    pub transport: &'static str,
}

impl Channel {
    /// Takes a request, a notification or a reply, or a batch of them. `place` is its own.
    pub fn read(&self, messages: Value, place: Place, output: &mut Output) {
        let messages = json::into_items(messages).into_iter().filter(super::is_message);
        for (index, message) in (0..).zip(messages) {
            self.read_one(
                message,
                Place { offset: crate::digest(&[place.offset, index]), ..place },
                None,
                output,
            );
        }
    }

    /// Takes what the start of a message that cannot be read says of it.
    pub fn read_spoiled(
        &self,
        start: &[u8],
        reason: Incomplete,
        place: Place,
        output: &mut Output,
    ) {
        let start = &start[..start.len().min(256)];
        let member = |name: &str| {
            let at =
                memchr::memmem::find(start, format!("\"{name}\":").as_bytes())? + name.len() + 3;
            serde_json::Deserializer::from_slice(&start[at..]).into_iter::<Value>().next()?.ok()
        };
        let id = member("id").unwrap_or_default();
        let message = member("method").map_or_else(
            || serde_json::json!({"id": id}),
            |method| serde_json::json!({"id": id, "method": method}),
        );
        self.read_one(message, place, Some(reason), output);
    }

    fn read_one(
        &self,
        message: Value,
        place: Place,
        spoiled: Option<Incomplete>,
        output: &mut Output,
    ) {
        let address =
            |asker, id: &Value| Address { session: self.session, asker, id: id.to_string() };
        let reply = |address, message, cut| Reply {
            address,
            message,
            cut,
            place,
            transport: self.transport,
        };
        match (message["method"].as_str(), &message["id"]) {
            (None, id) => output.replies.push(reply(
                address(place.direction.opposite(), id),
                message,
                spoiled,
            )),
            (Some("notifications/cancelled"), _) => {
                let address = address(place.direction, &message["params"]["requestId"]);
                output.replies.push(reply(address, Value::Null, Some(Incomplete::Cancelled)));
            }
            // Progress and log lines are part of no call.
            (Some(_), Value::Null) if spoiled.is_none() => {}
            (Some(_), id) => {
                let (awaits, is_doubtful) =
                    ((!id.is_null()).then(|| address(place.direction, id)), !is_request(&message));
                let mut observed = instant(place.direction, place.time);
                spoiled.into_iter().for_each(|reason| observed.step.mark(reason));
                write_request(&mut observed, message, self.transport);
                let moments =
                    Moments { requested: place.time, request_ended: None, response_began: None };
                output.finished.push(Finished {
                    awaits,
                    is_doubtful,
                    ..Finished::new(observed, place, moments)
                });
            }
        }
    }
}

/// A step that has no duration yet, for a request that travels in the direction `asker`.
pub fn instant(asker: Direction, time: BootTime) -> Observed {
    let side = if asker == Direction::Out { Side::Client } else { Side::Server };
    Observed {
        step: Step { side, span: Span { start: time, end: time }, ..Step::default() },
        clues: Clues { requested: time, answered: time, ..Clues::default() },
    }
}
