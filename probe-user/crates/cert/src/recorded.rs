//! Runs, answers and coverage from recorded pathways, gathered one pathway at a time.

use std::{collections::BTreeMap, sync::Arc};

use pathprobe_model::{Brief, Id, Kind, Outcome, Sketch, Text, TrialPart};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Answer, Context, Data, Error, Keyed, Run, Sighting,
    broken_off::reassign,
    chains::{Graph, Node},
    statistics::Moments,
};

#[derive(Default)]
pub struct Recorded<'a> {
    pub chains: Vec<Chain>,
    pub cases: Vec<Case>,
    data: Data,
    /// The business key whose value is a pathway's category.
    category_key: &'a str,
    /// The recording in which the probes' view of a trial counts, beside the trial's own steps.
    copies_in: Option<u64>,
    rows: &'a [Keyed],
    rows_by_id: FxHashMap<&'a str, Vec<usize>>,
    is_used: Vec<bool>,
    unreadable_steps: FxHashMap<u64, u64>,
    names: FxHashSet<Arc<str>>,
}

pub struct Chain {
    /// It has a score already if a row of the scores file names it.
    pub run: Run,
    pub pathway: Id,
    /// For each stage, the place of its last call among the cases.
    pub stages: Vec<usize>,
    succeeded: Option<bool>,
    is_retried: bool,
}

/// A stage's answer to the task of its run.
pub struct Case {
    pub step: Id,
    pub response_id: Option<String>,
    pub agent: Arc<str>,
    pub task: Option<Text>,
    /// `None` if it was not stored or not seen whole.
    pub answer: Option<Text>,
    pub has_failed: bool,
}

impl<'a> Recorded<'a> {
    pub fn new(rows: &'a [Keyed], category_key: &'a str, copies_in: Option<u64>) -> Recorded<'a> {
        let mut rows_by_id: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
        rows.iter()
            .enumerate()
            .for_each(|(place, row)| rows_by_id.entry(&row.id).or_default().push(place));
        let is_used = vec![false; rows.len()];
        Recorded { rows, rows_by_id, is_used, category_key, copies_in, ..Recorded::default() }
    }

    /// Counts the interactions of a recording that gave no step. It comes after the pathways.
    pub fn add_recording(&mut self, number: u64, run: &pathprobe_model::Run) {
        let with_steps = self.unreadable_steps.get(&number).copied().unwrap_or_default();
        let times = run.status.unreadable_connections.saturating_sub(with_steps)
            + run.status.losses.get("message_not_decoded").unwrap_or(&0);
        let context =
            Context { time: Some(run.started), recording: Some(number), ..Context::default() };
        self.data.sightings.extend((times > 0).then_some(Sighting {
            context,
            agent: None,
            decoded: 0,
            seen: 1,
            times,
        }));
    }

    pub fn add_pathway(&mut self, sketch: &Sketch) {
        let is_copy = |step: &Brief| {
            step.call.as_ref().is_some_and(|it| it.is_copy) && Some(step.run) != self.copies_in
        };
        if sketch.steps.iter().any(is_copy) {
            return;
        }
        let graph = Graph::of(sketch);
        let category = sketch.steps.iter().find_map(|step| step.keys.get(self.category_key));
        let category = category.map(|category| self.name(category));
        let context = |step: &Brief| Context {
            time: Some(sketch.anchor.wall_time(step.span.start)),
            recording: Some(step.run),
            step: Some(step.id),
            category: category.clone(),
        };
        self.add_sightings(&graph, context);
        for step in graph.nodes.iter().map(|node| node.step).filter(|step| is_whole(step)) {
            let Some((call, request)) = step.call.as_ref().and_then(|it| Some((it, it.request?)))
            else {
                continue;
            };
            let agent = self.agent(step);
            let answer = |text: &Text| Answer {
                context: context(step),
                agent: agent.clone(),
                request,
                text: text.clone(),
            };
            self.data.answers.extend(call.answers.iter().map(answer));
        }
        self.add_chains(sketch, &graph, context);
    }

    fn add_sightings(&mut self, graph: &Graph, context: impl Fn(&Brief) -> Context) {
        let mut counts: BTreeMap<Option<&str>, (u64, u64, &Brief)> = BTreeMap::new();
        // A command is no interaction, and neither is a connection in a protocol that is not ours.
        let is_interaction =
            |step: &&Brief| step.is_unreadable || ![Kind::Exec, Kind::Tcp].contains(&step.kind);
        for step in graph.nodes.iter().map(|node| node.step).filter(is_interaction) {
            if step.is_unreadable {
                *self.unreadable_steps.entry(step.run).or_default() += 1;
            }
            for agent in [None, Some(step.agent.as_str())] {
                let (decoded, seen, last) = counts.entry(agent).or_insert((0, 0, step));
                *decoded += u64::from(step.is_complete && !step.is_unreadable);
                (*seen, *last) = (*seen + 1, step);
            }
        }
        for (agent, (decoded, seen, last)) in counts {
            let agent = agent.map(|_| self.agent(last));
            self.data.sightings.push(Sighting {
                context: context(last),
                agent,
                decoded,
                seen,
                times: 1,
            });
        }
    }

    fn add_chains(&mut self, sketch: &Sketch, graph: &Graph, context: impl Fn(&Brief) -> Context) {
        let given: Vec<Option<(f64, &Keyed)>> =
            graph.nodes.iter().map(|node| self.given(sketch, node)).collect();
        // The score of an earlier stage of a scored run gives its stage gain, and is no run itself.
        let mut earlier = FxHashSet::default();
        for (node, _) in graph.nodes.iter().zip(&given).filter(|(_, given)| given.is_some()) {
            for mut previous in node.chains.iter().map(|end| end.previous) {
                while let Some((place, chain)) = previous.filter(|&stage| earlier.insert(stage)) {
                    previous = graph.nodes[place].chains[chain].previous;
                }
            }
        }
        let mut cases: FxHashMap<(usize, usize), usize> = FxHashMap::default();
        for (place, node) in graph.nodes.iter().enumerate() {
            let trial = node.step.call.as_ref().and_then(|call| call.trial);
            let is_end =
                (node.is_last || given[place].is_some()) && trial != Some(TrialPart::Repeat);
            let ends = node.chains.iter().enumerate();
            for (number, end) in
                ends.filter(|&(number, _)| is_end && !earlier.contains(&(place, number)))
            {
                let stages = graph.stages(place, number);
                let steps = || stages.iter().map(|&stage| graph.nodes[stage].step);
                let agents: Vec<Arc<str>> = steps().map(|step| self.agent(step)).collect();
                let mut context = context(node.step);
                let category = given[place].and_then(|(_, row)| row.category.clone());
                context.category = category.or(context.category);
                let score = |stage: &usize| given[*stage].map(|(score, _)| score);
                let planned = node.step.call.as_ref().and_then(|call| call.pipeline.clone());
                let planned = planned.filter(|_| node.step.outcome == Outcome::Error);
                let run = Run {
                    context,
                    pipeline: self.name(&planned.unwrap_or_else(|| agents.join(">"))),
                    score: score(&place),
                    earlier_scores: stages[..stages.len() - 1].iter().map(score).collect(),
                    cost: graph.cost(place),
                    handoffs: end.handoffs,
                    is_trial: trial.is_some(),
                };
                let case = |(&stage, agent)| {
                    *cases.entry((stages[0], stage)).or_insert_with(|| {
                        self.cases.push(Case::new(
                            graph.nodes[stages[0]].step,
                            graph.nodes[stage].step,
                            agent,
                        ));
                        self.cases.len() - 1
                    })
                };
                let stages = stages.iter().zip(agents).map(case).collect();
                let (succeeded, is_retried) = (end.succeeded, node.is_retried);
                self.chains.push(Chain { run, pathway: sketch.id, stages, succeeded, is_retried });
            }
        }
    }

    /// The mean of the rows that name a call, or the pathway that it ends, and the first of them.
    fn given(&mut self, sketch: &Sketch, node: &Node) -> Option<(f64, &'a Keyed)> {
        let call = node.step.call.as_ref().filter(|_| !self.rows.is_empty())?;
        let pathways = [&sketch.id]
            .into_iter()
            .chain(&sketch.former_ids)
            .filter(|_| node.is_last && !node.is_retried);
        let ids =
            pathways.chain([&node.step.id]).map(Id::to_string).chain(call.response_id.clone());
        let mut rows: Vec<usize> =
            ids.filter_map(|id| self.rows_by_id.get(id.as_str())).flatten().copied().collect();
        rows.sort_unstable();
        rows.dedup();
        rows.iter().for_each(|&row| self.is_used[row] = true);
        let first = &self.rows[*rows.first()?];
        Some((
            Moments::of(&rows.iter().map(|&row| self.rows[row].score).collect::<Vec<_>>()).mean,
            first,
        ))
    }

    fn agent(&mut self, step: &Brief) -> Arc<str> {
        if step.agent.contains('>') {
            self.name(&step.agent.replace('>', "›"))
        } else {
            self.name(&step.agent)
        }
    }

    fn name(&mut self, name: &str) -> Arc<str> {
        self.names.get(name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.names.insert(name.clone());
            name
        })
    }

    pub fn scored_by_wire(mut self) -> Data {
        reassign(&mut self.chains, &self.cases);
        let run = |chain: Chain| Run { score: chain.succeeded.map(f64::from), ..chain.run };
        Data { runs: self.chains.into_iter().map(run).collect(), ..self.data }
    }

    pub fn scored_by_rows(self) -> Result<Data, Error> {
        if let Some((Keyed { line, id, .. }, _)) =
            self.rows.iter().zip(&self.is_used).find(|(_, is_used)| !**is_used)
        {
            let problem = format!(
                "no recorded pathway, model call or response has the id {id:?}; give it in full"
            );
            return Err(Error::Row { line: *line, problem });
        }
        Ok(self.scored_by_known_rows())
    }

    /// The same, but a row that names none of these pathways is passed over.
    pub fn scored_by_known_rows(mut self) -> Data {
        reassign(&mut self.chains, &self.cases);
        Data { runs: self.chains.into_iter().map(|chain| chain.run).collect(), ..self.data }
    }

    /// Asks `score` for each case of the chosen runs. A call that failed gets 0 unasked, and one
    /// that was tried again is not the run's answer.
    pub fn scored_by<E>(
        mut self,
        is_chosen: impl Fn(&Context) -> bool,
        score: impl FnOnce(&[&Case]) -> Result<Vec<Option<f64>>, E>,
    ) -> Result<Data, E> {
        reassign(&mut self.chains, &self.cases);
        let chosen =
            self.chains.iter().filter(|chain| chain.is_final() && is_chosen(&chain.run.context));
        let mut asked: Vec<usize> = chosen.flat_map(|chain| chain.stages.iter().copied()).collect();
        asked.retain(|&case| !self.cases[case].has_failed);
        asked.sort_unstable();
        asked.dedup();
        let mut scores: Vec<_> =
            self.cases.iter().map(|case| case.has_failed.then_some(0.0)).collect();
        let given = score(&asked.iter().map(|&case| &self.cases[case]).collect::<Vec<_>>())?;
        asked.into_iter().zip(given).for_each(|(case, score)| scores[case] = score);
        let run = |chain: Chain| {
            let mut earlier_scores: Vec<_> =
                chain.stages.iter().map(|&case| scores[case]).collect();
            Run { score: earlier_scores.pop().flatten(), earlier_scores, ..chain.run }
        };
        let runs = self.chains.into_iter().filter(Chain::is_final).map(run).collect();
        Ok(Data { runs, ..self.data })
    }
}

impl Chain {
    /// Whether its answer is the one that the run ended with.
    pub fn is_final(&self) -> bool {
        !self.is_retried
    }
}

impl Case {
    fn new(first: &Brief, step: &Brief, agent: Arc<str>) -> Case {
        let call = step.call.as_ref();
        let task = first.call.as_ref().and_then(|call| call.task.clone());
        let answer = call.and_then(|call| call.answers.first().cloned()).filter(|_| is_whole(step));
        let (response_id, has_failed) =
            (call.and_then(|it| it.response_id.clone()), step.outcome == Outcome::Error);
        Case { step: step.id, response_id, agent, task, answer, has_failed }
    }
}

fn is_whole(step: &Brief) -> bool {
    step.outcome == Outcome::Ok && step.is_complete
}
