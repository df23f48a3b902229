//! Valid inputs for the targets in `streams`.

use std::io::Write;

use flate2::{Compression, write};
use serde_json::{Value, json};

use crate::streams::{BREAK, INBOUND};

const ASK: &str = r#"{"model":"m","messages":[{"role":"user","content":"hi"}]}"#;
const STREAM: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\ndata: [DONE]\n\n";

/// Writes that go out and come in by turns.
fn turns(writes: &[&[u8]]) -> Vec<u8> {
    let flagged = writes
        .iter()
        .zip([0, INBOUND].into_iter().cycle())
        .map(|(data, flags)| [&[flags], *data].concat());
    flagged.collect::<Vec<_>>().join(BREAK)
}

fn post(target: &str, body: &str) -> String {
    format!(
        "POST {target} HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub fn chat() -> [String; 2] {
    let head =
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
    [
        post("/v1/chat/completions?key=k", ASK),
        format!("{head}{:x};x\r\n{STREAM}\r\n0\r\nT: t\r\n\r\n", STREAM.len()),
    ]
}

fn rpc(mut members: Value) -> String {
    members["jsonrpc"] = "2.0".into();
    members.to_string()
}

fn tool_call() -> [String; 2] {
    let content = json!([{"type": "text", "text": "t"}, {"type": "image", "data": "AAAA", "mimeType": "image/png"}]);
    [
        rpc(json!({"id": 1, "method": "tools/call", "params": {"name": "n", "arguments": {}}})),
        rpc(json!({"id": 1, "result": {"content": content}})),
    ]
}

pub fn http1() -> Vec<Vec<u8>> {
    let ([request, response], [call, reply]) = (chat(), tool_call());
    let (request, response) = (request.as_bytes(), response.as_bytes());
    let events = format!("event: endpoint\ndata: /m?session=1\n\ndata: {reply}\n\n");
    let listening = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {}\r\n\r\n{events}",
        events.len()
    );
    let accepted = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 202 X\r\nContent-Length: 0\r\n\r\n";
    vec![
        turns(&[request, response, b"HEAD http://h/ HTTP/1.0\r\n\r\n", b"HTTP/1.0 304 X\r\n\r\n"]),
        turns(&[b"CONNECT h:1 HTTP/1.1\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n", request, response]),
        turns(&[
            post("/m?session=1", &call).as_bytes(),
            accepted,
            b"GET /sse HTTP/1.1\r\nHost: h\r\n\r\n",
            listening.as_bytes(),
        ]),
    ]
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
}

pub fn hpack() -> Vec<Vec<u8>> {
    // The authority is "no-cache", Huffman-coded.
    let first =
        b"\x3f\xe1\x1f\x83\x44\x11/chat/completions\x41\x86\xa8\xeb\x10\x64\x9c\xbf\x10\x01a\x01b";
    vec![[&first[..], b"\x83\xbf\xbe"].join(BREAK)]
}

pub fn http2() -> Vec<Vec<u8>> {
    let seed = hpack().remove(0);
    let [first, second] = crate::streams::parts(&seed)[..] else {
        unreachable!("there are two blocks")
    };
    let body = |stream| frame(0, 9, stream, &[b"\x01", ASK.as_bytes(), b"\0"].concat());
    let answer = |stream| {
        [
            frame(1, 4, stream, b"\x88"),
            frame(0, 0, stream, STREAM.as_bytes()),
            frame(1, 5, stream, b"\0\x01a\x01b"),
        ]
        .concat()
    };
    let opening = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(4, 0, 0, &[]),
        frame(1, 0, 1, &first[..5]),
        frame(9, 4, 1, &first[5..]),
    ]
    .concat();
    let (late, reset) = (
        [frame(1, 4, 3, second), body(3)].concat(),
        [frame(3, 0, 3, &[0; 4]), frame(7, 0, 0, &[0; 8])].concat(),
    );
    vec![
        turns(&[
            &opening,
            &frame(4, 0, 0, &[0; 6]),
            &body(1),
            &answer(1),
            &late,
            &answer(3),
            &reset,
        ]),
        turns(&[&late, &answer(3)]),
    ]
}

pub fn websocket() -> Vec<Vec<u8>> {
    let frame =
        |first: u8, data: &[u8]| [&[first, 0xfe, 0, data.len() as u8, 0, 0, 0, 0], data].concat();
    let text = |message: Value| frame(0x81, message.to_string().as_bytes());
    let talk = |path: &str, protocol: &str, sent: &[u8], received: &[u8]| {
        let response = format!(
            "HTTP/1.1 101 X\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: {protocol}\r\n\r\n"
        );
        turns(&[
            format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes(),
            response.as_bytes(),
            sent,
            received,
            &frame(0x88, &[3, 232]),
        ])
    };
    let mut packer = write::DeflateEncoder::new(Vec::new(), Compression::fast());
    packer
        .write_all(br#"{"type":"response.done","response":{"id":"r"}}"#)
        .expect("it writes to memory");
    let done = packer.finish().expect("it writes to memory");
    let sent = [
        text(json!({"type": "session.update", "session": {"instructions": "i", "tools": []}})),
        text(json!({"type": "conversation.item.create", "item": {"role": "user", "content": "c"}})),
        text(json!({"type": "input_audio_buffer.append", "audio": "AAAA"})),
        text(json!({"type": "response.create"})),
    ];
    let received = [
        text(json!({"type": "response.created", "response": {"id": "r"}})),
        frame(0x41, &done[..3]),
        frame(0x89, b""),
        frame(0x80, &done[3..]),
    ];
    let [call, reply] = tool_call().map(|message| frame(0x81, message.as_bytes()));
    vec![talk("/realtime", "", &sent.concat(), &received.concat()), talk("/", "mcp", &call, &reply)]
}

pub fn stdio() -> Vec<Vec<u8>> {
    let [call, reply] = tool_call().map(|message| message + "\n");
    let cancel =
        rpc(json!({"method": "notifications/cancelled", "params": {"requestId": 2}})) + "\n";
    vec![turns(&[
        call.as_bytes(),
        reply.as_bytes(),
        cancel.as_bytes(),
        format!("banner\n{call}").as_bytes(),
        reply.as_bytes(),
    ])]
}

pub fn bodies() -> Vec<Vec<u8>> {
    let call = json!({"id": "c", "index": 0, "function": {"name": "f", "arguments": "{}"}});
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let turns = json!({"model": "m", "stream": true, "messages": [{"role": "assistant", "content": [picture], "tool_calls": [call]}]});
    let item = json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"});
    let block = json!({"type": "tool_use", "id": "c", "name": "f", "input": {}});
    let parts = json!([{"text": "t", "thought": true}, {"functionCall": {"name": "f", "args": {}}}, {"functionResponse": {"response": {}}}]);
    let used = json!({"toolUse": {"toolUseId": "c", "name": "f", "input": {}}});
    let message =
        json!({"messageId": "m", "parts": [{"text": "t"}, {"raw": "AAAA"}, {"data": {}}]});
    let task = json!({"id": "t", "status": {"state": "completed", "message": message}, "artifacts": [message]});
    let events = |events: Value| {
        events
            .as_array()
            .into_iter()
            .flatten()
            .map(|event| format!("event: e\r\ndata: {event}\r\n\r\n"))
            .collect::<String>()
    };
    let [tool, result] = tool_call();
    let seeds = [
        ("/chat/completions", turns.to_string(), events(json!([{"choices": [{"delta": {"content": [{"thinking": "t"}], "tool_calls": [call]}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}}]))),
        ("/responses", json!({"input": [item, {"type": "function_call_output", "output": []}]}).to_string(), events(json!([{"type": "response.output_item.added", "item": item}, {"type": "response.completed", "response": {"output": [item]}}]))),
        ("/v1/messages", json!({"system": "s", "messages": [{"content": [block, {"type": "tool_result"}]}]}).to_string(), events(json!([{"content_block": block}, {"delta": {"type": "input_json_delta"}}, {"type": "message_stop"}]))),
        ("/models/m:streamGenerateContent", json!({"contents": [{"parts": parts}], "tools": [{"functionDeclarations": [{}]}]}).to_string(), json!([{"candidates": [{"content": {"parts": parts}}]}, {"candidates": [{"finishReason": 1}]}]).to_string()),
        ("/model/m/converse", json!({"messages": [{"content": [used, {"toolResult": {}}]}]}).to_string(), json!({"output": {"message": {"content": [used]}}}).to_string()),
        ("/model/m/invoke", json!({"prompt": "p"}).to_string(), json!({"results": [{"outputText": "t", "tokenCount": 1}]}).to_string()),
        ("/api/chat", turns.to_string(), format!("{}\n{}\n", json!({"message": {"tool_calls": [call]}}), json!({"done": true}))),
        ("/v2/chat", turns.to_string(), events(json!([{"delta": {"message": {"tool_calls": call}}}, {"type": "message-end"}]))),
        ("/models/m:rawPredict", turns.to_string(), json!({"type": "message", "stop_reason": "end_turn"}).to_string()),
        ("/mcp", tool, result),
        ("/a2a", rpc(json!({"id": 1, "method": "message/send", "params": {"message": message}})), rpc(json!({"id": 1, "result": task}))),
        ("/message:stream", json!({"message": message}).to_string(), events(json!([{"artifactUpdate": {"artifact": message, "append": true}}, {"task": task}]))),
    ];
    seeds
        .map(|(path, request, response)| [path, &request, &response].map(str::as_bytes).join(BREAK))
        .into()
}

pub fn encodings() -> Vec<Vec<u8>> {
    let mut gzip = write::GzEncoder::new(vec![0], Compression::fast());
    let mut zlib = write::ZlibEncoder::new(vec![1], Compression::fast());
    let mut brotli = brotli::CompressorWriter::new(vec![2], 4096, 9, 16);
    let mut zstd = zstd::Encoder::new(vec![3], 3).expect("the level is valid");
    for encoder in [&mut gzip as &mut dyn Write, &mut zlib, &mut brotli, &mut zstd] {
        encoder.write_all(STREAM.repeat(3).as_bytes()).expect("it writes to memory");
    }
    [gzip.finish(), zlib.finish(), Ok(brotli.into_inner()), zstd.finish()]
        .into_iter()
        .flatten()
        .collect()
}

pub fn eventstream() -> Vec<Vec<u8>> {
    let headers = |name: &str| {
        [b"\x01n\x04\0\0\0\0\x0b:event-type\x07\0", &[name.len() as u8][..], name.as_bytes()]
            .concat()
    };
    let delta = br#"{"contentBlockIndex":0,"delta":{"toolUse":{"input":"{}"}}}"#;
    // It holds `{"type":"message_stop"}`.
    let chunk = br#"{"bytes":"eyJ0eXBlIjoibWVzc2FnZV9zdG9wIn0="}"#;
    vec![
        [&headers("contentBlockDelta"), &delta[..], &headers("metadata"), b"{}"].join(BREAK),
        [&headers("chunk"), &chunk[..]].join(BREAK),
    ]
}

pub fn grpc() -> Vec<Vec<u8>> {
    let field = |number: u8, data: &[u8]| [&[number << 3 | 2, data.len() as u8], data].concat();
    let framed = |flag: u8, data: &[u8]| [&[flag, 0, 0, 0, data.len() as u8], data].concat();
    let data = field(4, &field(6, &field(1, &field(3, b"s"))));
    let message =
        [field(1, b"m"), field(5, &field(1, b"t")), field(5, &field(2, b"raw")), field(5, &data)]
            .concat();
    let task = [field(1, b"t"), field(3, &[&[8, 3][..], &field(2, &message)].concat())].concat();
    let trailers = framed(0x80, b"grpc-status: 0\r\n");
    let call = |which: u8, request: &[u8], response: &[u8]| {
        [&[which][..], &framed(0, request), &[&framed(0, response)[..], &trailers].concat()]
            .join(BREAK)
    };
    vec![call(0, &field(2, &message), &field(1, &task)), call(1, &field(2, b"t"), &task)]
}
