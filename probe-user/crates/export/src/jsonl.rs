//! One pathway a line. These fields are a public interface: add to them, and rename none.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use jiff::Timestamp;
use pathprobe_model::{
    A2a, Analysis, Cascade, Command, CriticalPath, Edge, Fault, Finding, Grpc, Http, Id,
    Incomplete, Kind, Llm, LogLine, Mcp, Origin, Outcome, Pathway, Resources, Side, Stall, Step,
    Tcp, Waits, WebSocket, milliseconds,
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
    findings: Vec<FindingRecord<'a>>,
    cascades: &'a [Cascade],
    critical_path: &'a CriticalPath,
    logs: Vec<LogRecord<'a>>,
    logs_omitted: u64,
    resources: &'a [Resources],
}

#[derive(Serialize)]
pub struct FindingRecord<'a> {
    step: Id,
    layer: u8,
    kind: Fault,
    time: String,
    summary: &'a str,
}

#[derive(Serialize)]
struct LogRecord<'a> {
    time: String,
    source: &'a str,
    pid: Option<u32>,
    priority: Option<u8>,
    fault: Option<Fault>,
    text: Option<&'a str>,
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
    stalls: &'a [Stall],
    keys: &'a BTreeMap<String, String>,
    trace_id: Option<&'a str>,
    erased: bool,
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
    pub fn new(pathway: &'a Pathway, analysis: &'a Analysis) -> Record<'a> {
        let log = |line: &'a LogLine| LogRecord {
            time: rfc3339(pathway.anchor.wall_time(line.time)),
            source: &line.source,
            pid: line.pid,
            priority: line.priority,
            fault: line.fault,
            text: line.text.as_deref(),
        };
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
            findings: analysis.findings.iter().map(|it| FindingRecord::new(it, pathway)).collect(),
            cascades: &analysis.cascades,
            critical_path: &analysis.critical_path,
            logs: pathway.logs.iter().map(log).collect(),
            logs_omitted: pathway.logs_omitted,
            resources: &pathway.resources,
        }
    }

    pub fn write_line(&self, mut to: impl Write) -> io::Result<()> {
        writeln!(to, "{}", crate::text::safe_json(&serde_json::to_string(self)?))
    }
}

impl<'a> FindingRecord<'a> {
    pub fn new(finding: &'a Finding, pathway: &Pathway) -> FindingRecord<'a> {
        let &Finding { step, kind, time, ref summary } = finding;
        let time = rfc3339(pathway.anchor.wall_time(time));
        FindingRecord { step, layer: kind.layer(), kind, time, summary }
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
            stalls: &step.stalls,
            keys: &step.keys,
            trace_id: step.trace_id.as_deref(),
            erased: step.is_erased,
        }
    }
}

/// In UTC with six decimals, so that times sort as text.
pub fn rfc3339(time: Timestamp) -> String {
    format!("{time:.6}")
}
