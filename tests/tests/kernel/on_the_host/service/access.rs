//! Who can reach what, and what the service needs to run.

use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;
use pathprobe_testbed::{Cgroup, STORE, Sandbox, Service, script, wait_until};

use super::otlp::make_leaf;
use crate::{
    secrets::{IN_ENVIRONMENT, SECRETS},
    service::CALLS,
    text,
};

const TOKEN: &str = "tok7Zq81fake0042tok";

#[test]
#[ignore = "needs root"]
fn content_always_needs_the_token_and_beyond_loopback_so_do_figures() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    make_leaf(&sandbox)?;
    sandbox.sh(&format!("umask 077; echo {TOKEN} > token"))?;
    let mut service = sandbox.service(&cgroup, "content = 'full'", &[])?;
    service.run("service.py ask confidential")?;
    let listed =
        wait_until("it is stored", || Ok(sandbox.pathprobe(&["export"])?.json_lines().pop()))?;
    assert!(
        text(&listed["steps"][0]["agent"]).contains("zebra")
            && !service.get("/metrics")?.1.contains("zebra")
    );
    assert_eq!(sandbox.sh("ss -Hltn sport 9477 | awk '{print $4}'")?, "127.0.0.1:9477\n");

    let path = format!("api/v1/pathways/{}", text(&listed["id"]));
    let (right, wrong) = (
        format!("-H 'Authorization: Bearer {TOKEN}'"),
        format!("-H 'Authorization: Bearer {TOKEN}x'"),
    );
    let statuses = |scheme: &str, asked: &[(&str, &str)]| {
        let ask = |(path, options): &(&str, &str)| {
            format!(
                "curl -s -o body -w '%{{http_code}} ' {options} {scheme}://127.0.0.1:9477/{path} || true"
            )
        };
        sandbox
            .sh(&asked.iter().map(ask).collect::<Vec<_>>().join("\n"))
            .map(|codes| codes.trim().to_owned())
    };
    assert_eq!(
        statuses("http", &[("metrics", ""), ("metrics", "-H 'Host: evil.test'"), (&path, &right)])?,
        "200 403 403"
    );
    service.reload("content = 'full'\nhttp.token_file = 'token'", "is reloaded")?;
    let asked = [
        ("metrics", ""),
        (&path, ""),
        (&path, &wrong),
        ("api/v1/pathways/zz", &right),
        (&path, &right),
    ];
    assert_eq!(statuses("http", &asked)?, "200 401 401 404 200");
    assert!(fs::read_to_string(sandbox.path("body"))?.contains("confidential"));

    let open = "http = {listen = '0.0.0.0:9477', token_file = 'token', certificate = 'leaf.pem', key = 'leaf-key.pem'}";
    service.reload(open, "is reloaded")?;
    let asked = [
        ("healthz", ""),
        ("readyz", ""),
        ("metrics", ""),
        ("metrics", &wrong),
        ("metrics", &right),
    ];
    assert_eq!(statuses("https", &asked)?, "200 200 401 401 200");
    assert_eq!(statuses("http", &[("metrics", &right)])?, "000");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn fake_keys_are_in_no_metric_span_log_or_answer() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut receiver = sandbox.serve(&script("otlp_receiver.py"))?;
    let config = "content = 'full'\nredact.patterns = ['CASE-\\d+']\notlp = {endpoint = 'http://127.0.0.1:4318', content = true, all = true, delay = '1s'}";
    let variables =
        [format!("VENDOR_API_KEY={IN_ENVIRONMENT}"), format!("PATHPROBE_TOKEN={TOKEN}")];
    let service = sandbox.service(&cgroup, config, &variables.each_ref().map(String::as_str))?;
    let workload = [
        vec!["env".to_owned(), variables[0].clone()],
        script(&format!("calls.py secrets {}", SECRETS.join(" "))),
    ];
    sandbox.start(&cgroup.running(workload.concat()))?.finish()?.succeeded()?;
    service.until_metric("steps_total", |steps| steps == 6.0)?;
    let spans = super::otlp::spans_until(&mut receiver, |spans| {
        spans.iter().filter(|it| it["attributes"]["pathprobe.kind"].is_string()).count() == 6
    })?;

    let ids = sandbox.pathprobe(&["export"])?.json_lines();
    let ask = |pathway: &serde_json::Value| {
        format!(
            "curl -sf -H 'Authorization: Bearer {TOKEN}' http://127.0.0.1:9477/api/v1/pathways/{}\n",
            text(&pathway["id"])
        )
    };
    let with_content = [
        serde_json::to_string(&spans)?,
        sandbox.sh(&ids.iter().map(ask).collect::<String>())?,
        sandbox.pathprobe(&["export", "--format", "otlp", "--config", "service.toml"])?.stdout,
        sandbox.sh(&format!("find {STORE} -type f -exec cat {{}} +"))?,
    ];
    with_content.iter().for_each(|place| assert!(place.contains("for case [REDACTED]"), "{place}"));
    let without = [
        service.get("/metrics")?.1,
        sandbox.pathprobe(&["export", "--format", "otlp"])?.stdout,
        service.stop()?.output.stderr,
    ];
    without.iter().for_each(|place| {
        assert!(!place.contains("for case") && !place.contains("Incorrect API key"), "{place}")
    });
    for place in with_content.iter().chain(&without) {
        assert!(
            !place.contains("fake0042")
                && !place.contains(SECRETS[2])
                && !place.contains("CASE-4711"),
            "{place}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn without_each_capability_it_works_or_names_it() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let unit = fs::read_to_string(
        pathprobe_testbed::root().join("probe-user/packaging/pathprobe.service"),
    )?;
    let granted: Vec<&str> =
        unit.lines().filter_map(|line| line.strip_prefix("AmbientCapabilities=CAP_")).collect();
    let settings = || {
        sandbox.sh(
            "cat /proc/sys/kernel/perf_event_paranoid /proc/sys/kernel/unprivileged_bpf_disabled",
        )
    };
    let before = settings()?;
    sandbox.service(&cgroup, "", &[])?.stop()?;
    fs::copy(pathprobe_testbed::built("pathprobe"), sandbox.path("pathprobe"))?;
    let mut holder = sandbox.start(&cgroup.running(script("service.py hold")))?;
    holder.until_waiting()?;

    let mut outcomes = Vec::new();
    for lacking in granted.iter().chain(&["SETUID", "SETGID", "CHOWN", "SETPCAP"]) {
        let kept: Vec<String> = granted
            .iter()
            .filter(|it| *it != lacking)
            .map(|it| format!("+{}", it.to_lowercase()))
            .collect();
        let as_unit = format!(
            "setpriv --reuid=nobody --regid=nogroup --clear-groups --inh-caps={0} --ambient-caps={0}",
            kept.join(",")
        );
        let as_root = format!("setpriv --bounding-set=-{}", lacking.to_lowercase());
        let before: Vec<&str> =
            if granted.contains(lacking) { &as_unit } else { &as_root }.split(' ').collect();
        let mut line = Service::line(&cgroup, &before);
        line[before.len() + 1] = "./pathprobe".to_owned();
        let mut service = sandbox.start(&line)?;
        let outcome = if service.until_logged("recording, as run").is_err() {
            "refuses"
        } else {
            sandbox
                .start(&cgroup.running(script("service.py ask hello")))?
                .finish()?
                .succeeded()?;
            let is_ready = sandbox.sh("curl -sf http://127.0.0.1:9477/readyz").is_ok();
            service.signal(Signal::SIGTERM)?;
            if is_ready { "works" } else { "is not ready" }
        };
        let log = service.finish()?.stderr;
        if outcome == "works" {
            let status = sandbox.status()?;
            assert!(
                status["steps"] == 1 && status["unreadable_connections"] == 0,
                "{lacking}: {status}"
            );
        } else {
            assert!(
                log.contains(&format!("lacks CAP_{lacking}")) && log.contains("grant that"),
                "{log}"
            );
        }
        outcomes.push(format!("{lacking} {outcome}"));
    }
    let expected = "SYS_ADMIN refuses, NET_ADMIN refuses, SYS_PTRACE is not ready, DAC_READ_SEARCH is not ready, \
        SYSLOG works, BPF works, SETUID refuses, SETGID refuses, CHOWN refuses, SETPCAP works";
    assert_eq!((outcomes.join(", "), settings()?), (expected.to_owned(), before));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_failed_probe_fails_readiness_and_not_liveness() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    crate::kernels::swap_in_btf(&sandbox, &[("srtt_us", "srtt_xx")])?;
    let service = sandbox.service(&cgroup, "", &[])?;
    service.run("service.py ask anyway")?;
    service.until_metric(CALLS, |calls| calls == 1.0)?;
    assert!(
        matches!(service.get("/readyz")?, (503, body) if body.contains("Lost: round-trip times"))
    );
    assert_eq!((service.get("/healthz")?.0, service.metric("ready")?), (200, 0.0));
    Ok(())
}
