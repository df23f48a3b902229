//! A pathway as an OpenTelemetry trace. A span's id is its step's, and a trace of our own starts with
//! its pathway's id, so either leads back to `pathprobe show`.

mod conventions;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::{self, Write},
};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::InstrumentationScope,
    resource::v1::Resource,
    trace::v1::{self as otlp, ResourceSpans, ScopeSpans, span::Link},
};
use pathprobe_model::{Analysis, BootTime, Edge, Evidence, Id, Outcome, Pathway, Step};
use prost::Message;

pub use self::conventions::trim_input;

/// Half of what a gRPC server takes by default.
const MAX_REQUEST: usize = 2 << 20;
/// The W3C flag.
const SAMPLED: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Whether messages, arguments and results are sent.
    pub content: bool,
    /// Added to every resource.
    pub resource: Vec<(String, String)>,
}

/// Spans, gathered into requests of a size that receivers take.
#[derive(Default)]
pub struct Requests {
    requests: Vec<ExportTraceServiceRequest>,
    last_bytes: usize,
    /// The store's latest checkpoint, which each root span carries off the host.
    pub checkpoint: Option<String>,
}

/// The part of a pathway's trace that is being made.
struct Trace<'a> {
    pathway: &'a Pathway,
    options: &'a Options,
    id: Vec<u8>,
    /// The application's trace, if the spans join it.
    joined: Option<&'a str>,
}

impl Requests {
    pub fn add_whole(&mut self, pathway: &Pathway, analysis: &Analysis, options: &Options) {
        let mut steps: Vec<&Step> = pathway.steps.iter().collect();
        steps.sort_by_key(|step| step.span.end);
        let ids: Vec<Id> = steps.iter().map(|step| step.id).collect();
        self.add(pathway, analysis, (&[], &ids), options);
    }

    /// Adds the `new` steps of a pathway whose `earlier` ones have been sent. They go into the same
    /// trace, under a span of their own.
    pub fn add(
        &mut self,
        pathway: &Pathway,
        analysis: &Analysis,
        (earlier, new): (&[Id], &[Id]),
        options: &Options,
    ) {
        let by_id: HashMap<Id, &Step> = pathway.steps.iter().map(|step| (step.id, step)).collect();
        let known = || earlier.iter().chain(new).filter_map(|id| by_id.get(id).copied());
        let traced = known().find(|step| step.trace_id.is_some());
        let joined = traced.and_then(|step| step.trace_id.as_deref());
        let own = || [pathway.id.0, mix(pathway.id.0)].map(u64::to_be_bytes).concat();
        let trace = Trace { pathway, options, id: joined.map_or_else(own, unhex), joined };

        let mut incoming: HashMap<Id, Vec<&Edge>> = HashMap::new();
        pathway.edges.iter().for_each(|edge| incoming.entry(edge.to).or_default().push(edge));
        let mut findings: HashMap<Id, Vec<_>> = HashMap::new();
        for finding in &analysis.findings {
            let event = conventions::event(finding, trace.time(finding.time), options);
            findings.entry(finding.step).or_default().push(event);
        }
        let critical: HashSet<Id> =
            analysis.critical_path.segments.iter().filter_map(|it| it.step).collect();
        let mut unparented: BTreeMap<&str, Vec<(&Step, otlp::Span)>> = BTreeMap::new();
        for &step in new.iter().filter_map(|id| by_id.get(id)) {
            let mut span = trace.step(step, incoming.get(&step.id).map_or(&[], Vec::as_slice));
            span.events = findings.remove(&step.id).unwrap_or_default();
            span.attributes.extend(conventions::place(pathway.id, critical.contains(&step.id)));
            if span.parent_span_id.is_empty() {
                unparented.entry(&step.agent).or_default().push((step, span));
            } else {
                self.push(&trace, step, span);
            }
        }

        let all: Vec<&Step> = unparented.values().flatten().map(|(step, _)| *step).collect();
        let Some(&first) = all.iter().min_by_key(|step| step.span.start) else { return };
        let is_workflow = unparented.len() > 1;
        let mut root = trace.around(&all, first, is_workflow);
        root.span_id = bytes(if earlier.is_empty() { pathway.id } else { Id(!mix(first.id.0)) });
        root.parent_span_id = match traced.and_then(|step| step.parent_span_id.as_deref()) {
            Some(parent) => unhex(parent),
            None if earlier.is_empty() => Vec::new(),
            None => bytes(pathway.id),
        };
        root.attributes.extend(conventions::checkpoint(self.checkpoint.as_deref()));
        if pathway.outcome() == Outcome::Error {
            root.status = Some(conventions::failure("the pathway ended in an error"));
        }
        for members in unparented.into_values() {
            let (steps, spans): (Vec<&Step>, Vec<otlp::Span>) = members.into_iter().unzip();
            let mut parent = root.span_id.clone();
            if is_workflow {
                let agent =
                    otlp::Span { parent_span_id: parent, ..trace.around(&steps, steps[0], false) };
                parent = agent.span_id.clone();
                self.push(&trace, steps[0], agent);
            }
            for (step, span) in steps.into_iter().zip(spans) {
                self.push(&trace, step, otlp::Span { parent_span_id: parent.clone(), ..span });
            }
        }
        self.push(&trace, first, root);
    }

    /// `step` says whose span it is.
    fn push(&mut self, trace: &Trace, step: &Step, span: otlp::Span) {
        let attributes = conventions::resource(&trace.pathway.host, step, trace.options);
        let resource = Some(Resource { attributes, ..Resource::default() });
        let bytes = span.encoded_len() + resource.as_ref().map_or(0, Message::encoded_len);
        if self.requests.is_empty() || self.last_bytes + bytes > MAX_REQUEST {
            self.requests.push(ExportTraceServiceRequest::default());
            self.last_bytes = 0;
        }
        self.last_bytes += bytes;
        let Some(ExportTraceServiceRequest { resource_spans }) = self.requests.last_mut() else {
            return;
        };
        match resource_spans.iter_mut().rfind(|group| group.resource == resource) {
            Some(group) => group.scope_spans[0].spans.push(span),
            None => {
                let (name, version) =
                    ("pathprobe".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
                let scope = Some(InstrumentationScope { name, version, ..Default::default() });
                let scope_spans =
                    vec![ScopeSpans { scope, spans: vec![span], ..Default::default() }];
                resource_spans.push(ResourceSpans { resource, scope_spans, ..Default::default() });
            }
        }
    }

    pub fn finish(self) -> Vec<ExportTraceServiceRequest> {
        self.requests
    }

    /// One request a line in OTLP's JSON, as OpenTelemetry's file exporters write it.
    pub fn write_lines(self, mut to: impl Write) -> io::Result<()> {
        self.requests.iter().try_for_each(|request| {
            writeln!(to, "{}", crate::text::safe_json(&serde_json::to_string(request)?))
        })
    }
}

impl Trace<'_> {
    fn time(&self, time: BootTime) -> u64 {
        self.pathway.anchor.wall_time(time).as_nanosecond().try_into().unwrap_or(0)
    }

    fn timed(&self, span: otlp::Span, start: BootTime, end: BootTime) -> otlp::Span {
        let (start_time_unix_nano, end_time_unix_nano) = (self.time(start), self.time(end));
        otlp::Span {
            trace_id: self.id.clone(),
            flags: SAMPLED,
            start_time_unix_nano,
            end_time_unix_nano,
            ..span
        }
    }

    /// Its parent is the step that it was taken in the course of, else the application's span.
    fn step(&self, step: &Step, incoming: &[&Edge]) -> otlp::Span {
        let mut span =
            self.timed(conventions::step(step, self.options), step.span.start, step.span.end);
        let context = step.trace_id.as_deref().zip(step.parent_span_id.as_deref());
        let within = context.filter(|&(trace, _)| Some(trace) == self.joined);
        let outer =
            incoming.iter().find(|it| matches!(it.evidence, Evidence::ServedBy | Evidence::Nested));
        let parent = outer.map(|edge| bytes(edge.from)).or(within.map(|(_, parent)| unhex(parent)));
        (span.span_id, span.parent_span_id) = (bytes(step.id), parent.unwrap_or_default());
        let link = |trace_id, span_id, evidence| Link {
            trace_id,
            span_id,
            attributes: conventions::link(evidence),
            ..Link::default()
        };
        span.links.extend(
            incoming.iter().map(|edge| link(self.id.clone(), bytes(edge.from), edge.evidence)),
        );
        if let (Some((trace, parent)), None) = (context, within) {
            span.links.push(link(unhex(trace), unhex(parent), Evidence::Traceparent));
        }
        span
    }

    /// The span that holds `steps`, of which `first` is one.
    fn around(&self, steps: &[&Step], first: &Step, is_workflow: bool) -> otlp::Span {
        let is_agent = self.pathway.steps.iter().any(Step::is_agent_call);
        let mut span = conventions::group(first, is_agent, is_workflow, self.options);
        span.attributes.extend(conventions::pathway(self.pathway.id));
        span.span_id = bytes(Id(mix(first.id.0)));
        let start = steps.iter().map(|step| step.span.start).min().unwrap_or_default();
        self.timed(span, start, steps.iter().map(|step| step.span.end).max().unwrap_or(start))
    }
}

/// Another id, that the same one always leads to.
fn mix(id: u64) -> u64 {
    id.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) | 1
}

fn bytes(id: Id) -> Vec<u8> {
    id.0.to_be_bytes().to_vec()
}

fn unhex(text: &str) -> Vec<u8> {
    let pairs = text.as_bytes().chunks(2).map(str::from_utf8);
    pairs.filter_map(|pair| u8::from_str_radix(pair.ok()?, 16).ok()).collect()
}
