//! Each provider's SDK: a step says what the SDK itself parsed.

use anyhow::Result;
use pathprobe_testbed::script;
use serde_json::{Value, json};

use crate::{pick, text};

fn check(sdk: &str, calls: usize) -> Result<()> {
    let sandbox = super::sdk_sandbox()?;
    let _server = sandbox.serve(&script("provider_server.py"))?;
    let recording = sandbox.record(&[], &script(&format!("providers.py {sdk}")))?;
    let (reports, steps) = (recording.reports("provider"), recording.steps_of("llm"));
    assert_eq!((reports.len(), steps.len()), (calls, calls), "{:?}", recording.steps());
    for (report, step) in reports.iter().zip(steps) {
        let llm = &step["llm"];
        let calls: Value = llm["tool_calls"]
            .as_array()
            .unwrap()
            .iter()
            .map(|call| pick(call, "/name /arguments"))
            .collect();
        let found = json!([
            pick(llm, "/provider /output_text /input_tokens /output_tokens /reasoning_text"),
            calls,
            step["error"]
        ]);
        assert_eq!(
            found,
            json!([
                pick(report, "/provider /text /tokens/0 /tokens/1 /thought"),
                report["calls"],
                report["error"]
            ]),
            "{step}"
        );
        assert_eq!(step["complete"], true, "{step}");
        assert!(["m", "models/m", "failing"].contains(&text(&llm["requested_model"])), "{step}");

        let input = llm["input"].as_array().unwrap();
        let asked: String = input
            .iter()
            .filter(|message| message["role"] == "user")
            .map(|message| text(&message["content"]))
            .collect();
        assert!(
            asked.starts_with("Weather?")
                && (input.len() == 1
                    || input[0] == json!({"role": "system", "content": "Be brief."})),
            "{step}"
        );
        if let Some(media_type) = report["picture"].as_str() {
            assert_eq!(asked, format!("Weather?[{media_type}{}", super::PICTURE));
        }
        if report["websocket"] != true {
            assert_eq!(step["http"]["response_headers"]["x-ratelimit-remaining-tokens"], "990");
        }
    }
    for socket in recording.steps_of("http") {
        assert_eq!(
            pick(socket, "/websocket/deflate /websocket/close_code /outcome"),
            json!([socket["http"]["path"] == "/v1/responses", 1000, "ok"])
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn openai_responses_realtime_completions_embeddings_and_azure() -> Result<()> {
    check("openai", 7)
}

#[test]
#[ignore = "needs root"]
fn gemini_and_vertex() -> Result<()> {
    check("google", 6)
}

#[test]
#[ignore = "needs root"]
fn bedrock() -> Result<()> {
    check("bedrock", 4)
}

#[test]
#[ignore = "needs root"]
fn ollama() -> Result<()> {
    check("ollama", 4)
}

#[test]
#[ignore = "needs root"]
fn cohere() -> Result<()> {
    check("cohere", 4)
}

#[test]
#[ignore = "needs root"]
fn mistral() -> Result<()> {
    check("mistral", 2)
}
