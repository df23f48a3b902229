//! The real probes on a real kernel: do something, then expect it in the recording. These need
//! root, so `cargo test` passes over them and `cargo xtask test` runs them, here and in guests.

mod command;
mod containers;
mod exec;
mod go;
mod kernels;
mod loss;
mod on_the_host;
mod pathways;
mod pipes;
mod runtimes;
mod safety;
mod scopes;
mod sdks;
mod secrets;
mod service;
mod sockets;
mod tc;
mod tcp;
mod whole_machine;

use pathprobe_testbed::Recording;
use serde_json::Value;

/// Checks that the calls which the workload reported are the model calls recorded on its side:
/// each once, whole, with the same text, and on the socket that the server saw.
#[track_caller]
fn check_calls(recording: &Recording, count: usize) -> Vec<(Value, &Value)> {
    let reports = recording.reports("id");
    let steps = model_calls(recording, "client");
    let failed: Vec<_> = steps.iter().filter(|step| step["outcome"] != "ok").collect();
    let log = &recording.output.stderr;
    assert_eq!((reports.len(), steps.len()), (count, count), "{log}{}", serde_json::json!(failed));
    assert_eq!(recording.status["lost_events"], 0);
    let pair = |report: Value| {
        let step = whole_call(&steps, &report);
        assert_eq!(ports(step), ports_in_id(step), "{}", report["id"]);
        (report, step)
    };
    reports.into_iter().map(pair).collect()
}

/// The one step for a reported call, which must be whole and have its text.
#[track_caller]
fn whole_call<'a>(steps: &[&'a Value], report: &Value) -> &'a Value {
    let found: Vec<&Value> =
        steps.iter().copied().filter(|step| step["llm"]["response_id"] == report["id"]).collect();
    assert_eq!(found.len(), 1, "steps for {}", report["id"]);
    assert_eq!(found[0]["llm"]["output_text"], report["text"]);
    assert_eq!(found[0]["incomplete_reasons"], serde_json::json!([]));
    assert_eq!(found[0]["outcome"], "ok");
    found[0]
}

fn model_calls<'a>(recording: &'a Recording, side: &str) -> Vec<&'a Value> {
    recording
        .steps()
        .into_iter()
        .filter(|step| step["kind"] == "llm" && step["side"] == side)
        .collect()
}

/// The local and remote port of a step.
fn ports(step: &Value) -> [u64; 2] {
    ["local", "remote"].map(|end| port(&step["tcp"][end]))
}

/// The client's and the server's port, as the server put them in its response's id.
fn ports_in_id(step: &Value) -> [u64; 2] {
    [1, 2].map(|part| {
        text(&step["llm"]["response_id"]).split('-').nth(part).unwrap().parse().unwrap()
    })
}

#[track_caller]
fn port(address: &Value) -> u64 {
    text(address).rsplit(':').next().unwrap().parse().unwrap()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn sum<'a>(values: impl IntoIterator<Item = &'a Value>, pointer: &str) -> f64 {
    values.into_iter().map(|value| number(value.pointer(pointer).unwrap_or(&Value::Null))).sum()
}

/// The values at `pointers`, as one array to compare.
#[track_caller]
fn pick(value: &Value, pointers: &str) -> Value {
    let at = |pointer| value.pointer(pointer).unwrap_or_else(|| panic!("no {pointer} in {value}"));
    pointers.split(' ').map(at).cloned().collect()
}

/// The library whose path holds `name`.
#[track_caller]
fn library<'a>(recording: &'a Recording, name: &str) -> &'a Value {
    let all = recording.status["libraries"].as_array().unwrap();
    all.iter()
        .find(|found| text(&found["path"]).contains(name))
        .unwrap_or_else(|| panic!("{all:?}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// A pathway's cascades, each as "cause relation effect".
fn cascades(pathway: &Value) -> Vec<String> {
    let kind = |place: &Value| text(&pathway["findings"][number(place) as usize]["kind"]);
    let words =
        |it: &Value| format!("{} {} {}", kind(&it["from"]), text(&it["relation"]), kind(&it["to"]));
    list(&pathway["cascades"]).iter().map(words).collect()
}

fn feature<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["features"].as_array().unwrap().iter().find(|feature| feature["name"] == name).unwrap()
}
