//! Every pathway in outline, in one pass.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    panic::resume_unwind,
    sync::mpsc,
    thread,
};

use jiff::Timestamp;
use pathprobe_model::{
    Brief, BriefCall, Id, Kind, Message, Operation, Outcome, Sketch, Span, TRIAL_HEADER, Text,
    Traffic, TrialPart, is_token_limit,
};
use rusqlite::Row;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    Error, Query, Store, messages, nanoseconds,
    read::{anchor, parse_id},
    said::Said,
};

/// Pathways go to the parsing thread this many at a time.
const BATCH: usize = 32;

/// The members of a stored step that a sketch needs. Skipping the rest is most of the saving.
#[derive(Deserialize)]
struct Body<'a> {
    id: Id,
    kind: Kind,
    agent: String,
    span: Span,
    outcome: Outcome,
    incomplete_reasons: Vec<IgnoredAny>,
    http: Option<Http>,
    tcp: Option<Tcp>,
    #[serde(borrow)]
    llm: Option<Llm<'a>>,
}

#[derive(Deserialize)]
struct Http {
    request_headers: Headers,
}

#[derive(Deserialize)]
struct Headers {
    #[serde(rename = "x-pathprobe-trial")]
    trial: Option<TrialPart>,
}

#[derive(Deserialize)]
struct Tcp {
    traffic: Traffic,
}

#[derive(Deserialize)]
struct Llm<'a> {
    operation: Operation,
    #[serde(borrow)]
    requested_model: Option<&'a RawValue>,
    previous_response_id: Option<&'a RawValue>,
    settings: Option<&'a RawValue>,
    response_id: Option<String>,
    finish_reason: Option<String>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    pipeline: Option<String>,
}

/// A step's row, before its body is parsed.
struct Stored {
    run: u64,
    body: String,
    said: Option<String>,
    input: Option<i64>,
    output: Option<i64>,
    defined: Option<i64>,
    is_copy: bool,
}

type Batch = Vec<(Sketch, Vec<Stored>)>;

impl Store {
    /// Calls `visit` with each pathway, in the order of their ids. It runs on a second thread, with
    /// the parsing, while this one reads.
    pub fn sketches(&self, visit: impl FnMut(&Sketch) + Send) -> Result<(), Error> {
        self.database.pragma_update(None, "mmap_size", i64::MAX)?;
        self.some_sketches("", visit)
    }

    /// The same for the pathways with a step among the last `count`, stored at `since` or later.
    pub fn recent_sketches(
        &self,
        since: Timestamp,
        count: u32,
        visit: impl FnMut(&Sketch) + Send,
    ) -> Result<(), Error> {
        let (after, since) = (self.last_step()? - i64::from(count), nanoseconds(since));
        let recent = format!(
            "WHERE root IN (SELECT root FROM steps CROSS JOIN pathways ON pathways.id = pathway
                            WHERE number > {after} AND stored_ns >= {since})"
        );
        self.some_sketches(&recent, visit)
    }

    fn some_sketches(
        &self,
        filter: &str,
        mut visit: impl FnMut(&Sketch) + Send,
    ) -> Result<(), Error> {
        let aliases: HashMap<String, String> =
            self.database.rows("SELECT name, agent FROM aliases", [])?.into_iter().collect();
        let (sender, batches) = mpsc::sync_channel::<Batch>(4);
        let parse = move || {
            for (mut sketch, rows) in batches.into_iter().flatten() {
                sketch.steps =
                    rows.iter().map(|row| row.brief(&aliases)).collect::<Result<_, _>>()?;
                visit(&sketch);
            }
            Ok(())
        };
        thread::scope(|threads| {
            let parser = threads.spawn(parse);
            let read = self.read_sketches(filter, move |batch| sender.send(batch).is_ok());
            parser.join().unwrap_or_else(|panic| resume_unwind(panic)).and(read)
        })
    }

    /// It stops when `send` returns false.
    fn read_sketches(&self, filter: &str, send: impl Fn(Batch) -> bool) -> Result<(), Error> {
        let mut select = self.database.prepare(&format!(
            "SELECT root, pathway, pathways.run, start_ns, steps.run, body, input, output, defined,
                 (SELECT body FROM messages WHERE messages.id = said)
             FROM pathways CROSS JOIN steps ON steps.pathway = pathways.id {filter} ORDER BY root",
        ))?;
        let (mut rows, mut batch) = (select.query([])?, Batch::new());
        while let Some(row) = rows.next()? {
            let (root, own) = (parse_id(text(row, 0)?)?, parse_id(text(row, 1)?)?);
            if batch.last().is_none_or(|(sketch, _)| sketch.id != root) {
                if batch.len() == BATCH && !send(std::mem::take(&mut batch)) {
                    break;
                }
                let anchor = anchor(&self.database, row.get(2)?, row.get(3)?)?;
                batch.push((Sketch { id: root, anchor, ..Sketch::default() }, Vec::new()));
            }
            let Some((sketch, steps)) = batch.last_mut() else { continue };
            if own != root && sketch.former_ids.last() != Some(&own) {
                sketch.former_ids.push(own);
            }
            if steps.len() == 1 {
                sketch.edges = self.edges(text(row, 0)?)?;
            }
            let body = text(row, 5)?;
            steps.push(Stored {
                run: row.get::<_, i64>(4)? as u64,
                body: body.to_owned(),
                said: row.get(9)?,
                input: row.get(6)?,
                output: row.get(7)?,
                defined: row.get(8)?,
                is_copy: body.contains(TRIAL_HEADER)
                    && self.is_copy(serde_json::from_str(body)?)?,
            });
        }
        send(batch);
        Ok(())
    }

    /// Whether the probes saw a trial's call, and the trial has stored it too.
    fn is_copy(&self, body: Body) -> Result<bool, Error> {
        let is_probed =
            body.tcp.is_some() && body.http.is_some_and(|it| it.request_headers.trial.is_some());
        let id = body.llm.and_then(|llm| llm.response_id).filter(|_| is_probed);
        id.map_or(Ok(false), |id| Ok(self.labelled(&id)?.len() > 1))
    }

    pub fn text(&self, text: &Text) -> Result<String, Error> {
        let message: Option<Message> = match text {
            Text::Given(text) => return Ok(text.clone()),
            Text::Message(id) => Some(messages::get(&self.database, *id)?),
            Text::Question(last) => messages::get_question(&self.database, *last)?,
        };
        Ok(message.map(|message| message.text()).unwrap_or_default())
    }
}

impl Stored {
    fn brief(&self, aliases: &HashMap<String, String>) -> Result<Brief, Error> {
        let body: Body = serde_json::from_str(&self.body)?;
        let said: Said =
            self.said.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        let Stored { run, input, output, defined, is_copy, .. } = *self;
        let trial = body.http.and_then(|http| http.request_headers.trial);
        let llm = body.llm.filter(|llm| llm.operation != Operation::Embeddings);
        let call = |llm: Llm| {
            let rest = [llm.requested_model, llm.previous_response_id, llm.settings];
            let rest = rest.map(|raw| raw.map(RawValue::get));
            let hasher = BuildHasherDefault::<DefaultHasher>::new();
            let others = said.other_choices.into_iter().map(Text::Given);
            BriefCall {
                response_id: llm.response_id,
                hit_token_limit: llm.finish_reason.as_deref().is_some_and(is_token_limit),
                tokens: llm.input_tokens.zip(llm.output_tokens).map(|(a, b)| a.saturating_add(b)),
                request: input.map(|input| hasher.hash_one((input, defined, rest))),
                task: said.task.map(Text::Given).or(input.map(Text::Question)),
                answers: output.map(Text::Message).into_iter().chain(others).collect(),
                trial,
                pipeline: llm.pipeline,
                is_copy,
            }
        };
        let is_tls = body.tcp.is_some_and(|tcp| tcp.traffic == Traffic::Tls);
        Ok(Brief {
            id: body.id,
            run,
            kind: body.kind,
            agent: aliases.get(&body.agent).cloned().or(said.agent).unwrap_or(body.agent),
            span: body.span,
            outcome: body.outcome,
            is_complete: body.incomplete_reasons.is_empty(),
            is_unreadable: body.kind == Kind::Tcp && is_tls,
            keys: said.keys,
            call: llm.map(call),
        })
    }
}

fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str, Error> {
    row.get_ref(column)?.as_str().map_err(|error| Error::Damaged(error.to_string()))
}
