//! Kills, a full disk, overload, and the budgets.

use std::{
    collections::HashSet,
    fs,
    hash::{BuildHasher, RandomState},
    thread::sleep,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use jiff::Timestamp;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use pathprobe_testbed::{Cgroup, STORE, Sandbox, wait_until};
use serde_json::Value;

use crate::{
    list, number,
    service::{CALLS, outages},
    text,
};

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn seconds(time: &Value) -> f64 {
    time.as_str()
        .map_or(f64::MAX, |time| time.parse::<Timestamp>().unwrap().as_duration().as_secs_f64())
}

/// The response ids of the whole model calls in the store, none of which may be there twice.
/// Whatever has befallen the store, it must verify.
fn stored(sandbox: &Sandbox) -> Result<HashSet<String>> {
    let verdict = sandbox.pathprobe(&["verify"])?;
    assert!(verdict.status.success(), "{}{}", verdict.stdout, verdict.stderr);
    let pathways = sandbox.pathprobe(&["export"])?.succeeded()?.json_lines();
    let steps = pathways
        .iter()
        .flat_map(|it| list(&it["steps"]))
        .filter(|it| it["kind"] == "llm" && it["complete"] == true);
    let ids: Vec<String> = steps.map(|step| text(&step["llm"]["response_id"]).to_owned()).collect();
    let distinct: HashSet<String> = ids.iter().cloned().collect();
    assert_eq!(ids.len(), distinct.len());
    Ok(distinct)
}

/// Checks that each call is in the store, or in an outage.
fn check_accounted_for(calls: &[Value], stored: &HashSet<String>, status: &Value) {
    let outages: Vec<[f64; 2]> =
        list(&status["outages"]).iter().map(|it| [&it["start"], &it["end"]].map(seconds)).collect();
    for call in calls.iter().filter(|call| !stored.contains(text(&call["id"]))) {
        let is_within = |&[start, end]: &[f64; 2]| {
            start <= number(&call["ended"]) && number(&call["began"]) <= end
        };
        assert!(outages.iter().any(is_within), "{call} is in none of {outages:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_hundred_kills_lose_no_step_that_was_a_second_old() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service = sandbox.service(&cgroup, "content = 'full'", &[])?;
    let (load, random) = (service.start("service.py steady 0.01")?, RandomState::new());
    let mut lives = Vec::new();
    for round in 0..100 {
        // Every fifth is killed as it starts.
        let is_early = round % 5 == 4;
        if !is_early {
            service.program.until_logged("recording, as run")?;
        }
        let began = now();
        sleep(Duration::from_millis(random.hash_one(round) % if is_early { 600 } else { 2500 }));
        let (keeper, worker) = (Some(service.program.pid()), service.worker().ok());
        let victims = [[worker, keeper], [worker.or(keeper), None], [keeper, None]][round % 3];
        victims
            .into_iter()
            .flatten()
            .for_each(|pid| _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL));
        lives.extend((!is_early).then_some([began, now()]));
        service.start_again(&[])?;
        sandbox.status()?;
    }
    service.program.until_logged("recording, as run")?;
    let calls = load.finish()?.succeeded()?.json_lines();
    let status = service.stop()?.status;

    let stored = stored(&sandbox)?;
    let is_owed = |call: &&Value| {
        lives.iter().any(|&[began, killed]| {
            began < number(&call["began"]) && number(&call["ended"]) < killed - 1.0
        })
    };
    let owed: Vec<&Value> = calls.iter().filter(is_owed).collect();
    println!("{} calls, {} stored, {} of them owed", calls.len(), stored.len(), owed.len());
    assert!(owed.len() > 500);
    owed.iter().for_each(|call| assert!(stored.contains(text(&call["id"])), "{call} of {lives:?}"));
    assert!(outages(&status).iter().filter(|&&it| it == ("killed", true)).count() >= lives.len());
    check_accounted_for(&calls, &stored, &status);
    let check = format!(
        "import sqlite3; print(sqlite3.connect('{STORE}/pathprobe.db').execute('pragma integrity_check').fetchall())"
    );
    assert_eq!(sandbox.start(&["python3", "-c", &check])?.finish()?.stdout, "[('ok',)]\n");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_raises_the_alarm_loses_nothing_stored_and_is_recovered_from() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    sandbox.sh("mkdir .local; mount -t tmpfs -o size=64m,mode=755 none .local")?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service = sandbox.service(&cgroup, "content = 'full'", &[])?;
    let load = service.start("service.py steady 0.01 12 2000")?;
    service.until_metric(CALLS, |calls| calls >= 50.0)?;
    let before = stored(&sandbox)?;
    sandbox.sh("cat /dev/zero > .local/filler || true")?;
    service.program.until_logged("the store's disk is full")?;
    service.until_metric("store_writable", |writable| writable == 0.0)?;
    assert!(matches!(service.get("/readyz")?, (503, body) if body.contains("disk is full")));
    service.until_metric(r#"losses_total reason="step_not_stored""#, |lost| lost >= 50.0)?;
    assert!(before.len() >= 20 && stored(&sandbox)?.is_superset(&before));

    fs::remove_file(sandbox.path(".local/filler"))?;
    service.program.until_logged("takes writes again")?;
    let so_far = service.metric(CALLS)?;
    service.until_metric(CALLS, |calls| calls >= so_far + 50.0)?;
    assert_eq!(service.get("/readyz")?.0, 200);
    let calls = load.finish()?.succeeded()?.json_lines();
    service.until_metric(CALLS, |counted| counted == calls.len() as f64)?;
    let (status, stored) = (service.stop()?.status, stored(&sandbox)?);
    assert!(stored.is_superset(&before) && stored.contains(text(&calls[calls.len() - 1]["id"])));
    assert_eq!(outages(&status), [("store_failed", true), ("stopped", false)]);
    check_accounted_for(&calls, &stored, &status);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_pause_on_a_full_disk_does_not_hide_that_outage() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    sandbox.sh("mkdir .local; mount -t tmpfs -o size=64m,mode=755 none .local")?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service = sandbox.service(&cgroup, "", &[])?;
    let load = service.start("service.py steady")?;
    sandbox.sh("cat /dev/zero > .local/filler || true")?;
    service.program.until_logged("the store's disk is full")?;
    sandbox.pathprobe(&["pause", "--store", STORE])?.succeeded()?;
    let calls = load.finish()?.succeeded()?.json_lines();
    fs::remove_file(sandbox.path(".local/filler"))?;
    sandbox.pathprobe(&["resume", "--store", STORE])?.succeeded()?;
    let status = service.stop()?.status;
    assert_eq!(outages(&status), [("store_failed", true), ("paused", true), ("stopped", false)]);
    check_accounted_for(&calls, &stored(&sandbox)?, &status);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn retention_keeps_the_store_within_its_size_and_then_its_age() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service =
        sandbox.service(&cgroup, "content = 'full'\nretention.size = '4 MiB'", &[])?;
    let load = service.start("service.py steady 0.02 12 20000")?;
    service.until_metric(r#"retention_deleted_pathways_total limit="size""#, |deleted| {
        deleted >= 200.0
    })?;
    let calls = load.finish()?.succeeded()?.json_lines();
    wait_until("the last call is kept and the file is small", || {
        let used = "pragma page_count').fetchone()[0] * 4096)";
        let used = sandbox.sh(&format!("python3 -c \"import sqlite3; print(sqlite3.connect('file:{STORE}/pathprobe.db?mode=ro', uri=True).execute('{used}\""))?;
        let has_last = stored(&sandbox)?.contains(text(&calls[calls.len() - 1]["id"]));
        Ok((has_last && used.trim().parse::<u64>()? <= 17 << 18).then_some(()))
    })?;
    assert!(!stored(&sandbox)?.contains(text(&calls[0]["id"])));
    service.reload("content = 'full'\nretention.age = '1s'", "is reloaded")?;
    wait_until("all is deleted", || Ok(stored(&sandbox)?.is_empty().then_some(())))?;
    assert!(service.stop()?.status["deleted_up_to"].is_string());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn under_overload_content_goes_first_and_connections_last() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service = sandbox.service(&cgroup, "content = 'full'\nlimits.ring = '1 MiB'", &[])?;
    let (load, worker) = (
        service.start("service.py steady 0.002 12 100000")?,
        Pid::from_raw(service.worker()? as i32),
    );
    // The worker gets a small part of the time that it needs.
    wait_until("connections are shed", || {
        kill(worker, Signal::SIGSTOP)?;
        sleep(Duration::from_millis(700));
        kill(worker, Signal::SIGCONT)?;
        sleep(Duration::from_millis(100));
        Ok((service.metric(r#"losses_total reason="connection_shed""#)? > 0.0).then_some(()))
    })?;
    load.finish()?.succeeded()?;
    service.program.until_logged("no longer overloaded")?;
    service.run("service.py ask whole")?;

    let recording = service.stop()?;
    let details: Vec<&str> =
        list(&recording.status["outages"]).iter().map(|it| &text(&it["detail"])[..10]).collect();
    assert_eq!(
        details[..5],
        ["no content", "only calls", "new connec", "only calls", "no content"]
    );
    for reason in ["content_shed", "step_shed", "connection_shed"] {
        assert!(number(&recording.status["losses"][reason]) > 0.0);
    }
    let calls = recording.steps_of("llm");
    let shed = calls
        .iter()
        .filter(|it| it["llm"]["content_truncated"] == true && it["llm"]["input"].is_null());
    assert_eq!(shed.count() as f64, number(&recording.status["losses"]["content_shed"]));
    assert_eq!(calls[calls.len() - 1]["llm"]["input"][1]["content"], "whole");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn over_budget_the_costly_probes_rest_and_come_back() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let cpus = std::thread::available_parallelism()?.get() as f64;
    let config = format!("stdio = false\nbudgets = {{overhead = '{}%', rest = '6s'}}", 6.0 / cpus);
    let mut service = sandbox.service(&cgroup, &config, &[])?;
    // This process is out of scope, and pays for the probes all the same.
    let neighbour = sandbox.start(&pathprobe_testbed::script("service.py chatter"))?;
    service.program.until_logged("these are detached for 6 s: tls")?;
    assert_eq!(
        [service.metric("over_budget")?, service.metric(r#"probe_attached probe="tls""#)?],
        [1.0, 0.0]
    );
    assert!(
        matches!(service.get("/readyz")?, (503, body) if body.contains("Lost: all calls over TLS"))
    );
    neighbour.finish()?.succeeded()?;
    service.run("service.py ask plainly 127.0.0.1 plain")?;
    service.program.until_logged("as run 3")?;
    service.run("service.py ask again")?;
    service.until_metric(CALLS, |calls| calls == 2.0)?;
    let kinds =
        [("reattached", true), ("over_budget", true), ("reattached", true), ("stopped", false)];
    assert_eq!(outages(&service.stop()?.status), kinds);
    Ok(())
}
