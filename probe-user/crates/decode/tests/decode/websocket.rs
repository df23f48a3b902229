//! WebSocket frames, and the turns and calls on them.

use flate2::{Compress, Compression, FlushCompress};
use pathprobe_model::{Direction::*, Incomplete, Kind};
use serde_json::json;

use crate::*;

fn opened(path: &str, more: &str) -> Wire {
    let mut wire = Wire::new();
    wire.send(format!("GET {path} HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"));
    wire.receive(format!("HTTP/1.1 101 X\r\nUpgrade: WebSocket\r\n{more}\r\n"));
    wire
}

/// A masked frame, with its length in two bytes.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [1, 22, 133, 244];
    let masked: Vec<u8> =
        payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
    [&[first, 0x80 | 126][..], &(payload.len() as u16).to_be_bytes(), &mask, &masked].concat()
}

fn text(message: Value) -> Vec<u8> {
    frame(0x81, message.to_string().as_bytes())
}

fn delta() -> Value {
    json!({"type": "response.output_text.delta", "delta": "語 again "})
}

#[test]
fn compressed_fragments_with_pings_between_give_the_turn_at_any_split() {
    let mut packer = Compress::new(Compression::default(), false);
    let mut packed = |message: Value| {
        let mut bytes = Vec::with_capacity(1000);
        packer
            .compress_vec(message.to_string().as_bytes(), &mut bytes, FlushCompress::Sync)
            .unwrap();
        let (first, rest) = bytes[..bytes.len() - 4].split_at(2);
        [frame(0x41, first), frame(0x89, b"ping"), frame(0x80, rest)].concat()
    };
    let done = json!({"type": "response.completed", "response": {"usage": {"output_tokens": 2}}});
    let received =
        [packed(delta()), packed(delta()), packed(done), frame(0x88, &1011_u16.to_be_bytes())]
            .concat();
    let sent = text(json!({"type": "response.create", "model": "m", "input": "hi"}));
    for piece in 1..=received.len() {
        let mut wire = opened("/v1/responses", "Sec-WebSocket-Extensions: permessage-deflate\r\n");
        for (direction, bytes) in [(Out, &sent), (In, &received)] {
            bytes.chunks(piece).for_each(|data| _ = wire.carry(direction, data));
        }
        let [socket, turn] = wire.steps().try_into().unwrap();
        assert_eq!(
            (llm(&turn).output_text.as_deref(), llm(&turn).output_tokens),
            (Some("語 again 語 again "), Some(2))
        );
        assert_eq!(socket.error.as_deref(), Some("the WebSocket was closed with code 1011"));
        assert!(turn.is_complete() && socket.websocket.unwrap().server_messages == 3);
    }
}

#[test]
fn a_realtime_server_may_begin_a_turn_itself_and_its_audio_is_only_hashed() {
    let mut wire = opened("/v1/realtime?model=voice", "");
    for id in ["first", "second"] {
        wire.receive(text(json!({"type": "response.created", "response": {"id": id}})));
        wire.receive(text(
            json!({"type": "response.output_audio.delta", "response_id": id, "delta": "YWJj"}),
        ));
        wire.receive(text(
            json!({"type": "response.done", "response": {"id": id, "status": "completed"}}),
        ));
    }
    let turn = wire.steps().pop().unwrap();
    let abc =
        "[audio, 3 bytes, sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad]";
    let found = [&llm(&turn).model, &llm(&turn).previous_response_id, &llm(&turn).output_text];
    assert_eq!(found.map(Option::as_deref), [Some("voice"), Some("first"), Some(abc)]);
}

#[test]
fn a_gap_marks_the_turn_and_the_connection() {
    let mut wire = opened("/v1/responses", "");
    wire.send(text(json!({"type": "response.create", "input": "hi"}))).receive(text(delta()));
    let steps = wire.lose(In, 10).receive(text(delta())).close().steps();
    assert!(steps.iter().all(|step| step.incomplete_reasons.contains(&Incomplete::BytesLost)));
    assert_eq!(
        (llm(&steps[1]).output_text.as_deref(), &steps[1].error),
        (Some("語 again "), &None)
    );
}

#[test]
fn mcp_calls_pair_up() {
    let mut wire = opened("/ws", "Sec-WebSocket-Protocol: mcp\r\n");
    wire.send(text(
        json!({"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": "a:b"}}),
    ));
    wire.receive(text(json!({"jsonrpc": "2.0", "id": 1, "result": {"contents": [{"uri": "a:b", "text": "read"}]}})));
    let step = wire.steps().pop().unwrap();
    let mcp = step.mcp.unwrap();
    assert_eq!(
        (step.kind, mcp.name.as_deref(), mcp.result_text.as_deref()),
        (Kind::Mcp, Some("a:b"), Some("read"))
    );
}
