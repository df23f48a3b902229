//! Recordings of real providers and HPACK stories, from beside the checkout. They are not part of
//! the project.

use std::{
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use pathprobe_decode::Hpack;
use pathprobe_model::{Kind, Outcome};
use serde_json::json;

use crate::*;

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn data(name: &str) -> Vec<PathBuf> {
    entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/data").join(name))
}

fn read(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

/// Plays an exchange in pieces whose lengths go round `lengths`.
fn play(exchange: &Value, lengths: &[usize]) -> Step {
    let text = |name: &str| exchange[name].as_str().unwrap_or_default();
    let body = BASE64_STANDARD.decode(text("response_body_base64")).unwrap();
    let body = [&body, text("response_body").as_bytes()].concat();
    let head = |name: &str, len: usize| {
        // The bodies have been decompressed and written out again.
        let headers = exchange[name].as_object().into_iter().flatten();
        let kept = headers.filter(|(name, _)| {
            !["content-length", "content-encoding", "transfer-encoding"].contains(&name.as_str())
        });
        let lines: String =
            kept.map(|(name, value)| format!("{name}: {}\r\n", value.as_str().unwrap())).collect();
        format!("{lines}content-length: {len}\r\n\r\n")
    };
    let (url, request) = (text("url").split('#').next().unwrap(), text("request_body"));
    let request = format!(
        "{} {url} HTTP/1.1\r\n{}{request}",
        text("method"),
        head("request_headers", request.len())
    );
    let response =
        format!("HTTP/1.1 {} X\r\n{}", exchange["status"], head("response_headers", body.len()));
    let (mut wire, mut lengths) = (Wire::new(), lengths.iter().cycle());
    for (direction, mut rest) in [
        (Direction::Out, request.as_bytes()),
        (Direction::In, &[response.as_bytes(), &body].concat()),
    ] {
        while let Some(piece @ [_, ..]) = rest.split_off(..rest.len().min(*lengths.next().unwrap()))
        {
            wire.carry(direction, piece);
        }
    }
    wire.close().step()
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_recording_gives_its_token_counts_whole_and_split() {
    let files = data("recordings");
    assert_eq!(files.len(), 64);
    for (file, recording) in files.iter().map(|file| (file.file_name().unwrap(), read(file))) {
        let has_tag = |tag| recording["tags"].as_array().unwrap().contains(&json!(tag));
        let (mut errors, mut calls) = (0, 0);
        for exchange in recording["exchanges"].as_array().unwrap() {
            let (step, expected, url) = (
                play(exchange, &[usize::MAX]),
                &exchange["expected"],
                exchange["url"].as_str().unwrap(),
            );
            let kind = match url {
                _ if url.contains("count_tokens") => Kind::Http,
                _ if url.ends_with("/mcp") => Kind::Mcp,
                _ => Kind::Llm,
            };
            assert_eq!((step.kind, &step.incomplete_reasons[..]), (kind, &[][..]), "{file:?}");
            errors += u32::from(step.outcome == Outcome::Error);
            let said = |step: &Step| {
                let llm =
                    step.llm.clone().map(|llm| Llm { ttft_ms: None, token_gap_ms: None, ..llm });
                (llm, step.mcp.clone(), step.error.clone(), step.is_complete())
            };
            for lengths in [&[1][..], &[7], &[3, 190, 1, 31, 1024, 2]] {
                assert_eq!(said(&play(exchange, lengths)), said(&step), "{file:?}");
            }
            let Some(llm) = step.llm.as_ref().filter(|_| !expected.is_null()) else { continue };
            assert_eq!(
                json!([llm.input_tokens, llm.output_tokens]),
                json!([expected["input_tokens"], expected["output_tokens"]]),
                "{file:?}"
            );
            assert!(
                llm.model.is_some() && llm.finish_reason.is_some() && step.outcome == Outcome::Ok,
                "{file:?}"
            );
            assert!(
                llm.output()
                    .is_some_and(|said| !said.content.is_empty() || !said.tool_calls.is_empty()),
                "{file:?}"
            );
            assert!(
                exchange["method"] == "GET"
                    || llm.input.as_ref().is_some_and(|input| !input.is_empty()),
                "{file:?}"
            );
            assert!(
                llm.tool_calls
                    .iter()
                    .all(|call| call.arguments.is_object() && !call.name.is_empty()),
                "{file:?}"
            );
            assert_eq!(
                llm.streamed,
                has_tag("streaming") && !file.to_string_lossy().starts_with("mcp"),
                "{file:?}"
            );
            calls += llm.tool_calls.len();
        }
        assert_eq!(
            (errors > 0, calls > 0),
            (has_tag("http-error") || has_tag("error-in-200"), has_tag("tool-call")),
            "{file:?}"
        );
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_hpack_story_decodes_and_is_never_wrong_when_joined_late() {
    let stories: Vec<PathBuf> = data("hpack").iter().flat_map(|encoder| entries(encoder)).collect();
    assert_eq!(stories.len(), 42);
    for (file, story) in stories.iter().map(|file| (file, read(file))) {
        let cases = story["cases"].as_array().unwrap();
        for start in 0..cases.len().min(20) {
            let mut decoder = Hpack::default();
            for case in &cases[start..] {
                let hex = case["wire"].as_str().unwrap();
                let wire: Vec<u8> = (0..hex.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
                    .collect();
                let (fields, expected) = (
                    decoder.decode(&wire, usize::MAX).unwrap(),
                    case["headers"].as_array().unwrap(),
                );
                assert_eq!(fields.len(), expected.len(), "{file:?}");
                for (field, expected) in fields.into_iter().zip(expected) {
                    assert!(
                        field.map_or(start > 0, |(name, value)| json!({name: value}) == *expected),
                        "{file:?} {expected}"
                    );
                }
            }
        }
    }
}
