//! Recordings of real providers, from beside the checkout. They are not part of the project.

use std::{fs, path::Path};

use pathprobe_model::Outcome;
use serde_json::Value;

use crate::*;

#[test]
#[ignore = "needs ../shared/data"]
fn recorded_chat_and_messages_calls_give_their_token_counts() {
    let directory =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/data/recordings");
    let mut checked = 0;
    for file in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let recording: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        for exchange in recording["exchanges"].as_array().unwrap() {
            let text = |name: &str| exchange[name].as_str().unwrap_or_default();
            let path = text("url").split(['?', '#']).next().unwrap();
            if !path.ends_with("/chat/completions") && !path.ends_with(MESSAGES) {
                continue;
            }
            let media_type =
                exchange["response_headers"]["content-type"].as_str().unwrap_or_default();
            let head =
                format!("HTTP/1.1 {} X\r\nContent-Type: {media_type}\r\n\r\n", exchange["status"]);
            for piece in [1, 7, usize::MAX] {
                let mut wire = Wire::new();
                wire.send(post(path, text("request_body"))).receive(&head);
                text("response_body")
                    .as_bytes()
                    .chunks(piece)
                    .for_each(|data| _ = wire.receive(data));
                let (step, expected) = (wire.close().step(), &exchange["expected"]);
                let counts =
                    [&expected["input_tokens"], &expected["output_tokens"]].map(Value::as_u64);
                assert_eq!([llm(&step).input_tokens, llm(&step).output_tokens], counts, "{file:?}");
                assert_eq!(
                    (step.is_complete(), step.outcome == Outcome::Error),
                    (true, expected.is_null()),
                    "{file:?}"
                );
                assert!(
                    llm(&step).tool_calls.iter().all(|call| call.arguments.is_object()),
                    "{file:?}"
                );
            }
            checked += 1;
        }
    }
    assert!(checked >= 40, "only {checked} calls were found");
}
