//! Go's own TLS, and HTTP/2 as Go speaks it.

use anyhow::Result;
use pathprobe_testbed::Sandbox;
use serde_json::{Value, json};

use crate::{check_calls, library, model_calls, pick, ports, ports_in_id, whole_call};

/// Returns what must not depend on how the program was built.
pub fn check_build(sandbox: &Sandbox, build: &str) -> Result<Vec<Value>> {
    let recording = sandbox.record(&[], &sandbox.go(build, "calls")?)?;
    assert_eq!(
        pick(library(&recording, build), "/stack /return_sites /problem"),
        json!(["go", true, null])
    );
    let mut same = Vec::new();
    for (report, step) in check_calls(&recording, 7) {
        assert!(step["llm"]["input"][0]["content"] == report["prompt"]);
        let is_beside = crate::text(&report["prompt"]).starts_with("beside");
        assert_eq!(step["tcp"]["shared"], is_beside, "{build} {}", report["id"]);
        same.push(pick(
            step,
            "/http/version /http/path /http/request_bytes /llm/output_text /llm/output_tokens",
        ));
    }
    assert_eq!(same.iter().filter(|facts| facts[0] == "2").count(), 5);
    same.sort_by_key(Value::to_string);
    Ok(same)
}

#[test]
#[ignore = "needs root"]
fn a_stripped_go_client_is_captured_over_both_versions_of_http() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _servers = sandbox.gateway()?;
    check_build(&sandbox, "debian-pie").map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_go_server_is_bound_to_its_sockets_and_sees_a_cancelled_stream() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let [_models, gateway] = sandbox.gateway()?;
    let recorder = sandbox.attach(&["--pid", &gateway.pid().to_string()])?;
    let reports = sandbox
        .start(&sandbox.go("debian-plain", "calls cancelling")?)?
        .finish()?
        .succeeded()?
        .json_lines();
    let recording = recorder.interrupt()?;
    let steps = model_calls(&recording, "server");
    for report in &reports[2..] {
        let step = whole_call(&steps, report);
        let [client, listener] = ports_in_id(step);
        assert_eq!(ports(step), [listener, client]);
    }
    let cut: Vec<_> = steps.iter().filter(|step| step["complete"] == false).collect();
    assert_eq!((steps.len(), cut.len()), (7, 1));
    assert_eq!(
        pick(cut[0], "/llm/input/0/content /incomplete_reasons"),
        json!(["cancelled", ["cancelled"]])
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn http2_joined_late_pairs_its_streams_and_guesses_no_header() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _servers = sandbox.gateway()?;
    let mut client = sandbox.start(&sandbox.go("debian-stripped", "late")?)?;
    client.until_waiting()?;
    let recorder = sandbox.attach(&["--pid", &client.pid().to_string()])?;
    client.nudge()?;
    let reports = client.finish()?.succeeded()?.json_lines();
    let recording = recorder.finish()?;
    assert_eq!((recording.steps().len(), reports.len()), (2, 3), "{:?}", recording.steps());
    for report in &reports[1..] {
        let step = whole_call(&recording.steps(), report);
        assert_eq!(step["llm"]["input"][0]["content"], report["prompt"]);
        let head = pick(
            step,
            "/http/version /http/method /http/status /http/path /http/host /llm/provider",
        );
        assert_eq!(head, json!(["2", "POST", 200, null, null, "openai"]));
    }
    assert_eq!(recording.status["unreadable"], json!([]));
    Ok(())
}
