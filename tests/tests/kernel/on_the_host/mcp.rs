//! MCP through the official SDKs: a step says what the SDK gave its caller.

use anyhow::Result;
use pathprobe_testbed::{Recording, script};
use serde_json::{Value, json};

use crate::{number, pick, text};

/// Returns the client's step for each reported call.
#[track_caller]
fn check<'a>(recording: &'a Recording, transport: &str, calls: usize) -> Vec<&'a Value> {
    let all = recording.steps_of("mcp");
    let broken: Vec<_> = all
        .iter()
        .filter(|step| step["complete"] == false)
        .map(|step| pick(step, "/mcp/method /incomplete_reasons"))
        .collect();
    assert_eq!(
        (Value::from(broken), &recording.status["lost_bytes"]),
        (json!([]), &json!(0)),
        "{transport}"
    );
    let steps: Vec<&Value> = all
        .into_iter()
        .filter(|step| step["side"] == "client" && step["mcp"]["method"] == "tools/call")
        .collect();
    let reports = recording.reports("tool");
    assert_eq!((reports.len(), steps.len()), (calls, calls), "{transport}");
    let step_for = |report: &Value| {
        let step = *steps
            .iter()
            .find(|step| pick(step, "/mcp/name /mcp/arguments") == pick(report, "/tool /arguments"))
            .unwrap();
        let result =
            report["text"].as_str().map_or(format!("[image/png{}", super::PICTURE), str::to_owned);
        assert!(
            step["mcp"]["result_text"] == result,
            "{transport}: {result:.200} {:.200}",
            step["mcp"]["result_text"]
        );
        let outcome = if report["is_error"] == true { "error" } else { "ok" };
        assert_eq!(
            pick(step, "/mcp/transport /mcp/is_error /outcome"),
            json!([transport, report["is_error"], outcome])
        );
        step
    };
    reports.iter().map(step_for).collect()
}

#[test]
#[ignore = "needs root"]
fn python_over_stdio_in_both_revisions() -> Result<()> {
    let sandbox = super::sdk_sandbox()?;
    for (mode, version) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let recording =
            sandbox.record(&[], &script(&format!("mcp_client.py every_result stdio {mode}")))?;
        for step in check(&recording, "stdio", 4) {
            assert_eq!(
                pick(step, "/mcp/server /mcp/protocol_version /agent"),
                json!(["weather", version, "mcp_client.py"])
            );
        }
        let served = recording
            .steps_of("mcp")
            .into_iter()
            .filter(|step| step["side"] == "server" && step["mcp"]["name"] == "look_up");
        assert_eq!(served.map(|step| text(&step["agent"])).collect::<Vec<_>>(), ["weather"; 2]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn python_over_http_in_each_transport() -> Result<()> {
    let sandbox = super::sdk_sandbox()?;
    for (transport, modes) in [("streamable-http", &["legacy", "auto"][..]), ("sse", &["legacy"])] {
        let _server =
            sandbox.serve_on(8100, &script(&format!("mcp_server.py weather {transport} 8100")))?;
        for mode in modes {
            let recording = sandbox
                .record(&[], &script(&format!("mcp_client.py every_result {transport} {mode}")))?;
            for step in check(&recording, "http", 4) {
                assert_eq!(
                    pick(step, "/mcp/server /http/method /tcp/remote"),
                    json!(["weather", "POST", "127.0.0.1:8100"])
                );
            }
            let failed = recording.steps().into_iter().filter(|step| step["outcome"] != "ok");
            assert_eq!(
                failed.map(|step| &step["mcp"]["name"]).collect::<Vec<_>>(),
                ["fail"],
                "{transport} {mode}"
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn typescript_over_stdio_and_http_with_a_request_from_the_server() -> Result<()> {
    let sandbox = super::sdk_sandbox()?.with_node()?;
    let _server = sandbox.serve(&script("mcp.cjs server http"))?;
    for transport in ["stdio", "http"] {
        let recording = sandbox.record(&[], &script(&format!("mcp.cjs client {transport}")))?;
        let client = &check(&recording, transport, 4)[0]["process"]["pid"];
        let is_sampling = |step: &&Value| {
            step["mcp"]["method"] == "sampling/createMessage" && step["process"]["pid"] == *client
        };
        let sampled: Value = recording
            .steps()
            .into_iter()
            .filter(is_sampling)
            .map(|step| pick(step, "/side /mcp/arguments /mcp/result_text"))
            .collect();
        assert_eq!(sampled, json!([["server", ["Name a city"], "Lagos"]]), "{transport}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn two_sessions_with_the_same_ids_keep_their_own_replies() -> Result<()> {
    let sandbox = super::sdk_sandbox()?;
    let recording = sandbox.record(&[], &script("mcp_client.py two_servers"))?;
    let [quick, slow] = check(&recording, "stdio", 2)[..] else { unreachable!() };
    assert_eq!(quick["mcp"]["id"], slow["mcp"]["id"]);
    assert_eq!([&quick["mcp"]["server"], &slow["mcp"]["server"]], ["quick", "slow"]);
    assert!(number(&slow["duration_ms"]) >= 3000.0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_tool_call_joins_the_model_calls_on_either_side_of_it() -> Result<()> {
    let sandbox = super::sdk_sandbox()?;
    let _server = sandbox.model_server()?;
    let recording = sandbox.record(&["--content", "none"], &script("mcp_client.py tool_loop"))?;
    let pathway =
        recording.pathways.iter().find(|pathway| pathway["steps"][0]["kind"] == "llm").unwrap();
    let mut evidence: Vec<&str> =
        pathway["edges"].as_array().unwrap().iter().map(|edge| text(&edge["evidence"])).collect();
    evidence.sort_unstable();
    assert_eq!(evidence, ["served_by", "tool_call", "tool_result"]);
    let store = sandbox.sh("cat .local/share/pathprobe/*")?;
    assert!(store.contains("look_up") && !store.contains("Quito") && !store.contains("\"stdio\"]"));
    Ok(())
}
