//! Sends a plan's calls, within its budget, and writes each down before going on.

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Sender},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pathprobe_model::{Id, Llm, TrialPart};

use crate::{Budget, Job, Ledger, Plan, Reply, Request};

const MAX_ATTEMPTS: u32 = 5;
/// Doubled after each attempt, unless the server says how long to wait.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(600);
/// What a chat template may add to the tokens of a request, each of which is at least a byte.
const TEMPLATE_TOKENS: u64 = 64;

pub trait Endpoint: Sync {
    /// An error gives the cause, and whether the request may have reached the server.
    fn send(&self, body: &str, part: TrialPart) -> Result<Reply, (String, bool)>;
}

pub trait Journal {
    type Error;

    /// `None` if the step is not there, and `Some(None)` if it failed.
    fn answer(&self, step: Id) -> Result<Option<Option<String>>, Self::Error>;
    /// Both are kept, or neither is.
    fn write(&mut self, ledger: &Ledger, call: Option<Call>) -> Result<(), Self::Error>;
    fn waiting(&mut self, wait: Duration, problem: &str);
}

/// A call that has had its last attempt.
pub struct Call {
    pub job: Job,
    /// How many of the job's calls came before it.
    pub turn: usize,
    pub request: Request,
    pub started: Instant,
    pub duration: Duration,
    pub status: u16,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub answer: Result<Llm, String>,
}

/// Why a trial ended early. It can be resumed after any of them.
#[derive(Debug, PartialEq)]
pub enum Stop {
    Calls,
    /// With the most that the next call may use.
    Tokens(u64),
    Wait(Timestamp),
    Failing(String),
}

struct Progress {
    job: Job,
    answers: Vec<String>,
    attempts: u32,
}

struct Attempt {
    progress: Progress,
    request: Request,
    bytes: u64,
    reserved: u64,
    started: Instant,
    duration: Duration,
    reply: Result<Reply, (String, bool)>,
}

struct Trial<'a, J> {
    plan: &'a Plan,
    budget: Budget,
    ledger: &'a mut Ledger,
    journal: &'a mut J,
    queue: VecDeque<Progress>,
    under_way: usize,
    stop: Option<Stop>,
    /// Calls that were refused since the last answer. Each is the request's fault once another is
    /// answered; until then it may be the account's or the server's.
    refused: Vec<Call>,
}

/// Goes on from what the journal holds. `None` means that the plan is done.
pub fn run<J: Journal>(
    plan: &Plan,
    budget: Budget,
    ledger: &mut Ledger,
    endpoint: &impl Endpoint,
    journal: &mut J,
) -> Result<Option<Stop>, J::Error> {
    let mut trial = Trial {
        plan,
        budget,
        ledger,
        journal,
        queue: VecDeque::new(),
        under_way: 0,
        stop: None,
        refused: Vec::new(),
    };
    for job in plan.jobs() {
        let progress = trial.caught_up(Progress { job, answers: Vec::new(), attempts: 0 })?;
        trial.queue.extend(progress);
    }
    let (sender, attempts) = mpsc::channel();
    thread::scope(|threads| {
        loop {
            let pause = trial.send_all(threads, endpoint, &sender)?;
            if trial.under_way == 0 && pause.is_none() {
                return trial.end();
            }
            if let Ok(attempt) = attempts.recv_timeout(pause.unwrap_or(Duration::MAX)) {
                trial.under_way -= 1;
                trial.settle(attempt)?;
            }
        }
    })
}

impl<J: Journal> Trial<'_, J> {
    fn end(mut self) -> Result<Option<Stop>, J::Error> {
        if self.stop.is_none() {
            let broken = self.refused.iter().find(|call| call.status == 500);
            match broken.and_then(|call| call.answer.clone().err()) {
                Some(problem) => return Ok(Some(Stop::Failing(problem))),
                None => self.write_refused()?,
            }
        }
        Ok(self.stop)
    }

    fn write_refused(&mut self) -> Result<(), J::Error> {
        for call in std::mem::take(&mut self.refused) {
            self.ledger.failed += 1;
            self.journal.write(self.ledger, Some(call))?;
        }
        Ok(())
    }

    /// `None` once the job has ended. Answers are read back, so a resumed job sends the same.
    fn caught_up(&self, mut progress: Progress) -> Result<Option<Progress>, J::Error> {
        while progress.answers.len() < progress.job.stages.len() {
            match self.journal.answer(self.plan.step_id(&progress.job, progress.answers.len()))? {
                None => return Ok(Some(progress)),
                Some(None) => break,
                Some(Some(answer)) => progress.answers.push(answer),
            }
        }
        Ok(None)
    }

    /// Sends what may be sent now. Returns how long the server wants to be left alone, if it does.
    fn send_all<'scope>(
        &mut self,
        threads: &'scope Scope<'scope, '_>,
        endpoint: &'scope impl Endpoint,
        sender: &Sender<Attempt>,
    ) -> Result<Option<Duration>, J::Error> {
        // Until one call has worked, a wrong key or model costs one call only.
        let concurrency = if self.ledger.answered == 0 { 1 } else { self.budget.concurrency };
        while self.stop.is_none() && self.under_way < concurrency {
            let Some(progress) = self.queue.front() else { break };
            let until = self.ledger.not_before.unwrap_or_default();
            match Duration::try_from(Timestamp::now().duration_until(until)) {
                Ok(pause) if pause > MAX_WAIT => self.stop = Some(Stop::Wait(until)),
                Ok(pause) => return Ok(Some(pause)),
                Err(_) => {}
            }
            let (request, part) =
                (self.plan.request(&progress.job, &progress.answers), progress.job.part);
            let body = request.body(part == TrialPart::Run);
            let bytes = body.len() as u64;
            let reserved =
                request.output_limit().unwrap_or_default().saturating_add(bytes + TEMPLATE_TOKENS);
            if self.ledger.tokens.saturating_add(reserved) > self.budget.tokens {
                // The calls under way will give back what they do not use.
                if self.under_way > 0 {
                    break;
                }
                self.stop.get_or_insert(Stop::Tokens(reserved));
            }
            if self.ledger.calls >= self.budget.calls {
                self.stop.get_or_insert(Stop::Calls);
            }
            let Some(progress) = self.queue.pop_front_if(|_| self.stop.is_none()) else { break };
            (self.ledger.calls, self.ledger.tokens) =
                (self.ledger.calls + 1, self.ledger.tokens + reserved);
            self.journal.write(self.ledger, None)?;
            self.under_way += 1;
            let sender = sender.clone();
            threads.spawn(move || {
                let (started, reply) = (Instant::now(), endpoint.send(&body, part));
                sender
                    .send(Attempt {
                        progress,
                        request,
                        bytes,
                        reserved,
                        started,
                        duration: started.elapsed(),
                        reply,
                    })
                    .is_ok()
            });
        }
        Ok(None)
    }

    fn settle(&mut self, attempt: Attempt) -> Result<(), J::Error> {
        let Attempt { mut progress, request, bytes, reserved, started, duration, reply } = attempt;
        let answer = reply.as_ref().ok().and_then(Reply::answer);
        let used = match (&answer, &reply) {
            (Some(llm), _) => {
                llm.input_tokens.zip(llm.output_tokens).map(|(a, b)| a.saturating_add(b))
            }
            (None, Ok(reply)) => (reply.status >= 300).then_some(0),
            (None, Err((_, may_have_arrived))) => (!may_have_arrived).then_some(0),
        };
        self.ledger.tokens =
            (self.ledger.tokens - reserved).saturating_add(used.unwrap_or(reserved));

        let is_last_attempt = progress.attempts + 1 >= MAX_ATTEMPTS;
        let is_refusal =
            |reply: &Reply| reply.blames_the_request() || (reply.status == 500 && is_last_attempt);
        let reply = match reply {
            Ok(reply) if answer.is_some() || (is_refusal(&reply) && self.ledger.answered > 0) => {
                reply
            }
            unusable => {
                self.retry(&mut progress, unusable);
                self.queue.push_front(progress);
                return self.journal.write(self.ledger, None);
            }
        };
        let call = Call {
            job: progress.job.clone(),
            turn: progress.answers.len(),
            request,
            started,
            duration,
            status: reply.status,
            request_bytes: bytes,
            response_bytes: reply.body.len() as u64,
            answer: answer.ok_or_else(|| reply.problem()),
        };
        if call.answer.is_err() {
            self.refused.push(call);
            // One task that is too long for every agent can fail a whole round.
            if self.refused.len() > 2 * self.plan.chains().len() {
                self.stop.get_or_insert(Stop::Failing(reply.problem()));
            }
            return self.journal.write(self.ledger, None);
        }
        self.write_refused()?;
        self.ledger.answered += 1;
        self.journal.write(self.ledger, Some(call))?;
        if let Some(progress) = self.caught_up(Progress { attempts: 0, ..progress })? {
            self.queue.push_front(progress);
        }
        Ok(())
    }

    /// A fault of the server's or the network's says nothing of the agent, so it is no step.
    fn retry(&mut self, progress: &mut Progress, reply: Result<Reply, (String, bool)>) {
        let now = Timestamp::now();
        let (problem, is_transient, asked) = match reply {
            Ok(reply) => (reply.problem(), reply.is_transient(), reply.wait(now)),
            // A server that has never been reached is more likely misnamed than busy.
            Err((cause, may_have_arrived)) => {
                (cause, may_have_arrived || self.ledger.answered > 0, None)
            }
        };
        let wait = asked.unwrap_or(FIRST_WAIT * 2_u32.pow(progress.attempts));
        progress.attempts += 1;
        let goes_on = is_transient && progress.attempts < MAX_ATTEMPTS;
        if goes_on || asked.is_some() {
            self.ledger.not_before = self.ledger.not_before.max(now.checked_add(wait).ok());
        }
        if !goes_on {
            self.stop.get_or_insert(Stop::Failing(problem));
        } else if wait <= MAX_WAIT {
            self.journal.waiting(wait, &problem);
        }
    }
}
