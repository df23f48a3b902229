//! What OpenAI's and Anthropic's formats mean.

use pathprobe_model::{Incomplete, Kind, Message, Outcome, Step};
use serde_json::{Value, json};

use crate::*;

fn delta(delta: Value) -> Value {
    json!({"id": "c", "model": "served", "choices": [{"index": 0, "delta": delta}]})
}

fn answered(path: &str, body: Value) -> Step {
    Wire::new().send(post(path, ASK)).receive(json_response(200, &body.to_string())).step()
}

#[test]
fn anthropic_output_tokens_are_the_last_cumulative_figure() {
    let step = streamed(
        MESSAGES,
        &[
            json!({"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 9, "output_tokens": 1}}}),
            json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 15}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 27}}),
            json!({"type": "message_stop"}),
        ],
    );
    assert_eq!((llm(&step).input_tokens, llm(&step).output_tokens), (Some(9), Some(27)));
}

#[test]
fn input_tokens_include_cached_ones() {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 128955, "cache_creation_input_tokens": 1253});
    let step = answered(MESSAGES, json!({"usage": usage}));
    assert_eq!(
        (llm(&step).input_tokens, llm(&step).cached_input_tokens),
        (Some(130213), Some(128955))
    );
    let step = answered(
        CHAT,
        json!({"usage": {"prompt_tokens": 17903, "prompt_tokens_details": {"cached_tokens": 17817}}}),
    );
    assert_eq!(
        (llm(&step).input_tokens, llm(&step).cached_input_tokens),
        (Some(17903), Some(17817))
    );
}

#[test]
fn usage_is_read_from_any_chunk_and_is_null_without_one() {
    let usage = json!({"prompt_tokens": 3, "completion_tokens": 4});
    for (last, expected) in [
        (json!({"choices": [], "usage": usage}), Some(4)),
        (json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}), Some(4)),
        (json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}), None),
    ] {
        let step = streamed(CHAT, &[delta(json!({"content": "a"})), last, json!("[DONE]")]);
        assert_eq!(
            (llm(&step).output_tokens, llm(&step).input_tokens),
            (expected, expected.map(|_| 3))
        );
        assert!(step.is_complete());
    }
}

#[test]
fn parallel_tool_calls_come_apart() {
    let piece = |index: u8, id: &str, name: &str, arguments: &str| {
        delta(
            json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
        )
    };
    let (x, y) = (r#"{"x":"#, r#"{"y":"#);
    for (form, events, ids) in [
        (
            "interleaved",
            vec![
                piece(0, "a", "f", x),
                piece(1, "b", "g", y),
                piece(0, "", "", "1}"),
                piece(1, "", "", "2}"),
            ],
            true,
        ),
        (
            "all at index 0",
            vec![
                piece(0, "a", "f", x),
                piece(0, "", "", "1}"),
                piece(0, "b", "g", y),
                piece(0, "", "", "2}"),
            ],
            true,
        ),
        (
            "ids repeated",
            vec![
                piece(0, "a", "f", x),
                piece(0, "b", "g", y),
                piece(0, "a", "f", "1}"),
                piece(0, "b", "", "2}"),
            ],
            true,
        ),
        ("no ids", vec![piece(0, "", "f", r#"{"x":1}"#), piece(0, "", "g", r#"{"y":2}"#)], false),
    ] {
        let step = streamed(CHAT, &[events, vec![json!("[DONE]")]].concat());
        let expected = json!([
            {"id": ids.then_some("a"), "name": "f", "arguments": {"x": 1}},
            {"id": ids.then_some("b"), "name": "g", "arguments": {"y": 2}},
        ]);
        assert_eq!(json!(llm(&step).tool_calls), expected, "{form}");
    }
}

#[test]
fn cjk_and_emoji_survive_a_split_at_every_byte_with_any_line_end() {
    let request =
        post(CHAT, r#"{"model": "m", "messages": [{"role": "user", "content": "你好👋"}]}"#);
    let mut reference = None;
    for line_end in ["\n", "\r\n", "\r"] {
        let events =
            ["日本", "語🙂", "👩‍🔬é"].map(|text| delta(json!({"content": text})).to_string());
        let events = events.into_iter().chain(["[DONE]".to_owned()]);
        let body: String = events
            .map(|data| chunk(&format!(": ping{line_end}data: {data}{line_end}{line_end}")))
            .collect();
        let (request, response) =
            (request.as_bytes(), format!("{STREAM_HEAD}{body}0\r\n\r\n").into_bytes());
        let still = || Wire { step_ms: 0, ..Wire::new() };
        let mut steps = Vec::new();
        for at in 1..response.len() {
            let (first, second) = request.split_at(at % request.len());
            steps.push(
                still()
                    .send(first)
                    .send(second)
                    .receive(&response[..at])
                    .receive(&response[at..])
                    .step(),
            );
        }
        let mut wire = still();
        request.iter().for_each(|byte| _ = wire.send([*byte]));
        response.iter().for_each(|byte| _ = wire.receive([*byte]));
        steps.push(wire.step());
        for mut step in steps {
            step.http.as_mut().unwrap().response_bytes = 0;
            assert_eq!(&step, reference.get_or_insert_with(|| step.clone()));
        }
    }
    let step = reference.unwrap();
    assert_eq!(llm(&step).output_text.as_deref(), Some("日本語🙂👩‍🔬é"));
    assert_eq!(llm(&step).input, Some(vec![Message::new("user", "你好👋")]));
    assert!(step.is_complete());
}

#[test]
fn the_first_token_is_the_first_content_not_the_first_event() {
    let events = [
        json!({"role": "assistant", "content": ""}),
        json!({"content": "a"}),
        json!({}),
        json!({"content": "b"}),
    ];
    let step = streamed(CHAT, &[events.map(delta).to_vec(), vec![json!("[DONE]")]].concat());
    assert_eq!((llm(&step).ttft_ms, llm(&step).token_gap_ms.unwrap().max), (Some(3.0), 2.0));
    assert_eq!(
        (llm(&step).model.as_deref(), llm(&step).requested_model.as_deref()),
        (Some("served"), Some("asked"))
    );
}

#[test]
fn errors_are_named_inside_a_200_too() {
    let step = streamed(
        MESSAGES,
        &[json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})],
    );
    assert_eq!(
        (step.outcome, step.error.as_deref(), step.is_complete()),
        (Outcome::Error, Some("overloaded_error: Busy"), true)
    );
    let step = Wire::new()
        .send(post(CHAT, ASK))
        .receive(json_response(429, r#"{"error": {"message": "Slow down"}}"#))
        .step();
    assert_eq!(
        (step.error.as_deref(), &llm(&step).output_text),
        (Some("HTTP 429: Slow down"), &None)
    );
}

#[test]
fn a_stream_that_stops_early_keeps_its_start() {
    let step = streamed(CHAT, &[delta(json!({"content": "so far"}))]);
    assert_eq!(
        (step.outcome, &step.incomplete_reasons[..]),
        (Outcome::Error, &[Incomplete::CutShort][..])
    );
    assert_eq!(llm(&step).output_text.as_deref(), Some("so far"));
}

#[test]
fn an_answer_equals_its_copy_in_either_formats_history() {
    let call = json!({"type": "tool_use", "id": "t", "name": "f", "input": {"b": 1, "a": 2}});
    let blocks =
        json!([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "On it."}, call]);
    let output = llm(&answered(MESSAGES, json!({"content": blocks}))).output().unwrap();
    let result = Message {
        tool_call_id: Some("t".to_owned()),
        ..Message::new(
            "tool",
            "7[image, 3 bytes, sha256:709e80c88487a2411e1ee4dfb9f22a861492d20c4765150c0c794abd70f8147c]",
        )
    };
    let parts =
        json!([{"type": "text", "text": "7"}, {"type": "image", "source": {"data": "AAAA"}}]);
    let anthropic = json!({"system": [{"type": "text", "text": "Be."}], "messages": [
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": parts}]},
    ]});
    let openai = json!({"messages": [
        {"role": "developer", "content": "Be."},
        {"role": "assistant", "content": "On it.", "tool_calls": [{"id": "t", "function": {"name": "f", "arguments": r#"{"a": 2, "b": 1}"#}}]},
        {"role": "tool", "tool_call_id": "t", "content": parts},
    ]});
    for (path, request) in [(MESSAGES, anthropic), (CHAT, openai)] {
        let step = Wire::new().send(post(path, &request.to_string())).step();
        assert_eq!(
            llm(&step).input,
            Some(vec![Message::new("system", "Be."), output.clone(), result.clone()])
        );
    }
}

#[test]
fn half_an_emoji_does_not_cost_the_request() {
    let step = Wire::new()
        .send(post(CHAT, r#"{"messages": [{"content": "\ud83d\ude42 \\ud83d cut \ud83d"}]}"#))
        .step();
    assert_eq!(llm(&step).input, Some(vec![Message::new("user", "🙂 \\ud83d cut \u{fffd}")]));
}

#[test]
fn the_body_must_agree_with_the_path() {
    let step = Wire::new()
        .send(post(MESSAGES, r#"{"to": "555", "text": "hi"}"#))
        .receive(json_response(200, "{}"))
        .step();
    assert_eq!((step.kind, step.outcome), (Kind::Http, Outcome::Ok));
}

#[test]
fn geminis_stream_may_be_one_json_array_and_its_enums_numbers() {
    let part = |text, end: Value| json!({"candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": end}]});
    let body =
        serde_json::to_string_pretty(&json!([part("a } \" ", Value::Null), part("b", json!(2))]))
            .unwrap();
    let mut wire = Wire::new();
    wire.send(post(
        "/v1beta/models/g:streamGenerateContent",
        r#"{"contents": {"parts": {"text": "hi"}}}"#,
    ));
    json_response(200, &body).as_bytes().chunks(1).for_each(|byte| _ = wire.receive(byte));
    let step = wire.step();
    assert_eq!(
        (llm(&step).output_text.as_deref(), llm(&step).content_events),
        (Some("a } \" b"), Some(2))
    );
    assert!(step.is_complete() && llm(&step).hit_token_limit());
}

#[test]
fn each_format_can_report_an_error_inside_a_200() {
    let asked = r#"{"model": "m", "messages": [], "input": [], "contents": []}"#;
    for (path, last, expected) in [
        (
            "/v1/responses",
            json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "no"}}}),
            "server_error: no",
        ),
        ("/v1/responses", json!({"type": "error", "message": "no"}), "no"),
        (
            "/models/g:streamGenerateContent",
            json!({"error": {"code": 503, "status": "UNAVAILABLE", "message": "no"}}),
            "UNAVAILABLE: no",
        ),
        ("/api/chat", json!({"error": "out of memory"}), "out of memory"),
        (
            "/v2/chat",
            json!({"type": "message-end", "delta": {"finish_reason": "ERROR"}}),
            "the answer ended with ERROR",
        ),
    ] {
        let step = Wire::new()
            .send(post(path, asked))
            .receive(STREAM_HEAD)
            .receive(event(last))
            .receive(chunk(""))
            .step();
        assert_eq!((step.error.as_deref(), step.is_complete()), (Some(expected), true), "{path}");
    }
}

#[test]
fn an_apps_own_route_is_not_taken_for_a_providers() {
    for (path, body) in [
        ("/api/chat", r#"{"messages": []}"#),
        ("/v1/chat", r#"{"message": "hi"}"#),
        ("/forms/1/responses", "{}"),
        ("/lambda/invoke", "{}"),
    ] {
        let step = Wire::new().send(post(path, body)).receive(json_response(200, "{}")).step();
        assert!(step.llm.is_none() && step.is_complete(), "{path}");
    }
}
