//! The TC programs among other people's, by tcx where the kernel has it and by netlink.

use anyhow::Result;
use nix::sys::signal::Signal;
use pathprobe_testbed::{FAR, Link, NEAR_INTERFACE, Program, Sandbox, script, wait_until};
use serde_json::{Value, json};

use crate::{check_calls, feature, number, text};

/// Runs `check` in each way of attaching, beside a classifier that redirects to a second interface.
fn beside_a_neighbour(check: fn(&Sandbox, &mut Program) -> Result<()>) -> Result<()> {
    for setting in ["auto", "netlink"] {
        let sandbox = Sandbox::enter()?;
        std::fs::write(sandbox.path("tc.toml"), format!("tc = '{setting}'"))?;
        let status = sandbox.record(&["--config", "tc.toml"], &["true"])?.status;
        let mode = text(&feature(&status, "wire")["detail"]).trim_start_matches("TC by ");
        assert!(mode == "netlink" || setting == "auto");

        let link = Link::new(&sandbox)?;
        let _server = link.serve(script("sockets.py serve"))?;
        sandbox.sh(&format!(
            "ip link add side address $(ip -br link show {NEAR_INTERFACE} | awk '{{ print $3 }}') type veth peer name side-peer
             ip link set side up; ip link set side-peer up
             echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter"
        ))?;
        check(
            &sandbox,
            &mut sandbox.serve(&script(&format!("neighbour.py {mode} {NEAR_INTERFACE} side")))?,
        )?;
    }
    Ok(())
}

fn ask(neighbour: &mut Program) -> Result<Value> {
    neighbour.nudge()?;
    Ok(serde_json::from_str(&neighbour.line()?)?)
}

#[test]
#[ignore = "needs root"]
fn both_classifiers_see_every_packet_once() -> Result<()> {
    beside_a_neighbour(|sandbox, neighbour| {
        // On the first interface alone we must come first. On both, each packet passes us twice.
        for interfaces in [NEAR_INTERFACE.to_owned(), format!("{NEAR_INTERFACE},side")] {
            let before = number(&ask(neighbour)?["packets"]);
            let options = ["--config", "tc.toml", "--interfaces", &interfaces];
            let recording =
                sandbox.record(&options, &script(&format!("sockets.py small_packets {FAR}")))?;
            let (kernel, ours) = (&recording.reports("segments_in")[0], &recording.connections[0]);
            assert_eq!(
                number(&ask(neighbour)?["packets"]) - before,
                number(&kernel["segments_in"])
            );
            // A flow is followed from the end of its handshake, so the SYN-ACK is not among ours.
            assert_eq!(number(&ours["packets_in"]) + 1.0, number(&kernel["segments_in"]));
            assert_eq!(ours["inbound_gaps"], 0);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn five_kills_leave_one_filter_a_hook_and_a_stop_leaves_none() -> Result<()> {
    beside_a_neighbour(|sandbox, neighbour| {
        for last in [false, false, false, false, false, true] {
            let mut recorder = sandbox.start_recording(
                &["--config", "tc.toml"],
                &["sh", "-c", "echo running; exec cat"],
            )?;
            recorder.program.line()?;
            assert_eq!(ask(neighbour)?["programs"], json!([2, 1]));
            if !last {
                recorder.program.signal(Signal::SIGKILL)?;
            }
            assert_eq!(recorder.program.finish()?.status.success(), last);
        }
        assert_eq!(ask(neighbour)?["programs"], json!([1, 0]));
        sandbox
            .start(&script(&format!("sockets.py small_packets {FAR}")))?
            .finish()?
            .succeeded()?;
        assert!(number(&ask(neighbour)?["packets"]) > 20.0);
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_new_interface_is_followed_unless_the_list_leaves_it_out() -> Result<()> {
    for (options, expected) in [(&[][..], json!(0)), (&["--interfaces", "lo"][..], Value::Null)] {
        let sandbox = Sandbox::enter()?;
        let wait = ["sh", "-c", r#"echo running; read -r line; exec "$@""#, "sh"]
            .map(str::to_owned)
            .to_vec();
        let mut recorder = sandbox
            .start_recording(options, &[wait, script(&format!("calls.py once {FAR}"))].concat())?;
        recorder.program.line()?;
        let link = Link::new(&sandbox)?;
        let _server = link.serve(script("server.py"))?;
        if options.is_empty() {
            let is_followed = || {
                Ok((sandbox.status()?["interfaces"] == json!(["lo", NEAR_INTERFACE])).then_some(()))
            };
            wait_until("the interface is followed", is_followed)?;
        }
        recorder.program.nudge()?;
        let recording = recorder.finish()?;
        assert_eq!(check_calls(&recording, 1)[0].1["tcp"]["inbound_gaps"], expected);
    }
    Ok(())
}
