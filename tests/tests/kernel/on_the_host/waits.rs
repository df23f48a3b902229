//! Faults that are injected under the real OpenAI SDK.

use anyhow::Result;
use pathprobe_testbed::{FAR, Injected, Link, Sandbox, Way, inject, script, wait_until};
use serde_json::json;

use crate::{cascades, list};

#[test]
#[ignore = "needs root"]
fn the_largest_wait_and_the_stall_name_each_injected_fault() -> Result<()> {
    for trial in inject(&Sandbox::enter()?, 1..2)? {
        assert!(trial.is_right(), "{:?} {}: {}", trial.fault, trial.order, trial.step);
        let cause = match trial.fault {
            Injected::SlowServer => "server",
            Injected::InboundLoss => "inbound_loss",
            _ => continue,
        };
        let stalls = list(&trial.step["stalls"]);
        assert_eq!(
            stalls.iter().any(|stall| stall["cause"] == cause),
            trial.order["stream"] == true,
            "{}",
            trial.step
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_dead_link_causes_a_timeout_which_causes_a_retry() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("server.py"))?;
    let mut recorder = sandbox.start_recording(&[], &script(&format!("faulty.py {FAR}")))?;
    recorder.program.until_waiting()?;
    recorder.program.send(
        &json!({"name": "m", "tls": true, "stream": false, "warm": true, "timeout": 2}).to_string(),
    )?;
    recorder.program.until_waiting()?;
    let port = sandbox.sh("ss -Htn dport = 8443 | awk '{ sub(/.*:/, \"\", $4); print $4 }'")?;
    link.block(Way::Out, &format!("tcp sport {}", port.trim()))?;
    recorder.program.nudge()?;
    recorder.program.until_waiting()?;
    wait_until("the retry is stored", || Ok((sandbox.status()?["steps"] == 2).then_some(())))?;
    let recording = recorder.finish()?;
    assert_eq!(recording.pathways[1]["outcome"], "ok");
    assert_eq!(
        cascades(&recording.pathways[1]),
        ["retransmits caused timeout", "timeout caused retry"]
    );
    Ok(())
}
