//! No probe crashes its workload.

use std::fs;

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script};
use serde_json::json;

use crate::{check_calls, feature, library, pick, text};

#[test]
#[ignore = "needs root"]
fn a_thousand_goroutines_grow_their_stacks_in_reads_while_we_come_and_go() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let mut workload = sandbox.start(&sandbox.go("debian-plain", "grow")?)?;
    workload.until_waiting()?;
    for _ in 0..3 {
        let recorder = sandbox.attach(&["--pid", &workload.pid().to_string()])?;
        workload.nudge()?;
        let round = serde_json::from_str::<serde_json::Value>(&workload.line()?)?["round"].clone();
        workload.until_waiting()?;
        let recording = recorder.interrupt()?;
        // The server's view was read from buffers that moved during the call.
        let served = recording
            .steps_of("http")
            .into_iter()
            .filter(|step| step["side"] == "server" && step["complete"] == true);
        let paths = served.filter_map(|step| {
            step["http"]["path"].as_str()?.strip_prefix(&format!("/{round}/"))?.parse().ok()
        });
        let mut paths: Vec<u32> = paths.collect();
        paths.sort_unstable();
        assert!(paths.iter().copied().eq(0..1000), "{} of round {round}", paths.len());
    }
    workload.finish()?.succeeded().map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_client_under_seccomp_lives_with_either_kind_of_return_probe() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    for returns in ["auto", "sites"] {
        fs::write(sandbox.path("returns.toml"), format!("returns = '{returns}'"))?;
        let recording =
            sandbox.record(&["--config", "returns.toml"], &script("calls.py under_seccomp"))?;
        check_calls(&recording, 8);
        assert_eq!(recording.status["captured_bytes"], recording.reports("bytes")[0]["bytes"]);
        let is_filtered = text(&feature(&recording.status, "tls")["detail"]).contains("seccomp");
        assert_eq!(
            library(&recording, "libssl")["return_sites"],
            returns == "sites" || is_filtered
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn malformed_elf_files_harm_nothing() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let whole = fs::read(
        sandbox.sh("ldconfig -p | awk '/libssl.so.3 .*x86-64/ { print $NF; exit }'")?.trim(),
    )?;
    let overwritten = |range: std::ops::Range<usize>| {
        let mut bytes = whole.clone();
        bytes[range].fill(0xff);
        bytes
    };
    // Cut short, then with its section table, its segments and its code overwritten.
    let len = whole.len();
    let broken = [
        whole[..100].to_vec(),
        whole[..len / 2].to_vec(),
        overwritten(len - 1500..len),
        overwritten(64..600),
        overwritten(len / 6..len / 2),
    ];
    for (index, bytes) in broken.iter().enumerate() {
        fs::write(sandbox.path(&format!("broken-{index}.so")), bytes)?;
    }
    let line = format!("cat broken-*.so > /dev/null; exec {}", script("calls.py once").join(" "));
    let recording = sandbox.record(&[], &["sh", "-ec", &line])?;
    check_calls(&recording, 1);
    assert_eq!(pick(library(&recording, "broken-4"), "/sites /emulated_sites"), json!([0, 0]));
    assert!(recording.output.stderr.contains("cannot probe"), "{}", recording.output.stderr);
    Ok(())
}
