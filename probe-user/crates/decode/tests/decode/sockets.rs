//! What a socket's facts add to its steps.

use std::time::Duration;

use pathprobe_model::{
    Burst, End, Exec, Side, SocketFacts, Span, StallCause, Traffic, Waits, WireFacts,
};

use crate::*;

const SOCKET: Id = Id(2);

fn at(milliseconds: u64) -> BootTime {
    BootTime(milliseconds * 1_000_000)
}

fn span(start: u64, end: u64) -> Span {
    Span { start: at(start), end: at(end) }
}

/// A client's socket that called `connect` at 10 ms, as it is at `time`.
fn facts(time: u64, retransmits: u32) -> SocketFacts {
    SocketFacts {
        id: SOCKET,
        time: at(time),
        pid: Some(1),
        side: Some(Side::Client),
        traffic: Traffic::Tls,
        local: ([192, 0, 2, 1], 40000).into(),
        remote: ([192, 0, 2, 2], 443).into(),
        connecting: Some(at(10)),
        established: Some(at(15)),
        adopted: false,
        reset_received: false,
        reset_sent: false,
        finished: false,
        closed: false,
        closer: None,
        burst: None,
        rtt: Some(Duration::from_millis(5)),
        retransmits: Some(retransmits),
        spurious_retransmits: Some(0),
        segments_out: None,
        bytes_acked: None,
        bytes_received: None,
        unread: Some(Duration::ZERO),
        wire: Some(WireFacts::default()),
    }
}

fn bound() -> Wire {
    let mut wire = Wire::new();
    wire.stream.socket = Some(SOCKET);
    wire.decoder.handle(Event::Exec(Exec { pid: 1, exe: "app".to_owned(), ..Exec::default() }));
    wire.decoder.handle(Event::Socket(facts(15, 0)));
    wire
}

fn call(wire: &mut Wire, start: u64, end: u64) {
    (wire.now, wire.step_ms) = (at(start).0, 0);
    wire.send(post(CHAT, ASK)).now = at(end).0;
    wire.receive(json_response(200, "{}"));
}

#[test]
fn each_call_gets_the_loss_and_the_waits_of_its_own_time() {
    let mut wire = bound();
    call(&mut wire, 30, 400);
    wire.decoder.handle(Event::Socket(facts(80, 3)));
    wire.decoder.handle(Event::Hole { socket: SOCKET, span: span(200, 240), count: 1 });
    wire.decoder.handle(Event::Hole { socket: SOCKET, span: span(220, 260), count: 1 });
    wire.decoder.handle(Event::Unread { socket: SOCKET, span: span(250, 300) });
    call(&mut wire, 450, 500);
    let [first, second] = wire.steps().try_into().unwrap();

    let loss = |step: &Step| {
        step.tcp.as_ref().map(|tcp| (tcp.retransmits, tcp.inbound_gaps, tcp.inbound_gap_ms))
    };
    assert_eq!(
        [loss(&first), loss(&second)],
        [Some((Some(3), Some(2), Some(60.0))), Some((Some(0), Some(0), Some(0.0)))]
    );
    // The network's part is 50 ms until the retransmit, 60 ms of holes, and one round trip.
    assert_eq!(
        first.wait_ms,
        Waits { connect: 20.0, network: 115.0, server: 215.0, client: 40.0, unattributed: 0.0 }
    );
    assert_eq!(second.wait_ms, Waits { network: 5.0, server: 45.0, ..Waits::default() });
}

#[test]
fn time_that_no_probe_watched_is_not_blamed_on_the_server() {
    let mut wire = bound();
    call(&mut wire, 30, 130);
    wire.decoder.handle(Event::Socket(SocketFacts { wire: None, ..facts(130, 0) }));
    let step = wire.step();
    assert_eq!(
        step.wait_ms,
        Waits { connect: 20.0, network: 5.0, unattributed: 95.0, ..Waits::default() }
    );
    assert_eq!(step.tcp.unwrap().inbound_gaps, None);
}

#[test]
fn a_second_tls_library_is_reported_and_an_unused_connection_is_not() {
    for (received, unreadable) in [(5_000, 0), (50_000, 1)] {
        let mut wire = bound();
        call(&mut wire, 30, 130);
        wire.decoder.handle(Event::Socket(SocketFacts {
            id: Id(3),
            burst: Some(Burst { span: span(20, 200), bytes_received: received, bytes_sent: 600 }),
            ..facts(200, 0)
        }));
        wire.steps();
        assert_eq!(wire.status().unreadable_connections, unreadable);
    }
}

fn token(wire: &mut Wire, time: u64) {
    wire.now = at(time).0;
    wire.receive(event(r#"{"choices": [{"delta": {"content": "a"}}]}"#));
}

fn stalls(step: &Step) -> Vec<(f64, StallCause)> {
    step.stalls.iter().map(|stall| (stall.duration_ms, stall.cause)).collect()
}

#[test]
fn each_stall_gets_the_cause_that_covers_most_of_it() {
    let mut wire = bound();
    (wire.now, wire.step_ms) = (at(30).0, 0);
    wire.send(post(CHAT, ASK)).receive(STREAM_HEAD);
    for time in [500, 510, 520, 932, 940, 950, 1250, 1260, 1270, 1470, 1480, 1730] {
        token(&mut wire, time);
    }
    wire.receive(event("[DONE]")).receive(chunk(""));
    wire.decoder.handle(Event::Hole { socket: SOCKET, span: span(540, 930), count: 1 });
    wire.decoder.handle(Event::Unread { socket: SOCKET, span: span(960, 1250) });
    wire.decoder.handle(Event::Hole { socket: SOCKET, span: span(1465, 1470), count: 1 });
    wire.decoder.handle(Event::Silence { socket: SOCKET, span: span(1530, 1730), is_tail: true });
    let step = wire.step();
    use StallCause::*;
    assert_eq!(
        stalls(&step),
        [(412.0, InboundLoss), (300.0, Client), (200.0, Server), (250.0, InboundLoss)]
    );
    assert_eq!(
        step.stalls[0].evidence,
        "segment lost on the way in (the stream had a hole for 390 ms)"
    );
    assert_eq!(step.tcp.unwrap().inbound_tail_losses, Some(1));
}

#[test]
fn a_call_that_is_given_up_lasts_until_the_close() {
    let mut wire = bound();
    (wire.now, wire.step_ms) = (at(30).0, 0);
    wire.send(post(CHAT, ASK)).receive(STREAM_HEAD);
    token(&mut wire, 100);
    wire.decoder.handle(Event::Socket(SocketFacts { closer: Some(End::Local), ..facts(2100, 0) }));
    let step = wire.step();
    assert_eq!((step.span, stalls(&step)), (span(10, 2100), vec![(2000.0, StallCause::Server)]));
}

#[test]
fn a_slow_handshake_is_the_first_calls_connect_time_and_no_step() {
    let mut wire = bound();
    let burst = Burst { span: span(16, 20), bytes_received: 0, bytes_sent: 600 };
    wire.decoder.handle(Event::Activity { socket: SOCKET, burst, time: at(1500) });
    wire.now = at(1500).0;
    assert_eq!(wire.steps_so_far(), []);
    wire.decoder.handle(Event::Socket(facts(3000, 0)));
    call(&mut wire, 3010, 3100);
    assert_eq!((wire.step().wait_ms.connect, wire.status().unreadable_connections), (3000.0, 0));
}

#[test]
fn a_retransmit_that_the_peer_did_not_need_is_no_network_wait() {
    let mut wire = bound();
    call(&mut wire, 30, 130);
    wire.decoder.handle(Event::Socket(facts(60, 1)));
    wire.decoder
        .handle(Event::Socket(SocketFacts { spurious_retransmits: Some(1), ..facts(130, 1) }));
    let step = wire.step();
    assert_eq!((step.wait_ms.network, step.tcp.unwrap().spurious_retransmits), (5.0, Some(1)));
}

#[test]
fn a_request_that_comes_with_the_end_of_the_handshake_is_being_served() {
    let mut wire = Wire::new();
    wire.decoder.handle(Event::Exec(Exec { pid: 1, exe: "app".to_owned(), ..Exec::default() }));
    wire.stream = Stream { id: SOCKET, socket: Some(SOCKET), pid: None, source: Source::Packets };
    wire.receive(post("/run", "{}"));
    let accepted = SocketFacts { side: Some(Side::Server), connecting: None, ..facts(2, 0) };
    wire.decoder.handle(Event::Socket(SocketFacts { traffic: Traffic::Http, ..accepted }));

    (wire.stream, wire.offsets) = (STREAM, [0; 2]);
    call(&mut wire, 30, 40);
    let mut serves_one = Vec::new();
    wire.decoder.advance(at(1000), &mut |decoded| {
        if let Decoded::Step(observed) = decoded {
            serves_one.push(observed.clues.serves_one);
        }
    });
    assert_eq!(serves_one, [true]);
}
