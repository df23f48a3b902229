//! What a socket's facts add to its steps.

use std::time::Duration;

use pathprobe_model::{Burst, Exec, Side, SocketFacts, Span, Traffic, Waits, WireFacts};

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
