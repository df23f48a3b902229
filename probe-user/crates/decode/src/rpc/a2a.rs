//! The Agent2Agent protocol, versions 0.3 and 1.0. Each binding's messages are read as its JSON.

use pathprobe_model::{A2a, BootTime, Incomplete, Kind, Observed};
use serde_json::Value;

use super::a2a_proto;
use crate::{
    Limits,
    body::Item,
    json::{self, items, take, text},
};

const GRPC_SERVICE: &str = "/lf.a2a.v1.A2AService/";
const CARD: &str = "GetAgentCard";
/// Each method in 1.0, and in 0.3.
const METHODS: [(&str, &str); 11] = [
    ("SendMessage", "message/send"),
    ("SendStreamingMessage", "message/stream"),
    ("GetTask", "tasks/get"),
    ("ListTasks", ""),
    ("CancelTask", "tasks/cancel"),
    ("SubscribeToTask", "tasks/resubscribe"),
    ("CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
    ("GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    ("ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
    ("DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
    ("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
];
const FAILED: [&str; 2] = ["failed", "rejected"];
/// A stream ends when its task has one of the states above, or of these.
const SETTLED: [&str; 4] = ["completed", "canceled", "input_required", "auth_required"];
const MAX_ARTIFACTS: usize = 1024;

pub struct Call {
    a2a: A2a,
    /// Each artifact's id and its text so far.
    artifacts: Vec<(String, String)>,
    /// The agent's latest message, by itself or with a state.
    said: String,
    content_limit: usize,
    error: Option<String>,
    answered: Option<BootTime>,
    pub ended: bool,
}

impl Call {
    fn new(binding: &str, method: &str, limits: &Limits) -> Call {
        Call {
            a2a: A2a { binding: binding.to_owned(), method: method.to_owned(), ..A2a::default() },
            artifacts: Vec::new(),
            said: String::new(),
            content_limit: limits.content_bytes,
            error: None,
            answered: None,
            ended: false,
        }
    }

    /// A call over gRPC or HTTP+JSON, or for a card. `has_version` is whether the request names an
    /// A2A version: many other APIs have a `/tasks/ID`.
    pub fn at(path: &str, has_version: bool, limits: &Limits) -> Option<Call> {
        if let Some(method) = path.strip_prefix(GRPC_SERVICE) {
            return Some(Call::new("grpc", method, limits));
        }
        let task = path
            .rsplit_once("/tasks/")
            .map(|(_, task)| task)
            .filter(|task| has_version && !task.contains('/'));
        let (task, verb) = task.map_or((None, ""), |task| {
            task.split_once(':').map_or((Some(task), ""), |(id, verb)| (Some(id), verb))
        });
        let method = match (task, verb) {
            (Some(_), "cancel") => "CancelTask",
            (Some(_), "subscribe") => "SubscribeToTask",
            (Some(_), _) => "GetTask",
            _ if path.ends_with("/message:send") => "SendMessage",
            _ if path.ends_with("/message:stream") => "SendStreamingMessage",
            _ if path.ends_with("/.well-known/agent-card.json")
                || path.ends_with("/.well-known/agent.json") =>
            {
                CARD
            }
            _ => return None,
        };
        let mut call = Call::new("rest", method, limits);
        call.a2a.task_id = task.map(str::to_owned);
        Some(call)
    }

    /// A call over JSON-RPC. MCP has `tasks/get` too, and other services a `GetTask`, so the
    /// parameters must agree.
    pub fn of_message(message: &mut Value, has_version: bool, limits: &Limits) -> Option<Call> {
        let (name, params) =
            (message["method"].as_str().filter(|name| !name.is_empty())?, &message["params"]);
        let (method, _) = METHODS.iter().find(|(new, old)| name == *new || name == *old)?;
        let agrees = has_version
            || params["message"].get("parts").is_some()
            || (name.contains('/') && params.get("taskId").is_none());
        let mut call = agrees.then(|| Call::new("jsonrpc", method, limits))?;
        call.read_request(take(message, "params"));
        Some(call)
    }

    pub fn held(&self) -> usize {
        let texts = self
            .artifacts
            .iter()
            .map(|(_, text)| text)
            .chain([&self.said])
            .chain(&self.a2a.input_text);
        texts.map(String::len).sum()
    }

    pub fn read_grpc_request(&mut self, bytes: &[u8]) -> Result<(), Incomplete> {
        a2a_proto::request(&self.a2a.method, bytes).map(|request| self.read_request(request))
    }

    pub fn read_request(&mut self, mut request: Value) {
        keep(&mut self.a2a.task_id, &request["id"]);
        let mut message = take(&mut request, "message");
        keep(&mut self.a2a.message_id, &message["messageId"]);
        self.note_ids(&message);
        self.a2a.reference_task_ids =
            items(&message["referenceTaskIds"]).iter().map(|id| text(id).to_owned()).collect();
        self.a2a.input_text = message.is_object().then(|| parts(&mut message));
    }

    /// Adds a reply, or one event of a stream.
    pub fn read(&mut self, item: Item, time: BootTime) -> Result<(), Incomplete> {
        let mut reply = match self.a2a.binding.as_str() {
            "grpc" => a2a_proto::response(&self.a2a.method, item.data)?,
            _ => json::parse(item.data)?,
        };
        self.a2a.events += 1;
        self.answered = Some(time);
        if let Some(error) = reply.get("error").filter(|error| !error.is_null()) {
            let is_rpc = self.a2a.binding == "jsonrpc";
            self.error = Some(if is_rpc {
                super::describe_error(error)
            } else {
                json::describe_error(error)
            });
            self.ended = true;
            return Ok(());
        }
        let mut result = reply.get_mut("result").map(Value::take).unwrap_or(reply);
        if self.a2a.method.ends_with("AgentCard") {
            keep(&mut self.a2a.agent_name, &result["name"]);
            return Ok(());
        }
        // Version 1.0 wraps each kind of result in a member, where 0.3 has a `kind`.
        let wrapper = ["task", "message", "msg", "statusUpdate", "artifactUpdate"]
            .into_iter()
            .find(|key| result[key].is_object());
        self.read_result(wrapper.map(|key| take(&mut result, key)).unwrap_or(result));
        Ok(())
    }

    fn read_result(&mut self, mut result: Value) {
        self.note_ids(&result);
        if result.get("parts").or(result.get("content")).is_some() {
            self.ended = self.a2a.state.is_none();
            self.said = parts(&mut result);
        }
        if let Some(state) = result["status"]["state"].as_str() {
            keep(&mut self.a2a.task_id, &result["id"]);
            let state =
                state.trim_start_matches("TASK_STATE_").to_ascii_lowercase().replace('-', "_");
            let is_settled = FAILED.iter().chain(&SETTLED).any(|settled| *settled == state);
            // A stream on a task that waited for input may begin with the task as it was.
            self.ended = is_settled && result.get("id").is_none();
            self.a2a.state = Some(state);
            if let Some(message) =
                result.pointer_mut("/status/message").filter(|message| message.is_object())
            {
                self.said = parts(message);
            }
        }
        let appends = result["append"] == true;
        for mut artifact in ["artifacts", "artifact"]
            .into_iter()
            .flat_map(|key| json::into_items(take(&mut result, key)))
        {
            let (id, more) = (text(&artifact["artifactId"]).to_owned(), parts(&mut artifact));
            let is_full = self.held() > self.content_limit || self.artifacts.len() >= MAX_ARTIFACTS;
            match self.artifacts.iter_mut().find(|(known, _)| *known == id) {
                _ if is_full => self.a2a.content_truncated = true,
                Some((_, text)) if appends => *text += &more,
                Some((_, text)) => *text = more,
                None => self.artifacts.push((id, more)),
            }
        }
    }

    fn note_ids(&mut self, holder: &Value) {
        keep(&mut self.a2a.task_id, &holder["taskId"]);
        keep(&mut self.a2a.context_id, &holder["contextId"]);
    }

    /// Whether the task has reached a state in which a client may stop listening.
    pub fn is_settled(&self) -> bool {
        self.ended
            || self
                .a2a
                .state
                .as_deref()
                .is_some_and(|state| FAILED.contains(&state) || SETTLED.contains(&state))
    }

    /// Makes `observed` an A2A call.
    pub fn write(mut self, Observed { step, clues }: &mut Observed) {
        let failed = self
            .a2a
            .state
            .as_deref()
            .filter(|state| FAILED.contains(state) && self.a2a.method != "GetTask");
        if let Some(error) =
            self.error.or(failed.map(|state| format!("the task's state is {state}: {}", self.said)))
        {
            step.fail(error.trim_end_matches([':', ' ']));
        }
        let texts = self.artifacts.into_iter().map(|(_, text)| text).chain([self.said]);
        let texts: Vec<String> = texts.filter(|text| !text.is_empty()).collect();
        self.a2a.output_text = (!texts.is_empty()).then(|| texts.join("\n"));
        clues.request_text = self.a2a.input_text.clone().unwrap_or_default();
        clues.response_text = self.a2a.output_text.clone().unwrap_or_default();
        clues.answered = self.answered.unwrap_or(clues.answered);
        (step.kind, step.a2a) = (Kind::A2a, Some(self.a2a));
    }
}

fn keep(slot: &mut Option<String>, value: &Value) {
    crate::llm::keep_first(slot, text(value));
}

/// The text of a message or an artifact. HTTP+JSON called its parts `content` in 0.3.
fn parts(holder: &mut Value) -> String {
    let parts =
        ["parts", "content"].into_iter().flat_map(|key| json::into_items(take(holder, key)));
    parts.map(json::content_text).collect::<Vec<_>>().join("\n")
}
