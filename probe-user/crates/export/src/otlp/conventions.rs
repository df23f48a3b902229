//! Every span name and attribute. They follow OpenTelemetry's semantic conventions 1.41.0, and the
//! GenAI and MCP conventions of that version. Those of our own start with `pathprobe.`.

use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, ArrayValue, KeyValue, any_value::Value},
    trace::v1::{
        Span, Status,
        span::{Event, SpanKind},
        status::StatusCode,
    },
};
use pathprobe_model::{
    A2a, Evidence, Finding, Id, Llm, Mcp, Message, Operation, Outcome, Side, Step, Tcp,
    discreet_name,
};
use serde_json::json;

use super::Options;

/// Of each text that is sent as content, and of a request's messages, the first and the latest.
const MAX_TEXT: usize = 16 << 10;
const MAX_MESSAGES: usize = 48;

/// What is not known is left out.
#[derive(Default)]
struct Attributes(Vec<KeyValue>);

impl Attributes {
    fn put(&mut self, key: &str, value: Option<Value>) -> &mut Attributes {
        let value = value.map(|value| AnyValue { value: Some(value) });
        self.0.extend(value.map(|it| KeyValue {
            key: key.to_owned(),
            value: Some(it),
            ..Default::default()
        }));
        self
    }

    fn text<'a>(&mut self, key: &str, text: impl Into<Option<&'a str>>) -> &mut Attributes {
        self.put(key, text.into().map(|text| Value::StringValue(text.to_owned())))
    }

    fn int(&mut self, key: &str, number: Option<impl TryInto<i64>>) -> &mut Attributes {
        self.put(key, number.and_then(|number| number.try_into().ok()).map(Value::IntValue))
    }

    fn real(&mut self, key: &str, number: impl Into<Option<f64>>) -> &mut Attributes {
        self.put(key, number.into().map(Value::DoubleValue))
    }

    fn flag(&mut self, key: &str, is_set: bool) -> &mut Attributes {
        self.put(key, Some(Value::BoolValue(is_set)))
    }

    fn list<'a>(
        &mut self,
        key: &str,
        texts: impl IntoIterator<Item = &'a String>,
    ) -> &mut Attributes {
        let value = |text: &String| AnyValue { value: Some(Value::StringValue(text.clone())) };
        let values: Vec<AnyValue> = texts.into_iter().map(value).collect();
        self.put(key, (!values.is_empty()).then_some(Value::ArrayValue(ArrayValue { values })))
    }

    fn take(&mut self) -> Vec<KeyValue> {
        std::mem::take(&mut self.0)
    }
}

pub fn resource(host: &str, step: &Step, options: &Options) -> Vec<KeyValue> {
    let (mut all, process) = (Attributes::default(), step.process.as_ref());
    all.text("service.name", process.map_or("unknown_service", |it| &it.service))
        .text("host.name", host);
    if let Some(process) = process {
        all.int("process.pid", Some(process.pid))
            .text("process.executable.path", &*process.exe)
            .text("container.id", process.origin.container_id.as_deref())
            .text("k8s.pod.uid", process.origin.pod_uid.as_deref())
            .text("pathprobe.unit", process.origin.unit.as_deref());
    }
    for (key, value) in &options.resource {
        all.0.retain(|known| known.key != *key);
        all.text(key, &**value);
    }
    all.0
}

pub fn pathway(id: Id) -> Vec<KeyValue> {
    Attributes::default().text("pathprobe.pathway.id", &*id.to_string()).take()
}

pub fn place(id: Id, is_critical: bool) -> Vec<KeyValue> {
    Attributes(pathway(id)).flag("pathprobe.critical_path", is_critical).take()
}

pub fn checkpoint(mark: Option<&str>) -> Vec<KeyValue> {
    Attributes::default().text("pathprobe.checkpoint", mark).take()
}

pub fn link(evidence: Evidence) -> Vec<KeyValue> {
    Attributes::default().text("pathprobe.evidence", evidence.name()).take()
}

/// A summary may quote a server's error message, and so the request.
pub fn event(finding: &Finding, time_unix_nano: u64, options: &Options) -> Event {
    let summary = if options.content { &finding.summary } else { finding.kind.in_words() };
    let attributes = Attributes::default()
        .text("pathprobe.finding.kind", finding.kind.name())
        .int("pathprobe.finding.layer", Some(finding.kind.layer()))
        .text("pathprobe.finding.summary", summary)
        .take();
    Event { time_unix_nano, name: "pathprobe.finding".to_owned(), attributes, ..Event::default() }
}

pub fn failure(message: &str) -> Status {
    Status { message: message.to_owned(), code: StatusCode::Error.into() }
}

/// A span around the steps of one agent, or of several, that began with `first`.
pub fn group(first: &Step, is_agent: bool, is_workflow: bool, options: &Options) -> Span {
    let (agent, mut all) = (agent(first, options), Attributes::default());
    let (operation, key) = match is_workflow {
        true => ("invoke_workflow", "gen_ai.workflow.name"),
        false => ("invoke_agent", "gen_ai.agent.name"),
    };
    if is_agent {
        all.text("gen_ai.operation.name", operation).text(key, &*agent);
    }
    let name = format!("{} {agent}", if is_agent { operation } else { "pathway" });
    Span { name, kind: SpanKind::Internal.into(), attributes: all.0, ..Span::default() }
}

pub fn step(step: &Step, options: &Options) -> Span {
    let (mut all, agent) = (Attributes::default(), agent(step, options));
    let name = match step {
        Step { llm: Some(llm), .. } => {
            model_call(llm, options, all.text("gen_ai.agent.name", &*agent))
        }
        Step { mcp: Some(mcp), .. } => mcp_call(mcp, options, &mut all),
        Step { a2a: Some(a2a), .. } => a2a_call(a2a, options, &mut all),
        Step { exec: Some(exec), .. } => {
            let program = exec.exe.rsplit('/').next().unwrap_or_default();
            all.text("gen_ai.operation.name", "execute_tool")
                .text("gen_ai.tool.name", program)
                .int("process.exit.code", exec.exit_code)
                .list(
                    "process.command_args",
                    exec.arguments.iter().flatten().filter(|_| options.content),
                );
            format!("execute_tool {program}")
        }
        Step { grpc: Some(grpc), .. } => {
            let method = [&grpc.service, &grpc.method]
                .map(|part| part.as_deref().unwrap_or_default())
                .join("/");
            all.text("rpc.system.name", "grpc").text("rpc.method", &*method);
            method
        }
        Step { http: Some(http), .. } => http.method.as_deref().unwrap_or("HTTP").to_owned(),
        _ => "tcp".to_owned(),
    };
    all.text("pathprobe.kind", step.kind.name())
        .text("pathprobe.agent", &*agent)
        .flag("pathprobe.complete", step.is_complete());
    for (cause, milliseconds) in step.wait_ms.parts() {
        all.real(&format!("pathprobe.wait.{cause}_ms"), milliseconds);
    }
    step.keys
        .iter()
        .for_each(|(name, value)| _ = all.text(&format!("pathprobe.key.{name}"), &**value));
    transport(step, &mut all);

    let status = (step.outcome == Outcome::Error).then(|| {
        let code = step.status().filter(|&status| status >= 400).map(|status| status.to_string());
        let is_tool = step.mcp.as_ref().is_some_and(|mcp| mcp.is_error);
        all.text(
            "error.type",
            code.as_deref().unwrap_or(if is_tool { "tool_error" } else { "_OTHER" }),
        );
        failure(step.error.as_deref().filter(|_| options.content).unwrap_or_default())
    });
    let kind = match step.side {
        _ if step.exec.is_some() => SpanKind::Internal,
        Side::Client => SpanKind::Client,
        Side::Server => SpanKind::Server,
    };
    Span { name, kind: kind.into(), attributes: all.0, status, ..Span::default() }
}

fn agent(step: &Step, options: &Options) -> String {
    if options.content { step.agent.clone() } else { discreet_name(&step.agent) }
}

fn named(operation: &str, target: Option<&str>) -> String {
    target.map_or_else(|| operation.to_owned(), |target| format!("{operation} {target}"))
}

fn model_call(llm: &Llm, options: &Options, all: &mut Attributes) -> String {
    let provider = match llm.provider.as_str() {
        "gemini" => "gcp.gen_ai",
        "bedrock" => "aws.bedrock",
        other => other,
    };
    let operation = match llm.operation {
        Operation::Chat if llm.provider == "gemini" => "generate_content",
        Operation::Chat => "chat",
        Operation::Completion => "text_completion",
        Operation::Embeddings => "embeddings",
    };
    let setting = |name: &str| llm.settings.get(name).and_then(serde_json::Value::as_f64);
    let most = setting("max_completion_tokens").or(setting("max_tokens"));
    let gaps = llm.token_gap_ms;
    all.text("gen_ai.operation.name", operation)
        .text("gen_ai.provider.name", provider)
        .text("gen_ai.request.model", llm.requested_model.as_deref())
        .flag("gen_ai.request.stream", llm.streamed)
        .real("gen_ai.request.temperature", setting("temperature"))
        .real("gen_ai.request.top_p", setting("top_p"))
        .int("gen_ai.request.max_tokens", most.map(|tokens| tokens as i64))
        .text("gen_ai.response.id", llm.response_id.as_deref())
        .text("gen_ai.response.model", llm.model.as_deref())
        .list("gen_ai.response.finish_reasons", &llm.finish_reason)
        .int("gen_ai.usage.input_tokens", llm.input_tokens)
        .int("gen_ai.usage.cache_read.input_tokens", llm.cached_input_tokens)
        .int("gen_ai.usage.output_tokens", llm.output_tokens)
        .real("pathprobe.ttft_ms", llm.ttft_ms)
        .real("pathprobe.token_gap.p50_ms", gaps.map(|it| it.p50))
        .real("pathprobe.token_gap.max_ms", gaps.map(|it| it.max));
    if options.content {
        let input = llm.input.as_deref().map(trim_input);
        let input =
            input.map(|input| json!(input.iter().map(message).collect::<Vec<_>>()).to_string());
        let output = llm.output().map(|output| {
            let mut output = message(&output);
            output["finish_reason"] = llm.finish_reason.as_deref().unwrap_or_default().into();
            json!([output]).to_string()
        });
        all.text("gen_ai.input.messages", input.as_deref())
            .text("gen_ai.output.messages", output.as_deref());
    }
    named(operation, llm.requested_model.as_deref().or(llm.model.as_deref()))
}

/// What is sent of a request's messages.
pub fn trim_input(input: &[Message]) -> Vec<Message> {
    let latest = input.len().saturating_sub(MAX_MESSAGES - 1).max(1);
    let trim =
        |whole: &Message| Message { content: cut(&whole.content).to_owned(), ..whole.clone() };
    input.iter().take(1).chain(input.iter().skip(latest)).map(trim).collect()
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

fn message(message: &Message) -> serde_json::Value {
    let text = (!message.content.is_empty()).then(|| match message.role.as_str() {
        "tool" => json!({"type": "tool_call_response", "id": message.tool_call_id, "response": cut(&message.content)}),
        _ => json!({"type": "text", "content": cut(&message.content)}),
    });
    let calls = message.tool_calls.iter().map(|call| {
        let text = call.arguments.to_string();
        let arguments =
            if text.len() > MAX_TEXT { cut(&text).into() } else { call.arguments.clone() };
        json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments})
    });
    json!({"role": message.role, "parts": text.into_iter().chain(calls).collect::<Vec<_>>()})
}

fn mcp_call(mcp: &Mcp, options: &Options, all: &mut Attributes) -> String {
    let (method, name) = (mcp.method.as_deref(), mcp.name.as_deref());
    let id = mcp.id.as_str().map(str::to_owned).or(mcp.id.as_number().map(ToString::to_string));
    all.text("mcp.method.name", method)
        .text("mcp.protocol.version", mcp.protocol_version.as_deref())
        .text("jsonrpc.request.id", id.as_deref());
    let target = match method {
        Some("tools/call") => {
            all.text("gen_ai.operation.name", "execute_tool").text("gen_ai.tool.name", name);
            if options.content {
                let arguments = (!mcp.arguments.is_null()).then(|| mcp.arguments.to_string());
                all.text("gen_ai.tool.call.arguments", arguments.as_deref().map(cut))
                    .text("gen_ai.tool.call.result", mcp.result_text.as_deref().map(cut));
            }
            name
        }
        Some("prompts/get") => name.inspect(|&name| _ = all.text("gen_ai.prompt.name", name)),
        _ => {
            all.text("mcp.resource.uri", name);
            None
        }
    };
    named(method.unwrap_or("mcp"), target)
}

fn a2a_call(a2a: &A2a, options: &Options, all: &mut Attributes) -> String {
    all.text("pathprobe.a2a.method", &*a2a.method)
        .text("pathprobe.a2a.task_id", a2a.task_id.as_deref())
        .text("pathprobe.a2a.state", a2a.state.as_deref());
    if !a2a.method.starts_with("Send") {
        return a2a.method.clone();
    }
    all.text("gen_ai.operation.name", "invoke_agent")
        .text("gen_ai.agent.name", a2a.agent_name.as_deref())
        .text("gen_ai.conversation.id", a2a.context_id.as_deref());
    for (key, role, text) in [
        ("gen_ai.input.messages", "user", &a2a.input_text),
        ("gen_ai.output.messages", "assistant", &a2a.output_text),
    ] {
        let text = text.as_deref().filter(|_| options.content);
        all.text(
            key,
            text.map(|text| json!([message(&Message::new(role, text))]).to_string()).as_deref(),
        );
    }
    named("invoke_agent", a2a.agent_name.as_deref())
}

fn transport(step: &Step, all: &mut Attributes) {
    let host = step.http.as_ref().and_then(|http| http.host.as_deref());
    if let Some(http) = &step.http {
        all.text("http.request.method", http.method.as_deref())
            .int("http.response.status_code", http.status)
            .text("url.scheme", if http.tls { "https" } else { "http" })
            .text("url.path", http.path.as_deref())
            .text("network.protocol.version", http.version.as_deref());
    }
    let with_port = host.and_then(|host| host.rsplit_once(':'));
    let with_port = with_port.and_then(|(name, port)| Some((name, port.parse::<u16>().ok()?)));
    let name = with_port.map(|(name, _)| name).or(host).map(|name| name.trim_matches(['[', ']']));
    all.text(
        "server.address",
        name.or(step.tcp.as_ref().and_then(|tcp| tcp.server_name.as_deref())),
    )
    .int("server.port", with_port.map(|(_, port)| port));
    let Some(Tcp { remote, rtt_ms, jitter_ms, retransmits, inbound_gaps, .. }) = &step.tcp else {
        return;
    };
    all.text("network.peer.address", &*remote.ip().to_string())
        .int("network.peer.port", Some(remote.port()))
        .real("pathprobe.tcp.rtt_ms", *rtt_ms)
        .real("pathprobe.tcp.jitter_ms", *jitter_ms)
        .int("pathprobe.tcp.retransmits", *retransmits)
        .int("pathprobe.tcp.inbound_gaps", *inbound_gaps);
}
