//! One part of the data, gathered by pipeline and by agent.

use std::collections::BTreeMap;

use pathprobe_model::Id;

use crate::{
    consistency::{Spread, Vectors, spreads},
    data::{Context, Run, Slice, grouped},
    draws::{Sample, Scale, Share},
};

pub struct Window<'a> {
    pub groups: BTreeMap<&'a str, Group<'a>>,
    pub repeats: BTreeMap<&'a str, Repeats>,
}

/// The runs of one pipeline, or of one agent alone.
pub struct Group<'a> {
    pub runs: Vec<&'a Run>,
    pub scores: Option<Sample>,
    pub handoffs: Option<Share>,
}

pub struct Repeats {
    pub spreads: Result<BTreeMap<u64, Spread>, String>,
    pub latest: Option<Id>,
}

/// Definition 10. `None` is the key for all agents together.
pub struct Coverage<'a> {
    pub shares: BTreeMap<Option<&'a str>, Share>,
    pub latest: Option<Id>,
}

impl<'a> Window<'a> {
    /// `name` keeps its draws apart from those of a window that it is compared with.
    pub fn new(name: &str, slice: &Slice<'a>, vectors: &mut Vectors) -> Window<'a> {
        let group = |(pipeline, runs): (&'a str, Vec<&'a Run>)| {
            let scores = runs.iter().filter_map(|run| run.score);
            let scores = Sample::new(&format!("{name} {pipeline}"), Scale::Score, scores);
            let links: Vec<_> =
                runs.iter().map(|run| (run.handoffs.0, run.handoffs.1, 1)).collect();
            let handoffs = Share::new(&format!("{name} handoffs {pipeline}"), &links);
            (pipeline, Group { runs, scores, handoffs })
        };
        let runs = grouped(slice.runs.iter().map(|&run| (&*run.pipeline, run)));
        let mut repeats = BTreeMap::new();
        for (agent, answers) in grouped(slice.answers.iter().map(|&it| (&*it.agent, it))) {
            let latest = latest(answers.iter().map(|answer| &answer.context));
            repeats.insert(agent, Repeats { spreads: spreads(&answers, vectors), latest });
        }
        Window { groups: runs.into_iter().map(group).collect(), repeats }
    }

    pub fn scores(&self, pipeline: &str) -> Option<&Sample> {
        self.groups.get(pipeline)?.scores.as_ref()
    }
}

impl<'a> Coverage<'a> {
    pub fn new(name: &str, slice: &Slice<'a>) -> Coverage<'a> {
        let sightings = slice.sightings.iter();
        let clusters = sightings.map(|&it| (it.agent.as_deref(), (it.decoded, it.seen, it.times)));
        let share = |(agent, clusters): (Option<&'a str>, Vec<_>)| {
            let name = format!("{name} coverage {}", agent.unwrap_or_default());
            Some((agent, Share::new(&name, &clusters)?))
        };
        Coverage {
            shares: grouped(clusters).into_iter().filter_map(share).collect(),
            latest: latest(slice.sightings.iter().map(|sighting| &sighting.context)),
        }
    }
}

/// The step on which a finding about all of these is kept.
pub fn latest<'a>(contexts: impl Iterator<Item = &'a Context>) -> Option<Id> {
    contexts.filter_map(|context| Some((context.time, context.step?))).max().map(|(_, step)| step)
}
