//! Model turns on a WebSocket, in OpenAI's Responses and Realtime APIs.
//!
//! In Responses a `response.create` holds its whole request. In Realtime the input is what the
//! client has added to the conversation since the last turn, and the server may begin a turn itself.

use std::collections::VecDeque;

use pathprobe_model::{BootTime, Direction, Incomplete, Message, Observed, Outcome, Span};
use serde::Deserialize;

use crate::{
    Limits,
    body::Item,
    conversation::{Finished, Output, Place},
    exchange::Exchange,
    json::{self, Text, take, text},
    llm::{self, Call, Request},
    media::Media,
    waits::Moments,
};

/// Turns that may be asked for before the first has been answered.
const MAX_TURNS: usize = 256;

pub struct Turns {
    asker: Direction,
    /// The handshake, which each turn's step starts from. `None` if its path is no model's.
    template: Option<Observed>,
    open: VecDeque<Turn>,
    count: u64,
    /// The Realtime session's settings, and its input since the last turn.
    session: Request,
    input: Vec<Message>,
    input_len: usize,
    audio: Option<Media>,
    limits: Limits,
}

struct Turn {
    call: Call,
    began: Place,
    response_began: Option<BootTime>,
    ended: BootTime,
    reasons: Vec<Incomplete>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Envelope<'a> {
    r#type: Text<'a>,
    response_id: Text<'a>,
    response: Option<Named<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Named<'a> {
    id: Text<'a>,
}

impl Turns {
    pub fn new(handshake: &Exchange, limits: &Limits) -> Turns {
        let template = handshake.observe();
        let http = template.step.http.clone().unwrap_or_default();
        let is_model = http
            .path
            .is_some_and(|path| path.ends_with("/responses") || path.ends_with("/realtime"));
        Turns {
            asker: handshake.asker,
            template: is_model.then_some(template),
            open: VecDeque::new(),
            count: 0,
            session: Request { model: http.query.get("model").cloned(), ..Request::default() },
            input: Vec::new(),
            input_len: 0,
            audio: None,
            limits: *limits,
        }
    }

    pub fn held(&self) -> usize {
        self.input_len + self.open.iter().map(|turn| turn.call.held()).sum::<usize>()
    }

    pub fn has_had_any(&self) -> bool {
        self.count > 0
    }

    pub fn mark(&mut self, reason: Incomplete) {
        self.open
            .iter_mut()
            .filter(|turn| !turn.reasons.contains(&reason))
            .for_each(|turn| turn.reasons.push(reason));
    }

    pub fn close(&mut self, reason: Incomplete, output: &mut Output) {
        while !self.open.is_empty() {
            self.finish(0, Some(reason), output);
        }
        (self.input, self.input_len) = (Vec::new(), 0);
    }

    /// Reads a message that began at `began` and was whole at `now`.
    pub fn read(
        &mut self,
        message: &[u8],
        began: Place,
        now: BootTime,
        output: &mut Output,
    ) -> Result<(), Incomplete> {
        match self.template {
            None => Ok(()),
            Some(_) if began.direction == self.asker => self.read_client(message, began, output),
            Some(_) => self.read_server(message, began, now, output),
        }
    }

    fn read_client(
        &mut self,
        message: &[u8],
        began: Place,
        output: &mut Output,
    ) -> Result<(), Incomplete> {
        let mut event = json::parse(message)?;
        match text(&event["type"]) {
            "session.update" => {
                let session = &mut take(&mut event, "session");
                let Request { model, tools, .. } = Request::of(session);
                self.session.model = model.or(self.session.model.take());
                if session.get("tools").is_some() {
                    self.session.tools = tools;
                }
                if let Some(instructions) = session.get_mut("instructions") {
                    self.session.messages.clear();
                    self.session.add_system(instructions.take());
                }
            }
            "conversation.item.create" => {
                self.input_len += message.len();
                llm::add_input(take(&mut event, "item"), &mut self.input);
            }
            "input_audio_buffer.append" => {
                self.audio.get_or_insert_default().add_base64(text(&event["audio"]))
            }
            "input_audio_buffer.clear" => self.audio = None,
            "response.create" => {
                let whole = event.get_mut("response").map(|inner| inner.take()).unwrap_or(event);
                let request = Call::turn_request(whole).unwrap_or_else(|| self.session_request());
                self.begin(request, began, output);
            }
            _ => {}
        }
        Ok(())
    }

    fn read_server(
        &mut self,
        message: &[u8],
        began: Place,
        now: BootTime,
        output: &mut Output,
    ) -> Result<(), Incomplete> {
        let (kind, id) = json::leniently(message, |json| {
            let Envelope { r#type, response_id, response } = serde_json::from_str(json)?;
            Ok((
                r#type.to_string(),
                response.map_or(response_id, |response| response.id).to_string(),
            ))
        })?;
        let is_named = |turn: &Turn| turn.call.answer.id.as_deref() == Some(&id);
        let is_new = |turn: &Turn| turn.call.answer.id.is_none();
        let index = match kind.as_str() {
            "response.created" => self.open.iter().position(is_new).unwrap_or_else(|| {
                let request = self.session_request();
                self.begin(request, began, output);
                self.open.len() - 1
            }),
            // In Realtime, an error during a turn is about some other message of the client's.
            "error"
                if self.open.front().is_some_and(|turn| is_new(turn) || !self.is_realtime()) =>
            {
                0
            }
            _ if !kind.starts_with("response.") => return Ok(()),
            _ => self.open.iter().position(is_named).unwrap_or(0),
        };
        let Some(turn) = self.open.get_mut(index) else { return Ok(()) };
        turn.response_began.get_or_insert(now);
        turn.ended = now;
        turn.call.read(Item { data: message, ..Item::default() }, now)?;
        if turn.call.answer.ended || turn.call.answer.error.is_some() {
            self.finish(index, None, output);
        }
        Ok(())
    }

    fn is_realtime(&self) -> bool {
        let path =
            self.template.as_ref().and_then(|template| template.step.http.as_ref()?.path.as_ref());
        path.is_some_and(|path| path.ends_with("/realtime"))
    }

    fn session_request(&mut self) -> Request {
        let mut request = self.session.clone();
        request.messages.append(&mut self.input);
        request.messages.extend(
            self.audio.take().map(|audio| Message::new("user", audio.placeholder("audio"))),
        );
        self.input_len = 0;
        request
    }

    fn begin(&mut self, request: Request, began: Place, output: &mut Output) {
        if self.open.len() >= MAX_TURNS {
            self.finish(0, Some(Incomplete::TooManyStreams), output);
        }
        self.count += 1;
        output.started.push(began.time);
        let call = Call::turn(request, &self.limits);
        self.open.push_back(Turn {
            call,
            began,
            response_began: None,
            ended: began.time,
            reasons: Vec::new(),
        });
    }

    fn finish(&mut self, index: usize, cut: Option<Incomplete>, output: &mut Output) {
        let (Some(turn), Some(mut observed)) = (self.open.remove(index), self.template.clone())
        else {
            return;
        };
        self.session.previous_response_id.clone_from(&turn.call.answer.id);
        let Observed { step, clues } = &mut observed;
        step.span = Span { start: turn.began.time, end: turn.ended };
        (clues.requested, clues.answered) = (turn.began.time, turn.ended);
        // With part of the turn unread, there is no telling that the server stopped early.
        let seen_cut = cut.filter(|_| turn.reasons.is_empty());
        turn.reasons.into_iter().chain(seen_cut).for_each(|reason| step.mark(reason));
        let failure = seen_cut.filter(|reason| reason.is_failure()).map(Incomplete::explanation);
        match turn.call.answer.error.as_deref().or(failure) {
            Some(error) => step.fail(error),
            None => step.outcome = if cut.is_none() { Outcome::Ok } else { Outcome::Unknown },
        }
        turn.call.write(&mut observed, None, true, turn.response_began.is_some());
        let requested = turn.began.time;
        let moments = Moments {
            requested,
            request_ended: Some(requested),
            response_began: turn.response_began,
        };
        output
            .finished
            .push(Finished { shared: true, ..Finished::new(observed, turn.began, moments) });
    }
}
