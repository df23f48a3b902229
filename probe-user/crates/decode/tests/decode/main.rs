//! Bytes in, steps out, through the crate's public interface.

mod http;
mod http2;
mod limits;
mod mcp;
mod outside_data;
mod providers;
mod sockets;
mod websocket;

use pathprobe_decode::{Decoded, Decoder, Limits};
use pathprobe_model::{BootTime, Chunk, Direction, Event, Id, Llm, Source, Status, Step, Stream};
use serde_json::Value;

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";
const ASK: &str = r#"{"model": "asked", "messages": [{"role": "user", "content": "hi"}]}"#;
const STREAM: Stream = Stream { id: Id(1), socket: None, pid: Some(1), source: Source::Tls };

/// A client's TLS connection, on which each write or read takes `step_ms`.
struct Wire {
    decoder: Decoder,
    stream: Stream,
    offsets: [u64; 2],
    now: u64,
    step_ms: u64,
}

impl Wire {
    fn new() -> Wire {
        Wire::limited(Limits::default())
    }

    fn limited(limits: Limits) -> Wire {
        Wire { decoder: Decoder::new(limits), stream: STREAM, offsets: [0; 2], now: 0, step_ms: 1 }
    }

    fn carry(&mut self, direction: Direction, data: &[u8]) -> &mut Wire {
        self.now += self.step_ms * 1_000_000;
        let (offset, opposite) =
            (self.offsets[direction as usize], self.offsets[direction.opposite() as usize]);
        let chunk = Chunk {
            stream: self.stream,
            direction,
            time: BootTime(self.now),
            offset,
            opposite,
            outstanding: 0,
            data,
        };
        self.decoder.handle(Event::Chunk(chunk));
        self.lose(direction, data.len())
    }

    fn send(&mut self, data: impl AsRef<[u8]>) -> &mut Wire {
        self.carry(Direction::Out, data.as_ref())
    }

    fn receive(&mut self, data: impl AsRef<[u8]>) -> &mut Wire {
        self.carry(Direction::In, data.as_ref())
    }

    fn lose(&mut self, direction: Direction, len: usize) -> &mut Wire {
        self.offsets[direction as usize] += len as u64;
        self
    }

    /// The process ends, and its connection with it.
    fn close(&mut self) -> &mut Wire {
        self.decoder.handle(Event::Exit { pid: 1, time: BootTime(self.now), status: 0 });
        self
    }

    fn steps(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        self.decoder.finish(&mut |decoded| {
            if let Decoded::Step(observed) = decoded {
                steps.push(observed.step);
            }
        });
        steps.sort_by_key(|step| step.span.start);
        steps
    }

    #[track_caller]
    fn step(&mut self) -> Step {
        let [step] = self.steps().try_into().unwrap();
        step
    }

    /// The steps that are handed over a second from now, while the connection stays open.
    fn steps_so_far(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        self.decoder.advance(BootTime(self.now + 1_000_000_000), &mut |decoded| {
            if let Decoded::Step(observed) = decoded {
                steps.push(observed.step);
            }
        });
        steps
    }

    fn status(&self) -> Status {
        self.decoder.status()
    }
}

fn post(path: &str, body: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: model\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn json_response(status: u16, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";

fn chunk(data: &str) -> String {
    format!("{:x}\r\n{data}\r\n", data.len())
}

fn event(data: impl ToString) -> String {
    chunk(&format!("data: {}\n\n", data.to_string()))
}

/// The step for a call to `path` that is answered with these events.
fn streamed(path: &str, events: &[Value]) -> Step {
    let mut wire = Wire::new();
    wire.send(post(path, ASK)).receive(STREAM_HEAD);
    for data in events {
        wire.receive(event(data.as_str().map_or_else(|| data.to_string(), str::to_owned)));
    }
    wire.receive(chunk("")).step()
}

#[track_caller]
fn llm(step: &Step) -> &Llm {
    step.llm.as_ref().unwrap()
}
