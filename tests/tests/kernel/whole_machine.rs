//! These set the machine's clock, write to its logs, or record all of it, so they run in guests only.

use std::fs;

use anyhow::{Result, ensure};
use pathprobe_testbed::{Cgroup, GUEST_VARIABLE, Sandbox, script, wait_until};
use serde_json::{Value, json};

use crate::{cascades, list, model_calls, number, pick, text, whole_call};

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

#[test]
#[ignore = "needs a guest"]
fn an_oom_kill_is_the_cause_and_a_gpu_fault_only_happened_during() -> Result<()> {
    let sandbox = enter_in_guest()?;
    sandbox.sh(
        "echo +memory +cpu > /sys/fs/cgroup/cgroup.subtree_control
         echo 0123456789abcdef0123456789abcdef > id; mount --bind id /etc/machine-id
         mkdir -p /run/systemd/journal /run/log/journal; ln -sf /run/systemd/journal/dev-log /dev/log",
    )?;
    let _journal = sandbox.start(&["/lib/systemd/systemd-journald"])?;
    wait_until("the journal takes lines", || {
        Ok(sandbox.sh("logger ready; journalctl -q | grep ready").ok())
    })?;
    let cgroup = Cgroup::new(&sandbox)?;
    fs::write(cgroup.0.join("memory.max"), "128M")?;

    let recorder = sandbox.attach(&["--cgroup", &cgroup.0.to_string_lossy()])?;
    let mut workload = sandbox.start(&cgroup.running(script("sequences.py run_out_of_memory")))?;
    workload.until_waiting()?;
    fs::write(cgroup.0.join("cpu.max"), "30000 100000")?;
    workload.nudge()?;
    let killed: Value = serde_json::from_str(&workload.line()?)?;
    sandbox.sh("logger a line from outside the scope")?;
    wait_until("the journal's line is stored", || {
        Ok(sandbox.pathprobe(&["export"])?.stdout.contains("loading the model").then_some(()))
    })?;
    let recording = recorder.interrupt()?;
    let pathway = recording.pathways.iter().find(|it| it["steps"][0]["kind"] == "llm").unwrap();

    let lines: Vec<Value> =
        list(&pathway["logs"]).iter().map(|line| pick(line, "/source /pid /fault")).collect();
    let pid = &killed["killed"];
    for line in [
        json!(["journal", pid, null]),
        json!(["kernel", null, "gpu_xid"]),
        json!(["kernel", pid, "oom_kill"]),
    ] {
        assert!(lines.contains(&line), "{}", pathway["logs"]);
    }
    assert_eq!(
        sandbox
            .sh("cat .local/share/pathprobe/* | grep -c 'about nobody\\|from outside' || true")?,
        "0\n"
    );
    for cascade in
        ["oom_kill caused api_error", "gpu_xid during api_error", "cpu_limit during api_error"]
    {
        assert!(cascades(pathway).iter().any(|found| found == cascade), "{pathway}");
    }
    assert!(number(&pathway["resources"][0]["peak_memory_bytes"]) <= f64::from(128 << 20));
    Ok(())
}
