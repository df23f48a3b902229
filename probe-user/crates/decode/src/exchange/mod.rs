//! One HTTP request and its response, of any version, read as they stream.

mod content;
mod grpc;

use pathprobe_model::{
    BootTime, Clues, Direction, Http, Incomplete, Observed, Outcome, Side, Span, Step,
};

use serde_json::Value;

use self::content::Content;
use crate::{
    Limits,
    body::{Body, Item},
    conversation::{Finished, Output, Place},
    http::Head,
    json,
    waits::Moments,
};

pub struct Exchange {
    /// The way that its request goes.
    pub asker: Direction,
    /// Of the first head that was seen.
    pub began: Place,
    request_ended: Option<BootTime>,
    response_began: Option<BootTime>,
    pub ended: BootTime,
    pub request: Option<Head>,
    pub response: Option<Head>,
    bodies: [Body; 2],
    trailers: Option<Head>,
    content: Content,
    /// As JSON, which takes a tenth of the room while the answer streams.
    outline: Box<str>,
    reasons: Vec<Incomplete>,
    /// Why the peer broke it off, if it said.
    pub broken_off: Option<String>,
    pub shared: bool,
    limits: Limits,
}

/// An index into `bodies`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Request,
    Response,
}

impl Exchange {
    pub fn new(asker: Direction, began: Place, request: Option<Head>, limits: &Limits) -> Exchange {
        let mut exchange = Exchange {
            asker,
            began,
            request_ended: None,
            response_began: None,
            ended: began.time,
            content: Content::of(request.as_ref(), limits),
            outline: Box::default(),
            request,
            response: None,
            bodies: Default::default(),
            trailers: None,
            reasons: Vec::new(),
            broken_off: None,
            shared: false,
            limits: *limits,
        };
        match &exchange.request {
            Some(head) => {
                let (body, result) =
                    Body::new(head, exchange.content.request_interest(head), limits);
                exchange.bodies[Part::Request as usize] = body;
                exchange.note(result);
            }
            None => exchange.mark(Incomplete::RequestMissed),
        }
        exchange
    }

    pub fn held(&self) -> usize {
        let heads = self.request.iter().chain(&self.response).map(|head| head.len);
        self.content.held() + heads.chain(self.bodies.iter().map(Body::held)).sum::<usize>()
    }

    pub fn part(&self, direction: Direction) -> Part {
        if direction == self.asker { Part::Request } else { Part::Response }
    }

    pub fn method(&self) -> Option<&str> {
        self.request.as_ref()?.method()
    }

    pub fn is_requesting(&self) -> bool {
        self.request.is_some() && self.request_ended.is_none()
    }

    /// Whether the client is waiting to be told to send its body.
    pub fn awaits_continue(&self) -> bool {
        let expects = self.request.as_ref().is_some_and(|head| head.header("expect").is_some());
        expects && self.is_requesting() && self.wire_bytes(Part::Request) == 0
    }

    /// A client may act on a stream's last event, and never read the framing after it. A gRPC call
    /// has its status after that.
    pub fn has_final_event(&self) -> bool {
        self.content.has_ended() && !self.is_grpc()
    }

    pub fn wire_bytes(&self, part: Part) -> u64 {
        self.bodies[part as usize].wire_bytes
    }

    /// Whether no step needs any more of this body.
    pub fn is_unwanted(&self, part: Part) -> bool {
        !self.bodies[part as usize].is_wanted() && !self.bodies[part as usize].damaged
    }

    /// Counts an unwanted body up to `wire_bytes`, without its bytes.
    pub fn pass_over(&mut self, part: Part, wire_bytes: u64) {
        self.bodies[part as usize].wire_bytes = wire_bytes;
    }

    pub fn touch(&mut self, time: BootTime) {
        self.ended = self.ended.max(time);
    }

    pub fn mark(&mut self, reason: Incomplete) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    /// Part of one body is missing.
    pub fn damage(&mut self, part: Part, reason: Incomplete) {
        self.mark(reason);
        self.bodies[part as usize].damage();
    }

    pub fn body(&mut self, place: Place, data: &[u8], output: &mut Output) {
        self.touch(place.time);
        let (part, mut read, mut place) = (self.part(place.direction), Ok(()), place);
        let Exchange { bodies, content, trailers, limits, .. } = self;
        let fed = bodies[part as usize].feed(data, limits, |item| {
            match (part, item.name) {
                (_, b"trailers") => *trailers = Some(Head::of_lines(item.data)),
                (Part::Request, _) => read = read.and(content.read_request_item(item)),
                (Part::Response, _) => read = read.and(content.read(item, place, output)),
            }
            place = place.after(1);
        });
        if part == Part::Response && content.has_given_up(&bodies[part as usize]) {
            bodies[part as usize].lose_interest();
        }
        self.note(fed);
        self.note(read);
    }

    pub fn end_request(&mut self, place: Place, output: &mut Output) {
        self.touch(place.time);
        self.request_ended = Some(self.ended);
        let (body, place) =
            (&mut self.bodies[Part::Request as usize], Place { time: self.ended, ..place });
        if let Some(head) = self.request.as_ref().filter(|_| !body.damaged) {
            let result =
                self.content.read_request(head, &mut body.kept, place, &self.limits, output);
            let result = result.map(|outline| self.outline = outline.to_string().into());
            self.note(result);
        }
    }

    pub fn response_head(&mut self, head: Head, time: BootTime) {
        self.touch(time);
        self.response_began = Some(time);
        let interest = self.content.response_interest(self.request.as_ref(), &head);
        let (body, result) = Body::new(&head, interest, &self.limits);
        (self.bodies[Part::Response as usize], self.response) = (body, Some(head));
        self.note(result);
    }

    pub fn response_trailers(&mut self, trailers: Head) {
        self.trailers = Some(trailers);
    }

    /// `cut` is why the response's framing did not reach its end, if it did not.
    pub fn finish(mut self, cut: Option<Incomplete>, output: &mut Output) {
        // An HTTP/2 client may leave once it has the announced length, before the frame that ends it.
        let announced = self.response.as_ref().and_then(Head::content_length);
        let cut =
            cut.filter(|_| announced != Some(self.wire_bytes(Part::Response)) || self.is_grpc());
        let problem = self.read_rest(cut, output);
        // With part of the response unread, there is no telling that the server stopped early.
        if let Some(reason) = problem.filter(|_| !self.bodies[Part::Response as usize].damaged) {
            self.mark(reason);
        }
        let mut observed = self.observe();
        let (request, response) = (self.request.as_ref(), self.response.as_ref());
        if self.is_grpc() {
            let counts = self.bodies.each_ref().map(|body| body.items);
            grpc::write(&mut observed.step, request, self.trailers.as_ref().or(response), counts);
        }
        let moments = Moments {
            requested: self.began.time,
            request_ended: self.request_ended,
            response_began: self.response_began,
        };
        let is_proxied = request.is_some_and(Head::is_for_proxy);
        let finished = Finished {
            shared: self.shared,
            is_proxied,
            ..Finished::new(observed, self.began, moments)
        };
        output.finished.extend(self.content.write(finished, request, response, self.bodies));
    }

    /// The step so far, as the plain HTTP call that it is at least.
    pub fn observe(&self) -> Observed {
        let (request, response) = (self.request.as_ref(), self.response.as_ref());
        let http = Http {
            version: response.or(request).map(|head| head.version.to_owned()),
            method: request.and_then(Head::method).map(str::to_owned),
            host: request.and_then(Head::host).map(str::to_owned),
            path: request.and_then(Head::path).map(str::to_owned),
            status: response.and_then(Head::status),
            query: request.map(Head::kept_query).unwrap_or_default(),
            request_headers: request.map(Head::kept_headers).unwrap_or_default(),
            response_headers: response.map(Head::kept_headers).unwrap_or_default(),
            request_bytes: self.wire_bytes(Part::Request),
            response_bytes: self.wire_bytes(Part::Response),
            ..Http::default()
        };
        let mut step = Step {
            side: if self.asker == Direction::Out { Side::Client } else { Side::Server },
            span: Span { start: self.began.time, end: self.ended },
            ..Step::default()
        };
        self.reasons.iter().for_each(|&reason| step.mark(reason));
        (step.outcome, step.error) = self.outcome(http.status);
        step.http = Some(http);
        let credentials = request.into_iter().flat_map(Head::credentials).collect();
        Observed {
            step,
            clues: Clues {
                requested: self.began.time,
                answered: self.ended,
                credentials,
                headers: request.map(|head| head.headers.clone()).unwrap_or_default(),
                query: request.map(Head::query).unwrap_or_default().to_owned(),
                outline: serde_json::from_str::<Value>(&self.outline).unwrap_or_default(),
                ..Clues::default()
            },
        }
    }

    /// Reads what the response has left, and returns why that is not all of it.
    fn read_rest(&mut self, cut: Option<Incomplete>, output: &mut Output) -> Option<Incomplete> {
        let Some(head) = self.response.as_ref().filter(|head| head.may_be_success()) else {
            return cut;
        };
        let Exchange { bodies: [_, body], content, limits, .. } = self;
        // No item of a stream has this offset.
        let place = Place {
            direction: self.asker.opposite(),
            offset: !self.began.offset,
            time: self.ended,
        };
        let is_whole = body.finish(limits, |item| _ = content.read(item, place, output));
        let mut problem = cut.or((!is_whole).then_some(Incomplete::CutShort));
        if body.items == 0
            && !body.is_stream()
            && !body.damaged
            && content.wants_whole(head, &body.kept)
        {
            let read = content.read(Item { data: &body.kept, ..Item::default() }, place, output);
            problem = read.err().map(|reason| problem.unwrap_or(reason));
        }
        content.judge_end(problem, head, body)
    }

    fn outcome(&self, status: Option<u16>) -> (Outcome, Option<String>) {
        let response = &self.bodies[Part::Response as usize];
        let failure = self.reasons.iter().find(|reason| reason.is_failure());
        let error = match status {
            // What any other server says in an error is no part of its step.
            Some(status @ 400..) => Some(
                match json::error_message(&response.kept).filter(|_| self.content.is_decoded()) {
                    Some(message) => format!("HTTP {status}: {message}"),
                    None => format!("HTTP {status}"),
                },
            ),
            _ => failure
                .map(|reason| self.broken_off.clone().unwrap_or(reason.explanation().to_owned())),
        };
        let unseen = [Incomplete::RecordingEnded, Incomplete::Evicted];
        let saw_end =
            !response.damaged && !unseen.iter().any(|reason| self.reasons.contains(reason));
        let outcome = match error {
            Some(_) => Outcome::Error,
            None if (status.is_some() && saw_end) || self.content.has_ended() => Outcome::Ok,
            None => Outcome::Unknown,
        };
        (outcome, error)
    }

    fn is_grpc(&self) -> bool {
        self.request.iter().chain(&self.response).any(Head::is_grpc)
    }

    fn note(&mut self, result: Result<(), Incomplete>) {
        if let Err(reason) = result {
            self.mark(reason);
        }
    }
}
