//! Past a limit, that step is marked with the reason, and the next is whole.

use std::io::Write;

use pathprobe_model::Incomplete::{self, *};
use serde_json::json;

use crate::*;

fn encoded(encoding: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Encoding: {encoding}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

#[track_caller]
fn check(limits: Limits, request: &str, response: impl AsRef<[u8]>, reasons: &[Incomplete]) {
    let mut wire = Wire::limited(limits);
    wire.send(request).receive(response).send(post("/next", "")).receive(json_response(200, "{}"));
    let steps = wire.steps_so_far();
    assert_eq!(steps[0].incomplete_reasons, reasons);
    let last = steps.last().unwrap();
    assert_eq!(
        (last.http.as_ref().unwrap().path.as_deref(), last.is_complete()),
        (Some("/next"), true)
    );
}

#[test]
fn sizes_and_depth() {
    let (long, ok, default) = ("x".repeat(3000), json_response(200, "{}"), Limits::default());
    let large = post(CHAT, &json!({"messages": [{"content": long}]}).to_string());
    let with_long_head =
        |message: &str| message.replace("\r\n\r\n", &format!("\r\nX: {long}\r\n\r\n"));
    let nested = |depth| {
        post(CHAT, &format!(r#"{{"messages": {}{}}}"#, "[".repeat(depth), "]".repeat(depth)))
    };
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "x".repeat(400_000)}});
    check(Limits { body_bytes: 2000, ..default }, &large, &ok, &[TooLarge]);
    check(
        Limits { body_bytes: 300_000, ..default },
        &post("/mcp", &call.to_string()),
        &ok,
        &[TooLarge],
    );
    check(Limits { head_bytes: 2000, ..default }, &large, with_long_head(&ok), &[TooLarge]);
    check(
        Limits { head_bytes: 2000, ..default },
        &with_long_head(&large),
        &ok,
        &[RequestMissed, TooLarge],
    );
    check(Limits { buffer_bytes: 2000, ..default }, &large, &ok, &[Evicted]);
    check(default, &large, encoded("compress", b"{}"), &[UnsupportedEncoding]);
    check(default, &post(CHAT, "{nonsense"), &ok, &[Malformed]);
    check(default, &nested(120), &ok, &[]);
    check(default, &nested(100_000), &ok, &[TooDeep]);
}

/// `plain` in each encoding.
fn packed(plain: &[u8]) -> [(&'static str, Vec<u8>); 5] {
    let level = flate2::Compression::fast();
    let mut brotli = brotli::CompressorWriter::new(Vec::new(), 4096, 3, 22);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), level);
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), level);
    let mut raw = flate2::write::DeflateEncoder::new(Vec::new(), level);
    for encoder in [&mut brotli as &mut dyn Write, &mut gzip, &mut zlib, &mut raw] {
        encoder.write_all(plain).unwrap();
    }
    [
        ("br", brotli.into_inner()),
        ("gzip", gzip.finish().unwrap()),
        ("deflate", zlib.finish().unwrap()),
        ("deflate", raw.finish().unwrap()),
        ("zstd", zstd::encode_all(plain, 1).unwrap()),
    ]
}

#[test]
fn each_encoding_is_read_at_any_split_and_a_bomb_is_stopped() {
    let event = format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "語 "}}]}));
    for (encoding, body) in packed((event.repeat(2000) + "data: [DONE]\n\n").as_bytes()) {
        for piece in [1, 13, usize::MAX] {
            let mut wire = Wire::new();
            wire.send(post(CHAT, ASK));
            encoded(encoding, &body).chunks(piece).for_each(|data| _ = wire.receive(data));
            let step = wire.step();
            assert!(
                step.is_complete() && llm(&step).output_text == Some("語 ".repeat(2000)),
                "{encoding}"
            );
        }
    }
    for (encoding, bomb) in packed(": nothing\n".repeat(400_000).as_bytes()) {
        let limits = Limits { body_bytes: 100_000, expansion: 10, ..Limits::default() };
        check(limits, &post(CHAT, ASK), encoded(encoding, &bomb), &[TooCompressed]);
    }
}
