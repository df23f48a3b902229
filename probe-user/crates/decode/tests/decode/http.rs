//! Framing, pairing, limits, and what lost bytes do to them.

use std::io::Write;

use pathprobe_model::{
    Direction::{In, Out},
    Incomplete::{self, *},
    Outcome,
};
use proptest::prelude::*;
use serde_json::json;

use crate::*;

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: model\r\n\r\n")
}

fn word(text: &str) -> String {
    event(json!({"choices": [{"delta": {"content": text}}]}))
}

/// Each step's path, status and reasons.
fn outline(steps: &[Step]) -> Vec<(&str, u16, &[Incomplete])> {
    fn one(step: &Step) -> (&str, u16, &[Incomplete]) {
        let http = step.http.as_ref().unwrap();
        (http.path.as_deref().unwrap_or("?"), http.status.unwrap_or(0), &step.incomplete_reasons)
    }
    steps.iter().map(one).collect()
}

#[test]
fn pipelined_and_bodiless_responses_pair_up() {
    let mut wire = Wire::new();
    wire.send("HEAD /a HTTP/1.1\r\n\r\n")
        .send(get("/b"))
        .send(post("/c", "{}") + "\r\n")
        .send(get("/d?key=1&beta=2"));
    wire.receive(
        "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nHTTP/1.1 304 X\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n\
         HTTP/1.1 201 X\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nok\r\n0\r\nTrailer: 1\r\n\r\nHTTP/1.0 202 X\r\n\r\nto the end",
    );
    let steps = wire.close().steps();
    assert_eq!(
        outline(&steps),
        [("/a", 200, &[][..]), ("/b", 304, &[]), ("/c", 201, &[]), ("/d", 202, &[])]
    );
    let last = steps[3].http.as_ref().unwrap();
    assert_eq!((json!(last.query), last.response_bytes), (json!({"beta": "2"}), 10));
}

#[test]
fn gzip_is_undone_as_it_streams() {
    let mut wire = Wire::new();
    wire.send(post(CHAT, ASK)).receive(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Encoding: gzip\r\n\r\n",
    );
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    for data in [
        r#"{"choices": [{"delta": {"content": "a"}}]}"#,
        r#"{"choices": [{"delta": {"content": "b"}}]}"#,
        "[DONE]",
    ] {
        write!(packer, "data: {data}\n\n").and_then(|()| packer.flush()).unwrap();
        wire.receive(std::mem::take(packer.get_mut()));
    }
    let step = wire.step();
    assert_eq!(
        (llm(&step).output_text.as_deref(), llm(&step).ttft_ms, step.is_complete()),
        (Some("ab"), Some(2.0), true)
    );
}

#[test]
fn a_stream_goes_on_after_a_lost_event_and_the_next_call_is_whole() {
    let mut wire = Wire::new();
    wire.send(post(CHAT, ASK)).receive(STREAM_HEAD).receive(word("a")).lose(In, word("b").len());
    wire.receive(word("c")).receive(event("[DONE]")).receive(chunk(""));
    let steps = wire.send(get("/next")).receive(json_response(200, "{}")).steps();
    assert_eq!(outline(&steps), [(CHAT, 200, &[BytesLost][..]), ("/next", 200, &[])]);
    assert_eq!(
        (llm(&steps[0]).output_text.as_deref(), steps[0].outcome),
        (Some("ac"), Outcome::Ok)
    );
}

#[test]
fn nothing_is_paired_across_a_loss() {
    let mut wire = Wire::new();
    wire.send(get("/a")).lose(In, 50).lose(Out, 30).receive(json_response(202, "{}"));
    wire.send(get("/c")).lose(In, 50).send(get("/d")).receive(json_response(204, ""));
    let steps = wire.steps();
    let expected = [
        ("/a", 0, &[BytesLost][..]),
        ("?", 202, &[BytesLost, RequestMissed]),
        ("/c", 0, &[BytesLost]),
        ("/d", 204, &[]),
    ];
    assert_eq!(outline(&steps), expected);

    // The rest of a stream is not given to the call before it.
    let mut wire = Wire::new();
    wire.send(post(CHAT, ASK)).receive(STREAM_HEAD).receive(word("a")).lose(In, 500).lose(Out, 90);
    assert_eq!(llm(&wire.receive(word("b")).step()).output_text.as_deref(), Some("a"));
}

#[test]
fn a_connection_joined_in_mid_response_is_read_from_its_next_request() {
    let mut wire = Wire::new();
    wire.receive(word("late")).receive(chunk("")).send(get("/a")).receive(json_response(200, "{}"));
    assert_eq!(outline(&wire.steps()), [("/a", 200, &[][..])]);
}

#[test]
fn an_unanswered_call_says_what_ended_it() {
    let step = Wire::new().send(get("/a")).step();
    assert_eq!((step.outcome, step.incomplete_reasons), (Outcome::Unknown, vec![RecordingEnded]));
    let step = Wire::new().send(get("/a")).close().step();
    assert_eq!((step.outcome, step.incomplete_reasons), (Outcome::Error, vec![CutShort]));
}

#[test]
fn a_body_that_was_refused_before_it_was_sent_does_not_swallow_the_next_request() {
    let expecting = "POST /upload HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    let mut wire = Wire::new();
    wire.send(expecting)
        .receive("HTTP/1.1 100 Continue\r\n\r\n")
        .send("data")
        .receive(json_response(200, "{}"));
    wire.send(expecting)
        .receive(json_response(417, "{}"))
        .send(get("/next"))
        .receive(json_response(200, "{}"));
    assert_eq!(
        outline(&wire.steps()),
        [("/upload", 200, &[][..]), ("/upload", 417, &[]), ("/next", 200, &[])]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    /// Whatever is lost, a step that claims to be complete is right, and no answer goes astray.
    #[test]
    fn losses_never_make_a_wrong_step(lost in prop::collection::vec(prop::bool::weighted(0.2), 32)) {
        let (mut wire, mut lost) = (Wire::new(), lost.into_iter());
        let mut whole = Vec::new();
        for name in ["a", "b", "c", "d"] {
            let request = post(CHAT, &json!({"model": name, "messages": []}).to_string());
            let (head, body) = request.split_at(request.len() - 10);
            let (word, done, end) = (word(name), event("[DONE]"), chunk(""));
            let writes = [(Out, head), (Out, body), (In, STREAM_HEAD), (In, &word), (In, &word), (In, &done), (In, &end)];
            let fates: Vec<bool> = lost.by_ref().take(writes.len()).collect();
            for ((direction, data), &is_lost) in writes.into_iter().zip(&fates) {
                if is_lost { wire.lose(direction, data.len()) } else { wire.carry(direction, data.as_bytes()) };
            }
            whole.extend((!fates[..6].contains(&true)).then_some(name.to_owned()));
        }
        let steps = wire.steps();
        let calls = || steps.iter().filter_map(|step| Some((step, step.llm.as_ref()?)));
        for (step, llm) in calls() {
            let (name, text) = (llm.requested_model.as_deref(), llm.output_text.as_deref().unwrap_or(""));
            prop_assert!(name.is_none_or(|name| text.replace(name, "").is_empty()), "{name:?} got {text}");
            prop_assert!(!step.is_complete() || text.len() == 2);
        }
        let complete: Vec<String> = calls().filter(|(step, _)| step.is_complete()).filter_map(|(_, llm)| llm.requested_model.clone()).collect();
        prop_assert_eq!(complete, whole);
    }

    #[test]
    fn damaged_traffic_never_panics_and_every_byte_is_counted(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\r\n:\"\\{ 0f\xff"[..])), 0..6),
        piece in 1..80_usize,
    ) {
        let (mut wire, mut sent) = (Wire::new(), 0);
        let response = [STREAM_HEAD, &word("é\\ud83d"), &event("[DONE]"), &chunk("")].concat();
        for (direction, text) in [(Out, post(CHAT, ASK)), (In, response), (Out, get("/")), (In, json_response(200, "{}"))] {
            let mut bytes = text.into_bytes();
            edits.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            bytes.chunks(piece).for_each(|data| _ = wire.carry(direction, data));
            sent += bytes.len() as u64;
        }
        wire.steps();
        prop_assert_eq!(wire.status().captured_bytes, sent);
    }
}
