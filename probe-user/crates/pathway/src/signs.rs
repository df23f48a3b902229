//! The faults that only a step's content shows. They are noted while the content is at hand.

use pathprobe_model::{Fault, Id, Kind, Llm, Message, Observed, Outcome, Step, ToolCall};
use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::{digest, link::request_identity, phrases};

/// The finish reasons by which providers say that they withheld an answer.
const FILTERED: [&str; 10] = [
    "blocklist",
    "content_filter",
    "content_filtered",
    "error_toxic",
    "guardrail_intervened",
    "prohibited_content",
    "recitation",
    "refusal",
    "safety",
    "spii",
];
/// The reasons of an answer that came to its natural end.
const FINISHED: [&str; 5] = ["stop", "end_turn", "completed", "complete", "stop_sequence"];
/// A longer result is not empty.
const MAX_EMPTY: usize = 4096;
const MAX_MODELS: usize = 16384;

pub fn note_signs(Observed { step, clues }: &mut Observed) {
    let mut faults = Vec::new();
    if let Some(error) = &step.error {
        let named = phrases::fault_in_log(error).filter(|fault| fault.layer() == 4);
        let limit = phrases::RATE_LIMIT.is_match(error).then_some(Fault::RateLimit);
        let timeout = phrases::TIMEOUT.is_match(error).then_some(Fault::Timeout);
        let found = named.or(limit).or(timeout);
        faults.extend(
            found.map(|fault| (fault, format!("the error message reports {}", fault.in_words()))),
        );
    }
    match &step.llm {
        Some(llm) => {
            if step.is_generation() && step.outcome == Outcome::Ok && step.is_complete() {
                faults.extend(in_answer(llm, clues.is_refusal));
            }
            faults.extend(in_results(llm.input.as_deref().unwrap_or_default()));
            let said = llm.output_text.as_deref().unwrap_or_default();
            step.signs.admits_failure = phrases::ADMISSION.is_match(said);
            let calls: Vec<String> =
                llm.tool_calls.iter().map(|it| format!("{}({})", it.name, it.arguments)).collect();
            step.signs.action =
                (!calls.is_empty()).then(|| Id(digest(calls.iter().map(String::as_bytes))));
        }
        None => {
            let has_text = step.kind != Kind::Http
                || step.http.as_ref().is_some_and(|http| {
                    http.response_bytes == 0 || !clues.response_text.is_empty()
                });
            if let Some(name) =
                retrieval(step).filter(|_| step.outcome == Outcome::Ok && step.is_complete())
                && has_text
                && is_empty(&clues.response_text)
            {
                faults.push((Fault::EmptyRetrieval, format!("{name} found nothing")));
            }
            step.signs.action = request_identity(step, clues).map(Id);
        }
    }
    step.signs.faults.extend(faults);
}

/// The tool, resource or path, if the step looks something up.
pub fn retrieval(step: &Step) -> Option<&str> {
    match step {
        Step { mcp: Some(mcp), .. } => mcp.name.as_deref().filter(|name| {
            mcp.method.as_deref() == Some("resources/read") || phrases::RETRIEVAL.is_match(name)
        }),
        Step { kind: Kind::Http, http: Some(http), .. } => {
            http.path.as_deref().filter(|path| phrases::RETRIEVAL.is_match(path))
        }
        _ => None,
    }
}

fn in_answer(llm: &Llm, is_refusal: bool) -> Option<(Fault, String)> {
    let text = llm.output_text.as_deref()?.trim();
    let reason = llm.finish_reason.as_deref().unwrap_or_default().to_ascii_lowercase();
    let malformed = |call: &ToolCall| {
        // A custom tool takes plain text.
        let is_broken =
            call.arguments.as_str().is_some_and(|text| text.trim_start().starts_with('{'));
        let is_unknown =
            !llm.tools.is_empty() && !llm.tools.iter().any(|tool| tool.contains(&call.name));
        match (is_broken, is_unknown) {
            (true, _) => Some(format!("the arguments for {} are not valid JSON", call.name)),
            (_, true) => Some(format!("the model called {}, which is not on offer", call.name)),
            _ => None,
        }
    };
    if FILTERED.contains(&reason.as_str()) {
        Some((Fault::Refusal, format!("the provider withheld the answer: {reason}")))
    } else if is_refusal || phrases::REFUSAL.is_match(text) {
        Some((Fault::Refusal, "the model declined to answer".to_owned()))
    } else if reason.starts_with("malformed") {
        Some((
            Fault::MalformedToolCall,
            "the provider could not parse the model's tool call".to_owned(),
        ))
    } else if let Some(summary) = llm.tool_calls.iter().find_map(malformed) {
        Some((Fault::MalformedToolCall, summary))
    } else {
        let is_empty =
            text.is_empty() && llm.tool_calls.is_empty() && FINISHED.contains(&reason.as_str());
        is_empty.then(|| {
            (Fault::EmptyOutput, "the model ended with no text and no tool call".to_owned())
        })
    }
}

/// A tool that runs in the agent's own process shows only in the result that goes to the model.
fn in_results(input: &[Message]) -> Vec<(Fault, String)> {
    let asking = input.iter().rposition(|message| message.role == "assistant");
    let calls = asking.map_or(&[][..], |position| &input[position].tool_calls);
    let results =
        input[asking.map_or(0, |position| position + 1)..].iter().filter(|it| it.role == "tool");
    let fault = |(position, result): (usize, &Message)| {
        let by_id = calls.iter().find(|call| call.id.is_some() && call.id == result.tool_call_id);
        let name = by_id.or(calls.get(position)).map_or("a tool", |call| &call.name);
        match (phrases::TOOL_FAILURE.is_match(&result.content), phrases::RETRIEVAL.is_match(name)) {
            (true, true) => {
                Some((Fault::FailedRetrieval, format!("{name} gave the model an error")))
            }
            (true, false) => Some((Fault::ToolError, format!("{name} gave the model an error"))),
            (_, true) if is_empty(&result.content) => {
                Some((Fault::EmptyRetrieval, format!("{name} found nothing")))
            }
            _ => None,
        }
    };
    results.enumerate().filter_map(fault).collect()
}

/// JSON is empty if it has lists, and nothing in any.
fn is_empty(result: &str) -> bool {
    fn lists(value: &Value) -> Vec<bool> {
        match value {
            Value::Array(items) => {
                vec![items.iter().all(|item| item.as_array().is_some_and(Vec::is_empty))]
            }
            Value::Object(members) => members.values().flat_map(lists).collect(),
            _ => Vec::new(),
        }
    }
    let has_empty_lists = |value: Value| {
        Some(lists(&value)).is_some_and(|all| !all.is_empty() && !all.contains(&false))
    };
    let is_short = |value: &Value| crate::json::leaves(value).iter().all(|leaf| leaf.len() <= 200);
    result.len() <= MAX_EMPTY
        && (phrases::NOTHING_FOUND.is_match(result)
            || serde_json::from_str(result).ok().filter(is_short).is_some_and(has_empty_lists))
}

/// The versions that have answered for each model name at each host, oldest first.
#[derive(Default)]
pub struct ServedModels(FxHashMap<String, Vec<String>>);

impl ServedModels {
    /// From what [`ServedModels::note`] has returned before, in order.
    pub fn new(known: Vec<(String, String)>) -> ServedModels {
        let mut models = ServedModels::default();
        known
            .into_iter()
            .for_each(|(asked, served)| models.0.entry(asked).or_default().push(served));
        models
    }

    /// Marks the first step that a new version answers. Returns what was asked for and what
    /// answered, if that pair is new.
    pub fn note(&mut self, step: &mut Step) -> Option<(String, String)> {
        let llm = step
            .llm
            .as_ref()
            .filter(|_| step.outcome == Outcome::Ok && self.0.len() < MAX_MODELS)?;
        let (requested, served) = llm.requested_model.as_ref().zip(llm.model.as_ref())?;
        let host = step.http.as_ref().and_then(|http| http.host.as_deref()).unwrap_or_default();
        let asked = format!("{:?} {host} {requested}", step.side);
        let versions = self.0.entry(asked.clone()).or_default();
        if versions.contains(served) || versions.len() >= MAX_MODELS {
            return None;
        }
        if let Some(before) = versions.last() {
            let summary = format!("{requested} is now served by {served}, and was by {before}");
            step.signs.faults.push((Fault::ModelChanged, summary));
        }
        versions.push(served.clone());
        Some((asked, served.clone()))
    }
}
