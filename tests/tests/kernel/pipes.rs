//! MCP on pipes and Unix sockets.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script};
use serde_json::{Value, json};

use crate::pick;

#[test]
#[ignore = "needs root"]
fn replies_with_one_id_find_their_own_requests_and_an_orphan_is_kept() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let recording = sandbox.start_recording_unpiped(&[], &script("pipes.py client"))?.finish()?;
    for side in ["client", "server"] {
        let steps = recording.steps_of("mcp").into_iter().filter(|step| step["side"] == side);
        let mut found: Vec<Value> = steps
            .map(|step| pick(step, "/mcp/name /mcp/id /mcp/result_text /incomplete_reasons"))
            .collect();
        found.sort_by_key(Value::to_string);
        let expected = json!([
            ["by_pipe", 1, "pipe has 9107", []],
            ["by_socket", 1, "socket has 9109", []],
            [null, 99, "pipe has 9107", ["request_missed"]],
        ]);
        assert_eq!(Value::from(found), expected, "{side}");
    }
    let edges = recording.pathways.iter().flat_map(|pathway| pathway["edges"].as_array().unwrap());
    assert_eq!(edges.filter(|edge| edge["evidence"] == "served_by").count(), 2);
    assert_eq!(recording.status["lost_bytes"], 0);

    let without = sandbox.record(&["--no-stdio"], &script("pipes.py client"))?;
    assert_eq!(without.status["captured_bytes"], 0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn system_calls_are_probed_only_once_a_process_is_piped_both_ways() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    // A guest's root is on 9p, where no process can be held, so there they are probed from the start.
    let is_held = sandbox.sh("findmnt --noheadings --output FSTYPE /")?.trim() != "9p";
    let unpiped = if is_held { "waiting" } else { "tracepoint" };
    for (line, expected) in
        [("echo a | cat > /dev/null", unpiped), ("echo a | cat | cat", "tracepoint")]
    {
        let command = ["sh", "-c", line].map(String::from);
        let status = sandbox.start_recording_unpiped(&[], &command)?.finish()?.status;
        let stdio = status["features"]
            .as_array()
            .unwrap()
            .iter()
            .find(|feature| feature["name"] == "stdio");
        assert!(crate::text(&stdio.unwrap()["detail"]).starts_with(expected), "{line}: {stdio:?}");
    }
    Ok(())
}
