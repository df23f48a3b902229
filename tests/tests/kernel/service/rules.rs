//! Includes and excludes. What they keep out never leaves the kernel.

use std::fs;

use anyhow::Result;
use pathprobe_testbed::{Cgroup, Sandbox, on_path, script, wait_until};

use crate::{model_calls, number, text};

#[test]
#[ignore = "needs root"]
fn each_kind_of_rule_lets_in_what_it_names_and_no_byte_more() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let container = format!("docker-{}.scope", "5e".repeat(32));
    fs::copy(on_path("curl").unwrap(), sandbox.path("fetcher"))?;
    for (rules, expected) in [
        (
            "include = {unit = 'bot-*', container = '5e5e5e', user = 'daemon'}",
            "unit container user",
        ),
        (
            "exclude = {cgroup = '*/bot-1.service', user = 1, executable = 'fetch*', peer = ':8080'}",
            "container plainest",
        ),
        ("include = {executable = 'fetcher', peer = '127.0.0.0/8:8443'}", "executable"),
    ] {
        let service = sandbox.service(&cgroup, &format!("content = 'full'\nscope.{rules}"), &[])?;
        // These cgroups are newer than the service. A held process gets the library probed first.
        for (name, prompt) in [("bot-1.service", "unit"), (&container, "container")] {
            let inner = cgroup.child(name)?;
            let mut holder = sandbox.start(&inner.running(script("service.py hold")))?;
            holder.until_waiting()?;
            if expected.contains(prompt) {
                service.until_probed()?;
            }
            sandbox
                .start(&inner.running(script(&format!("service.py ask {prompt}"))))?
                .finish()?
                .succeeded()?;
        }
        for line in ["plainest", "user 127.0.0.1 tls 1", "port 127.0.0.1 plain"] {
            service.run(&format!("service.py ask {line}"))?;
        }
        let fetch = |prompt: &str, url: &str| {
            let body = format!(
                r#"{{"model": "m", "messages": [{{"role": "user", "content": "{prompt}"}}]}}"#
            );
            let line = ["./fetcher", "-sf", "-d", &body, &format!("{url}/v1/chat/completions")];
            sandbox.start(&cgroup.running(line.map(str::to_owned).to_vec()))?.finish()?.succeeded()
        };
        let mut holder =
            sandbox.start(&cgroup.running(["./fetcher", "-K", "-"].map(str::to_owned).to_vec()))?;
        service.until_probed().and_then(|()| holder.nudge())?;
        fetch("executable", "https://127.0.0.1:8443")?;
        fetch("elsewhere", "http://127.0.0.1:8080")?;

        let recording = service.stop()?;
        let calls = model_calls(&recording, "client");
        let prompts = calls
            .iter()
            .map(|call| text(&crate::list(&call["llm"]["input"]).last().unwrap()["content"]));
        assert_eq!(prompts.collect::<Vec<_>>().join(" "), expected, "{rules}");
        assert_eq!(
            (recording.steps().len(), recording.connections.len()),
            (calls.len(), calls.len()),
            "{rules}"
        );
        // Heads and chunk marks are all that is captured beside the bodies.
        let bodies = crate::sum(calls.iter().copied(), "/http/request_bytes")
            + crate::sum(calls.iter().copied(), "/http/response_bytes");
        assert!(
            number(&recording.status["captured_bytes"]) < bodies + 400.0 * calls.len() as f64,
            "{}",
            recording.status
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_listener_in_scope_does_not_bring_in_an_excluded_server() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    for (rules, steps) in [("scope.exclude.user = 2", 1), ("scope.exclude.user = 1", 0)] {
        fs::write(sandbox.path("rules.toml"), rules)?;
        let mut recorder = sandbox
            .start_recording(&["--config", "rules.toml"], &script("service.py hand_over 1"))?;
        recorder.program.until_waiting()?;
        sandbox.sh("curl -sf http://127.0.0.1:8300/private")?;
        assert_eq!(recorder.finish()?.steps().len(), steps, "{rules}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_excluded_port_is_not_read_on_a_connection_that_was_open_already() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    for (rules, steps) in
        [("scope.exclude.peer = ':50052'", 2), ("scope.exclude.peer = ':50051'", 0)]
    {
        fs::write(sandbox.path("rules.toml"), rules)?;
        let mut workload = sandbox.start(&script("service.py from_a_lower_port"))?;
        workload.until_waiting()?;
        let recorder =
            sandbox.attach(&["--config", "rules.toml", "--pid", &workload.pid().to_string()])?;
        workload.finish()?.succeeded()?;
        assert_eq!(recorder.finish()?.steps().len(), steps, "{rules}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_included_program_is_read_on_the_listener_that_it_was_started_with() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let cgroup = Cgroup::new(&sandbox)?;
    let service = sandbox.service(&cgroup, "scope.include.unit = 'web'", &[])?;
    let unit = cgroup.child("web.service")?;
    let mut server = service.start(&format!("service.py activate {}", unit.0.display()))?;
    server.until_waiting()?;
    wait_until("a request to it is recorded", || {
        sandbox.sh("curl -s http://127.0.0.1:8300/")?;
        Ok((service.metric(r#"steps_total side="server""#)? > 0.0).then_some(()))
    })
}
