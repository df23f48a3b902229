//! A WebSocket. The connection is one step, and each model turn or MCP call on it is another.

mod frames;
mod turns;

use pathprobe_model::Incomplete;

use self::{
    frames::{Frames, Message},
    turns::Turns,
};
use crate::{
    Limits,
    conversation::{Output, Place},
    digest_text,
    exchange::Exchange,
    json,
    rpc::{self, Session, mcp::Channel},
};

/// Close codes that are no failure: normal, going away, and none given.
const CLEAN_CLOSES: [u16; 3] = [1000, 1001, 1005];

pub struct WebSocket {
    /// `None` once the connection's step has been handed over.
    handshake: Option<Box<Exchange>>,
    frames: [Frames; 2],
    summary: pathprobe_model::WebSocket,
    /// Whether either end has sent a close frame, and the reason to give a turn that it cut.
    closed: Option<Incomplete>,
    turns: Turns,
    /// If the handshake agreed on MCP.
    channel: Option<Channel>,
}

impl WebSocket {
    pub fn new(handshake: Box<Exchange>, limits: &Limits) -> WebSocket {
        let agreed = |name| {
            handshake.response.as_ref().and_then(|head| head.header(name)).unwrap_or_default()
        };
        let session = Session::Named(digest_text(&[agreed("sec-websocket-accept")]));
        WebSocket {
            frames: Default::default(),
            summary: pathprobe_model::WebSocket {
                deflate: agreed("sec-websocket-extensions").contains("deflate"),
                ..Default::default()
            },
            closed: None,
            turns: Turns::new(&handshake, limits),
            channel: (agreed("sec-websocket-protocol") == "mcp")
                .then_some(Channel { session, transport: "websocket" }),
            handshake: Some(handshake),
        }
    }

    pub fn held(&self) -> usize {
        self.turns.held() + self.frames.iter().map(Frames::held).sum::<usize>()
    }

    pub fn read(&mut self, place: Place, bytes: &[u8], limits: &Limits, output: &mut Output) {
        let Some(handshake) = &mut self.handshake else { return };
        handshake.touch(place.time);
        let (part, mut rest) = (handshake.part(place.direction), bytes);
        handshake.pass_over(part, handshake.wire_bytes(part) + bytes.len() as u64);
        let from_client = place.direction == handshake.asker;
        loop {
            let here = place.after(bytes.len() - rest.len());
            let (data, began) =
                match self.frames[place.direction as usize].next(&mut rest, here, limits) {
                    None => return,
                    Some(Message::Data(data, began)) => (data, began),
                    Some(Message::Close(code)) => {
                        self.summary.close_code = self.summary.close_code.or(code);
                        self.closed.get_or_insert(if from_client {
                            Incomplete::Cancelled
                        } else {
                            Incomplete::CutShort
                        });
                        continue;
                    }
                };
            *if from_client {
                &mut self.summary.client_messages
            } else {
                &mut self.summary.server_messages
            } += 1;
            // Where a message began depends on how its bytes were read, and where it ended does not.
            let began = Place { offset: place.after(bytes.len() - rest.len()).offset, ..began };
            let read = data.and_then(|data| match self.channel {
                Some(channel) if rpc::is_mentioned(&data) => {
                    json::parse(&data).map(|message| channel.read(message, began, output))
                }
                _ => self.turns.read(&data, began, place.time, output),
            });
            if let Err(reason) = read {
                handshake.mark(reason);
                self.turns.mark(reason);
            }
        }
    }

    pub fn lose(&mut self, place: Place, count: u64) {
        self.frames[place.direction as usize].skip(count);
        self.handshake.iter_mut().for_each(|handshake| handshake.mark(Incomplete::BytesLost));
        self.turns.mark(Incomplete::BytesLost);
    }

    pub fn close(&mut self, reason: Incomplete, output: &mut Output) {
        let Some(mut handshake) = self.handshake.take() else { return };
        self.frames.iter_mut().for_each(Frames::give_up);
        self.turns.close(self.closed.unwrap_or(reason), output);
        handshake.shared = self.turns.has_had_any();
        // Many clients just hang up.
        handshake.finish(
            Some(reason).filter(|&reason| self.closed.is_none() && reason != Incomplete::Cancelled),
            output,
        );
        let Some(step) = output.finished.last_mut().map(|finished| &mut finished.observed.step)
        else {
            return;
        };
        if let Some(code) = self.summary.close_code.filter(|code| !CLEAN_CLOSES.contains(code)) {
            step.fail(format!("the WebSocket was closed with code {code}"));
        }
        step.websocket = Some(self.summary.clone());
    }
}
