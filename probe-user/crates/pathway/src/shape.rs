//! A pathway's edges, by each step's place in the pathway.

use pathprobe_model::{Evidence, Id, Pathway, Step};
use rustc_hash::FxHashMap;

pub struct Shape<'a> {
    pub pathway: &'a Pathway,
    pub steps: &'a [Step],
    pub sources: Vec<Vec<(usize, Evidence)>>,
    pub targets: Vec<Vec<(usize, Evidence)>>,
}

impl Shape<'_> {
    pub fn of(pathway: &Pathway) -> Shape<'_> {
        let steps = pathway.steps.as_slice();
        let places: FxHashMap<Id, usize> =
            steps.iter().zip(0..).map(|(step, place)| (step.id, place)).collect();
        let (mut sources, mut targets) =
            (vec![Vec::new(); steps.len()], vec![Vec::new(); steps.len()]);
        for edge in &pathway.edges {
            if let (Some(&from), Some(&to)) = (places.get(&edge.from), places.get(&edge.to)) {
                sources[to].push((from, edge.evidence));
                targets[from].push((to, edge.evidence));
            }
        }
        Shape { pathway, steps, sources, targets }
    }

    pub fn from(&self, place: usize, evidence: Evidence) -> impl Iterator<Item = usize> {
        self.sources[place].iter().filter(move |it| it.1 == evidence).map(|it| it.0)
    }

    pub fn to(&self, place: usize, evidence: Evidence) -> impl Iterator<Item = usize> {
        self.targets[place].iter().filter(move |it| it.1 == evidence).map(|it| it.0)
    }

    /// The client's view of a step, if it is the server's and both are there. Else the step itself.
    pub fn outer_view(&self, place: usize) -> usize {
        self.from(place, Evidence::ServedBy).next().unwrap_or(place)
    }

    /// A step, and the server's view of it.
    pub fn views(&self, place: usize) -> impl Iterator<Item = usize> {
        std::iter::once(place).chain(self.to(place, Evidence::ServedBy))
    }

    /// The steps that were taken in the course of one.
    pub fn inner(&self, place: usize) -> impl Iterator<Item = usize> {
        self.views(place).flat_map(|view| self.to(view, Evidence::Nested))
    }

    /// Each exchange once.
    pub fn exchanges(&self) -> impl Iterator<Item = usize> {
        (0..self.steps.len()).filter(|&place| self.outer_view(place) == place)
    }
}
