//! What a trial sends: CERT's protocol for one pipeline, on its recorded root tasks.

use std::{collections::BTreeMap, ops::Range};

use pathprobe_model::{Id, Message, TrialPart};
use serde::{Deserialize, Serialize};

use crate::{Request, template::DISTINCTIVE};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// The ids of the trial's pathways and steps follow from it.
    pub seed: u64,
    pub agents: Vec<String>,
    /// Never empty.
    pub tasks: Vec<Task>,
    pub runs: usize,
    pub repeats: usize,
}

/// One recorded run of the pipeline.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub text: String,
    /// Its category, as a business key.
    pub keys: BTreeMap<String, String>,
    /// The last request of each stage, with its answer.
    pub stages: Vec<(Request, String)>,
}

/// One pathway of the trial: some stages in turn.
#[derive(Clone)]
pub struct Job {
    number: usize,
    pub part: TrialPart,
    pub task: usize,
    pub stages: Range<usize>,
}

impl Plan {
    /// Each agent alone, each pair of neighbours, and the whole chain, once each.
    pub fn chains(&self) -> Vec<Range<usize>> {
        let (count, mut chains) = (self.agents.len(), Vec::<Range<usize>>::new());
        for length in [1, 2, count].into_iter().filter(|&length| length <= count) {
            for stages in (0..=count - length).map(|first| first..first + length) {
                if !chains
                    .iter()
                    .any(|known| self.agents[known.clone()] == self.agents[stages.clone()])
                {
                    chains.push(stages);
                }
            }
        }
        chains
    }

    /// Round by round, so that a change in the server, or an early stop, falls on all parts alike.
    pub fn jobs(&self) -> Vec<Job> {
        let (chains, mut jobs) = (self.chains(), Vec::new());
        for round in 0..self.runs.max(self.repeats) {
            let runs = chains.iter().filter(|_| round < self.runs);
            let runs = runs.map(|stages| (TrialPart::Run, round % self.tasks.len(), stages));
            let repeats = chains.iter().filter(|stages| stages.len() == 1 && round < self.repeats);
            for (part, task, stages) in
                runs.chain(repeats.map(|stages| (TrialPart::Repeat, 0, stages)))
            {
                jobs.push(Job { number: jobs.len(), part, task, stages: stages.clone() });
            }
        }
        jobs
    }

    pub fn calls(&self) -> u64 {
        self.jobs().iter().map(|job| job.stages.len() as u64).sum()
    }

    /// The id of the job's call after `answered` others.
    pub fn step_id(&self, job: &Job, answered: usize) -> Id {
        self.id(job, answered as u64 + 1)
    }

    pub fn pathway_id(&self, job: &Job) -> Id {
        self.id(job, 0)
    }

    /// SplitMix64's finaliser, which gives no two inputs one output.
    fn id(&self, job: &Job, turn: u64) -> Id {
        let mut bits = self.seed.wrapping_add((job.number as u64) << 32 | turn);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Id(bits ^ bits >> 31)
    }

    /// The job's next request, after `answers`.
    pub fn request(&self, job: &Job, answers: &[String]) -> Request {
        let (task, first) = (&self.tasks[job.task], job.stages.start);
        let stage = first + answers.len();
        let recorded = &task.stages[stage].0;
        if stage == 0 || job.part == TrialPart::Repeat {
            return recorded.clone();
        }
        let quotes = recorded.quotes(&task.answers_before(stage));
        let Some(previous) = answers.last() else {
            return task.afresh(stage, &task.text, task.text.clone());
        };
        // The recorded form serves if it takes the previous answer, and none from outside the job.
        if quotes.iter().any(|it| it.stage == stage - 1)
            && quotes.iter().all(|it| it.stage >= first)
            && !task.has_remains(stage, &recorded.filled(&quotes, |_| ""))
        {
            return recorded.filled(&quotes, |quoted| &answers[quoted - first]);
        }
        task.afresh(stage, previous, format!("{}\n\n{previous}", task.text))
    }
}

impl Task {
    /// Whether each later stage has something that makes it the agent that it is.
    pub fn can_be_taken_apart(&self) -> bool {
        self.stages.iter().enumerate().skip(1).all(|(stage, (request, _))| {
            (request.has_instructions() || !request.quotes(&self.answers_before(stage)).is_empty())
                && !self.has_remains(stage, &self.afresh(stage, "", String::new()))
        })
    }

    /// Whether `request` holds a line of an earlier answer, as when that was quoted reworked.
    fn has_remains(&self, stage: usize, request: &Request) -> bool {
        let lines = self.answers_before(stage).into_iter().flat_map(str::lines).map(str::trim);
        let mut lines = lines.filter(|line| line.len() >= DISTINCTIVE && !self.text.contains(line));
        lines.any(|line| request.messages.iter().any(|message| message.content.contains(line)))
    }

    fn answers_before(&self, stage: usize) -> Vec<&str> {
        self.stages[..stage].iter().map(|(_, answer)| answer.as_str()).collect()
    }

    /// The stage's instructions and `question`. With no system message, the whole request is the
    /// instructions. `input` replaces the earlier answers in them.
    fn afresh(&self, stage: usize, input: &str, question: String) -> Request {
        let recorded = &self.stages[stage].0;
        let mut request = recorded.filled(&recorded.quotes(&self.answers_before(stage)), |_| input);
        if request.has_instructions() {
            request.messages.retain(Message::is_system);
            request.messages.push(Message::new("user", question));
        }
        request
    }
}
