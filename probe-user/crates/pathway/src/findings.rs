//! Faults that a step shows by itself, each on its layer of the failure stack of Lin and Zhang
//! (arXiv 2511.05511).

use pathprobe_model::{Finding, Incomplete, Kind, Pathway, Step};

const SYSTEM_SOFTWARE: u8 = 3;
const MODELS: u8 = 5;
const APPLICATIONS: u8 = 7;
const EXECUTION: u8 = 8;
const MONITORING: u8 = 9;

pub fn findings(pathway: &Pathway) -> Vec<Finding> {
    pathway.steps.iter().flat_map(of_step).collect()
}

fn of_step(step: &Step) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut add =
        |layer, kind, summary| found.push(Finding { step: step.id, layer, kind, summary });
    if let Some(tcp) = &step.tcp {
        if let (Some(gaps @ 1..), Some(lasted)) = (tcp.inbound_gaps, tcp.inbound_gap_ms) {
            add(
                SYSTEM_SOFTWARE,
                "inbound_loss",
                format!("gaps in the inbound stream: {gaps}, open for {lasted:.1} ms"),
            );
        }
        if let Some(segments @ 1..) = tcp.retransmits {
            add(SYSTEM_SOFTWARE, "retransmits", format!("segments sent again: {segments}"));
        }
        if tcp.reset && step.error.is_some() {
            add(SYSTEM_SOFTWARE, "reset", "the connection was reset".to_owned());
        }
    }
    if step.llm.as_ref().is_some_and(|llm| llm.hit_token_limit()) {
        add(MODELS, "truncated_output", "the answer stopped at the token limit".to_owned());
    }
    match (&step.error, step.http.as_ref().and_then(|http| http.status)) {
        (Some(error), Some(429)) => add(EXECUTION, "rate_limit", error.clone()),
        (Some(error), _) if step.incomplete_reasons.contains(&Incomplete::Cancelled) => {
            add(EXECUTION, "cancelled", error.clone())
        }
        (Some(error), _) if [Kind::Mcp, Kind::Exec].contains(&step.kind) => {
            add(APPLICATIONS, "tool_error", error.clone())
        }
        (Some(error), _) => add(APPLICATIONS, "api_error", error.clone()),
        (None, _) => {}
    }
    for reason in &step.incomplete_reasons {
        if !reason.is_failure() {
            add(MONITORING, "incomplete", reason.explanation().to_owned());
        }
    }
    found
}
