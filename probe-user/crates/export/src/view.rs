//! A pathway as it is drawn: in words, and with times as milliseconds from its start. Steps have the
//! numbers that `show` gives them. These fields are a public interface: add to them, and rename none.

use std::collections::{HashMap, HashSet};

use pathprobe_model::{
    Analysis, BootTime, Cascade, CriticalPath, Evidence, Fault, Id, Kind, Outcome, Pathway,
    Resources, Side, Step, Timeline, Waits, milliseconds,
};
use serde::Serialize;

use crate::{describe, explanation::Explanation, summary::Summary};

#[derive(Serialize)]
pub struct View<'a> {
    pub summary: Summary,
    pub host: &'a str,
    /// Whether more steps may come.
    pub open: bool,
    pub explanation: Vec<String>,
    pub steps: Vec<Row<'a>>,
    pub edges: Vec<Link>,
    pub findings: Vec<Found<'a>>,
    pub cascades: &'a [Cascade],
    pub critical_path: &'a CriticalPath,
    pub logs: Vec<Logged<'a>>,
    pub logs_omitted: u64,
    pub resources: &'a [Resources],
}

#[derive(Serialize)]
pub struct Row<'a> {
    pub number: usize,
    pub id: Id,
    pub kind: Kind,
    pub side: Side,
    pub agent: &'a str,
    pub call: String,
    pub offset_ms: f64,
    pub duration_ms: f64,
    pub outcome: Outcome,
    pub error: Option<&'a str>,
    /// Why it was not seen whole.
    pub incomplete: Vec<&'static str>,
    pub erased: bool,
    pub critical: bool,
    pub wait_ms: Waits,
    pub ttft_ms: Option<f64>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub rtt_ms: Option<f64>,
    pub retransmits: Option<u32>,
    pub inbound_gaps: Option<u32>,
    pub facts: Vec<String>,
    pub timeline: Option<Timeline>,
}

#[derive(Serialize)]
pub struct Link {
    pub from: usize,
    pub to: usize,
    pub evidence: Evidence,
    pub meaning: &'static str,
}

#[derive(Serialize)]
pub struct Found<'a> {
    pub step: usize,
    pub kind: Fault,
    pub title: &'static str,
    pub layer: u8,
    pub layer_name: &'static str,
    pub offset_ms: f64,
    pub summary: &'a str,
}

#[derive(Serialize)]
pub struct Logged<'a> {
    pub offset_ms: f64,
    pub source: &'a str,
    pub pid: Option<u32>,
    pub fault: Option<Fault>,
    pub text: &'a str,
}

impl<'a> View<'a> {
    pub fn new(
        pathway: &'a Pathway,
        analysis: &'a Analysis,
        mut timelines: HashMap<Id, Timeline>,
    ) -> View<'a> {
        let start = pathway.span().start;
        let offset = |time: BootTime| milliseconds(time - start) - milliseconds(start - time);
        let numbers: HashMap<Id, usize> = pathway.steps.iter().map(|it| it.id).zip(1..).collect();
        let path = &analysis.critical_path;
        let critical: HashSet<Id> = path.segments.iter().filter_map(|it| it.step).collect();
        let steps = pathway.steps.iter().zip(1..).map(|(step, number)| Row {
            offset_ms: offset(step.span.start),
            critical: critical.contains(&step.id),
            timeline: timelines.remove(&step.id),
            ..Row::new(step, number)
        });
        let edges = pathway.edges.iter().filter_map(|edge| {
            let (&from, &to) = numbers.get(&edge.from).zip(numbers.get(&edge.to))?;
            Some(Link { from, to, evidence: edge.evidence, meaning: edge.evidence.in_words() })
        });
        let mut edges: Vec<Link> = edges.collect();
        edges.sort_by_key(|edge| (edge.to, edge.from));
        let findings = analysis.findings.iter().map(|finding| Found {
            step: numbers[&finding.step],
            kind: finding.kind,
            title: finding.kind.in_words(),
            layer: finding.kind.layer(),
            layer_name: finding.kind.layer_name(),
            offset_ms: offset(finding.time),
            summary: &finding.summary,
        });
        let logs = pathway.logs.iter().map(|line| Logged {
            offset_ms: offset(line.time),
            source: &line.source,
            pid: line.pid,
            fault: line.fault,
            text: line.text.as_deref().or(line.fault.map(Fault::in_words)).unwrap_or_default(),
        });
        View {
            summary: Summary::of(pathway, analysis),
            host: &pathway.host,
            open: pathway.is_open,
            explanation: Explanation::new(pathway, analysis).paragraphs(),
            steps: steps.collect(),
            edges,
            findings: findings.collect(),
            cascades: &analysis.cascades,
            critical_path: path,
            logs: logs.collect(),
            logs_omitted: pathway.logs_omitted,
            resources: &pathway.resources,
        }
    }

    /// For each step, the edges that lead to it.
    pub fn sources(&self) -> Vec<Vec<&Link>> {
        let mut sources = vec![Vec::new(); self.steps.len()];
        self.edges.iter().for_each(|edge| sources[edge.to - 1].push(edge));
        sources
    }
}

impl Row<'_> {
    fn new(step: &Step, number: usize) -> Row<'_> {
        let (llm, tcp) = (step.llm.as_ref(), step.tcp.as_ref());
        Row {
            number,
            id: step.id,
            kind: step.kind,
            side: step.side,
            agent: &step.agent,
            call: describe::call(step),
            offset_ms: 0.0,
            duration_ms: milliseconds(step.span.duration()),
            outcome: step.outcome,
            error: step.error.as_deref(),
            incomplete: step.incomplete_reasons.iter().map(|it| it.explanation()).collect(),
            erased: step.is_erased,
            critical: false,
            wait_ms: step.wait_ms,
            ttft_ms: llm.and_then(|llm| llm.ttft_ms),
            input_tokens: llm.and_then(|llm| llm.input_tokens),
            output_tokens: llm.and_then(|llm| llm.output_tokens),
            rtt_ms: tcp.and_then(|tcp| tcp.rtt_ms),
            retransmits: tcp.and_then(|tcp| tcp.retransmits),
            inbound_gaps: tcp.and_then(|tcp| tcp.inbound_gaps),
            facts: describe::facts(step),
            timeline: None,
        }
    }
}
