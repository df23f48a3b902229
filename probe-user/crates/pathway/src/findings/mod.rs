//! A pathway's faults, and how each bears on the others.

mod cascades;
mod sequence;
mod step;
mod surroundings;

use pathprobe_model::{BootTime, Cascade, Fault, Finding};

use crate::shape::Shape;

/// A finding, with its step as a place in the pathway.
struct Found {
    place: usize,
    kind: Fault,
    time: BootTime,
    summary: String,
    /// The other steps that it is about, such as a loop's earlier rounds.
    others: Vec<usize>,
    /// The process that a log line names.
    pid: Option<u32>,
    /// Whether it is from a log or a cgroup, and so on its step only by its time.
    is_ambient: bool,
}

impl Found {
    fn new(place: usize, kind: Fault, time: BootTime, summary: impl Into<String>) -> Found {
        Found {
            place,
            kind,
            time,
            summary: summary.into(),
            others: Vec::new(),
            pid: None,
            is_ambient: false,
        }
    }
}

pub fn find(shape: &Shape) -> (Vec<Finding>, Vec<Cascade>) {
    let mut found: Vec<Found> =
        (0..shape.steps.len()).flat_map(|place| step::find(shape, place)).collect();
    found.extend(sequence::find(shape));
    found.extend(surroundings::find(shape));
    found.sort_by_key(|found| (found.time, found.kind, found.place));
    let cascades = cascades::chain(shape, &found);
    // What was raised later, from many pathways, is in no cascade of this one.
    found.extend(shape.pathway.raised.iter().filter_map(|raised| {
        let place = shape.steps.iter().position(|step| step.id == raised.step)?;
        Some(Found::new(place, raised.kind, shape.pathway.span().end, &raised.summary))
    }));
    let finding = |Found { place, kind, time, summary, .. }| Finding {
        step: shape.steps[place].id,
        kind,
        time,
        summary,
    };
    (found.into_iter().map(finding).collect(), cascades)
}
