//! A2A 1.0's protobuf messages, as far as a step needs them, turned into the JSON that its other
//! bindings would have sent.

use base64::{Engine, prelude::BASE64_STANDARD};
use pathprobe_model::Incomplete;
use prost::Message as _;
use prost_types::value::Kind;
use serde::{Serialize, Serializer};
use serde_json::Value;

const STATES: [&str; 9] = [
    "unspecified",
    "submitted",
    "working",
    "completed",
    "failed",
    "canceled",
    "input_required",
    "rejected",
    "auth_required",
];

#[derive(prost::Message, Serialize)]
struct SendRequest {
    #[prost(message, optional, tag = "2")]
    message: Option<Message>,
}

#[derive(prost::Message, Serialize)]
struct TaskRequest {
    #[prost(string, tag = "2")]
    id: String,
}

/// `StreamResponse`, of which `SendMessageResponse` is the first half.
#[derive(prost::Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    #[prost(message, optional, tag = "1")]
    task: Option<Task>,
    #[prost(message, optional, tag = "2")]
    message: Option<Message>,
    #[prost(message, optional, tag = "3")]
    status_update: Option<StatusUpdate>,
    #[prost(message, optional, tag = "4")]
    artifact_update: Option<ArtifactUpdate>,
}

#[derive(prost::Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    #[prost(string, tag = "1")]
    message_id: String,
    #[prost(string, tag = "2")]
    context_id: String,
    #[prost(string, tag = "3")]
    task_id: String,
    #[prost(message, repeated, tag = "5")]
    parts: Vec<Part>,
    #[prost(string, repeated, tag = "8")]
    reference_task_ids: Vec<String>,
}

#[derive(prost::Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bytes = "vec", optional, tag = "2")]
    #[serde(serialize_with = "as_base64")]
    raw: Option<Vec<u8>>,
    #[prost(string, optional, tag = "3")]
    url: Option<String>,
    #[prost(message, optional, tag = "4")]
    #[serde(serialize_with = "as_json")]
    data: Option<prost_types::Value>,
    #[prost(string, optional, tag = "7")]
    media_type: Option<String>,
}

#[derive(prost::Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    context_id: String,
    #[prost(message, optional, tag = "3")]
    status: Option<Status>,
    #[prost(message, repeated, tag = "4")]
    artifacts: Vec<Artifact>,
}

#[derive(prost::Message, Serialize)]
struct Status {
    #[prost(uint32, tag = "1")]
    #[serde(serialize_with = "as_state")]
    state: u32,
    #[prost(message, optional, tag = "2")]
    message: Option<Message>,
}

#[derive(prost::Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Artifact {
    #[prost(string, tag = "1")]
    artifact_id: String,
    #[prost(message, repeated, tag = "4")]
    parts: Vec<Part>,
}

#[derive(prost::Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusUpdate {
    #[prost(string, tag = "1")]
    task_id: String,
    #[prost(string, tag = "2")]
    context_id: String,
    #[prost(message, optional, tag = "3")]
    status: Option<Status>,
}

#[derive(prost::Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactUpdate {
    #[prost(string, tag = "1")]
    task_id: String,
    #[prost(string, tag = "2")]
    context_id: String,
    #[prost(message, optional, tag = "3")]
    artifact: Option<Artifact>,
    #[prost(bool, tag = "4")]
    append: bool,
}

/// Null for a method whose request says nothing that a step keeps.
pub fn request(method: &str, bytes: &[u8]) -> Result<Value, Incomplete> {
    match method {
        "SendMessage" | "SendStreamingMessage" => to_json(SendRequest::decode(bytes)),
        "GetTask" | "CancelTask" | "SubscribeToTask" => to_json(TaskRequest::decode(bytes)),
        _ => Ok(Value::Null),
    }
}

pub fn response(method: &str, bytes: &[u8]) -> Result<Value, Incomplete> {
    match method {
        "SendMessage" | "SendStreamingMessage" | "SubscribeToTask" => {
            to_json(Response::decode(bytes))
        }
        "GetTask" | "CancelTask" => to_json(Task::decode(bytes)),
        _ => Ok(Value::Null),
    }
}

fn to_json(decoded: Result<impl Serialize, prost::DecodeError>) -> Result<Value, Incomplete> {
    decoded.ok().and_then(|message| serde_json::to_value(message).ok()).ok_or(Incomplete::Malformed)
}

fn as_base64<S: Serializer>(bytes: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
    bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)).serialize(to)
}

fn as_state<S: Serializer>(state: &u32, to: S) -> Result<S::Ok, S::Error> {
    STATES.get(*state as usize).serialize(to)
}

fn as_json<S: Serializer>(data: &Option<prost_types::Value>, to: S) -> Result<S::Ok, S::Error> {
    fn convert(value: &prost_types::Value) -> Value {
        match &value.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::NumberValue(number)) => (*number).into(),
            Some(Kind::StringValue(text)) => text.as_str().into(),
            Some(Kind::BoolValue(truth)) => (*truth).into(),
            Some(Kind::ListValue(list)) => list.values.iter().map(convert).collect(),
            Some(Kind::StructValue(object)) => object
                .fields
                .iter()
                .map(|(name, member)| (name.as_str(), convert(member)))
                .collect(),
        }
    }
    data.as_ref().map(convert).serialize(to)
}
