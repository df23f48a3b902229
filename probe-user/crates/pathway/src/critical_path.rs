//! The critical path: from the end backwards, each step's latest source, and the time between them.
//! A step that others were taken inside is opened up into those.

use pathprobe_model::{BootTime, CriticalPath, Evidence, Segment, Span, Waits, milliseconds};
use rustc_hash::FxHashSet;

use crate::shape::Shape;

/// Deeper nesting is not opened up.
const MAX_DEPTH: usize = 32;

struct Walk<'a> {
    shape: &'a Shape<'a>,
    start: BootTime,
    /// Its segments are latest first.
    path: CriticalPath,
}

pub fn of(shape: &Shape) -> CriticalPath {
    let span = shape.pathway.span();
    let is_outermost = |&place: &usize| shape.from(place, Evidence::Nested).next().is_none();
    let mut walk = Walk { shape, start: span.start, path: CriticalPath::default() };
    walk.through(shape.exchanges().filter(is_outermost).collect(), span, 0);
    let mut path = walk.path;
    path.segments.reverse();
    let Waits { connect, network, server, client, unattributed } = &mut path.wait_ms;
    for part in [connect, network, server, client, unattributed, &mut path.agent_ms] {
        *part = (*part * 1000.0).round() / 1000.0;
    }
    path
}

impl Walk<'_> {
    /// Covers `span` with some of `places`, and with the agent's own time.
    fn through(&mut self, mut places: Vec<usize>, span: Span, depth: usize) {
        let shape = self.shape;
        let (start, end) =
            (|it: usize| shape.steps[it].span.start, |it: usize| shape.steps[it].span.end);
        places.sort_by_key(|&place| (end(place), place));
        let mut unvisited: FxHashSet<usize> = places.iter().copied().collect();
        let (mut next, mut reached) = (places.last().copied(), span.end);
        while let Some(place) = next.filter(|_| reached > span.start) {
            unvisited.remove(&place);
            let until = end(place).clamp(span.start, reached);
            self.agent(Span { start: until, end: reached });
            reached = start(place).clamp(span.start, until);
            self.step(place, Span { start: reached, end: until }, depth);

            let is_before = |it: &usize| unvisited.contains(it) && start(*it) < reached;
            let sources = shape.sources[place]
                .iter()
                .filter(|(_, how)| how.feeds() || *how == Evidence::Retry);
            let source =
                sources.map(|&(source, _)| source).filter(is_before).max_by_key(|&it| end(it));
            // A step with no source may still have waited for whatever ended before it.
            let (earlier, later) =
                places.split_at(places.partition_point(|&it| end(it) <= reached));
            next = source.or_else(|| earlier.iter().rev().chain(later).copied().find(is_before));
        }
        self.agent(Span { start: span.start, end: reached });
    }

    fn step(&mut self, place: usize, span: Span, depth: usize) {
        let shape = self.shape;
        let inner: Vec<usize> = shape.inner(place).filter(|_| depth < MAX_DEPTH).collect();
        let served = shape.views(place).last().map(|view| &shape.steps[view]);
        let mut waits = shape.steps[place].wait_ms;
        let Some(served) = served.map(|view| view.span).filter(|_| !inner.is_empty()) else {
            // On a pipe, only the server's view shows whose the wait was.
            let known = served.map_or(0.0, |view| view.wait_ms.server - waits.server);
            let moved = known.clamp(0.0, waits.unattributed);
            (waits.server, waits.unattributed) = (waits.server + moved, waits.unattributed - moved);
            return self.add(place, span, waits);
        };
        let within = |time: BootTime| time.clamp(span.start, span.end);
        let served = Span { start: within(served.start), end: within(served.end) };
        let outside = milliseconds(span.duration() - served.duration());
        let known = waits.connect + waits.network + waits.client;
        let waits = Waits { server: (outside - known).max(0.0), unattributed: 0.0, ..waits };
        self.add(place, Span { start: served.end, end: span.end }, waits);
        self.through(inner, served, depth + 1);
        self.add(place, Span { start: span.start, end: served.start }, waits);
    }

    /// The time is divided as `waits` is.
    fn add(&mut self, place: usize, span: Span, waits: Waits) {
        let waits = if waits.total() > 0.0 { waits } else { Waits { unattributed: 1.0, ..waits } };
        let share = self.segment(Some(place), span) / waits.total();
        let total = &mut self.path.wait_ms;
        total.connect += waits.connect * share;
        total.network += waits.network * share;
        total.server += waits.server * share;
        total.client += waits.client * share;
        total.unattributed += waits.unattributed * share;
    }

    fn agent(&mut self, span: Span) {
        self.path.agent_ms += self.segment(None, span);
    }

    /// Returns its length. Both ends are rounded alike, so that the segments add up.
    fn segment(&mut self, place: Option<usize>, span: Span) -> f64 {
        let [start, end] = [span.start, span.end].map(|time| (time - self.start).as_micros());
        let [offset_ms, duration_ms] =
            [start, end.saturating_sub(start)].map(|us| us as f64 / 1000.0);
        if duration_ms > 0.0 {
            let step = place.map(|place| self.shape.steps[place].id);
            self.path.segments.push(Segment { step, offset_ms, duration_ms });
        }
        duration_ms
    }
}
