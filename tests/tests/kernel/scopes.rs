//! Only the scope is read.

use anyhow::Result;
use pathprobe_testbed::{Cgroup, Sandbox, script};
use serde_json::json;

use crate::{model_calls, ports, ports_in_id, whole_call};

#[test]
#[ignore = "needs root"]
fn a_running_server_is_recorded_and_its_clients_are_not() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let cgroup = Cgroup::new(&sandbox)?;
    let server = sandbox.serve(&cgroup.running(script("server.py")))?;
    let (pid, directory) = (server.pid().to_string(), cgroup.0.to_string_lossy());
    // With --pid, even a client in the server's own cgroup is out of scope.
    for (scope, client) in [
        (["--pid", &pid], cgroup.running(script("calls.py every_form"))),
        (["--cgroup", &directory], script("calls.py every_form")),
    ] {
        let recorder = sandbox.attach(&scope)?;
        let reports = sandbox.start(&client)?.finish()?.succeeded()?.json_lines();
        let recording = recorder.interrupt()?;
        let steps = model_calls(&recording, "server");
        assert_eq!(
            (steps.len(), recording.steps().len(), recording.connections.len()),
            (8, 8, 2),
            "{scope:?}"
        );
        assert_eq!(recording.status["captured_bytes"], reports[8]["bytes"]);
        for report in &reports[..8] {
            let step = whole_call(&steps, report);
            let [client, listener] = ports_in_id(step);
            assert_eq!(
                (ports(step), &step["process"]["pid"]),
                ([listener, client], &json!(server.pid()))
            );
            assert_eq!(step["tcp"]["inbound_gaps"], 0);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn another_user_of_the_same_library_is_not_read() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let [python, ..] = &script("calls.py")[..] else { unreachable!() };
    let mut recorder = sandbox.start_recording(
        &[],
        &[python, "-c", "import ssl; print('loaded', flush=True); input()"],
    )?;
    assert_eq!(recorder.program.line()?, "loaded");
    sandbox.start(&script("calls.py every_form"))?.finish()?.succeeded()?;
    recorder.program.nudge()?;
    let recording = recorder.finish()?;
    assert_eq!(recording.status["libraries"].as_array().unwrap().len(), 1);
    assert_eq!([&recording.status["captured_bytes"], &recording.status["connections"]], [0, 0]);
    assert!(recording.output.stderr.contains("nothing in scope had a TCP connection"));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn both_ends_of_a_call_are_joined() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let cgroup = Cgroup::new(&sandbox)?;
    let _server = sandbox.serve(&cgroup.running(script("server.py")))?;
    let recorder = sandbox.attach(&["--cgroup", &cgroup.0.to_string_lossy()])?;
    sandbox.start(&cgroup.running(script("calls.py every_form")))?.finish()?.succeeded()?;
    let recording = recorder.interrupt()?;
    assert_eq!(recording.pathways.len(), 8);
    for pathway in &recording.pathways {
        let view = |side| {
            pathway["steps"].as_array().unwrap().iter().find(|step| step["side"] == side).unwrap()
        };
        let (client, server) = (view("client"), view("server"));
        assert_eq!(
            pathway["edges"],
            json!([{"from": client["id"], "to": server["id"], "evidence": "served_by"}])
        );
        assert_eq!(client["llm"]["response_id"], server["llm"]["response_id"]);
        assert_eq!(
            [&client["process"]["service"], &server["process"]["service"]],
            ["calls.py", "server.py"]
        );
    }
    let listed = sandbox.pathprobe(&["list", "--json"])?.json()?;
    assert_eq!(listed[0]["output_tokens"], 12, "the two views are counted once");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn in_a_pid_namespace_pids_are_that_namespaces() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let enter = ["unshare", "--pid", "--fork", "--mount-proc"].map(str::to_owned).to_vec();
    let record =
        Sandbox::pathprobe_line(&["record", "--", "sh", "-c", r#"echo $$; exec "$@""#, "sh"]);
    let output =
        sandbox.start(&[enter, record, script("calls.py once")].concat())?.finish()?.succeeded()?;
    let step = &sandbox.pathprobe(&["export"])?.json()?["steps"][0];
    assert_eq!(Some(step["process"]["pid"].to_string().as_str()), output.stdout.lines().next());
    assert_eq!(step["process"]["service"], "calls.py");
    Ok(())
}
