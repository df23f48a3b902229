//! The audit profile, from the service's probes to another machine.

use anyhow::Result;
use pathprobe_testbed::{Cgroup, STORE, Sandbox, built, wait_until};
use serde_json::{Value, json};

use super::{pathprobe, second_opinions};
use crate::{list, service::CALLS, text};

const CONFIG: &str =
    "profile = 'audit'\nservice.group = 'staff'\nkeys = [{name = 'case', header = 'X-Case'}]";

#[test]
#[ignore = "needs root"]
fn a_reader_without_root_takes_a_decision_off_the_host_and_verifies_it() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service = sandbox.service(&cgroup, CONFIG, &[])?;
    assert_eq!(service.metric("retention_required_seconds")?, 183.0 * 86_400.0);
    service.run("service.py claim CASE-4711")?;
    pathprobe(&sandbox, &format!("pause --store {STORE}"))?;
    pathprobe(&sandbox, &format!("resume --store {STORE}"))?;
    service.until_probed()?;
    service.reload(&format!("{CONFIG}\nretention.size = '20 GiB'"), "is reloaded")?;
    service.run("service.py claim CASE-0815")?;
    service.until_metric(CALLS, |calls| calls == 2.0)?;

    std::fs::copy(built("pathprobe"), sandbox.path("pathprobe"))?;
    sandbox.sh("chmod a+rx .local .local/share; mkdir -m 777 desk elsewhere")?;
    let as_user = |group: &str, line: &str| {
        sandbox
            .sh(&format!("setpriv --reuid=4242 --regid={group} --clear-groups ./pathprobe {line}"))
    };
    let read = |line: &str| as_user("staff", &format!("{line} --store {STORE}"));
    let found: Value = serde_json::from_str(&read("list --key case=CASE-4711 --json")?)?;
    let id = text(&found[0]["id"]);
    assert!(read(&format!("show {id} --full"))?.contains("│ CASE-4711"));
    // The reader cannot sign, so this waits for the service to.
    read("export --format bundle --since 1h --out desk/range")?;
    read(&format!("export --format bundle {id} --out desk/one"))?;
    read("key show > desk/key")?;
    assert!(read(&format!("erase {id}")).is_err() && read("key rotate").is_err());
    assert!(
        sandbox
            .sh(&format!("setpriv --reuid=4242 --regid=staff --clear-groups cat {STORE}/*.key"))
            .is_err()
    );

    // Root erases while the service goes on.
    pathprobe(&sandbox, "erase --key CASE-0815")?;
    assert_eq!(
        sandbox.sh(&format!("find {STORE} -type f -exec grep -l CASE-0815 {{}} + || true"))?,
        ""
    );
    service.run("service.py claim CASE-1000")?;
    service.until_metric(CALLS, |calls| calls == 3.0)?;
    wait_until("a checkpoint is a metric", || {
        Ok(service.get("/metrics")?.1.contains("checkpoint_info{mark=").then_some(()))
    })?;
    std::fs::write(sandbox.path("desk/journal"), service.stop()?.output.stderr)?;
    let outside = "--key desk/key --checkpoint desk/journal --json";
    let store: Value = serde_json::from_str(&read(&format!("verify {outside}"))?)?;
    assert_eq!(
        json!([store["steps"], store["erased_steps"], store["unsigned_entries"]]),
        json!([3, 1, 0])
    );
    assert_eq!(store["confirmed_checkpoints"], store["checkpoints"]);

    sandbox.sh(&format!("rm -r {STORE}"))?;
    let range: Value =
        serde_json::from_str(&as_user("4242", &format!("verify desk/range {outside}"))?)?;
    assert_eq!(json!([range["pathways"], range["signer_checked"]]), json!([2, true]));
    assert!(
        list(&range["outages"]).iter().any(|it| it["kind"] == "paused" && it["end"].is_string())
    );
    let sizes: Vec<&Value> = list(&range["config_changes"])
        .iter()
        .map(|it| &it["settings"]["retention_bytes"])
        .collect();
    assert_eq!(sizes, [10u64 << 30, 20 << 30]);
    assert!(range["runs"]["1"]["libraries"].to_string().contains("libssl"));
    assert!(
        second_opinions(&sandbox, "desk/range desk/one")?
            .iter()
            .map(|it| &it["pathways"])
            .eq([2, 1].iter())
    );
    as_user("4242", "import desk/one --key desk/key --store elsewhere/store")?;
    assert!(
        as_user("4242", &format!("show {id} --full --store elsewhere/store"))?
            .contains("│ CASE-4711")
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_alarm_comes_before_the_size_limit_deletes_anything() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service =
        sandbox.service(&cgroup, "profile = 'audit'\nretention.size = '8 MiB'", &[])?;
    let load = service.start("service.py steady 0.02 12 20000")?;
    // That fills over half of the store, and not all.
    service.until_metric(CALLS, |calls| calls >= 115.0)?;
    load.finish()?.succeeded()?;
    service.program.until_logged("183 are to be kept; raise it")?;
    let forecast = service.metric("retention_forecast_seconds")?;
    assert!(0.0 < forecast && forecast < service.metric("retention_required_seconds")?);
    assert_eq!(service.metric("retention_deleted_pathways_total")?, 0.0);
    Ok(())
}
