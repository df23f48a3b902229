//! One request and its response, read as they stream, and the step that they make.

use pathprobe_model::{
    BootTime, Clues, Http, Incomplete, Kind, Llm, Observed, Outcome, Side, Span, Step,
};

use crate::{
    Limits,
    body::Decompressor,
    http::{Head, Place},
    llm::{self, Answer, Api},
    sse::Events,
};

/// How much of a body that is not a model call's is read, to find what it fed or was fed by.
const LINK_TEXT_BYTES: usize = 256 << 10;

pub struct Exchange {
    side: Side,
    /// Of the first head that was seen.
    pub began: Place,
    pub request_ended: Option<BootTime>,
    pub response_began: Option<BootTime>,
    pub ended: BootTime,
    request: Message,
    response: Message,
    call: Option<Call>,
    reasons: Vec<Incomplete>,
    limits: Limits,
}

#[derive(Default)]
struct Message {
    head: Option<Head>,
    /// `None` once the body is no longer being read.
    decompressor: Option<Decompressor>,
    body: Vec<u8>,
    wire_bytes: u64,
    damaged: bool,
}

struct Call {
    api: Api,
    request: Option<llm::Request>,
    request_len: usize,
    events: Option<Events>,
    answer: Answer,
}

impl Exchange {
    pub fn new(side: Side, began: Place, request: Option<Head>, limits: Limits) -> Exchange {
        let post = request.as_ref().filter(|head| head.method() == Some("POST"));
        let call = post.and_then(|head| Api::at(head.path())).map(|api| Call {
            api,
            request: None,
            request_len: 0,
            events: None,
            answer: Answer::new(limits.content_bytes),
        });
        let mut exchange = Exchange {
            side,
            began,
            request_ended: None,
            response_began: None,
            ended: began.time,
            request: Message::default(),
            response: Message::default(),
            call,
            reasons: Vec::new(),
            limits,
        };
        match request {
            Some(head) => exchange.request = exchange.open(head),
            None => exchange.mark(Incomplete::RequestMissed),
        }
        exchange
    }

    pub fn held(&self) -> usize {
        let call = self.call.as_ref().map_or(0, |call| {
            call.request_len + call.answer.held() + call.events.as_ref().map_or(0, Events::held)
        });
        call + self.request.body.len() + self.response.body.len()
    }

    pub fn method(&self) -> Option<&str> {
        self.request.head.as_ref()?.method()
    }

    pub fn is_requesting(&self) -> bool {
        self.request.head.is_some() && self.request_ended.is_none()
    }

    pub fn has_final_event(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.answer.ended)
    }

    pub fn touch(&mut self, time: BootTime) {
        self.ended = self.ended.max(time);
    }

    pub fn mark(&mut self, reason: Incomplete) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    /// Part of one body is missing. A stream of events goes on with the next whole one.
    pub fn damage(&mut self, in_request: bool, reason: Incomplete) {
        self.mark(reason);
        let message = if in_request { &mut self.request } else { &mut self.response };
        message.damaged = true;
        match self.call.as_mut().and_then(|call| call.events.as_mut()).filter(|_| !in_request) {
            Some(events)
                if message.decompressor.as_ref().is_some_and(Decompressor::survives_loss) =>
            {
                *events = Events::default();
            }
            _ => message.decompressor = None,
        }
    }

    pub fn request_body(&mut self, data: &[u8], time: BootTime) {
        self.touch(time);
        let result = self.request.collect(data, self.body_limit());
        self.note(true, result);
    }

    pub fn end_request(&mut self, time: BootTime) {
        self.touch(time);
        self.request_ended = Some(self.ended);
        let Some(call) = self.call.as_mut().filter(|_| !self.request.damaged) else {
            return;
        };
        match call.api.request(&self.request.body) {
            Ok(Some(request)) => {
                call.request = Some(request);
                call.request_len = std::mem::take(&mut self.request.body).len();
            }
            Ok(None) => self.call = None,
            Err(_) => self.damage(true, Incomplete::Malformed),
        }
    }

    pub fn response_head(&mut self, head: Head, time: BootTime) {
        self.touch(time);
        self.response_began = Some(time);
        if let Some(call) = &mut self.call {
            let asked = call.request.as_ref().is_some_and(|request| request.stream);
            let media_type = head.media_type();
            let is_stream =
                media_type == "text/event-stream" || (asked && !media_type.contains("json"));
            call.events = (is_stream && is_success(head.status())).then(Events::default);
        }
        self.response = self.open(head);
    }

    pub fn response_body(&mut self, data: &[u8], time: BootTime) {
        self.touch(time);
        let limit = self.body_limit();
        let Some(Call { api, events: Some(events), answer, .. }) = &mut self.call else {
            let result = self.response.collect(data, limit);
            return self.note(false, result);
        };
        let mut malformed = false;
        let result = self.response.feed(data, |plain| {
            events.feed(plain, limit, |event| {
                malformed |= !event.is_empty() && api.response(event, time, answer).is_err();
            })
        });
        if malformed {
            self.mark(Incomplete::Malformed);
        }
        self.note(false, result);
    }

    /// `cut` is why the response's framing did not reach its end, if it did not.
    pub fn finish(mut self, cut: Option<Incomplete>) -> Exchange {
        let (ended, limit) = (self.ended, self.body_limit());
        let succeeded = is_success(self.status());
        let mut problem = cut;
        if let Some(call) = &mut self.call {
            if let Some(events) = &mut call.events {
                // The last event may lack its blank line.
                let _ = events.feed(b"\n\n", limit, |event| {
                    _ = call.api.response(event, ended, &mut call.answer)
                });
                let Answer { ended, error, finish_reason, .. } = &call.answer;
                if *ended || error.is_some() {
                    problem = None;
                } else if finish_reason.is_none() {
                    problem = cut.or(Some(Incomplete::CutShort));
                }
            } else if succeeded && !self.response.damaged {
                let parsed = call.api.response(&self.response.body, ended, &mut call.answer);
                problem = parsed.err().map(|_| cut.unwrap_or(Incomplete::Malformed));
            }
        }
        // With part of the response unread, there is no telling that the server stopped early.
        if let Some(reason) = problem.filter(|_| !self.response.damaged) {
            self.mark(reason);
        }
        self
    }

    /// The step, without what only the connection knows.
    pub fn into_step(mut self, tls: bool) -> Observed {
        let (outcome, error) = self.outcome();
        let (request, response) = (self.request.head.as_ref(), self.response.head.as_ref());
        let http = Http {
            version: response.or(request).map(|head| format!("1.{}", head.minor_version)),
            method: request.and_then(Head::method).map(str::to_owned),
            host: request.and_then(Head::host).map(str::to_owned),
            path: request.map(|head| head.path().to_owned()),
            status: self.status(),
            tls,
            query: request.map(Head::kept_query).unwrap_or_default(),
            request_headers: request.map(Head::kept_headers).unwrap_or_default(),
            response_headers: response.map(Head::kept_headers).unwrap_or_default(),
            request_bytes: self.request.wire_bytes,
            response_bytes: self.response.wire_bytes,
        };
        let mut clues = Clues {
            requested: self.began.time,
            answered: self.ended,
            credentials: request.into_iter().flat_map(Head::credentials).collect(),
            ..Clues::default()
        };
        let requested = request.map(|_| self.began.time);
        let answered = is_success(http.status) && !self.response.damaged;
        let llm = self.call.map(|call| {
            let mut llm = Llm {
                provider: call.api.provider().to_owned(),
                streamed: call.events.is_some(),
                ..Llm::default()
            };
            if let Some(request) = call.request {
                (llm.requested_model, llm.tools) = (request.model, request.tools);
                llm.input = Some(request.messages);
            }
            clues.answered = call.answer.last_content.unwrap_or(self.ended);
            call.answer.write(&mut llm, requested, answered);
            llm
        });
        if llm.is_none() {
            clues.request_text = String::from_utf8_lossy(&self.request.body).into_owned();
            clues.response_text = String::from_utf8_lossy(&self.response.body).into_owned();
        }
        self.reasons.sort();
        let step = Step {
            kind: if llm.is_some() { Kind::Llm } else { Kind::Http },
            side: self.side,
            span: Span { start: self.began.time, end: self.ended },
            outcome,
            error,
            incomplete_reasons: self.reasons,
            http: Some(http),
            llm,
            ..Step::default()
        };
        Observed { step, clues }
    }

    fn outcome(&self) -> (Outcome, Option<String>) {
        let answer = self.call.as_ref().map(|call| &call.answer);
        let error = match self.status() {
            Some(status @ 400..) => {
                Some(match answer.and_then(|_| llm::error_message(&self.response.body)) {
                    Some(message) => format!("HTTP {status}: {message}"),
                    None => format!("HTTP {status}"),
                })
            }
            _ if self.reasons.contains(&Incomplete::CutShort) => {
                Some(Incomplete::CutShort.explanation().to_owned())
            }
            _ => answer.and_then(|answer| answer.error.clone()),
        };
        let unseen = [Incomplete::RecordingEnded, Incomplete::Evicted];
        let saw_end =
            !self.response.damaged && !unseen.iter().any(|reason| self.reasons.contains(reason));
        let outcome = match error {
            Some(_) => Outcome::Error,
            None if self.status().is_some() && (saw_end || self.has_final_event()) => Outcome::Ok,
            None => Outcome::Unknown,
        };
        (outcome, error)
    }

    fn status(&self) -> Option<u16> {
        self.response.head.as_ref()?.status()
    }

    fn body_limit(&self) -> usize {
        if self.call.is_some() { self.limits.body_bytes } else { LINK_TEXT_BYTES }
    }

    fn open(&mut self, head: Head) -> Message {
        let is_wanted = self.call.is_some() || is_text(&head.media_type());
        let decompressor = is_wanted.then(|| Decompressor::of(&head));
        let damaged = self.call.is_some() && matches!(decompressor, Some(Err(_)));
        if damaged {
            self.mark(Incomplete::UnsupportedEncoding);
        }
        Message {
            head: Some(head),
            decompressor: decompressor.and_then(Result::ok),
            damaged,
            ..Message::default()
        }
    }

    /// Only a model call needs its bodies. Any other step is whole without them.
    fn note(&mut self, in_request: bool, result: Result<(), Incomplete>) {
        if let (Err(reason), Some(_)) = (result, &self.call) {
            self.damage(in_request, reason);
        }
    }
}

impl Message {
    fn feed(
        &mut self,
        data: &[u8],
        sink: impl FnMut(&[u8]) -> Result<(), Incomplete>,
    ) -> Result<(), Incomplete> {
        self.wire_bytes += data.len() as u64;
        let result =
            self.decompressor.as_mut().map_or(Ok(()), |decompressor| decompressor.feed(data, sink));
        if result.is_err() {
            self.decompressor = None;
        }
        result
    }

    fn collect(&mut self, data: &[u8], limit: usize) -> Result<(), Incomplete> {
        let mut body = std::mem::take(&mut self.body);
        let result = self.feed(data, |plain| {
            let room = limit - body.len();
            body.extend_from_slice(&plain[..plain.len().min(room)]);
            if plain.len() > room { Err(Incomplete::TooLarge) } else { Ok(()) }
        });
        if result.is_err() && body.len() > LINK_TEXT_BYTES {
            body = Vec::new();
        }
        self.body = body;
        result
    }
}

fn is_success(status: Option<u16>) -> bool {
    matches!(status, Some(200..300))
}

fn is_text(media_type: &str) -> bool {
    media_type.is_empty()
        || media_type.starts_with("text/")
        || ["json", "xml", "form-urlencoded"].iter().any(|kind| media_type.contains(kind))
}
