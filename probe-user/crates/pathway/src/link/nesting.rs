//! `served_by` and `nested`: the two views of an exchange, and what was done in a step's course.
//!
//! The outer step ends last, so it is the one that looks for the inner ones.

use std::collections::BTreeSet;

use pathprobe_model::{Evidence, Id, Kind, Side, Span};

use super::{
    Linker,
    draft::Draft,
    graph::{Graph, Key, Node, Number, Tag},
    said::{self, Passage},
    tasks::Sought,
    traces,
};

/// This much of a request in a call's input is enough, whatever the other calls have of it.
const ENOUGH_SHARED: usize = 8;

pub fn link_views(graph: &Graph, draft: &mut Draft) {
    let Some(exchange) = draft.clues.exchange else { return };
    let (other, edges) = match draft.step.side {
        Side::Client => (Side::Server, &mut draft.targets),
        Side::Server => (Side::Client, &mut draft.sources),
    };
    let views = graph.holding(Key::new(Tag::Exchange, other, exchange));
    edges.extend(views.map(|view| (view, Evidence::ServedBy)));
    draft.hold(Tag::Exchange, exchange);
}

/// Joins a command to its shell, to the commands that it started, and to its programs' own steps.
pub fn link_command(graph: &Graph, draft: &mut Draft) {
    let Some(pid) = draft.node.command else { return };
    let id = draft.step.id.0;
    if let Some(Id(parent)) = draft.clues.parent {
        let shells = graph.holding(draft.key(Tag::Command, parent));
        draft.sources.extend(shells.map(|shell| (shell, Evidence::Nested)));
        draft.hold(Tag::Child, parent);
    }
    draft.hold(Tag::Command, id);
    let children: Vec<Number> = graph.holding(draft.key(Tag::Child, id)).collect();
    draft.targets.extend(children.iter().map(|&child| (child, Evidence::Nested)));

    let was_asked = draft.node.was_asked;
    let programs = children.iter().filter(|_| was_asked).filter_map(|&child| graph[child].command);
    for pid in programs.chain([pid]) {
        let inner: Vec<Number> = within(graph, Side::Client, pid, draft.step.span).collect();
        // A server, or a worker with many sequences, does not make them one by being a command.
        let is_server = within(graph, Side::Server, pid, draft.step.span).next().is_some();
        if !is_server && (was_asked || graph.agreed(inner.iter().copied()).is_some()) {
            let free = inner.into_iter().filter(|&number| !graph[number].is_nested);
            draft.targets.extend(free.map(|number| (number, Evidence::Nested)));
        }
    }
}

/// The steps of a process that lie in `span`, latest first.
fn within(graph: &Graph, side: Side, pid: u32, span: Span) -> impl Iterator<Item = Number> {
    let latest = graph.holding(Key::new(Tag::Process, side, pid.into())).rev();
    let overlapping = latest.take_while(move |&number| graph[number].span.end >= span.start);
    overlapping.filter(move |&number| lies_in(&graph[number], span))
}

fn lies_in(node: &Node, span: Span) -> bool {
    span.contains(node.requested) && node.answered <= span.end
}

impl Linker {
    /// Joins a request that was served to the calls that its process made for it.
    pub(super) fn link_served(&self, draft: &mut Draft) {
        let (graph, pid, span) = (&self.graph, draft.node.pid, draft.step.span);
        if draft.step.side != Side::Server
            || within(graph, Side::Client, pid, span).next().is_none()
        {
            return;
        }
        let is_inner =
            |node: &Node| node.side == Side::Client && node.pid == pid && lies_in(node, span);
        let mut found = self.given_the_request(draft, is_inner);
        found.extend(in_the_trace(graph, draft, is_inner));

        let response = Passage::new("assistant", &said::outputs(draft));
        for text in self.quoted_in(&response.fingerprints, Side::Client) {
            let producers = graph.holding(Key::new(Tag::Output, Side::Client, text.key));
            let is_free =
                |&it: &Number| is_inner(&graph[it]) && !graph[it].is_nested && !graph[it].was_asked;
            found.extend(graph.agreed(producers.filter(is_free)));
        }
        // A channel that stays open asks for nothing.
        let http = draft.step.http.as_ref();
        let is_channel = draft.step.websocket.is_some()
            || (draft.step.kind == Kind::Http
                && http.is_some_and(|http| {
                    http.method.as_deref() == Some("GET")
                        && http
                            .response_headers
                            .get("content-type")
                            .is_some_and(|it| it.contains("event-stream"))
                }));
        if !is_channel && draft.step.kind != Kind::Tcp {
            let key = Key::new(Tag::Serving, Side::Client, pid.into());
            let latest =
                graph.holding(key).rev().take_while(|&it| graph[it].span.end >= span.start);
            found.extend(latest.filter(|&number| is_inner(&graph[number])));
        }

        let free = found.into_iter().filter(|&number| !graph[number].is_nested);
        for pathway in free.map(|number| graph[number].pathway).collect::<BTreeSet<Id>>() {
            let members =
                graph.members(pathway).rev().take_while(|&it| graph[it].span.end >= span.start);
            let inner = members.filter(|&it| is_inner(&graph[it]) && !graph[it].is_nested);
            draft.targets.extend(inner.map(|number| (number, Evidence::Nested)));
        }
    }

    fn given_the_request(&self, draft: &Draft, is_inner: impl Fn(&Node) -> bool) -> Vec<Number> {
        let mut sought = Sought::in_passages(&said::passages(draft, 0));
        sought.anywhere = true;
        let relatives = self.relatives(&sought, Side::Client, is_inner);
        let most = relatives.values().map(|shared| shared.fingerprints).max().unwrap_or(0);
        let is_named = relatives.values().any(|shared| shared.identifiers > 0);
        let is_given = |&(number, shared): &(Number, super::tasks::Shared)| {
            let names_another = is_named
                && self.tasks(&self.graph[number]).any(|text| !text.identifiers.is_empty());
            let is_much = shared.fingerprints >= ENOUGH_SHARED
                || (shared.fingerprints >= 2 && shared.fingerprints * 2 > most);
            shared.identifiers > 0 || (is_much && !names_another)
        };
        relatives.into_iter().filter(is_given).map(|(number, _)| number).collect()
    }
}

/// The inner calls that carry on the request's trace, unless other requests have the same context.
fn in_the_trace(graph: &Graph, draft: &Draft, is_inner: impl Fn(&Node) -> bool) -> Vec<Number> {
    let Some([trace, span]) = traces::hashes(draft.clues) else { return Vec::new() };
    let traced = graph.holding(Key::new(Tag::Trace, Side::Client, trace));
    let inner: Vec<Number> = traced.filter(|&number| is_inner(&graph[number])).collect();
    let is_repeated = graph.holders(draft.key(Tag::TraceSpan, span)).is_some();
    if is_repeated || !graph.are_one_task(&inner) { Vec::new() } else { inner }
}
