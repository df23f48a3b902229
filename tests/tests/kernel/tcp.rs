//! TCP figures, against what the kernel tells the workload itself.

use anyhow::Result;
use pathprobe_testbed::{FAR, FAR_V6, Link, Sandbox, Way, script};

use crate::{check_calls, number, port, sum, text};

#[test]
#[ignore = "needs root"]
fn retransmits_are_segments_and_equal_the_kernels_count() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _servers = (link.serve(script("sockets.py serve"))?, link.serve(script("server.py"))?);
    // Only packets that stand for several segments are this long.
    link.lose(Way::Out, "meta length > 3000", 20)?;
    for host in [FAR, FAR_V6] {
        let before = link.dropped()?[0];
        let recording = sandbox.record(&[], &script(&format!("sockets.py upload {host}")))?;
        let counted = &recording.reports("retransmits")[0]["retransmits"];
        assert_eq!(&recording.connections[0]["retransmits"], counted);
        assert!(number(counted) > (link.dropped()?[0] - before) as f64, "{counted} segments");
        assert_eq!(
            recording.status["captured_bytes"], 0,
            "bytes that are not HTTP stay in the kernel"
        );
    }

    let recording = sandbox.record(&[], &script(&format!("calls.py large 2000000 tls {FAR}")))?;
    let (_, step) = check_calls(&recording, 1)[0];
    assert!(number(&step["tcp"]["retransmits"]) > 0.0);
    assert_eq!(step["tcp"]["retransmits"], recording.connections[0]["retransmits"]);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn tuple_pid_and_rtt_agree_with_ss() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("sockets.py serve"))?;
    for host in [FAR, FAR_V6] {
        let recording =
            sandbox.record(&[], &script(&format!("sockets.py compare_with_ss {host}")))?;
        let (ours, theirs) = (&recording.connections[0], &recording.reports("rtt_ms")[0]);
        for field in ["local", "remote", "pid"] {
            assert_eq!(ours[field], theirs[field]);
        }
        assert!(
            (number(&ours["rtt_ms"]["p50"]) - number(&theirs["rtt_ms"])).abs() < 0.0015,
            "{ours} {theirs}"
        );
        assert!(number(&ours["connect_ms"]["p50"]) > 0.0);
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn short_connections_beside_busy_processes_have_the_right_owner() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("sockets.py serve"))?;
    let recording = sandbox.record(&[], &script(&format!("sockets.py owners {FAR} {FAR_V6}")))?;
    let reports = recording.reports("pid");
    assert_eq!((reports.len(), recording.connections.len()), (40, 60));
    for report in &reports {
        let is_theirs = |row: &&serde_json::Value| {
            port(&row["local"]) == report["port"]
                && text(&row["remote"]).contains(text(&report["host"]))
        };
        assert_eq!(
            recording.connections.iter().find(is_theirs).unwrap()["pid"],
            report["pid"],
            "{report}"
        );
    }
    for accepted in recording.connections.iter().filter(|row| row["side"] == "server") {
        assert_eq!(accepted["pid"], reports[0]["worker"]);
    }
    let rows = sandbox.pathprobe(&["tcp", "--json"])?.json()?;
    let served = rows.as_array().unwrap().iter().filter(|row| row["side"] == "server");
    assert_eq!(served.map(|row| number(&row["connections"])).collect::<Vec<_>>(), [10.0, 10.0]);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn refusals_resets_zero_windows_and_unread_time_are_reported() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let recording = sandbox.record(&[], &script("sockets.py troubles"))?;
    let [refused, writer, reader] = &recording.connections[..] else {
        panic!("{:?}", recording.connections)
    };
    assert_eq!(
        [&refused["failed_connects"], &refused["resets_received"], &writer["failed_connects"]],
        [1, 1, 0]
    );
    assert_eq!([&reader["resets_sent"], &writer["resets_received"]], [1, 1]);
    assert!(
        number(&reader["zero_windows_sent"]) >= 1.0
            && number(&writer["zero_windows_received"]) >= 1.0
    );
    assert_eq!([&writer["zero_windows_sent"], &reader["zero_windows_received"]], [0, 0]);
    let (unread, waited) =
        (number(&reader["unread_ms"]), number(&recording.reports("unread_ms")[0]["unread_ms"]));
    assert!(unread <= waited && unread > waited * 0.8, "{unread} of {waited}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn inbound_loss_shows_as_gaps_and_plain_http_is_put_back_in_order() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("server.py"))?;
    link.lose(Way::In, "meta length > 200", 10)?;
    for host in [FAR, FAR_V6] {
        let before = link.dropped()?[0];
        let recording =
            sandbox.record(&[], &script(&format!("calls.py once {host} 100 3 plain")))?;
        let (_, step) = check_calls(&recording, 1)[0];
        let (gaps, dropped) =
            (number(&step["tcp"]["inbound_gaps"]), (link.dropped()?[0] - before) as f64);
        // A lost retransmit, or a loss with nothing sent after it, opens no new gap.
        assert!(gaps <= dropped && gaps >= dropped / 2.0, "{gaps} gaps for {dropped} drops");
        assert_eq!(sum(&recording.connections, "/inbound_gaps"), gaps);
        assert!(number(&step["tcp"]["inbound_gap_ms"]) > 0.0);
        assert_eq!(recording.pathways[0]["findings"][0]["kind"], "inbound_loss");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn lost_acknowledgements_show_as_duplicates_and_repeat_no_bytes() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("server.py"))?;
    link.lose(Way::Out, "tcp flags == ack meta length < 100", 2)?;
    let recording = sandbox.record(&[], &script(&format!("calls.py once {FAR} 2 700 plain")))?;
    let (_, step) = check_calls(&recording, 1)[0];
    assert!(number(&recording.connections[0]["duplicates"]) >= 1.0, "{}", recording.connections[0]);
    assert_eq!(step["tcp"]["inbound_gaps"], 0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_body_that_ends_at_the_close_is_whole_before_the_last_acknowledgement() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("sockets.py serve_until_close"))?;
    link.lose(Way::Out, "tcp flags & fin == fin", 1)?;
    let recording = sandbox.record(&[], &["curl", "-sS", &format!("http://{FAR}:7000/")])?;
    let step = recording.steps()[0];
    assert!(step["complete"] == true && step["http"]["response_bytes"] == 10, "{step}");
    Ok(())
}
