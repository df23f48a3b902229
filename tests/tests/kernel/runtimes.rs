//! Whatever makes a call, it is captured once and whole, or named as unreadable.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script};
use serde_json::json;

use crate::{check_calls, library, model_calls, number, pick, text};

const CURL: &str =
    r#"curl -sS https://127.0.0.1:8443/v1/chat/completions -d '{"model": "m", "messages": []}'"#;

#[test]
#[ignore = "needs root"]
fn cpython_is_captured_each_byte_once_and_the_same_over_tls_and_plain() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    for host in ["127.0.0.1", "::1"] {
        let recording = sandbox.record(&[], &script(&format!("calls.py every_form {host}")))?;
        let calls = check_calls(&recording, 8);
        assert_eq!(recording.status["captured_bytes"], recording.reports("bytes")[0]["bytes"]);
        let library = library(&recording, "libssl");
        assert_eq!(library["emulated_sites"], library["sites"], "{library}");

        for ((_, secure), (_, plain)) in calls[..4].iter().zip(&calls[4..]) {
            assert_eq!(
                (&secure["http"]["tls"], &plain["http"]["tls"]),
                (&json!(true), &json!(false))
            );
            for same in [
                "/kind",
                "/agent",
                "/process",
                "/http/method",
                "/http/host",
                "/http/path",
                "/http/status",
                "/http/request_bytes",
                "/http/response_headers",
                "/llm/model",
                "/llm/input",
                "/llm/output_text",
                "/llm/input_tokens",
                "/llm/output_tokens",
                "/llm/content_events",
                "/llm/finish_reason",
            ] {
                assert_eq!(secure.pointer(same).unwrap(), plain.pointer(same).unwrap(), "{same}");
            }
            assert_eq!(plain["process"]["service"], "calls.py");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn times_are_those_that_the_server_took() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let recording = sandbox.record(&[], &script("calls.py timed"))?;
    let (_, step) = check_calls(&recording, 1)[0];
    // The head comes at once, an empty delta after 400 ms, then a word every 50 ms.
    let (ttft, duration) = (number(&step["llm"]["ttft_ms"]), number(&step["duration_ms"]));
    assert!(ttft >= 450.0 && duration >= ttft + 450.0, "{ttft} of {duration}");
    assert!(number(&step["llm"]["token_gap_ms"]["p50"]) >= 45.0, "{step}");
    assert!(number(&step["tcp"]["jitter_ms"]) > 0.0 && number(&step["tcp"]["rtt_ms"]) > 0.0);
    let waits = &step["wait_ms"];
    let total: f64 = waits.as_object().unwrap().values().map(number).sum();
    assert!((total - duration).abs() < 1e-6, "{waits} of {duration}");
    // However long a slow machine takes to connect, those 900 ms are the server's.
    assert!(number(&waits["server"]) > 850.0 && number(&waits["connect"]) > 0.0, "{waits}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_hundred_one_shot_curls_under_a_wrapper_script_are_all_captured() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    std::fs::write(sandbox.path("wrapper"), format!("exec {CURL}"))?;
    let recording =
        sandbox.record(&[], &["sh", "-ec", "for n in $(seq 100); do sh wrapper; echo; done"])?;
    let steps = model_calls(&recording, "client");
    let answers = recording.reports("id");
    assert_eq!((answers.len(), steps.len()), (100, 100));
    for (answer, step) in answers.iter().zip(&steps) {
        assert_eq!(step["llm"]["response_id"], answer["id"]);
        assert_eq!(step["llm"]["output_text"], answer["choices"][0]["message"]["content"]);
        assert_eq!(crate::ports(step), crate::ports_in_id(step));
        assert!(text(&step["process"]["exe"]).ends_with("/curl"), "{}", step["process"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn every_function_of_a_library_loaded_with_dlopen_gives_exact_bytes() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    // A copy under a new name, which no earlier open can have shown to pathprobe.
    sandbox.sh("cp $(ldconfig -p | awk '/libssl.so.3 .*x86-64/ { print $NF; exit }') plugin.so")?;
    check_each_function(&sandbox, "./plugin.so", 4)
}

/// Single writes of 16 KiB + 1 and 4 MiB, some of them retried after `WANT_WRITE`.
pub fn check_each_function(sandbox: &Sandbox, library: &str, at_least: usize) -> Result<()> {
    let _server = sandbox.model_server()?;
    let recording = sandbox.record(&[], &script(&format!("libssl.py each_function {library}")))?;
    for (report, step) in check_calls(&recording, recording.reports("id").len().max(at_least)) {
        let length = number(&report["prompt_bytes"]) as usize;
        assert!(
            text(&step["llm"]["input"][0]["content"])
                == &"0123456789abcde ".repeat(length / 16 + 1)[..length]
        );
    }
    let totals = &recording.reports("bytes")[0];
    assert!(number(&totals["retries"]) > 0.0);
    assert_eq!(recording.status["captured_bytes"], totals["bytes"]);
    for library in recording.status["libraries"].as_array().unwrap() {
        assert_eq!(library["emulated_sites"], library["sites"], "{library}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_prompt_of_32_mb_arrives_whole_in_one_burst_and_in_plain() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    for scenario in ["calls.py burst 32000000", "calls.py large 32000000 plain"] {
        let recording = sandbox.record(&[], &script(scenario))?;
        let (_, step) = check_calls(&recording, 1)[0];
        assert!(text(&step["llm"]["input"][0]["content"]) == "0123456789abcde ".repeat(2_000_000));
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn gnutls_is_captured() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    // Debian's wget uses GnuTLS.
    let wget = r#"wget -qO- --ca-certificate cert.pem https://localhost:8443/v1/chat/completions \
                  --post-data '{"model": "m", "messages": []}'"#;
    let recording = sandbox.record(&[], &["sh", "-ec", wget])?;
    let (answer, step) = (&recording.reports("id")[0], recording.steps()[0]);
    assert_eq!(step["llm"]["output_text"], answer["choices"][0]["message"]["content"]);
    assert_eq!(crate::ports(step), crate::ports_in_id(step));
    assert_eq!(pick(step, "/complete /tcp/server_name"), json!([true, "localhost"]));
    assert_eq!(library(&recording, "libgnutls")["stack"], "gnutls");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_cancelled_stream_is_told_from_a_half_closed_one() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let recording = sandbox.record(&[], &script("calls.py hanging_up"))?;
    let steps = recording.steps();
    assert_eq!(steps.len(), 3);
    for step in &steps[..2] {
        assert_eq!(
            pick(step, "/outcome /incomplete_reasons"),
            json!(["error", ["cancelled"]]),
            "{step}"
        );
        assert!(text(&step["llm"]["output_text"]).contains("-0-"), "{step}");
    }
    crate::whole_call(&steps, &recording.reports("id")[0]);
    Ok(())
}
