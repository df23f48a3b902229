//! HTTP/2, with header blocks written out by hand.

use pathprobe_model::{Direction::*, Incomplete::*, Outcome};
use serde_json::json;

use crate::*;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// `:method: POST` and `:status: 200` from the static table, and the newest dynamic entry.
const POST: u8 = 0x83;
const OK: u8 = 0x88;
const NEWEST: u8 = 0xbe;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload]
        .concat()
}

/// A `:path` that is added to the table.
fn path(value: &str) -> Vec<u8> {
    [&[0x44, value.len() as u8], value.as_bytes()].concat()
}

fn request(stream: u32, path: &[u8]) -> Vec<u8> {
    let body = json!({"model": stream.to_string(), "messages": []}).to_string();
    [frame(1, 4, stream, &[&[POST], path].concat()), frame(0, 1, stream, body.as_bytes())].concat()
}

fn word(stream: u32) -> Vec<u8> {
    let event = json!({"choices": [{"delta": {"content": stream.to_string()}}]});
    frame(0, 0, stream, format!("data: {event}\n\n").as_bytes())
}

fn answer(stream: u32) -> Vec<u8> {
    [frame(1, 4, stream, &[OK]), word(stream), frame(0, 1, stream, b"data: [DONE]\n\n")].concat()
}

/// Each step's path, model and answer.
fn outline(steps: &[Step]) -> Value {
    let one = |step: &Step| {
        let llm = step.llm.as_ref();
        let (model, said) = (llm.map(|llm| &llm.requested_model), llm.map(|llm| &llm.output_text));
        json!([step.http.as_ref().unwrap().path, model, said, step.incomplete_reasons])
    };
    steps.iter().map(one).collect()
}

#[test]
fn padding_continuations_and_any_split_make_no_difference() {
    let block = [&[POST][..], &path(CHAT)].concat();
    let padded = |payload: &[u8]| [&[3], payload, &[0; 3]].concat();
    let with_priority = padded(&[&[0; 5], &block[..4]].concat());
    let sent = [
        PREFACE,
        &frame(4, 0, 0, &[]),
        &frame(1, 0x28, 1, &with_priority),
        &frame(9, 4, 1, &block[4..]),
        &frame(0, 9, 1, &padded(ASK.as_bytes())),
        &request(3, &[NEWEST]),
    ]
    .concat();
    let early_hints = frame(1, 4, 1, b"\x08\x03103");
    let received = [
        early_hints,
        frame(1, 4, 1, &[OK]),
        word(1),
        answer(3),
        word(1),
        frame(0, 1, 1, b"data: [DONE]"),
    ]
    .concat();
    for piece in 1..=sent.len() {
        let mut wire = Wire::new();
        // A server may send its settings first.
        for (direction, bytes) in [(In, &frame(4, 0, 0, &[0; 6])), (Out, &sent), (In, &received)] {
            bytes.chunks(piece).for_each(|data| _ = wire.carry(direction, data));
        }
        let mut steps = wire.steps();
        steps.sort_by_key(|step| llm(step).requested_model.clone());
        assert_eq!(
            outline(&steps),
            json!([[CHAT, "3", "3", []], [CHAT, "asked", "11", []]]),
            "{piece}"
        );
    }
}

#[test]
fn after_a_gap_an_old_table_entry_is_unknown_and_a_new_one_is_right() {
    let mut wire = Wire::new();
    wire.send(PREFACE).send(request(1, &path("/first"))).receive(answer(1));
    // Its path was the newest entry, so taking `/first` for that would be wrong.
    wire.lose(Out, request(3, &path(CHAT)).len()).receive(answer(3));
    wire.send(request(5, &[NEWEST])).receive(answer(5));
    wire.send(request(7, &path(CHAT)))
        .receive(answer(7))
        .send(request(9, &[NEWEST]))
        .receive(answer(9));
    let expected = json!([
        ["/first", null, null, []],
        [null, null, "3", ["request_missed"]],
        [null, "5", "5", []],
        [CHAT, "7", "7", []],
        [CHAT, "9", "9", []],
    ]);
    assert_eq!(outline(&wire.steps()), expected);
}

#[test]
fn a_loss_within_one_frame_touches_only_its_stream() {
    let mut wire = Wire::new();
    wire.send(PREFACE).send(request(1, &path(CHAT))).send(request(3, &[NEWEST]));
    wire.receive(frame(1, 4, 1, &[OK]))
        .receive(word(1))
        .receive(&word(1)[..20])
        .lose(In, word(1).len() - 20);
    wire.receive(answer(3)).receive(word(1)).receive(frame(0, 1, 1, b""));
    assert_eq!(
        outline(&wire.steps()),
        json!([[CHAT, "1", "11", ["bytes_lost"]], [CHAT, "3", "3", []]])
    );
}

#[test]
fn a_reset_says_who_gave_up() {
    let mut wire = Wire::new();
    wire.send(PREFACE).send(request(1, &path(CHAT)));
    [3, 5].into_iter().for_each(|stream| _ = wire.send(request(stream, &[NEWEST])));
    wire.send(frame(3, 0, 1, &[0, 0, 0, 8])).receive(answer(1)).receive(frame(
        3,
        0,
        3,
        &[0, 0, 0, 2],
    ));
    wire.receive(frame(7, 0, 0, &[0, 0, 0, 3, 0, 0, 0, 11]));
    let steps = wire.steps();
    assert!(steps.iter().all(|step| step.outcome == Outcome::Error));
    let errors: Vec<_> = steps
        .iter()
        .map(|step| (step.incomplete_reasons[0], step.error.as_deref().unwrap()))
        .collect();
    let expected = [
        (Cancelled, Cancelled.explanation()),
        (CutShort, "the server ended the stream with INTERNAL_ERROR"),
        (CutShort, "the server ended the stream with ENHANCE_YOUR_CALM"),
    ];
    assert_eq!(errors, expected);
}

#[test]
fn a_stream_past_a_limit_is_marked_at_once_and_the_rest_go_on() {
    let mut wire = Wire::limited(Limits { streams: 2, head_bytes: 400, ..Limits::default() });
    wire.send(PREFACE)
        .send(request(1, &path(CHAT)))
        .send(request(3, &[NEWEST; 50]))
        .send(request(5, &[NEWEST]));
    assert_eq!(outline(&wire.steps_so_far()), json!([[CHAT, null, null, ["too_many_streams"]]]));
    [5, 3, 1].into_iter().for_each(|stream| _ = wire.receive(answer(stream)));
    let steps = wire.steps();
    assert_eq!((steps.len(), steps[0].is_complete()), (2, true));
    assert!(steps[1].incomplete_reasons.contains(&TooLarge));
}

#[test]
fn an_upgrade_from_http_1_answers_its_request_as_the_first_stream() {
    let mut wire = Wire::new();
    wire.send(post(CHAT, ASK).replace("Host:", "Upgrade: h2c\r\nHost:"));
    wire.receive([b"HTTP/1.1 101 X\r\nUpgrade: h2c\r\n\r\n", &frame(4, 0, 0, &[])[..]].concat());
    wire.send(PREFACE).receive(answer(1)).send(request(3, &path(CHAT))).receive(answer(3));
    assert_eq!(outline(&wire.steps()), json!([[CHAT, "asked", "1", []], [CHAT, "3", "3", []]]));
}

#[test]
fn grpc_web_has_its_status_in_its_body() {
    let web = |message: String| message.replace("application/json", "application/grpc-web");
    let request = post("/t.Test/Echo", "\0\0\0\0\0")
        .replace("Host:", "Content-Type: application/grpc-web\r\nHost:");
    let mut response =
        web(json_response(200, "\0\0\0\0\x01a#\0\0\0\x10grpc-status: 7\r\n")).into_bytes();
    *response.iter_mut().rfind(|byte| **byte == b'#').unwrap() = 0x80;
    let step = Wire::new().send(request).receive(response).step();
    assert_eq!(
        (step.error.as_deref(), step.grpc.unwrap().response_messages),
        (Some("gRPC PERMISSION_DENIED"), 1)
    );
}
