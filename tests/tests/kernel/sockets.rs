//! Each call is on its true socket, or on none.

use std::collections::HashSet;

use anyhow::Result;
use pathprobe_testbed::{Cgroup, FAR, Link, Sandbox, Way, script};
use serde_json::Value;

use crate::{check_calls, model_calls, number, port, ports, ports_in_id, sum, text, whole_call};

#[test]
#[ignore = "needs root"]
fn one_asyncio_thread_keeps_its_sockets_apart() -> Result<()> {
    check_relay(&Sandbox::enter()?, "calls.py")
}

/// One thread serves TLS through memory BIOs while it calls two servers, one over a lossy link.
pub fn check_relay(sandbox: &Sandbox, workload: &str) -> Result<()> {
    let link = Link::new(sandbox)?;
    let _servers = (sandbox.model_server()?, link.serve(script("server.py"))?);
    link.lose(Way::In, "meta length > 200", 15)?;
    let recording = sandbox.record(&[], &script(&format!("{workload} relay {FAR}")))?;

    let (mut lossy, mut clean) = (Vec::new(), Vec::new());
    for (report, step) in check_calls(&recording, 16) {
        assert_eq!(text(&step["tcp"]["remote"]), format!("{}:8443", text(&report["host"])));
        if report["host"] == FAR { &mut lossy } else { &mut clean }.push(step);
    }
    let gaps = sum(lossy.iter().copied(), "/tcp/inbound_gaps");
    assert!(
        gaps >= 8.0 && gaps <= link.dropped()?[0] as f64,
        "{gaps} gaps for {:?} drops",
        link.dropped()?
    );
    assert!(
        sum(lossy.iter().copied(), "/wait_ms/network") >= sum(lossy, "/tcp/inbound_gap_ms") / 2.0
    );
    assert_eq!(sum(clean, "/tcp/inbound_gaps"), 0.0);

    let served: Vec<&Value> =
        recording.steps().into_iter().filter(|step| step["side"] == "server").collect();
    assert_eq!(served.len(), 8);
    for server in served {
        let edges =
            recording.pathways.iter().flat_map(|pathway| pathway["edges"].as_array().unwrap());
        let edge = edges
            .into_iter()
            .find(|edge| edge["to"] == server["id"] && edge["evidence"] == "served_by")
            .unwrap();
        let client = recording.steps().into_iter().find(|step| step["id"] == edge["from"]).unwrap();
        assert_eq!([9443, ports(client)[0]], ports(server));
        assert_eq!(server["tcp"]["inbound_gaps"], 0);
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_thousand_connections_on_one_descriptor_and_one_ssl_are_distinct() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let mut recorder = sandbox.start_recording(&[], &script("libssl.py churn libssl.so.3 1000"))?;
    // Under emulation each handshake takes about half a second.
    recorder.program.allow(std::time::Duration::from_secs(1800));
    let recording = recorder.finish()?;
    assert_eq!(recording.reports("descriptors")[0]["descriptors"], 1);
    let calls = check_calls(&recording, 1000);
    let ids: HashSet<&str> =
        calls.iter().map(|(_, step)| text(&step["tcp"]["connection_id"])).collect();
    assert_eq!((ids.len(), recording.connections.len()), (1000, 1000));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_answer_that_is_read_before_the_write_returns_follows_its_request() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    check_calls(&sandbox.record(&[], &script("libssl.py answered_early libssl.so.3"))?, 2);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_connection_older_than_the_recording_is_bound_to_no_socket() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let cgroup = Cgroup::new(&sandbox)?;
    let mut workload = sandbox.start(&cgroup.running(script("calls.py on_request")))?;
    workload.until_waiting()?;
    let pid = workload.pid();
    let recorder = sandbox.attach(&["--pid", &pid.to_string()])?;
    workload.nudge()?;
    let reports = workload.finish()?.succeeded()?.json_lines();
    // The recording ends by itself with its process.
    let recording = recorder.finish()?;

    let steps = model_calls(&recording, "client");
    assert_eq!(steps.len(), 3);
    let [old, new, child] = [1, 2, 3].map(|index| whole_call(&steps, &reports[index]));
    assert_eq!(old["tcp"], Value::Null);
    assert_eq!([ports(new), ports(child)], [ports_in_id(new), ports_in_id(child)]);
    assert_eq!([&old["process"]["pid"], &new["process"]["pid"]], [pid, pid]);
    assert_ne!(child["process"]["pid"], pid);
    let adopted =
        recording.connections.iter().find(|row| port(&row["local"]) == reports[1]["port"]).unwrap();
    assert!(adopted["pid"] == pid && number(&adopted["bytes_received"]) > 0.0, "{adopted}");
    Ok(())
}
