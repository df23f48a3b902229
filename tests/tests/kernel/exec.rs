//! The commands that an agent runs.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script};
use serde_json::{Value, json};

use crate::{number, pick};

#[test]
#[ignore = "needs root"]
fn commands_have_their_arguments_status_and_duration_and_join_the_call_that_asked() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let recording = sandbox.record(&[], &script("calls.py commands"))?;
    let steps = recording.steps_of("exec");
    let (long, others) = steps.split_last().unwrap();
    let found: Value = others
        .iter()
        .map(|step| pick(step, "/exec/arguments /exec/exit_code /exec/signal /outcome"))
        .collect();
    // What `timeout` starts is part of it.
    let expected = json!([
        [["/bin/sh", "-c", "echo first; sleep 0.2; /bin/true"], 0, null, "ok"],
        [["sleep", "0.2"], 0, null, "ok"],
        [["/bin/true"], 0, null, "ok"],
        [["sh", "-c", "exit 3"], 3, null, "error"],
        [["sh", "-c", "kill -TERM $$"], null, 15, "error"],
        [
            ["timeout", "5", "env", "true", "--api-key", "[REDACTED]", "-u", "me:[REDACTED]"],
            0,
            null,
            "ok"
        ],
    ]);
    assert_eq!(found, expected);
    assert_eq!(
        pick(long, "/exec/arguments/3000 /exec/arguments_truncated"),
        json!(["long word", true])
    );
    assert!(
        steps.iter().all(|step| step["agent"] == "calls.py")
            && number(&steps[1]["duration_ms"]) >= 200.0
    );

    let edge = |from: &Value, to: &Value, evidence| json!({"from": from["id"], "to": to["id"], "evidence": evidence});
    let edges = recording.pathways[0]["edges"].as_array().unwrap();
    let asked = edge(recording.steps()[0], steps[0], "tool_call");
    for wanted in [asked, edge(steps[0], steps[1], "nested"), edge(steps[0], steps[2], "nested")] {
        assert!(edges.contains(&wanted), "{wanted} is not in {edges:?}");
    }
    assert_eq!(recording.pathways.len(), 5);
    Ok(())
}
