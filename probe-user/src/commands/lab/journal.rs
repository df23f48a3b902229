//! A trial's calls as the steps of a run in the store.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use jiff::Timestamp;
use pathprobe_capture::Invoker;
use pathprobe_export::text::safe_line;
use pathprobe_lab::{Call, Journal, Ledger, Plan};
use pathprobe_model::{
    Anchor, BootTime, Edge, Evidence, Http, Id, Kind, Links, Llm, Observed, Outcome, Span, Step,
    TRIAL_HEADER, TrialPart, Waits, milliseconds, time_in_words,
};
use pathprobe_pathway::note_signs;
use pathprobe_store::limit_content;

use super::endpoint::Server;
use crate::{
    commands::runs,
    config::Config,
    location::Location,
    pipeline::Destination,
    terminal::{progress, tell},
};

pub struct Steps<'a> {
    to: Destination,
    number: u64,
    plan: &'a Plan,
    server: &'a Server,
    content_limit: usize,
    /// A trial may be resumed after a reboot, so its times count from the epoch.
    clock: (Instant, BootTime),
    bar: ProgressBar,
}

impl<'a> Steps<'a> {
    /// Begins a run, unless `number` names the one to go on with.
    pub fn open(
        number: Option<u64>,
        call: &str,
        plan: &'a Plan,
        server: &'a Server,
        config: &Config,
        location: &Location,
        invoker: Option<&Invoker>,
    ) -> Result<Steps<'a>> {
        let scope = format!("trial of {} at {}", plan.agents.join(">"), server.address());
        let mut to = runs::begin(scope, config, location, invoker)?;
        let number = match number {
            Some(number) => {
                (_, to.run) =
                    to.store.runs(Some(number))?.pop().context("the trial's run is gone")?;
                to.run.ended = None;
                number
            }
            None => {
                to.scrubber.text(&mut to.run.scope);
                let number = to.store.begin_run(&to.run, Anchor::default())?;
                let batch = to.store.batch(number)?;
                batch.begin_trial(call, plan, &Ledger::default())?;
                batch.commit().map(|()| number)?
            }
        };
        let clock = (Instant::now(), BootTime(Timestamp::now().as_nanosecond() as u64));
        let bar = progress("trial", plan.calls(), "{pos} of {len} calls")
            .with_position(to.run.status.steps);
        Ok(Steps { to, number, plan, server, content_limit: config.content_limit(), clock, bar })
    }

    /// Returns the run's number.
    pub fn close(mut self, is_finished: bool) -> Result<u64> {
        self.to.run.ended = Some(Timestamp::now());
        let batch = self.to.store.batch(self.number)?;
        batch.update_run(&self.to.run)?;
        if is_finished {
            batch.end_trial()?;
        }
        Ok(batch.commit().map(|()| self.number)?)
    }

    fn step(&mut self, call: Call) -> (Step, Links) {
        let Call { job, turn, request, .. } = call;
        let (task, id) = (&self.plan.tasks[job.task], self.plan.step_id(&job, turn));
        let start = self.clock.1 + call.started.duration_since(self.clock.0);
        let (error, answer) =
            (call.answer.as_ref().err().cloned(), call.answer.unwrap_or_default());
        let tools = request.definitions["tools"].as_array().into_iter().flatten();
        let llm = Llm {
            provider: "openai".to_owned(),
            model: answer.model.or(Some(request.model.clone())),
            requested_model: Some(request.model),
            tools: tools
                .filter_map(|tool| Some(tool["function"]["name"].as_str()?.to_owned()))
                .collect(),
            settings: request.settings,
            definitions: request.definitions,
            task: (job.part == TrialPart::Run).then(|| task.text.clone()),
            pipeline: Some(self.plan.agents[job.stages.clone()].join(">")),
            input: Some(request.messages),
            ..answer
        };
        let http = Http {
            method: Some("POST".to_owned()),
            host: self.server.url.authority().map(ToString::to_string),
            path: Some(self.server.url.path().to_owned()),
            status: Some(call.status),
            tls: self.server.has_tls(),
            request_headers: [(TRIAL_HEADER.to_owned(), job.part.name().to_owned())].into(),
            request_bytes: call.request_bytes,
            response_bytes: call.response_bytes,
            ..Http::default()
        };
        let step = Step {
            id,
            kind: Kind::Llm,
            agent: self.plan.agents[job.stages.start + turn].clone(),
            span: Span { start, end: start + call.duration },
            outcome: if error.is_some() { Outcome::Error } else { Outcome::Ok },
            error,
            http: Some(http),
            llm: Some(llm),
            wait_ms: Waits { unattributed: milliseconds(call.duration), ..Waits::default() },
            keys: task.keys.clone(),
            ..Step::default()
        };
        let mut observed = Observed { step, ..Observed::default() };
        self.to.scrubber.step(&mut observed);
        note_signs(&mut observed);
        limit_content(&mut observed.step, self.content_limit);

        let from = turn.checked_sub(1).map(|turn| self.plan.step_id(&job, turn));
        let edges = from
            .map(|from| Edge { from, to: id, evidence: Evidence::Handoff })
            .into_iter()
            .collect();
        (observed.step, Links { pathway: self.plan.pathway_id(&job), edges, ..Links::default() })
    }
}

impl Journal for Steps<'_> {
    type Error = pathprobe_store::Error;

    fn answer(&self, step: Id) -> Result<Option<Option<String>>, Self::Error> {
        Ok(self.to.store.answer(step)?.map(|answer| answer.map(|message| message.text())))
    }

    fn write(&mut self, ledger: &Ledger, call: Option<Call>) -> Result<(), Self::Error> {
        if let Some(Call { answer: Err(problem), .. }) =
            call.as_ref().filter(|_| ledger.failed == 1)
        {
            self.bar.suspend(|| tell(&safe_line(&format!("a run has failed, with {problem}"))));
        }
        let step = call.map(|call| self.step(call));
        let batch = self.to.store.batch(self.number)?;
        if let Some((step, links)) = step {
            batch.add_step(step, &links)?;
            self.to.run.status.steps += 1;
            batch.update_run(&self.to.run)?;
            self.bar.inc(1);
        }
        batch.update_ledger(ledger)?;
        batch.commit()
    }

    fn waiting(&mut self, wait: Duration, problem: &str) {
        let wait = time_in_words(milliseconds(wait));
        self.bar.suspend(|| tell(&safe_line(&format!("trying again in {wait}, after {problem}"))));
    }
}
