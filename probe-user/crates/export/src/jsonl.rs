//! One pathway a line. These fields are a public interface: add to them, and rename none.

use std::io::{self, Write};

use jiff::Timestamp;
use pathprobe_model::{
    A2a, Command, Edge, Finding, Grpc, Http, Id, Incomplete, Kind, Llm, Mcp, Origin, Outcome,
    Pathway, Side, Step, Tcp, Waits, WebSocket, milliseconds,
};
use serde::Serialize;

const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Record<'a> {
    schema: u32,
    id: Id,
    run: u64,
    start: String,
    duration_ms: f64,
    outcome: Outcome,
    complete: bool,
    steps: Vec<StepRecord<'a>>,
    edges: &'a [Edge],
    findings: &'a [Finding],
}

#[derive(Serialize)]
struct StepRecord<'a> {
    id: Id,
    kind: Kind,
    side: Side,
    agent: &'a str,
    start: String,
    duration_ms: f64,
    outcome: Outcome,
    error: Option<&'a str>,
    complete: bool,
    incomplete_reasons: &'a [Incomplete],
    process: Option<ProcessRecord<'a>>,
    http: Option<&'a Http>,
    llm: Option<&'a Llm>,
    mcp: Option<&'a Mcp>,
    a2a: Option<&'a A2a>,
    exec: Option<&'a Command>,
    grpc: Option<&'a Grpc>,
    websocket: Option<&'a WebSocket>,
    tcp: Option<&'a Tcp>,
    wait_ms: Waits,
}

#[derive(Serialize)]
struct ProcessRecord<'a> {
    host: &'a str,
    pid: u32,
    started: Option<String>,
    exe: &'a str,
    service: &'a str,
    #[serde(flatten)]
    origin: &'a Origin,
}

impl<'a> Record<'a> {
    pub fn new(pathway: &'a Pathway, findings: &'a [Finding]) -> Record<'a> {
        Record {
            schema: SCHEMA,
            id: pathway.id,
            run: pathway.run,
            start: rfc3339(pathway.anchor.wall_time(pathway.span().start)),
            duration_ms: milliseconds(pathway.span().duration()),
            outcome: pathway.outcome(),
            complete: pathway.is_complete(),
            steps: pathway.steps.iter().map(|step| StepRecord::new(step, pathway)).collect(),
            edges: &pathway.edges,
            findings,
        }
    }

    pub fn write_line(&self, mut to: impl Write) -> io::Result<()> {
        writeln!(to, "{}", crate::text::safe_json(&serde_json::to_string(self)?))
    }
}

impl<'a> StepRecord<'a> {
    fn new(step: &'a Step, pathway: &'a Pathway) -> StepRecord<'a> {
        let date = |time| rfc3339(pathway.anchor.wall_time(time));
        StepRecord {
            id: step.id,
            kind: step.kind,
            side: step.side,
            agent: &step.agent,
            start: date(step.span.start),
            duration_ms: milliseconds(step.span.duration()),
            outcome: step.outcome,
            error: step.error.as_deref(),
            complete: step.is_complete(),
            incomplete_reasons: &step.incomplete_reasons,
            process: step.process.as_ref().map(|process| ProcessRecord {
                host: &pathway.host,
                pid: process.pid,
                started: process.started.map(date),
                exe: &process.exe,
                service: &process.service,
                origin: &process.origin,
            }),
            http: step.http.as_ref(),
            llm: step.llm.as_ref(),
            mcp: step.mcp.as_ref(),
            a2a: step.a2a.as_ref(),
            exec: step.exec.as_ref(),
            grpc: step.grpc.as_ref(),
            websocket: step.websocket.as_ref(),
            tcp: step.tcp.as_ref(),
            wait_ms: step.wait_ms,
        }
    }
}

/// In UTC with six decimals, so that times sort as text.
pub fn rfc3339(time: Timestamp) -> String {
    format!("{time:.6}")
}
