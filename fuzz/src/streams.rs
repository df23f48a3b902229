//! Targets that put bytes through the decoder. Most wrap their input in valid outer layers, so that
//! damage reaches the parser that is meant.

use std::collections::HashSet;

use pathprobe_decode::{Decoded, Decoder, Hpack, Limits};
use pathprobe_model::{BootTime, Chunk, Direction, Event, Id, Source, Step, Stream, milliseconds};

/// Separates the parts of an input. It is in no valid text.
pub const BREAK: &[u8] = b"\xfe\xfd";
/// The flags in the first byte of each write.
pub const INBOUND: u8 = 1;
const LOST: u8 = 2;
const BYTEWISE: u8 = 4;

pub const ENCODINGS: [&str; 4] = ["gzip", "deflate", "br", "zstd"];
pub const GRPC_METHODS: [&str; 2] = ["SendStreamingMessage", "GetTask"];

/// Small, so that short inputs reach them.
pub fn limits() -> Limits {
    Limits {
        tracing: pathprobe_model::Tracing::Full,
        head_bytes: 600,
        body_bytes: 4000,
        expansion: 20,
        content_bytes: 300,
        buffer_bytes: 1 << 20,
        connections: 8,
        streams: 4,
    }
}

/// Ends the decoding, and checks what holds for every step.
pub fn finish(mut decoder: Decoder) -> Vec<Step> {
    let mut steps = Vec::new();
    decoder.finish(&mut |decoded| {
        if let Decoded::Step(observed) = decoded {
            steps.push(observed.step);
        }
    });
    let mut ids = HashSet::new();
    for step in &steps {
        let waits = step.wait_ms;
        let total =
            waits.connect + waits.network + waits.server + waits.client + waits.unattributed;
        let duration = milliseconds(step.span.duration());
        assert!(
            step.span.start <= step.span.end && (total - duration).abs() <= 0.01 + duration * 1e-9,
            "{step:?}"
        );
        assert!(ids.insert(step.id), "the store would refuse a second {step:?}");
    }
    steps
}

pub fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(end) = input.windows(BREAK.len()).position(|window| window == BREAK) {
        parts.push(&input[..end]);
        input = &input[end + BREAK.len()..];
    }
    parts.push(input);
    parts
}

/// Plays writes, each with its flags. True if they give steps, and all are complete.
fn play<'a>(writes: impl IntoIterator<Item = (u8, &'a [u8])>, is_pipe: bool) -> bool {
    let (mut decoder, mut offsets, mut time, mut sent) = (Decoder::new(limits()), [0; 2], 0, 0);
    for (flags, data) in writes {
        let direction = if flags & INBOUND == 0 { Direction::Out } else { Direction::In };
        let (way, source) = (
            direction as usize,
            if is_pipe { Source::Pipe(direction as u64) } else { Source::Tls },
        );
        let stream = Stream {
            id: Id(if is_pipe { way as u64 } else { 0 }),
            socket: None,
            pid: Some(0),
            source,
        };
        for data in data.chunks(if flags & BYTEWISE == 0 { usize::MAX } else { 1 }) {
            time += 1_000_000;
            let (offset, opposite) = (offsets[way], if is_pipe { 0 } else { offsets[1 - way] });
            if flags & LOST == 0 {
                sent += data.len() as u64;
                decoder.handle(Event::Chunk(Chunk {
                    stream,
                    direction,
                    time: BootTime(time),
                    offset,
                    opposite,
                    outstanding: 0,
                    data,
                }));
            }
            offsets[way] += data.len() as u64;
        }
    }
    assert_eq!(decoder.status().captured_bytes, sent);
    let steps = finish(decoder);
    !steps.is_empty() && steps.iter().all(Step::is_complete)
}

fn writes(input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    parts(input)
        .into_iter()
        .filter_map(|part| part.split_first().map(|(&flags, data)| (flags, data)))
}

pub fn connection(input: &[u8]) -> bool {
    play(writes(input), false)
}

pub fn pipes(input: &[u8]) -> bool {
    play(writes(input), true)
}

/// Plays one exchange whole and then a byte at a time.
fn exchange(path: &str, request: &[u8], headers: &str, response: &[u8]) -> bool {
    let head = |start: &str, len| {
        format!("{start}\r\n{headers}Content-Length: {len}\r\n\r\n").into_bytes()
    };
    let request = [&head(&format!("POST {path} HTTP/1.1"), request.len()), request].concat();
    let response = [&head("HTTP/1.1 200 OK", response.len()), response].concat();
    [0, BYTEWISE].map(|split| play([(0, &request[..]), (INBOUND | split, &response)], false))
        == [true; 2]
}

/// A path, a request and a response: every provider, MCP and A2A, in any framing.
pub fn bodies(input: &[u8]) -> bool {
    let [path, request, response, ..] = parts(input)[..] else { return false };
    exchange(&String::from_utf8_lossy(path), request, "", response)
}

pub fn encoded(input: &[u8]) -> bool {
    let Some((&which, body)) = input.split_first() else { return false };
    let encoding = ENCODINGS[usize::from(which) % ENCODINGS.len()];
    let request = b"POST /v1/completions HTTP/1.1\r\nContent-Length: 13\r\n\r\n{\"prompt\":\"\"}";
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Encoding: {encoding}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    play([(0, &request[..]), (INBOUND, head.as_bytes()), (INBOUND | which & BYTEWISE, body)], false)
}

/// The headers and the payload of each message, which are given their lengths and checksums.
pub fn eventstream(input: &[u8]) -> bool {
    let summed = |data: Vec<u8>| [&data[..], &crc32fast::hash(&data).to_be_bytes()].concat();
    let message = |parts: &[&[u8]]| match *parts {
        [headers, payload] => {
            let lengths = [16 + headers.len() + payload.len(), headers.len()]
                .map(|len| (len as u32).to_be_bytes());
            summed([&summed(lengths.concat()), headers, payload].concat())
        }
        _ => parts.concat(),
    };
    let body: Vec<u8> = parts(input).chunks(2).flat_map(message).collect();
    let paths = ["/model/m/converse-stream", "/model/m/invoke-with-response-stream"];
    paths.map(|path| exchange(path, br#"{"messages": []}"#, "", &body)).contains(&true)
}

/// The bodies of a call to A2A's service.
pub fn grpc(input: &[u8]) -> bool {
    let [[which], request, response, ..] = parts(input)[..] else { return false };
    let path =
        format!("/lf.a2a.v1.A2AService/{}", GRPC_METHODS[usize::from(*which) % GRPC_METHODS.len()]);
    exchange(&path, request, "Content-Type: application/grpc\r\nGrpc-Encoding: gzip\r\n", response)
}

pub fn hpack(input: &[u8]) -> bool {
    let mut decoder = Hpack::default();
    let blocks = parts(input).into_iter().map(|block| decoder.decode(block, limits().head_bytes));
    blocks.filter(|fields| fields.as_ref().map_or(true, |fields| fields.contains(&None))).count()
        == 0
}
