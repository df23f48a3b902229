//! The real SDKs, which are slow to start under emulation.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script};

use crate::{check_calls, sockets::check_relay, text};

fn check_concurrent(sandbox: &Sandbox, workload: &str) -> Result<()> {
    let _server = sandbox.model_server()?;
    let recording = sandbox.record(&[], &script(&format!("{workload} concurrent 50")))?;
    let calls = check_calls(&recording, 50);
    for (report, step) in &calls {
        assert_eq!(step["llm"]["output_tokens"], report["output_tokens"]);
    }
    assert_eq!(recording.pathways.len(), 50);
    let sockets: std::collections::HashSet<&str> =
        calls.iter().map(|(_, step)| text(&step["tcp"]["connection_id"])).collect();
    assert!(sockets.len() > 10, "the calls were not concurrent");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn fifty_concurrent_calls_through_async_openai() -> Result<()> {
    check_concurrent(&Sandbox::enter()?, "sdk.py")
}

#[test]
#[ignore = "needs root"]
fn fifty_concurrent_calls_through_nodes_openai() -> Result<()> {
    check_concurrent(&Sandbox::enter()?.with_node()?, "sdk.cjs")
}

#[test]
#[ignore = "needs root"]
fn one_node_thread_keeps_its_sockets_apart() -> Result<()> {
    check_relay(&Sandbox::enter()?.with_node()?, "sdk.cjs")
}
