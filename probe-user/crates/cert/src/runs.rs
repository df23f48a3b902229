//! Scored runs of pipelines, from recorded pathways.

use std::collections::{BTreeMap, HashMap};

use pathprobe_model::{Kind, Pathway, Status};

use crate::{
    chains::{Chain, endings},
    scores::{Error, Keyed},
};

/// One scored run of one agent, or of a chain of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub agents: Vec<String>,
    pub task: Option<String>,
    pub score: f64,
}

/// What the recordings say, gathered one pathway at a time.
#[derive(Default)]
pub struct Recorded {
    pub(crate) decoded: u64,
    pub(crate) seen: u64,
    /// Successful and attempted handoffs, by pipeline.
    pub(crate) handoffs: BTreeMap<Vec<String>, (u64, u64)>,
    by_wire: Vec<Trial>,
    /// The pipelines that each wanted id ends.
    wanted: HashMap<String, Vec<Vec<String>>>,
}

impl Recorded {
    /// `scores` are those that [`Recorded::scored_by`] will be given.
    pub fn new(scores: &[Keyed]) -> Recorded {
        Recorded {
            wanted: scores.iter().map(|row| (row.id.clone(), Vec::new())).collect(),
            ..Recorded::default()
        }
    }

    /// Counts the interactions of a run that gave no step at all.
    pub fn add_run(&mut self, status: &Status) {
        self.seen +=
            status.unreadable_connections + status.losses.get("message_not_decoded").unwrap_or(&0);
    }

    pub fn add_pathway(&mut self, pathway: &Pathway) {
        // A command is no interaction, and an unreadable connection is counted with its run.
        for step in pathway.exchanges().filter(|step| ![Kind::Exec, Kind::Tcp].contains(&step.kind))
        {
            self.seen += 1;
            self.decoded += u64::from(step.is_complete());
        }
        for ending in endings(pathway) {
            let response = ending.step.llm.as_ref().and_then(|llm| llm.response_id.clone());
            let ids = [
                Some(ending.step.id.to_string()),
                response,
                ending.is_last.then(|| pathway.id.to_string()),
            ];
            let mut is_scored = false;
            for id in ids.into_iter().flatten() {
                if let Some(pipelines) = self.wanted.get_mut(&id) {
                    pipelines.extend(ending.chains.iter().map(names));
                    is_scored = true;
                }
            }
            for chain in ending.chains.iter().filter(|_| ending.is_last || is_scored) {
                let (succeeded, attempted) = self.handoffs.entry(names(chain)).or_default();
                *succeeded += chain.handoffs.0;
                *attempted += chain.handoffs.1;
                if let Some(succeeded) = chain.succeeded.filter(|_| ending.is_last) {
                    self.by_wire.push(Trial {
                        agents: names(chain),
                        task: None,
                        score: u8::from(succeeded).into(),
                    });
                }
            }
        }
    }

    pub fn scored_by_wire(&self) -> &[Trial] {
        &self.by_wire
    }

    /// Each score goes to the chains that end at its step, or to all the chains of its pathway.
    pub fn scored_by(&self, scores: &[Keyed]) -> Result<Vec<Trial>, Error> {
        let mut trials = Vec::new();
        for Keyed { line, id, task, score } in scores {
            let Some(pipelines @ [_, ..]) = self.wanted.get(id).map(Vec::as_slice) else {
                let problem = format!(
                    "no recorded pathway, model call or response has the id {id:?}; give it in full"
                );
                return Err(Error::Row { line: *line, problem });
            };
            trials.extend(pipelines.iter().map(|agents| Trial {
                agents: agents.clone(),
                task: task.clone(),
                score: *score,
            }));
        }
        Ok(trials)
    }
}

fn names(chain: &Chain) -> Vec<String> {
    chain.agents.iter().map(|&agent| agent.to_owned()).collect()
}
