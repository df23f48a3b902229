//! The wall clock may step. This changes the machine's clock, so it runs in guests only.

use anyhow::{Result, ensure};
use pathprobe_testbed::{GUEST_VARIABLE, Sandbox, script};

use crate::{number, text};

#[test]
#[ignore = "needs a guest"]
fn a_step_back_in_mid_stream_keeps_the_order_and_the_durations() -> Result<()> {
    ensure!(
        std::env::var_os(GUEST_VARIABLE).is_some(),
        "this test sets the clock: run it in a guest"
    );
    let sandbox = Sandbox::enter()?;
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
