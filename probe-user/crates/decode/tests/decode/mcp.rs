//! MCP calls whose replies come late, out of order, or not at all.

use pathprobe_model::{Direction::*, Exec, Kind};
use serde_json::json;

use crate::*;

/// Pipes between processes, each of whose ends is a stream.
#[derive(Default)]
struct Pipes {
    ends: std::collections::HashMap<(u32, u64), u64>,
}

impl Pipes {
    fn carry(
        &mut self,
        wire: &mut Wire,
        pid: u32,
        channel: u64,
        direction: Direction,
        message: &Value,
    ) {
        if !self.ends.keys().any(|(known, _)| *known == pid) {
            wire.decoder.handle(Event::Exec(Exec { pid, ..Exec::default() }));
        }
        let offset = self.ends.entry((pid, channel)).or_default();
        wire.stream = Stream {
            id: Id(u64::from(pid) << 8 | channel),
            socket: None,
            pid: Some(pid),
            source: Source::Pipe(channel),
        };
        wire.offsets = [In, Out].map(|way| if way == direction { *offset } else { 0 });
        wire.carry(direction, format!("{message}\n").as_bytes());
        *offset = wire.offsets[direction as usize];
    }

    /// From the process `from` to the process `to`, which are both in scope.
    fn pass(&mut self, wire: &mut Wire, (from, to): (u32, u32), message: &Value) {
        let channel = u64::from(from * 10 + to);
        self.carry(wire, from, channel, Out, message);
        self.carry(wire, to, channel, In, message);
    }
}

fn call(id: u32, tool: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool}})
}

fn reply(id: u32, text: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": text}]}})
}

/// The first process's calls, with their whole seconds.
fn outline(steps: &[Step]) -> Value {
    let own =
        steps.iter().filter(|step| step.process.as_ref().is_none_or(|process| process.pid == 1));
    let one = |step: &Step| {
        let mcp = step.mcp.as_ref()?;
        Some(json!([
            mcp.name,
            mcp.result_text,
            step.span.duration().as_secs(),
            step.outcome,
            step.incomplete_reasons
        ]))
    };
    own.filter_map(one).collect()
}

#[test]
fn two_clients_use_id_1_one_reply_takes_a_minute_and_one_has_no_request() {
    let (mut wire, mut pipes) = (Wire::new(), Pipes::default());
    pipes.pass(&mut wire, (1, 2), &call(1, "slow"));
    pipes.pass(&mut wire, (1, 3), &call(1, "quick"));
    pipes.pass(&mut wire, (3, 1), &reply(1, "from quick"));
    pipes.pass(&mut wire, (3, 1), &reply(1, "from nowhere"));
    wire.now += 60_000_000_000;
    let mut steps = wire.steps_so_far();
    wire.now += 1_000_000_000;
    pipes.pass(&mut wire, (2, 1), &reply(1, "from slow"));
    steps.extend(wire.steps());
    let expected = json!([
        ["quick", "from quick", 0, "ok", []],
        [null, "from nowhere", 0, "ok", ["request_missed"]],
        ["slow", "from slow", 61, "ok", []],
    ]);
    assert_eq!(outline(&steps), expected);
}

#[test]
fn with_its_servers_out_of_scope_a_reply_that_fits_two_requests_is_paired_with_neither() {
    let (mut wire, mut pipes) = (Wire::new(), Pipes::default());
    for (channel, direction, message) in
        [(1, Out, call(1, "a")), (3, Out, call(1, "b")), (2, In, reply(1, "whose?"))]
    {
        pipes.carry(&mut wire, 1, channel, direction, &message);
    }
    assert_eq!(outline(&wire.steps())[2], json!([null, "whose?", 0, "ok", ["request_missed"]]));
}

#[test]
fn a_call_ends_when_it_is_cancelled_when_its_server_dies_or_when_its_reply_is_too_large() {
    let (mut wire, mut pipes) =
        (Wire::limited(Limits { body_bytes: 500, ..Limits::default() }), Pipes::default());
    for (id, tool) in [(1, "cancelled"), (2, "large"), (3, "fatal")] {
        pipes.pass(&mut wire, (1, 2), &call(id, tool));
    }
    pipes.pass(
        &mut wire,
        (1, 2),
        &json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}),
    );
    pipes.pass(&mut wire, (2, 1), &reply(2, &"x".repeat(1000)));
    wire.decoder.handle(Event::Exit {
        pid: 2,
        time: BootTime(wire.now + 5_000_000_000),
        status: 9,
    });
    let expected = json!([
        ["cancelled", null, 0, "error", ["cancelled"]],
        ["large", null, 0, "unknown", ["too_large"]],
        ["fatal", null, 5, "error", ["cut_short"]],
    ]);
    assert_eq!(outline(&wire.steps()), expected);
}

#[test]
fn a_method_alone_does_not_name_the_protocol() {
    for (method, params, kind) in [
        ("tasks/get", json!({"taskId": "t"}), Kind::Mcp),
        ("tasks/get", json!({"id": "t"}), Kind::A2a),
        ("GetTask", json!({"id": "t"}), Kind::Http),
        ("initialize", json!({"processId": 1}), Kind::Http),
        ("eth_call", json!([]), Kind::Http),
    ] {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let step = Wire::new()
            .send(post("/", &request.to_string()))
            .receive(json_response(200, &reply(1, "").to_string()))
            .step();
        assert_eq!((step.kind, step.is_complete()), (kind, true), "{request}");
    }
}

#[test]
fn each_call_of_a_batch_is_a_step() {
    let (calls, replies) =
        (json!([call(1, "a"), call(2, "b")]), json!([reply(2, "B"), reply(1, "A")]));
    let mut steps = Wire::new()
        .send(post("/mcp", &calls.to_string()))
        .receive(json_response(200, &replies.to_string()))
        .steps();
    steps.sort_by_key(|step| step.mcp.as_ref().map(|mcp| mcp.name.clone()));
    assert_eq!(outline(&steps), json!([["a", "A", 0, "ok", []], ["b", "B", 0, "ok", []]]));
}
