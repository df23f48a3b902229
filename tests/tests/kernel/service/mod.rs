//! `pathprobe run`: its two processes, its store, and what an operator does with it.

mod rules;

use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;
use pathprobe_testbed::{Cgroup, STORE, Sandbox, script};
use serde_json::{Value, json};

use crate::{list, model_calls, pick, text};

pub const CALLS: &str = r#"steps_total kind="llm""#;

/// Each outage's kind, and whether it has ended.
pub fn outages(status: &Value) -> Vec<(&str, bool)> {
    list(&status["outages"]).iter().map(|it| (text(&it["kind"]), !it["end"].is_null())).collect()
}

#[test]
#[ignore = "needs root"]
fn the_worker_has_no_privileges_and_the_store_one_group() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let service = sandbox.service(&cgroup, "service.group = 'daemon'", &[])?;
    service.run("service.py converse")?;
    service.until_metric(CALLS, |calls| calls == 2.0)?;
    assert_eq!([service.get("/healthz")?.0, service.get("/readyz")?.0], [200; 2]);
    assert!(service.metric(r#"probe_cpu_seconds_total probe="tls""#)? < 1.0);
    service.until_metric(r#"probe_runs_total probe="tls""#, |runs| runs >= 8.0)?;

    let worker = service.worker()?;
    let held = sandbox.sh(&format!(
        "grep -hE '^(Uid|Cap|NoNewPrivs)' /proc/{worker}/task/*/status | cut -f2 | sort -u"
    ))?;
    assert_eq!(held, "0000000000000000\n1\n65534\n");
    let modes = sandbox.sh(&format!(
        "cd {STORE}; stat -c '%a %U %G' . pathprobe.db* | uniq; stat -c %a control.sock"
    ))?;
    assert_eq!(modes, "750 nobody daemon\n640 nobody daemon\n600\n");
    fs::copy(pathprobe_testbed::built("pathprobe"), sandbox.path("pathprobe"))?;
    let as_user = |group: &str, line: &str| {
        sandbox.sh(&format!("setpriv --reuid=bin --regid={group} --clear-groups ./pathprobe {line} --store {STORE} 2>&1 || true"))
    };
    assert!(as_user("daemon", "list")?.contains("service.py"));
    assert!(as_user("bin", "list")?.contains("member of its group"));
    assert!(as_user("daemon", "pause")?.contains("use sudo"));

    let recording = service.stop()?;
    let [pathway] = recording.pathways.as_slice() else { panic!("{:?}", recording.pathways) };
    assert_eq!(pathway["edges"][0]["evidence"], "continues");
    assert_eq!(
        sandbox.sh(&format!("cat {STORE}/pathprobe.db* | grep -c 'zebra\\|question' || true"))?,
        "0\n"
    );
    assert_eq!(outages(&recording.status), [("stopped", false)]);
    assert!(as_user("daemon", "list")?.contains("service.py"));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn record_beside_the_service_has_each_call_once_and_so_has_the_service() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let service = sandbox.service(&cgroup, "", &[])?;
    let record = |store| {
        let line = [
            Sandbox::pathprobe_line(&["record", "--store", store, "--"]),
            script("calls.py every_form"),
        ];
        sandbox.start(&cgroup.running(line.concat()))?.finish()
    };
    record("beside")?.succeeded()?;
    let refused = record(STORE)?;
    assert!(
        refused.stdout.is_empty() && refused.stderr.contains("the service is recording into"),
        "{refused:?}"
    );

    let beside = sandbox.pathprobe(&["export", "--store", "beside"])?.json_lines();
    let beside: Vec<&Value> = beside.iter().flat_map(|it| list(&it["steps"])).collect();
    let recording = service.stop()?;
    let [beside, own] = [beside, model_calls(&recording, "client")].map(|steps| {
        let mut calls: Vec<String> = steps
            .iter()
            .map(|it| pick(it, "/llm/response_id /complete /tcp/local").to_string())
            .collect();
        calls.sort();
        calls
    });
    assert_eq!((own.len(), &own), (8, &beside));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_pause_detaches_everything_and_outlasts_a_restart() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service = sandbox.service(&cgroup, "", &[])?;
    let open = |pid: u32| {
        sandbox.sh(&format!("ls -l /proc/{pid}/fd | grep -c 'bpf\\|perf_event' || true"))
    };
    let first = service.run("service.py ask first")?;
    assert_ne!(open(service.program.pid())?, "0\n");
    sandbox.pathprobe(&["pause", "--store", STORE])?.succeeded()?;
    assert_eq!([open(service.program.pid())?, open(service.worker()?)?], ["0\n"; 2]);
    assert_eq!(
        (service.metric("paused")?, service.get("/readyz")?.0, service.get("/healthz")?.0),
        (1.0, 503, 200)
    );
    service.run("service.py ask unseen")?;

    service.program.signal(Signal::SIGTERM)?;
    service.start_again(&[])?;
    service.program.until_logged("paused")?;
    sandbox.pathprobe(&["resume", "--store", STORE])?.succeeded()?;
    let last = service.run("service.py ask last")?;
    assert_eq!(service.get("/readyz")?.0, 200);
    let status = service.stop()?.status;
    assert_eq!(
        outages(&status),
        [("paused", true), ("stopped", true), ("paused", true), ("stopped", false)]
    );
    let pathways = sandbox.pathprobe(&["export"])?.json_lines();
    let ids: Vec<&Value> =
        pathways.iter().map(|it| &it["steps"][0]["llm"]["response_id"]).collect();
    assert_eq!(ids, [&first[0]["id"], &last[0]["id"]]);
    assert!(
        sandbox.pathprobe(&["pause", "--store", STORE])?.stderr.contains("no service is recording")
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_reload_applies_a_good_config_and_keeps_the_old_one_for_a_bad() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service = sandbox.service(&cgroup, "", &[])?;
    let named = "[[agents]]\nname = 'keeper'\ninstructions = 'zebra'";
    service.reload(named, "is reloaded")?;
    assert_eq!(sandbox.status()?["run"], 1);
    for (calls, (config, cause)) in (1..).zip([
        ("retention.age = 'soon'", "line 2"),
        ("http.listen = '0.0.0.0:9477'", "needs a token"),
        ("http.listen = '127.0.0.1:8080'", "cannot listen"),
        ("interfaces = ['nowhere0']", "no network interface"),
    ]) {
        service.reload(config, cause)?;
        pathprobe_testbed::wait_until("it is ready", || {
            Ok(service.get("/readyz").ok().filter(|it| it.0 == 200))
        })?;
        service.until_metric("config_last_reload_successful", |value| value == 0.0)?;
        service.run("service.py ask again")?;
        service.until_metric(&format!("{CALLS} agent=\"keeper\""), |count| {
            count == f64::from(calls)
        })?;
    }
    service.reload(&format!("content = 'full'\n{named}"), "is reloaded")?;
    assert_eq!(service.metric("config_last_reload_successful")?, 1.0);
    service.run("service.py ask kept")?;
    let recording = service.stop()?;
    assert_eq!(
        pick(recording.steps()[0], "/agent /llm/input/1/content"),
        json!(["keeper", "kept"])
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn what_a_new_library_hides_while_it_is_probed_is_counted() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    sandbox.configure("")?;
    let mut service = sandbox.start(&pathprobe_testbed::Service::line(&cgroup, &[]))?;
    service.until_logged("recording, as run")?;
    // With the keeper stopped nothing can be probed, and the workload must not notice.
    service.signal(Signal::SIGSTOP)?;
    let mut workload = sandbox.start(&cgroup.running(script("service.py twice")))?;
    workload.until_waiting()?;
    service.signal(Signal::SIGCONT)?;
    pathprobe_testbed::wait_until("the gap is counted", || {
        Ok((sandbox.status()?["losses"]["attached_late"] == 1).then_some(()))
    })?;
    let reports = workload.finish()?.succeeded()?.json_lines();
    service.signal(Signal::SIGTERM)?;
    let recording = pathprobe_testbed::Recording::read(&sandbox, service.finish()?.succeeded()?)?;
    let [call] = model_calls(&recording, "client")[..] else { panic!("{:?}", recording.pathways) };
    assert_eq!(call["llm"]["response_id"], reports[reports.len() - 1]["id"]);
    Ok(())
}
