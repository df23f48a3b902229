//! The packets' export, as tshark reads it.

use anyhow::Result;
use pathprobe_testbed::{CaptureFile, FAR, FAR_V6, Link, Sandbox, Way, script};

use super::{import, pathprobe};
use crate::{number, text};

/// One field of each exported packet that a display filter leaves.
fn tshark(sandbox: &Sandbox, filter: &str, field: &str) -> Result<Vec<String>> {
    let line = format!(
        "tshark -r steps.pcapng -o tcp.desegment_tcp_streams:false -Y '{filter}' -T fields -e {field}"
    );
    Ok(sandbox.sh(&line)?.lines().map(str::to_owned).collect())
}

#[test]
#[ignore = "needs root"]
fn tshark_counts_the_same_retransmissions_in_the_export() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("server.py"))?;
    // With offload, one packet here stands for many segments.
    sandbox.sh(&format!("ip link set {} gso_max_segs 1", pathprobe_testbed::NEAR_INTERFACE))?;
    link.lose(Way::Out, "meta length > 1000", 25)?;
    for (run, host) in [(1, FAR), (2, FAR_V6)] {
        let recording =
            sandbox.record(&[], &script(&format!("calls.py large 600000 tls {host}")))?;
        let step = recording.steps()[0];
        pathprobe(&sandbox, &format!("export --format pcapng --run {run} --out steps.pcapng"))?;
        // tshark calls a segment that is sent again within a round trip out of order.
        let again = "tcp.analysis.retransmission or tcp.analysis.out_of_order";
        let resent =
            tshark(&sandbox, &format!("tcp.dstport == 8443 and ({again})"), "frame.comment")?;
        assert!(resent.len() >= 10, "{resent:?}");
        assert_eq!(resent.len() as f64, number(&step["tcp"]["retransmits"]));
        assert!(resent.iter().all(|comment| *comment == format!("step {}", text(&step["id"]))));
        let kept = tshark(&sandbox, "tcp.len > 0", "frame.cap_len")?;
        assert!(kept.len() > 400 && kept.iter().all(|bytes| bytes.parse::<u32>().unwrap() <= 100));
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn payloads_are_kept_only_on_request_and_only_if_encrypted() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    std::fs::write(sandbox.path("full.toml"), "packets = 'full'")?;
    for (run, transport) in [(1, "tls"), (2, "plain")] {
        sandbox.record(
            &["--config", "full.toml"],
            &script(&format!("calls.py large 3000 {transport} 127.0.0.1")),
        )?;
        for flag in ["", " --payload"] {
            pathprobe(
                &sandbox,
                &format!("export --format pcapng --run {run} --out steps.pcapng{flag}"),
            )?;
            let [all, whole] = ["tcp.len > 0", "tcp.len > 0 and frame.cap_len > 100"]
                .map(|it| tshark(&sandbox, it, "frame.len"));
            assert!(!all?.is_empty());
            assert_eq!(
                !whole?.is_empty(),
                transport == "tls" && !flag.is_empty(),
                "{transport}{flag}"
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn each_packet_of_an_import_is_exported_once_and_only_with_its_pathway() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    // More steps than are gathered at once.
    import(&sandbox, CaptureFile::claims(0..2100))?;
    pathprobe(&sandbox, "export --format pcapng --out steps.pcapng")?;
    assert_eq!(tshark(&sandbox, "tcp.len > 0", "tcp.len")?.len(), 2100 * 4 * 2);
    pathprobe(&sandbox, "export --format pcapng --key C-5 --out steps.pcapng")?;
    let seconds = tshark(&sandbox, "tcp.len > 0", "frame.time_epoch")?;
    assert_eq!(
        (seconds.len(), &*seconds[0], &*seconds[7]),
        (8, "1772366450.000000000", "1772366452.000000000")
    );
    Ok(())
}
