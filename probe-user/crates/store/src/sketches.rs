//! Every pathway in outline, in one pass.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use pathprobe_model::{
    Brief, BriefCall, Id, Kind, Message, Operation, Outcome, Sketch, Span, Text, Traffic,
    TrialPart, is_token_limit,
};
use rusqlite::Row;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{Error, Store, messages, read::parse_id};

/// The members of a stored step that a sketch needs. Skipping the rest is most of the saving.
#[derive(Deserialize)]
struct Body<'a> {
    id: Id,
    kind: Kind,
    agent: String,
    span: Span,
    outcome: Outcome,
    incomplete_reasons: Vec<IgnoredAny>,
    #[serde(default)]
    keys: BTreeMap<String, String>,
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
    task: Option<String>,
    pipeline: Option<String>,
    other_choices: Vec<String>,
}

impl Store {
    /// Calls `visit` with each pathway, in no useful order.
    pub fn sketches(&self, mut visit: impl FnMut(&Sketch)) -> Result<(), Error> {
        self.database.pragma_update(None, "mmap_size", i64::MAX)?;
        let aliases: HashMap<String, String> =
            self.all("SELECT name, agent FROM aliases")?.into_iter().collect();
        let mut select = self.database.prepare(
            "SELECT root, pathway, pathways.run, start_ns, steps.run, body, input, output, defined
             FROM pathways CROSS JOIN steps ON steps.pathway = pathways.id ORDER BY root",
        )?;
        let mut finish = |mut sketch: Sketch| {
            if sketch.steps.len() > 1 {
                sketch.edges = self.edges(&sketch.id.to_string())?;
            }
            visit(&sketch);
            Ok(())
        };
        let (mut rows, mut current) = (select.query([])?, None::<Sketch>);
        while let Some(row) = rows.next()? {
            let (root, own) = (parse_id(text(row, 0)?)?, parse_id(text(row, 1)?)?);
            current.take_if(|sketch| sketch.id != root).map_or(Ok(()), &mut finish)?;
            let sketch = current.get_or_insert_with(|| Sketch { id: root, ..Sketch::default() });
            if sketch.steps.is_empty() {
                sketch.anchor = self.anchor(row.get(2)?, row.get(3)?)?;
            }
            if own != root && sketch.former_ids.last() != Some(&own) {
                sketch.former_ids.push(own);
            }
            let mut brief = self.brief(row)?;
            aliases.get(&brief.agent).inspect(|agent| brief.agent.clone_from(agent));
            sketch.steps.push(brief);
        }
        current.map_or(Ok(()), finish)
    }

    pub fn text(&self, text: &Text) -> Result<String, Error> {
        let message: Option<Message> = match text {
            Text::Given(text) => return Ok(text.clone()),
            Text::Message(id) => Some(messages::get(&self.database, *id)?),
            Text::Question(last) => messages::get_question(&self.database, *last)?,
        };
        Ok(message.map(|message| message.text()).unwrap_or_default())
    }

    fn brief(&self, row: &Row) -> Result<Brief, Error> {
        let body: Body = serde_json::from_str(text(row, 5)?)?;
        let (input, output, defined): (Option<i64>, Option<i64>, Option<i64>) =
            (row.get(6)?, row.get(7)?, row.get(8)?);
        let trial = body.http.and_then(|http| http.request_headers.trial);
        let llm = body.llm.filter(|llm| llm.operation != Operation::Embeddings);
        let is_copy = match llm.as_ref().and_then(|llm| llm.response_id.as_ref()) {
            Some(id) if trial.is_some() && body.tcp.is_some() => self.labelled(id)?.len() > 1,
            _ => false,
        };
        let call = |llm: Llm| {
            let rest = [llm.requested_model, llm.previous_response_id, llm.settings];
            let rest = rest.map(|raw| raw.map(RawValue::get));
            let hasher = BuildHasherDefault::<DefaultHasher>::new();
            let others = llm.other_choices.into_iter().map(Text::Given);
            BriefCall {
                response_id: llm.response_id,
                hit_token_limit: llm.finish_reason.as_deref().is_some_and(is_token_limit),
                tokens: llm.input_tokens.zip(llm.output_tokens).map(|(a, b)| a.saturating_add(b)),
                request: input.map(|input| hasher.hash_one((input, defined, rest))),
                task: llm.task.map(Text::Given).or(input.map(Text::Question)),
                answers: output.map(Text::Message).into_iter().chain(others).collect(),
                trial,
                pipeline: llm.pipeline,
                is_copy,
            }
        };
        let is_tls = body.tcp.is_some_and(|tcp| tcp.traffic == Traffic::Tls);
        Ok(Brief {
            id: body.id,
            run: row.get::<_, i64>(4)? as u64,
            kind: body.kind,
            agent: body.agent,
            span: body.span,
            outcome: body.outcome,
            is_complete: body.incomplete_reasons.is_empty(),
            is_unreadable: body.kind == Kind::Tcp && is_tls,
            keys: body.keys,
            call: llm.map(call),
        })
    }
}

fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str, Error> {
    row.get_ref(column)?.as_str().map_err(|error| Error::Damaged(error.to_string()))
}
