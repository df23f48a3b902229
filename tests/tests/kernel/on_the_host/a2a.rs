//! A2A through the official SDK, and gRPC through grpcio.

use anyhow::Result;
use pathprobe_testbed::script;
use serde_json::{Value, json};

use crate::{pick, text};

#[test]
#[ignore = "needs root"]
fn each_binding_and_version_gives_what_the_sdk_parsed() -> Result<()> {
    let sandbox = super::sdk_sandbox()?;
    let _server = sandbox.serve(&script("a2a_agents.py serve"))?;
    let recording = sandbox.record(&[], &script("a2a_agents.py calls"))?;
    let (reports, steps) = (recording.reports("task_id"), recording.steps_of("a2a"));
    assert_eq!((reports.len(), steps.len()), (16, 34));
    assert_eq!(
        pick(steps[0], "/a2a/method /a2a/agent_name"),
        json!(["GetAgentCard", "Translator"])
    );
    for (index, (report, pair)) in reports.iter().zip(steps[1..].chunks(2)).enumerate() {
        let binding = ["jsonrpc", "rest", "grpc", "jsonrpc"][index / 4];
        let method = ["SendStreamingMessage", "SendMessage"][index / 2 % 2];
        for (step, method) in pair.iter().zip([method, "GetTask"]) {
            assert_eq!(
                pick(step, "/a2a/binding /a2a/method /complete"),
                json!([binding, method, true]),
                "{step}"
            );
            assert_eq!(
                pick(&step["a2a"], "/task_id /context_id /state /output_text"),
                pick(report, "/task_id /context_id /state /output"),
                "{step}"
            );
        }
        let input = format!("{}\n[image/png{}", text(&report["input"]), super::PICTURE);
        let outcome = if report["state"] == "failed" { "error" } else { "ok" };
        assert_eq!(
            pick(pair[0], "/a2a/message_id /a2a/input_text /outcome"),
            json!([report["message_id"], input, outcome])
        );
    }
    assert_eq!(
        pick(steps[33], "/a2a/task_id /grpc/status /outcome"),
        json!(["missing", 5, "error"])
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn grpc_calls_have_their_messages_and_status_at_both_ends() -> Result<()> {
    let sandbox = super::sdk_sandbox()?;
    let recording = sandbox.record(&[], &script("grpc_calls.py plain"))?;
    for side in ["client", "server"] {
        let steps = recording.steps_of("http").into_iter().filter(|step| step["side"] == side);
        let found: Value = steps
            .map(|step| pick(step, "/grpc/method /grpc/status /grpc/request_messages /error"))
            .collect();
        let cancelled = "the client gave up before the response ended";
        let refusal = &recording.reports("error")[0]["error"];
        assert_eq!(
            found,
            json!([
                ["Echo", 0, 1, null],
                ["Count", 0, 3, null],
                ["Endless", null, 1, cancelled],
                ["Refuse", 8, 1, refusal]
            ])
        );
    }
    let counted = recording.steps().into_iter().filter(|step| step["grpc"]["method"] == "Count");
    assert_eq!(counted.map(|step| &step["grpc"]["response_messages"]).collect::<Vec<_>>(), [6, 6]);
    Ok(())
}
