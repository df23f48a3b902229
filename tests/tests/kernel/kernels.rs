//! A kernel that lacks something costs only that, and says so.

use std::{fs, path::Path};

use anyhow::Result;
use pathprobe_testbed::{GUEST_VARIABLE, Sandbox, script};
use serde_json::Value;

use crate::{check_calls, feature, number, text};

const BTF: &str = "/sys/kernel/btf/vmlinux";

/// Shows the sandbox the kernel's BTF with each pair of names swapped. The second need not be there.
pub fn swap_in_btf(sandbox: &Sandbox, pairs: &[(&str, &str)]) -> Result<()> {
    let mut btf = fs::read(BTF)?;
    for (a, b) in pairs {
        let [a, b] = [a, b].map(|name| format!("\0{name}\0").into_bytes());
        let [at_a, at_b] =
            [&a, &b].map(|name| btf.windows(name.len()).rposition(|window| window == name));
        btf[at_a.unwrap()..][..b.len()].copy_from_slice(&b);
        if let Some(at_b) = at_b {
            btf[at_b..][..a.len()].copy_from_slice(&a);
        }
    }
    sandbox.replace(Path::new(BTF), &btf, 0o444)
}

fn unavailable(status: &Value) -> Vec<&str> {
    let features = status["features"].as_array().unwrap().iter();
    features
        .filter(|feature| feature["available"] == false)
        .map(|feature| text(&feature["name"]))
        .collect()
}

#[test]
#[ignore = "needs root"]
fn every_probe_loads_and_kprobes_are_used_where_there_are_any() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let doctor = sandbox.pathprobe(&["doctor", "--json"])?.json()?;
    assert_eq!(doctor["ok"], true);
    let status = sandbox.record(&[], &["true"])?.status;
    assert_eq!(unavailable(&status), [""; 0]);
    let has_kprobes = Path::new("/sys/bus/event_source/devices/kprobe").exists();
    assert!(has_kprobes || std::env::var_os(GUEST_VARIABLE).is_none());
    assert_eq!(
        feature(&status, "retransmits")["detail"],
        if has_kprobes { "kprobes" } else { "tracepoint" }
    );
    assert_eq!(feature(&status, "accepts")["detail"] == "kprobe", has_kprobes);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_missing_field_and_a_rejected_program_leave_the_rest_running() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    // Loaded against a tracepoint of one argument, the exec program's read of a third is refused.
    let tracepoints = ("btf_trace_sched_process_exec", "btf_trace_sched_process_free");
    swap_in_btf(&sandbox, &[("srtt_us", "srtt_xx"), tracepoints])?;
    let recording = sandbox.record(&[], &script("calls.py every_form"))?;
    assert_eq!(unavailable(&recording.status), ["processes", "rtt"]);
    assert!(text(&feature(&recording.status, "processes")["detail"]).contains("The verifier said"));
    assert!(recording.output.stderr.contains("lacks tcp_sock.srtt_us. Lost: round-trip times"));
    for (_, step) in check_calls(&recording, 8) {
        assert_eq!(step["tcp"]["rtt_ms"], Value::Null);
        assert!(number(&step["tcp"]["inbound_gaps"]) == 0.0);
    }
    let doctor = sandbox.pathprobe(&["doctor"])?;
    assert!(
        doctor.status.code() == Some(1) && doctor.stdout.contains("tcp_sock.srtt_us"),
        "{doctor:?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn without_the_socket_probes_tls_is_still_read() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    swap_in_btf(&sandbox, &[("skc_dport", "skc_xxxxx")])?;
    let recording = sandbox.record(&[], &script("calls.py once"))?;
    assert!(unavailable(&recording.status).contains(&"sockets"));
    assert_eq!(
        crate::whole_call(&recording.steps(), &recording.reports("id")[0])["tcp"],
        Value::Null
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn without_btf_or_privileges_the_command_is_not_run_and_the_remedy_is_named() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let record = Sandbox::pathprobe_line(&["record", "--", "echo", "ran"]);
    let drop_capabilities = ["setpriv", "--bounding-set=-all"].map(str::to_owned).to_vec();
    let unprivileged = sandbox.start(&[drop_capabilities, record.clone()].concat())?.finish()?;
    sandbox.sh("mount -t tmpfs none /sys/kernel/btf")?;
    let without_btf = sandbox.start(&record)?.finish()?;
    for (output, cause, remedy) in
        [(unprivileged, "CAP_SYS_ADMIN", "sudo"), (without_btf, BTF, "CONFIG_DEBUG_INFO_BTF")]
    {
        assert_eq!((output.status.code(), output.stdout.as_str()), (Some(1), ""));
        assert!(output.stderr.contains(cause) && output.stderr.contains(remedy), "{output:?}");
    }
    Ok(())
}
