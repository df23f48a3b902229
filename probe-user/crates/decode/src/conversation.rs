//! One stream's bytes, in whichever transport they turn out to be.

use pathprobe_model::{BootTime, Direction, Incomplete, Observed, Skip, Source};

use crate::{
    Limits,
    body::Lines,
    http::{Http1, Upgrade},
    http2::{self, Http2},
    json,
    reassembly::Run,
    rpc::{self, Address, Reply, Session, mcp::Channel},
    waits::Moments,
    websocket::WebSocket,
};

/// An unwanted body is left in the kernel once it is known to have this much more, or has had it.
pub const BULK_BYTES: u64 = 1 << 20;

pub struct Conversation {
    transport: Transport,
    /// The first bytes in each direction, while they are too few to tell HTTP/2 by.
    openings: [Option<(Place, Vec<u8>)>; 2],
}

enum Transport {
    Http1(Http1),
    Http2(Box<Http2>),
    WebSocket(Box<WebSocket>),
    Pipe(Channel, Lines),
}

/// Where in a stream some bytes were.
#[derive(Clone, Copy)]
pub struct Place {
    pub direction: Direction,
    pub offset: u64,
    pub time: BootTime,
}

/// An exchange that is over, without what only its connection knows.
pub struct Finished {
    pub observed: Observed,
    /// `offset` tells it from the others in its stream, and is the same at both ends.
    pub began: Place,
    pub moments: Moments,
    /// Whether other exchanges used the connection at the same time.
    pub shared: bool,
    /// Whether its request was addressed to a proxy.
    pub is_proxied: bool,
    /// Where its reply will come, if that is still to come.
    pub awaits: Option<Address>,
    /// Whether nothing but its framing says that it is MCP.
    pub is_doubtful: bool,
}

/// What a conversation produces.
#[derive(Default)]
pub struct Output {
    pub finished: Vec<Finished>,
    pub replies: Vec<Reply>,
    /// When each new request began.
    pub started: Vec<BootTime>,
    /// Where a proxy has agreed to lead.
    pub tunnel_to: Option<String>,
    /// Losses and malformed messages that belong to no exchange.
    pub strays: u64,
}

impl Finished {
    pub fn new(observed: Observed, began: Place, moments: Moments) -> Finished {
        Finished {
            observed,
            began,
            moments,
            shared: false,
            is_proxied: false,
            awaits: None,
            is_doubtful: false,
        }
    }
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.finished.is_empty()
            && self.replies.is_empty()
            && self.started.is_empty()
            && self.tunnel_to.is_none()
            && self.strays == 0
    }
}

impl Place {
    pub fn after(self, len: usize) -> Place {
        Place { offset: self.offset + len as u64, ..self }
    }
}

impl Conversation {
    pub fn new(source: Source) -> Conversation {
        let transport = match source {
            Source::Pipe(channel) => Transport::Pipe(
                Channel { session: Session::Pipe(channel), transport: "stdio" },
                Lines::default(),
            ),
            Source::Packets | Source::Tls => Transport::Http1(Http1::default()),
        };
        Conversation { transport, openings: Default::default() }
    }

    pub fn held(&self) -> usize {
        match &self.transport {
            Transport::Http1(http) => http.held(),
            Transport::Http2(http) => http.held(),
            Transport::WebSocket(socket) => socket.held(),
            Transport::Pipe(_, lines) => lines.held(),
        }
    }

    /// Whether it has shown any message.
    pub fn has_begun(&self) -> bool {
        !matches!(&self.transport, Transport::Http1(http) if http.is_unproven())
    }

    pub fn handle(&mut self, place: Place, run: Run, limits: &Limits, output: &mut Output) {
        if !self.has_begun() {
            let opening = self.openings[place.direction as usize].take();
            if let Run::Bytes(bytes) = run {
                return match opening {
                    Some((first, start)) => {
                        self.open(first, &[&start, bytes].concat(), limits, output)
                    }
                    None => self.open(place, bytes, limits, output),
                };
            }
        }
        self.pass_on(place, run, limits, output);
    }

    /// The bytes after `offset` that can stay in the kernel. `opposite` is how far the other
    /// direction has got.
    pub fn skip(&mut self, direction: Direction, offset: u64, opposite: u64) -> Option<Skip> {
        match &mut self.transport {
            Transport::Http1(http) => http.skip(direction, offset, opposite),
            Transport::Http2(http) => http.skip(direction, offset, opposite),
            Transport::WebSocket(_) | Transport::Pipe(..) => None,
        }
    }

    /// Ends every exchange, as the connection or the recording has ended.
    pub fn close(&mut self, reason: Incomplete, output: &mut Output) {
        match &mut self.transport {
            Transport::Http1(http) => http.close(reason, output),
            Transport::Http2(http) => http.close(reason, output),
            Transport::WebSocket(socket) => socket.close(reason, output),
            Transport::Pipe(_, lines) => {
                output.strays += u64::from(rpc::may_begin(&lines.take_partial()))
            }
        }
    }

    /// Reads bytes on a connection that has shown no HTTP/1 message yet.
    fn open(&mut self, place: Place, bytes: &[u8], limits: &Limits, output: &mut Output) {
        match http2::recognise(bytes, place.offset == 0) {
            None => return self.openings[place.direction as usize] = Some((place, bytes.to_vec())),
            Some(true) => self.transport = Transport::Http2(Box::default()),
            Some(false) => {}
        }
        self.pass_on(place, Run::Bytes(bytes), limits, output);
    }

    fn pass_on(&mut self, place: Place, run: Run, limits: &Limits, output: &mut Output) {
        match (&mut self.transport, run) {
            (Transport::Http1(http), Run::Missing(count)) => http.lose(place, count, output),
            (Transport::Http1(http), Run::Bytes(bytes)) => {
                let Some((upgrade, used)) = http.read(place, bytes, limits, output) else { return };
                self.transport = match upgrade {
                    Upgrade::WebSocket(handshake) => {
                        Transport::WebSocket(Box::new(WebSocket::new(handshake, limits)))
                    }
                    Upgrade::Http2(first) => Transport::Http2(Box::new(Http2::upgraded(first))),
                };
                self.pass_on(place.after(used), Run::Bytes(&bytes[used..]), limits, output);
            }
            (Transport::Http2(http), Run::Missing(count)) => http.lose(place, count, output),
            (Transport::Http2(http), Run::Bytes(bytes)) => http.read(place, bytes, limits, output),
            (Transport::WebSocket(socket), Run::Missing(count)) => socket.lose(place, count),
            (Transport::WebSocket(socket), Run::Bytes(bytes)) => {
                socket.read(place, bytes, limits, output)
            }
            (Transport::Pipe(channel, lines), Run::Missing(_)) => match lines.take_partial() {
                start if rpc::may_begin(&start) => {
                    channel.read_spoiled(&start, Incomplete::BytesLost, place, output)
                }
                _ => output.strays += 1,
            },
            (Transport::Pipe(channel, lines), Run::Bytes(bytes)) => {
                let mut place = place;
                lines.feed(bytes, limits.body_bytes, |line, whole| {
                    // A server may print other things among its messages.
                    match whole.and_then(|()| json::parse(line)) {
                        Ok(message) => channel.read(message, place, output),
                        Err(reason) if rpc::may_begin(line) => {
                            channel.read_spoiled(line, reason, place, output)
                        }
                        Err(_) => {}
                    }
                    place = place.after(1);
                });
            }
        }
    }
}
