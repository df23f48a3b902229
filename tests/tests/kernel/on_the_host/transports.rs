//! Encodings, proxies and downloads, as curl and Python use them.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script};
use serde_json::json;

use crate::{number, pick, text, whole_call};

const CHAT: &str = r#"/v1/chat/completions -d '{"model": "m", "stream": true, "messages": []}'"#;

#[test]
#[ignore = "needs root"]
fn a_stream_is_the_same_in_every_encoding_and_version_and_keeps_its_start_when_cut() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _servers = sandbox.gateway()?;
    let mut lines = String::new();
    for origin in ["https://127.0.0.1:8443", "--http2 https://127.0.0.1:9443"] {
        for encoding in ["", "gzip", "deflate", "br", "zstd"] {
            lines += &format!(
                "curl -sS --compressed {origin}{CHAT} -H 'X-Script: {{\"encoding\": \"{encoding}\", \"pause_ms\": 5}}'\n"
            );
        }
    }
    lines += &format!("curl -sS https://127.0.0.1:8443{CHAT} -H 'Expect: 100-continue'\n");
    lines += &format!(
        "! curl -s https://127.0.0.1:8443{CHAT} -H 'X-Script: {{\"encoding\": \"br\", \"cut_after\": 4}}'"
    );
    let recording = sandbox.record(&[], &["sh", "-ec", &lines])?;
    let steps = recording.steps();
    let same = |step| {
        pick(step, "/llm/output_text /llm/output_tokens /llm/content_events /complete /http/status")
    };
    assert_eq!(
        (steps.len(), &steps[0]["llm"]["content_events"], &steps[5]["http"]["version"]),
        (12, &json!(12), &json!("2"))
    );
    for step in &steps[..10] {
        assert_eq!(same(step), same(steps[0]));
        assert!(
            number(&step["duration_ms"]) - number(&step["llm"]["ttft_ms"]) >= 25.0,
            "it was decoded as it streamed: {step}"
        );
    }
    assert_eq!(same(steps[10]), same(steps[0]));
    let prefix = text(&steps[11]["llm"]["output_text"]);
    assert!(
        prefix.split(' ').count() == 3 && text(&steps[0]["llm"]["output_text"]).starts_with(prefix)
    );
    assert_eq!(pick(steps[11], "/outcome /incomplete_reasons"), json!(["error", ["cut_short"]]));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn two_conversations_in_one_tunnel_stay_apart_and_name_origin_and_proxy() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _servers = sandbox.gateway()?;
    let recording = sandbox.record(&[], &script("calls.py through_a_tunnel"))?;
    let sizes: Vec<usize> = recording
        .pathways
        .iter()
        .map(|pathway| pathway["steps"].as_array().unwrap().len())
        .collect();
    assert_eq!((sizes, recording.connections.len()), (vec![2, 2], 1));
    for report in recording.reports("id") {
        let found = pick(
            whole_call(&recording.steps(), &report),
            "/http/host /http/proxy /tcp/tunnel_to /http/tls",
        );
        assert_eq!(found, json!(["model", "127.0.0.1:3128", "localhost:8443", true]));
    }

    let lines = format!(
        "curl -sS -x 127.0.0.1:3128 http://origin{CHAT}; ! curl -s -x 127.0.0.1:3128 https://127.0.0.1:1"
    );
    let recording = sandbox.record(&[], &["sh", "-ec", &lines])?;
    let found: Vec<_> = recording
        .steps()
        .into_iter()
        .map(|step| pick(step, "/kind /http/host /http/proxy /error"))
        .collect();
    assert_eq!(
        found,
        [
            json!(["llm", "origin", "127.0.0.1:3128", null]),
            json!(["http", "127.0.0.1:1", "127.0.0.1:3128", "HTTP 502"])
        ]
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_download_of_5_gb_stays_in_the_kernel_and_the_call_beside_it_is_whole() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _servers = sandbox.gateway()?;
    for (options, bytes) in [
        ("--http1.1 https://127.0.0.1:9443/download?", 5e9),
        ("--http2 https://127.0.0.1:9443/download?", 1e9),
        ("--http1.1 https://127.0.0.1:9443/download?chunked&", 1e9),
        ("http://127.0.0.1:3128/download?", 1e9),
    ] {
        // The second transfer follows on the same connection.
        let (flag, url) = options.rsplit_once(' ').unwrap_or(("", options));
        let call = script("calls.py once 127.0.0.1 100 10").join(" ");
        let lines = format!(
            r#"{call} & curl -sS {flag} '{url}bytes={bytes}' '{url}bytes=5000' -o /dev/null -o /dev/null; wait
               echo "{{\"peak_kb\": $(awk '/VmHWM/ {{ print $2 }}' /proc/$PPID/status)}}""#
        );
        let recording = sandbox.record(&[], &["sh", "-ec", &lines])?;
        whole_call(&recording.steps(), &recording.reports("id")[0]);
        let [large, small] = recording.steps_of("http")[..] else {
            panic!("{options} {:?}", recording.steps())
        };
        assert_eq!(
            pick(small, "/http/response_bytes /complete /tcp/local"),
            json!([5000, true, large["tcp"]["local"]]),
            "{options}"
        );
        assert_eq!(pick(large, "/outcome /complete"), json!(["ok", true]), "{options}");
        // Chunk headers that were left in the kernel are counted with the body.
        let slack = if options.contains("chunked") { 1.001 } else { 1.0 };
        assert!(
            (bytes..=bytes * slack).contains(&number(&large["http"]["response_bytes"])),
            "{large}"
        );
        let [captured, skipped, lost] = ["captured_bytes", "skipped_bytes", "lost_bytes"]
            .map(|name| number(&recording.status[name]));
        assert!(
            captured < 50e6 && captured + skipped > bytes && lost == 0.0,
            "{options}: {captured}, {skipped}, {lost}"
        );
        assert!(number(&recording.reports("peak_kb")[0]["peak_kb"]) < 256.0 * 1024.0);
    }
    Ok(())
}
