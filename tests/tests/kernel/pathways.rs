//! Pathways across recordings and servers, and what is joined to them.

use std::fs;

use anyhow::Result;
use pathprobe_testbed::{FAR, Link, Sandbox, Way, script, wait_until};
use serde_json::{Value, json};

use crate::{list, number, pick, text};

#[test]
#[ignore = "needs root"]
fn a_conversation_goes_on_across_recordings_with_content_off() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    fs::write(
        sandbox.path("c.toml"),
        "content = 'none'\n[[keys]]\nname = 'case'\nheader = 'x-case'",
    )?;
    for name in ["cats", "dogs", "cats"] {
        sandbox
            .record(&["--config", "c.toml"], &script(&format!("sequences.py one_turn {name}")))?;
    }
    let found = |filter: &[&str]| -> Result<Vec<Value>> {
        let rows = sandbox.pathprobe(&[&["list", "--json"], filter].concat())?.json()?;
        Ok(list(&rows).iter().map(|row| pick(row, "/run /steps /keys/case")).collect())
    };
    let (cats, dogs) = (json!([1, 2, "cats"]), json!([2, 1, "dogs"]));
    assert_eq!(found(&[])?, [cats.clone(), dogs.clone()]);
    assert_eq!([found(&["--run", "3"])?, found(&["--key", "dogs"])?], [[cats], [dogs]]);
    assert_eq!(sandbox.sh("cat .local/share/pathprobe/* | grep -c 'go on' || true")?, "0\n");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_server_with_one_request_owns_its_calls_unless_it_also_works_alone() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    for (works_alone, sizes) in [("no", vec![3; 2]), ("yes", vec![1; 7])] {
        let mut recorder =
            sandbox.start_recording(&[], &script(&format!("sequences.py serve {works_alone}")))?;
        recorder.program.until_waiting()?;
        sandbox.start(&script("sequences.py ask_twice"))?.finish()?.succeeded()?;
        let pathways = recorder.finish()?.pathways;
        let found: Vec<usize> = pathways.iter().map(|it| list(&it["steps"]).len()).collect();
        assert_eq!(found, sizes, "{}", json!(pathways));
        assert!(
            pathways
                .iter()
                .flat_map(|it| list(&it["edges"]))
                .all(|edge| edge["evidence"] == "nested")
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn log_lines_and_cgroup_figures_of_its_time_are_joined_to_a_pathway() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    fs::write(sandbox.path("c.toml"), "[logs]\nfiles = ['app.log']")?;
    let error = "RuntimeError: CUDA error: device-side assert triggered, api_key=[REDACTED]";
    for (content, lines) in [
        ("full", vec![json!(["cuda_error", error]), json!([null, "carrying on"])]),
        ("none", vec![json!(["cuda_error", null])]),
    ] {
        let options = ["--config", "c.toml", "--content", content];
        let recording = sandbox.record(&options, &script("sequences.py with_a_log"))?;
        let [pathway] = recording.pathways.as_slice() else { panic!("{:?}", recording.pathways) };
        assert_eq!(
            list(&pathway["logs"]).iter().map(|it| pick(it, "/fault /text")).collect::<Vec<_>>(),
            lines
        );
        assert!(
            list(&pathway["findings"])
                .iter()
                .any(|it| pick(it, "/layer /kind") == json!([4, "cuda_error"]))
        );

        let used = &pathway["resources"][0];
        assert_eq!(used["cgroup"], pathway["steps"][0]["process"]["cgroup"]);
        assert!(number(&used["window_ms"]) >= number(&pathway["duration_ms"]), "{used}");
        assert!((10.0..=number(&used["window_ms"])).contains(&number(&used["cpu_ms"])), "{used}");
        assert!(number(&used["peak_memory_bytes"]) > 4e6, "{used}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_lost_last_segment_is_the_networks_wait_though_it_leaves_no_hole() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("server.py"))?;
    let mut recorder =
        sandbox.start_recording(&[], &script(&format!("sequences.py lose_the_answer {FAR}")))?;
    recorder.program.until_waiting()?;
    link.block(Way::In, "meta length > 100")?;
    recorder.program.nudge()?;
    wait_until("the answer is lost twice", || Ok((link.dropped()?[0] >= 2).then_some(())))?;
    link.mend()?;
    let recording = recorder.finish()?;
    let [clean, lost] = recording.steps().try_into().unwrap();
    let losses = [clean, lost].map(|step| pick(&step["tcp"], "/inbound_gaps /inbound_tail_losses"));
    assert_eq!(losses, [json!([0, 0]), json!([0, 1])]);
    assert!(number(&lost["wait_ms"]["network"]) > number(&lost["wait_ms"]["server"]), "{lost}");
    let explained = sandbox.pathprobe(&["explain", text(&lost["id"])])?.stdout;
    assert!(explained.contains("The first fault was packet loss on the way in"), "{explained}");
    Ok(())
}
