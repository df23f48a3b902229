//! Loss is counted, and marks only what it touched.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script, wait_until};
use serde_json::json;

use crate::{model_calls, number, text, whole_call};

#[test]
#[ignore = "needs root"]
fn with_the_reader_paused_captured_and_lost_bytes_add_up() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    std::fs::write(sandbox.path("small.toml"), "limits.ring = '1 MiB'")?;
    for transport in ["tls", "plain"] {
        let workload = script(&format!("calls.py overflow {transport}"));
        let mut recorder = sandbox.start_recording(&["--config", "small.toml"], &workload)?;
        recorder.program.until_waiting()?;
        wait_until("the loss is reported", || {
            Ok((number(&sandbox.status()?["lost_bytes"]) > 0.0).then_some(()))
        })?;
        recorder.program.nudge()?;
        let recording = recorder.finish()?;

        let status = &recording.status;
        let sent = number(&recording.reports("bytes")[0]["bytes"]);
        assert_eq!(
            number(&status["captured_bytes"]) + number(&status["lost_bytes"]),
            sent,
            "{transport}"
        );
        assert!(
            number(&status["lost_events"]) > 0.0
                && recording.output.stderr.contains("raise limits.ring")
        );
        let steps = model_calls(&recording, "client");
        assert_eq!((steps.len(), recording.steps().len()), (4, 4));
        for report in recording.reports("id") {
            whole_call(&steps, &report);
        }
        let touched = steps.iter().find(|step| step["complete"] == false).unwrap();
        assert_eq!(touched["incomplete_reasons"], json!(["bytes_lost"]));
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn capped_content_keeps_the_usage_and_the_end_of_a_long_stream() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    std::fs::write(sandbox.path("capped.toml"), "limits.content = '4 KiB'")?;
    let recording = sandbox
        .record(&["--config", "capped.toml"], &script("calls.py once 127.0.0.1 6000 0.1"))?;
    let (step, said) = (recording.steps()[0], &recording.reports("id")[0]["text"]);
    assert!(number(&step["http"]["response_bytes"]) > 1e6);
    let llm = &step["llm"];
    assert_eq!([&llm["output_tokens"], &llm["content_events"]], [6000, 6000]);
    assert_eq!([&llm["content_truncated"], &step["complete"]], [true, true]);
    let kept = text(&llm["output_text"]);
    assert!((4090..=4096).contains(&kept.len()) && text(said).starts_with(kept));
    assert!(number(&step["duration_ms"]) - number(&llm["ttft_ms"]) >= 6000.0 * 0.1);
    Ok(())
}
