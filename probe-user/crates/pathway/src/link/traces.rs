//! `traceparent`: W3C trace context. A context that has leaked or was hard-coded would join
//! everything, so a header that is merely repeated is no evidence, and each trace is bounded.

use std::time::Duration;

use pathprobe_model::{BootTime, Clues, Evidence};
use serde::{Deserialize, Serialize};

use super::{
    draft::Draft,
    graph::{Graph, Tag},
};
use crate::digest;

const MAX_AGE: Duration = Duration::from_secs(600);
/// How many otherwise unconnected steps one trace may bring together.
const MAX_JOINS: u32 = 32;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    began: BootTime,
    joins: u32,
}

/// The trace id and the parent's span id, from the header or from an MCP request.
pub fn context(clues: &Clues) -> Option<(&str, &str)> {
    let header =
        clues.outline["params"]["_meta"]["traceparent"].as_str().or(clues.header("traceparent"))?;
    let mut parts = header.trim().split('-').skip(1);
    let is_id = |id: &str, len: usize| {
        id.len() == len
            && id.bytes().all(|it| it.is_ascii_hexdigit())
            && id.bytes().any(|it| it != b'0')
    };
    parts.next().zip(parts.next()).filter(|(trace, span)| is_id(trace, 32) && is_id(span, 16))
}

/// The hashes for [`Tag::Trace`] and [`Tag::TraceSpan`].
pub fn hashes(clues: &Clues) -> Option<[u64; 2]> {
    let (trace, span) = context(clues)?;
    Some([digest([trace.as_bytes()]), digest([trace, span].map(str::as_bytes))])
}

pub fn link(graph: &Graph, draft: &mut Draft) {
    let Some([trace, span]) = hashes(draft.clues) else { return };
    let latest = graph.holding(draft.key(Tag::Trace, trace)).next_back();
    let first = Progress { began: draft.node.requested, joins: 0 };
    let mut progress = latest.and_then(|number| graph[number].trace).unwrap_or(first);
    if let Some(number) = latest.filter(|&number| !draft.is_joined(graph, number))
        && graph.holders(draft.key(Tag::TraceSpan, span)).is_none()
        && draft.node.requested - progress.began <= MAX_AGE
        && progress.joins < MAX_JOINS
    {
        progress.joins += 1;
        let is_earlier = graph[number].requested <= draft.node.requested;
        let side = if is_earlier { &mut draft.sources } else { &mut draft.targets };
        side.push((number, Evidence::Traceparent));
    }
    draft.node.trace = Some(progress);
    draft.hold(Tag::Trace, trace);
    draft.hold(Tag::TraceSpan, span);
}
