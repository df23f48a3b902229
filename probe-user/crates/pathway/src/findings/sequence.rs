//! The faults that show only across steps.

use std::collections::BTreeMap;

use pathprobe_model::{Evidence, Fault, Id, Kind, Outcome, Step};

use super::{Found, step};
use crate::{phrases, shape::Shape};

/// One more than model SDKs make by themselves.
const STORM_RETRIES: usize = 3;
const LOOP_ROUNDS: usize = 3;

pub fn find(shape: &Shape) -> Vec<Found> {
    let mut found = repeats(shape);
    for place in shape.exchanges() {
        found.extend(retries(shape, place));
        found.extend(ignored_error(shape, place));
        found.extend(dropped_handoff(shape, place).filter(|_| !shape.pathway.is_open));
    }
    found
}

/// One finding for a whole run of attempts, on the first retry.
fn retries(shape: &Shape, first: usize) -> Option<Found> {
    if shape.from(first, Evidence::Retry).next().is_some() {
        return None;
    }
    let next = |&place: &usize| shape.to(place, Evidence::Retry).find(|&later| later > place);
    let attempts: Vec<usize> = std::iter::successors(Some(first), next).collect();
    let (&second, &last) = attempts.get(1).zip(attempts.last())?;
    let kind = if attempts.len() > STORM_RETRIES { Fault::RetryStorm } else { Fault::Retry };
    let result = match shape.steps[last].outcome {
        Outcome::Ok => ", and the last succeeded",
        Outcome::Error => ", and all failed",
        Outcome::Unknown => "",
    };
    let summary = format!("the same request was sent {} times{result}", attempts.len());
    Some(Found {
        others: attempts,
        ..Found::new(second, kind, shape.steps[second].span.start, summary)
    })
}

/// A model that keeps asking for the same, and a tool that is run again though it may have acted.
fn repeats(shape: &Shape) -> Vec<Found> {
    let mut alike: BTreeMap<(&str, Id), Vec<usize>> = BTreeMap::new();
    for (place, step) in shape.exchanges().map(|place| (place, &shape.steps[place])) {
        if let Some(action) = step.signs.action {
            let agent = if step.llm.is_some() { step.agent.as_str() } else { "" };
            alike.entry((agent, action)).or_default().push(place);
        }
    }
    let find = |mut places: Vec<usize>| {
        let first = &shape.steps[places[0]];
        let (place, kind, summary) = if let Some(llm) = &first.llm {
            places.retain(|&place| shape.steps[place].outcome == Outcome::Ok);
            let tools: Vec<&str> = llm.tool_calls.iter().map(|call| call.name.as_str()).collect();
            let summary = format!(
                "the model asked {} times for {} with the same arguments",
                places.len(),
                tools.join(", ")
            );
            (*places.get(LOOP_ROUNDS - 1)?, Fault::Loop, summary)
        } else {
            let again = places.windows(2).find(|pair| may_have_acted(shape, pair[0]))?[1];
            (
                again,
                Fault::RepeatedToolCall,
                "it was called again, though the earlier call may have taken effect".to_owned(),
            )
        };
        Some(Found {
            others: places,
            ..Found::new(place, kind, shape.steps[place].span.start, summary)
        })
    };
    alike.into_values().filter_map(find).collect()
}

/// Whether a call that can change something ran, while its caller never learnt how it ended.
fn may_have_acted(shape: &Shape, place: usize) -> bool {
    let step = &shape.steps[place];
    let method = step.http.as_ref().and_then(|http| http.method.as_deref());
    let is_write = step.kind == Kind::Http && matches!(method, Some("POST" | "PATCH"));
    let is_tool = step.kind != Kind::Http && step::is_tool(shape, place);
    let is_unsettled = |it: usize| {
        shape.steps[it].incomplete_reasons.iter().any(|reason| reason.is_failure())
            || step::failure(shape, it).is_some_and(|(kind, _)| kind == Fault::Timeout)
    };
    let serves_a_call = shape.inner(place).next().is_some();
    let outer = shape.from(place, Evidence::Nested).map(|it| shape.outer_view(it));
    (is_write || is_tool)
        && !serves_a_call
        && crate::signs::retrieval(step).is_none()
        && std::iter::once(place).chain(outer).any(is_unsettled)
}

/// The model was given a tool's error, and its next answer neither tries again nor mentions it.
fn ignored_error(shape: &Shape, place: usize) -> Option<Found> {
    let step = &shape.steps[place];
    let llm = step.llm.as_ref().filter(|_| step.outcome == Outcome::Ok && step.is_complete())?;
    let has_failed = |&tool: &usize| {
        shape.steps[tool].llm.is_none()
            && shape.steps[tool].error.is_some()
            && shape.to(tool, Evidence::Retry).next().is_none()
    };
    let tools: Vec<usize> = shape.from(place, Evidence::ToolResult).filter(has_failed).collect();
    let was_told = !tools.is_empty()
        || step.signs.has(Fault::ToolError)
        || step.signs.has(Fault::FailedRetrieval);
    let has_no_answer = step.signs.has(Fault::EmptyOutput) || step.signs.has(Fault::Refusal);
    let summary =
        "the model answered after a tool had failed, and did not mention that or try again";
    (was_told && llm.tool_calls.is_empty() && !step.signs.admits_failure && !has_no_answer).then(
        || Found {
            others: tools,
            ..Found::new(place, Fault::IgnoredToolError, step.span.end, summary)
        },
    )
}

fn dropped_handoff(shape: &Shape, place: usize) -> Option<Found> {
    let step = &shape.steps[place];
    let is_taken_up =
        shape.targets[place].iter().any(|&(_, how)| how.feeds() || how == Evidence::SameTask);
    let summary = match step {
        _ if is_taken_up || step.outcome != Outcome::Ok => return None,
        Step { llm: Some(llm), .. } => {
            let call = llm.tool_calls.iter().find(|call| phrases::HANDOFF.is_match(&call.name))?;
            format!(
                "the model called {}, and no step that was recorded took the work up",
                call.name
            )
        }
        Step { a2a: Some(a2a), .. } if a2a.method.starts_with("Send") => {
            let state =
                a2a.state.as_deref().filter(|state| ["submitted", "working"].contains(state))?;
            format!("the task was left {state}, and its result was never fetched")
        }
        _ => return None,
    };
    Some(Found::new(place, Fault::DroppedHandoff, step.span.end, summary))
}
