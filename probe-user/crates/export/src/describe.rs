//! A step of any kind, in words.

use pathprobe_model::{Command, Message, Operation, Step, Tcp, ToolCall, Traffic};

use crate::words::{known, time};

/// What it called or ran.
pub fn call(step: &Step) -> String {
    let words =
        |parts: &[Option<&str>]| parts.iter().flatten().copied().collect::<Vec<_>>().join(" ");
    match step {
        Step { llm: Some(llm), .. } => {
            let tools: Vec<&str> = llm.tool_calls.iter().map(|call| call.name.as_str()).collect();
            let tools = (!tools.is_empty()).then(|| format!("→ {}", tools.join(", ")));
            let embeds = (llm.operation == Operation::Embeddings).then_some("embed");
            words(&[embeds, llm.model.as_deref().or(Some(&llm.provider)), tools.as_deref()])
        }
        Step { mcp: Some(mcp), .. } => {
            words(&[Some("mcp"), mcp.method.as_deref().or(Some("reply")), mcp.name.as_deref()])
        }
        Step { a2a: Some(a2a), .. } => words(&[
            Some("a2a"),
            Some(&a2a.method),
            a2a.agent_name.as_deref().or(a2a.state.as_deref()),
        ]),
        Step { exec: Some(exec), .. } => format!("$ {}", command_line(exec)),
        Step { grpc: Some(grpc), .. } => {
            format!("grpc {}/{}", known(grpc.service.as_ref()), known(grpc.method.as_ref()))
        }
        Step { http: Some(http), .. } if http.method.is_some() => {
            let verb =
                if step.websocket.is_some() { Some("websocket") } else { http.method.as_deref() };
            words(&[verb, http.path.as_deref().or(http.host.as_deref())])
        }
        Step { http: None, tcp: Some(tcp), .. } => {
            format!("{} {}", if tcp.traffic == Traffic::Tls { "tls" } else { "tcp" }, peer(tcp))
        }
        _ => "a response".to_owned(),
    }
}

pub fn input(step: &Step) -> Vec<Message> {
    let one = |role, text: Option<String>| {
        text.map(|text| Message::new(role, text)).into_iter().collect()
    };
    match step {
        Step { llm: Some(llm), .. } => llm.input.clone().unwrap_or_default(),
        Step { mcp: Some(mcp), .. } => {
            one("arguments", (!mcp.arguments.is_null()).then(|| mcp.arguments.to_string()))
        }
        Step { a2a: Some(a2a), .. } => one("user", a2a.input_text.clone()),
        Step { exec: Some(exec), .. } => one("command", Some(command_line(exec))),
        _ => Vec::new(),
    }
}

pub fn answer(step: &Step) -> Option<Message> {
    match step {
        Step { llm: Some(llm), .. } => llm.output(),
        Step { mcp: Some(mcp), .. } => Some(Message::new("result", mcp.result_text.as_deref()?)),
        Step { a2a: Some(a2a), .. } => Some(Message::new("agent", a2a.output_text.as_deref()?)),
        _ => None,
    }
}

pub fn invocation(call: &ToolCall) -> String {
    format!("{}({})", call.name, call.arguments)
}

/// Where it went, who took it, and where its time went, a line for each.
pub fn facts(step: &Step) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(http) = &step.http {
        let [method, host, path, version] =
            [&http.method, &http.host, &http.path, &http.version].map(|part| known(part.as_ref()));
        let scheme = if http.tls { "https" } else { "http" };
        let status = Some(format!("HTTP/{version} {}", known(http.status)));
        lines.push(list(
            format!("{method} {scheme}://{host}{path}"),
            [("", status), ("through ", http.proxy.map(|proxy| proxy.to_string()))],
        ));
    }
    if let Some(mcp) = &step.mcp {
        lines.push(list(
            format!("MCP over {}", mcp.transport),
            [("server ", mcp.server.clone()), ("version ", mcp.protocol_version.clone())],
        ));
    }
    if let Some(a2a) = step.a2a.clone() {
        lines.push(list(
            format!("A2A over {}", a2a.binding),
            [("task ", a2a.task_id), ("context ", a2a.context_id), ("", a2a.state)],
        ));
    }
    if let Some(exec) = &step.exec {
        let [code, signal] =
            [exec.exit_code, exec.signal].map(|number| number.map(|number| number.to_string()));
        lines.push(list(
            format!("ran {} as pid {}", exec.exe, exec.pid),
            [("exit status ", code), ("signal ", signal)],
        ));
    }
    if let Some(process) = step.process.clone() {
        let origin = process.origin;
        let places =
            [("unit ", origin.unit), ("container ", origin.container_id), ("pod ", origin.pod_uid)];
        lines.push(list(format!("pid {}, {}", process.pid, process.exe), places));
    }
    if let Some(tcp) = &step.tcp {
        let [sent, received] = [tcp.bytes_sent, tcp.bytes_received]
            .map(|count| count.map(|count| format!("{count} bytes")));
        let more =
            [("server name ", tcp.server_name.clone()), ("sent ", sent), ("received ", received)];
        lines.push(list(
            format!("{} ↔ {}, jitter {}", tcp.local, tcp.remote, time(tcp.jitter_ms)),
            more,
        ));
    }
    lines.push(format!("waits: {}", waits(step.wait_ms.parts())));
    lines.extend(step.stalls.iter().map(|stall| {
        format!(
            "stall at +{}, {}: {}",
            time(stall.offset_ms),
            time(stall.duration_ms),
            stall.evidence
        )
    }));
    lines.extend(step.keys.iter().map(|(name, value)| format!("key {name}={value}")));
    lines
}

/// The parts that took any time.
pub fn waits(parts: impl IntoIterator<Item = (&'static str, f64)>) -> String {
    let parts = parts.into_iter().filter(|(_, ms)| *ms > 0.0);
    parts.map(|(name, ms)| format!("{name} {}", time(ms))).collect::<Vec<_>>().join(", ")
}

/// `start`, then each labelled value that is known.
fn list<const N: usize>(start: String, more: [(&str, Option<String>); N]) -> String {
    more.into_iter()
        .filter_map(|(label, value)| Some(format!(", {label}{}", value?)))
        .fold(start, |line, next| line + &next)
}

fn command_line(exec: &Command) -> String {
    let quoted = |word: &String| {
        let is_plain = !word.is_empty()
            && !word.contains(|c: char| c.is_whitespace() || "'\"$;|&".contains(c));
        if is_plain { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    let line =
        exec.arguments.as_ref().map(|words| words.iter().map(quoted).collect::<Vec<_>>().join(" "));
    line.unwrap_or(exec.exe.clone()) + if exec.arguments_truncated { " …" } else { "" }
}

fn peer(tcp: &Tcp) -> String {
    let named = tcp.server_name.as_ref().map(|name| format!("{name}:{}", tcp.remote.port()));
    tcp.tunnel_to.clone().or(named).unwrap_or(tcp.remote.to_string())
}
