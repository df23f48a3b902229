//! Writes HTTP exchanges as a pcap file, so that pathways can be tested and timed without root.

use serde_json::{Value, json};

const LINKTYPE_RAW: u32 = 101;
/// 2026-03-01T12:00:00Z.
const START_SECONDS: u64 = 1_772_366_400;
const MAX_PAYLOAD: usize = 60_000;
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

/// Each exchange has a connection of its own.
#[derive(Default)]
pub struct CaptureFile {
    /// By microsecond.
    packets: Vec<(u64, Vec<u8>)>,
    connections: u32,
}

impl CaptureFile {
    /// Times are in milliseconds from the start of the file.
    pub fn exchange(&mut self, [start, end]: [u64; 2], request: &[u8], response: &[u8]) {
        self.connections += 1;
        let [_, a, b, c] = self.connections.to_be_bytes();
        let ends = [([10, a, b, c], 40000_u16), ([192, 0, 2, 1], 80)];
        let mut sequences = [0_u32; 2];
        let mut send = |time: u64, from: usize, flags: u8, payload: &[u8]| {
            let ((source, source_port), (target, target_port)) = (ends[from], ends[1 - from]);
            let packet = [
                &[0x45, 0][..],
                &(40 + payload.len() as u16).to_be_bytes(),
                &[0, 0, 0x40, 0, 64, 6, 0, 0],
                &source,
                &target,
                &source_port.to_be_bytes(),
                &target_port.to_be_bytes(),
                &sequences[from].to_be_bytes(),
                &sequences[1 - from].to_be_bytes(),
                &[0x50, flags, 0xff, 0xff, 0, 0, 0, 0],
                payload,
            ];
            sequences[from] += payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0);
            self.packets.push((time * 1000, packet.concat()));
        };
        send(start, 0, SYN, &[]);
        send(start, 1, SYN | ACK, &[]);
        send(start, 0, ACK, &[]);
        request.chunks(MAX_PAYLOAD).for_each(|piece| send(start, 0, ACK, piece));
        response.chunks(MAX_PAYLOAD).for_each(|piece| send(end, 1, ACK, piece));
        send(end, 0, FIN | ACK, &[]);
        send(end, 1, FIN | ACK, &[]);
        send(end, 0, ACK, &[]);
    }

    /// `head` is the request's target, and any header lines after it.
    pub fn post(&mut self, times: [u64; 2], head: &str, body: &Value, status: u16, answer: &Value) {
        let (target, headers) = head.split_once("\r\n").unwrap_or((head, "Accept: */*"));
        let message = |start: String, body: &Value| {
            let body = body.to_string();
            format!(
                "{start}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        let request = message(format!("POST {target} HTTP/1.1\r\nHost: api\r\n{headers}"), body);
        let response = message(
            format!("HTTP/1.1 {status} X\r\nx-request-id: req-{}", self.connections + 1),
            answer,
        );
        self.exchange(times, request.as_bytes(), response.as_bytes());
    }

    /// A chat call that is answered with `message`.
    pub fn chat(&mut self, times: [u64; 2], messages: &[Value], message: &Value) {
        let choice = json!({"message": message, "finish_reason": "stop"});
        let answer = json!({"id": format!("chat-{}", self.connections + 1), "model": "m-1", "choices": [choice]});
        self.post(
            times,
            "/v1/chat/completions",
            &json!({"model": "m", "messages": messages}),
            200,
            &answer,
        );
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.packets.sort_by_key(|(time, _)| *time);
        let words =
            |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
        let mut file = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, LINKTYPE_RAW]);
        for (time, packet) in self.packets {
            let (seconds, len) = (START_SECONDS + time / 1_000_000, packet.len() as u32);
            file.extend(words(&[seconds as u32, (time % 1_000_000) as u32, len, len]));
            file.extend(packet);
        }
        file
    }
}
