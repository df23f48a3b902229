//! These set the machine's clock, or record all of it, so they run in guests only.

use anyhow::{Result, ensure};
use pathprobe_testbed::{GUEST_VARIABLE, Sandbox, script};

use crate::{model_calls, number, text, whole_call};

fn enter_in_guest() -> Result<Sandbox> {
    ensure!(std::env::var_os(GUEST_VARIABLE).is_some(), "this test must be run in a guest");
    Sandbox::enter()
}

#[test]
#[ignore = "needs a guest"]
fn the_host_scope_has_both_ends_of_processes_that_nobody_named() -> Result<()> {
    let sandbox = enter_in_guest()?;
    let _server = sandbox.model_server()?;
    let recorder = sandbox.attach(&["--host"])?;
    let reports =
        sandbox.start(&script("calls.py every_form"))?.finish()?.succeeded()?.json_lines();
    let recording = recorder.interrupt()?;
    assert_eq!(recording.pathways.len(), 8);
    for side in ["client", "server"] {
        reports[..8]
            .iter()
            .for_each(|report| _ = whole_call(&model_calls(&recording, side), report));
    }
    Ok(())
}

#[test]
#[ignore = "needs a guest"]
fn a_step_back_in_mid_stream_keeps_the_order_and_the_durations() -> Result<()> {
    let sandbox = enter_in_guest()?;
    let _server = sandbox.model_server()?;
    let mut recorder = sandbox.start_recording(&[], &script("calls.py across_clock_step"))?;
    recorder.program.until_waiting()?;
    let before = sandbox.sh("date -u +%FT%T; date -s '-1 hour' > /dev/null")?;
    recorder.program.nudge()?;
    let recording = recorder.finish();
    let after = sandbox.sh("date -u -d '+1 second' +%FT%T; date -s '+1 hour' > /dev/null")?;

    let recording = recording?;
    let [conversation, later] = &recording.pathways[..] else { panic!("{:?}", recording.pathways) };
    let [first, second] = [0, 1].map(|index| &conversation["steps"][index]);
    assert_eq!(
        [&first["llm"]["input"][0]["content"], &second["llm"]["input"][2]["content"]],
        ["first turn", "second turn"]
    );
    assert!(text(&first["start"]) < text(&second["start"]));
    assert!((1000.0..600_000.0).contains(&number(&first["duration_ms"])), "{first}");
    assert!(
        number(&conversation["duration_ms"])
            >= number(&first["duration_ms"]) + number(&second["duration_ms"])
    );
    // Each pathway is dated by the clock as it stood when the pathway began.
    assert!(
        text(&conversation["start"]) > after.as_str() && text(&later["start"]) < after.as_str(),
        "{before} {after}"
    );
    Ok(())
}
