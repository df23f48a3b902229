//! Containers, units, and the namespaces that they bring.

use std::fs;

use anyhow::Result;
use pathprobe_testbed::{Cgroup, Link, Program, Sandbox, Way, script, wait_until};
use serde_json::{Value, json};

use crate::{check_calls, model_calls, number, pick, ports, ports_in_id, text, whole_call};

const POD: &str = "0f1e2d3c-aaaa-bbbb-cccc-0123456789ab";

/// An id that no other container on this machine has.
fn container_id(number: u32) -> String {
    format!("{number:x}{:07x}", std::process::id()).repeat(8)
}

/// Starts curl as pid 1 on an overlay of the image. It makes its call when its input is closed.
fn start_container(sandbox: &Sandbox, cgroup: &Cgroup, name: u32) -> Result<Program> {
    let lines = format!(
        r#"mkdir upper{name} work{name} root{name}
           mount -t overlay -o lowerdir=image,upperdir=upper{name},workdir=work{name} none root{name}
           exec chroot root{name} /usr/bin/curl -sS -K - --cacert /cert.pem \
               https://127.0.0.1:8443/v1/chat/completions -d '{{"model": "m{name}", "messages": []}}'"#
    );
    let line = ["unshare", "--mount", "--pid", "--fork", "sh", "-ec", &lines];
    let container = sandbox.start(&cgroup.running(line.map(str::to_owned).to_vec()))?;
    wait_until("curl has loaded", || {
        let pids = fs::read_to_string(cgroup.0.join("cgroup.procs"))?;
        let has_loaded = |pid| {
            fs::read_to_string(format!("/proc/{pid}/maps"))
                .is_ok_and(|maps| maps.contains("libssl"))
        };
        Ok(pids.lines().any(has_loaded).then_some(()))
    })?;
    Ok(container)
}

#[test]
#[ignore = "needs root"]
fn containers_on_one_image_keep_their_identities_and_each_call_is_seen_once() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    sandbox.sh("mkdir image; cp cert.pem image; cp -L --parents /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*') image")?;
    let own = Cgroup::new(&sandbox)?;
    let pod = own.child(&format!("kubepods-burstable-pod{}.slice", POD.replace('-', "_")))?;
    let scope = |number| pod.child(&format!("cri-containerd-{}.scope", container_id(number)));
    let (first, second) = (scope(1)?, scope(2)?);
    let (one, two) =
        (start_container(&sandbox, &first, 1)?, start_container(&sandbox, &second, 2)?);
    let recorder = sandbox.attach(&["--cgroup", &pod.0.to_string_lossy()])?;
    let mut answers = vec![one.finish()?.json()?];
    drop(first);
    let third = scope(3)?;
    let three = start_container(&sandbox, &third, 3)?;
    answers.extend([two.finish()?.json()?, three.finish()?.json()?]);
    let recording = recorder.interrupt()?;

    assert_eq!((recording.steps().len(), &recording.status["lost_events"]), (3, &json!(0)));
    for ((step, answer), number) in recording.steps().into_iter().zip(&answers).zip(1..) {
        let found = pick(
            step,
            "/llm/response_id /complete /process/container_id /process/pod_uid /process/service",
        );
        assert_eq!(found, json!([answer["id"], true, container_id(number), POD, "curl"]));
        assert!(step["process"]["pid"] != 1 && ports(step) == ports_in_id(step));
    }
    let libraries = recording.status["libraries"].as_array().unwrap();
    assert_eq!(libraries.iter().filter(|library| library["stack"] == "openssl").count(), 1);
    Ok(())
}

/// Makes `client` call once, and returns its report.
fn ask(client: &mut Program) -> Result<Value> {
    client.nudge()?;
    Ok(serde_json::from_str(&client.line()?)?)
}

#[test]
#[ignore = "needs root"]
fn a_container_is_found_by_its_id_or_its_name_and_its_neighbour_is_not_read() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let own = Cgroup::new(&sandbox)?;
    let (id, mut clients) = (container_id(4), Vec::new());
    let scopes = [own.child(&format!("docker-{id}.scope"))?, own.child(&container_id(5))?];
    for scope in &scopes {
        clients.push(sandbox.start(&scope.running(script("calls.py when_asked")))?);
    }
    clients.iter_mut().try_for_each(Program::until_waiting)?;
    // Stand-ins, so that no real runtime on this machine is asked anything.
    sandbox.sh(&format!(
        r#"mkdir bin; printf '#!/bin/sh\n[ "$6" = vllm ] && echo {id}' > bin/docker; chmod +x bin/docker
           ln -s docker bin/podman; ln -s docker bin/nerdctl"#
    ))?;
    for name in [&id[..12], "vllm"] {
        let recorder = sandbox.attach(&["--container", name])?;
        let reports = clients.iter_mut().map(ask).collect::<Result<Vec<_>>>()?;
        let recording = recorder.interrupt()?;
        assert_eq!(recording.steps().len(), 1);
        assert_eq!(whole_call(&recording.steps(), &reports[0])["process"]["container_id"], id);
    }
    let missing = sandbox.pathprobe(&["record", "--container", "no-such-container"])?;
    assert!(
        missing.status.code() == Some(1) && missing.stderr.contains("docker ps"),
        "{missing:?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_unit_is_followed_across_a_restart() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let (own, name) = (Cgroup::new(&sandbox)?, format!("pathprobe-test-{}", std::process::id()));
    let start = || -> Result<(Program, Cgroup)> {
        let unit = own.child(&format!("{name}.service"))?;
        let mut client = sandbox.start(&unit.running(script("calls.py when_asked")))?;
        client.until_waiting()?;
        Ok((client, unit))
    };
    let mut running = start()?;
    let recorder = sandbox.attach(&["--unit", &name])?;
    let before = ask(&mut running.0)?;
    drop(running);
    let mut running = start()?;
    wait_until("a call of the restarted unit is stored", || {
        ask(&mut running.0)?;
        Ok((number(&sandbox.status()?["steps"]) > 1.0).then_some(()))
    })?;
    let after = ask(&mut running.0)?;
    let recording = recorder.interrupt()?;
    for report in [before, after] {
        let step = whole_call(&recording.steps(), &report);
        assert_eq!(
            (ports(step), text(&step["process"]["unit"])),
            (ports_in_id(step), &*format!("{name}.service"))
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_library_that_is_replaced_under_a_running_client_is_read_in_both_versions() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let cgroup = Cgroup::new(&sandbox)?;
    let install = "mkdir -p 'my libs'; cp $(ldconfig -p | awk '/libssl.so.3 .*x86-64/ { print $NF; exit }') new
                   mv new 'my libs/libssl.so.3'";
    let start = || -> Result<Program> {
        let preload =
            ["env".to_owned(), format!("LD_LIBRARY_PATH={}", sandbox.path("my libs").display())];
        let mut client = sandbox
            .start(&cgroup.running([&preload, &script("calls.py when_asked")[..]].concat()))?;
        client.until_waiting().map(|()| client)
    };
    sandbox.sh(install)?;
    let mut old = start()?;
    sandbox.sh(install)?;
    let recorder = sandbox.attach(&["--cgroup", &cgroup.0.to_string_lossy()])?;
    let mut new = start()?;
    wait_until("both files are probed", || Ok(sandbox.status()?["libraries"].get(1).map(drop)))?;
    let reports = [ask(&mut old)?, ask(&mut new)?];
    let recording = recorder.interrupt()?;
    assert_eq!(recording.steps().len(), 2);
    reports.iter().for_each(|report| _ = whole_call(&model_calls(&recording, "client"), report));
    let paths = pick(&recording.status, "/libraries/0/path /libraries/1/path");
    assert!(
        text(&paths[0]).ends_with("my libs/libssl.so.3 (deleted)")
            && text(&paths[1]).ends_with("my libs/libssl.so.3")
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_socket_in_another_network_namespace_has_its_inbound_gaps() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    link.lose(Way::Out, "meta length > 200", 10)?;
    let _server = sandbox.model_server()?;
    let recording =
        sandbox.record(&[], &link.on_far_host(script("calls.py once 192.0.2.2 60 10 plain")))?;
    let (_, step) = check_calls(&recording, 1)[0];
    let gaps = number(&step["tcp"]["inbound_gaps"]);
    assert!(
        (1.0..=link.dropped()?[0] as f64).contains(&gaps)
            && number(&step["tcp"]["jitter_ms"]) > 0.0,
        "{step}"
    );
    Ok(())
}
