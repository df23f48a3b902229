//! `retry`: the same request from the same process, after a failure.

use std::time::Duration;

use pathprobe_model::{Evidence, Outcome};

use super::{
    draft::Draft,
    graph::{Graph, Node, Number, Tag},
    request,
};
use crate::words::mix;

/// The longest wait before a retry.
const BACKOFF: Duration = Duration::from_secs(120);
/// A client may start again just before it closes the connection that it gave up on.
const OVERLAP: Duration = Duration::from_millis(50);

pub fn link(graph: &mut Graph, draft: &mut Draft) {
    let Some(request) = request::identity(draft.step, draft.clues) else { return };
    let hash = mix(draft.node.pid.into(), request);
    // Another sequence may ask the same, so this never overrules other evidence.
    let is_free = !draft.is_anchored() && draft.node.askers.is_empty();
    let pick = |graph: &Graph, draft: &Draft, numbers: Vec<Number>| {
        let joined = numbers.iter().copied().rfind(|&number| draft.is_joined(graph, number));
        joined.or(graph.agreed(numbers).filter(|_| is_free))
    };

    let failure = draft.key(Tag::Failure, hash);
    let failed = graph.holding(failure).filter(|&it| follows(&graph[it], &draft.node));
    match pick(graph, draft, failed.collect()) {
        Some(number) => {
            draft.add_source(number, Evidence::Retry);
            graph.release(failure, number);
        }
        None => draft.hold(Tag::Request, hash),
    }
    if draft.step.outcome != Outcome::Error {
        return;
    }
    // On a dead link, the failure is known only once the close has timed out.
    let request = draft.key(Tag::Request, hash);
    let later = graph.holding(request).find(|&it| follows(&draft.node, &graph[it]));
    match pick(graph, draft, later.into_iter().collect()) {
        Some(number) => {
            draft.targets.push((number, Evidence::Retry));
            graph.release(request, number);
        }
        None => draft.hold(Tag::Failure, hash),
    }
}

fn follows(failed: &Node, next: &Node) -> bool {
    next.requested >= failed.answered
        && next.span.start + OVERLAP >= failed.span.end
        && next.span.start - failed.span.end <= BACKOFF
}
