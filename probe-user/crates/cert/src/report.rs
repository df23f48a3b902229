//! Every figure for every agent and pipeline, with its n and its 95% interval.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    Recorded, Trial,
    figures::{Figure, Inputs, Lack},
    statistics::{Moments, bootstrap, percentile_interval, resample_count, wilson},
};

#[derive(Debug, Serialize)]
pub struct Report {
    /// Where every score in the report came from.
    pub scorer: &'static str,
    pub alpha: f64,
    /// Definition 10, over all the runs. `None` without a recording.
    pub coverage: Option<Ratio>,
    pub agents: BTreeMap<String, Agent>,
    pub pipelines: BTreeMap<String, Pipeline>,
}

/// Definition 2.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub n: usize,
    pub mean: f64,
    pub std: Option<f64>,
    pub variance: Option<f64>,
    pub mean_interval: Option<[f64; 2]>,
}

/// An agent working alone.
#[derive(Debug, Serialize)]
pub struct Agent {
    #[serde(flatten)]
    pub summary: Summary,
    pub tasks: BTreeMap<String, Summary>,
}

#[derive(Debug, Serialize)]
pub struct Pipeline {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten)]
    pub figures: BTreeMap<Figure, Option<f64>>,
    pub handoffs: Option<Ratio>,
    pub intervals: BTreeMap<Figure, [f64; 2]>,
    /// Why each null figure is null, and what would supply it.
    pub unavailable: BTreeMap<Figure, String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    pub value: f64,
    pub count: u64,
    pub n: u64,
    pub interval: [f64; 2],
}

struct Group {
    moments: Moments,
    resamples: Vec<Moments>,
}

impl Report {
    pub fn new(
        scorer: &'static str,
        trials: &[Trial],
        recorded: Option<&Recorded>,
        alpha: f64,
    ) -> Report {
        let count = resample_count(trials.len());
        let mut by_agents: BTreeMap<&[String], Vec<&Trial>> = BTreeMap::new();
        for trial in trials {
            by_agents.entry(&trial.agents).or_default().push(trial);
        }
        let groups: BTreeMap<&[String], Group> = by_agents
            .iter()
            .map(|(&agents, trials)| (agents, Group::new(&agents.join(">"), trials, count)))
            .collect();
        let coverage = recorded.and_then(|recorded| Ratio::new(recorded.decoded, recorded.seen));

        let mut report =
            Report { scorer, alpha, coverage, agents: BTreeMap::new(), pipelines: BTreeMap::new() };
        for (agents, trials) in by_agents {
            if let [agent] = agents {
                let summary = groups[agents].summary();
                report
                    .agents
                    .insert(agent.clone(), Agent { summary, tasks: by_task(&trials, count) });
            } else {
                let handoffs = recorded.and_then(|recorded| recorded.handoffs.get(agents));
                let handoffs =
                    handoffs.and_then(|&(succeeded, attempted)| Ratio::new(succeeded, attempted));
                report
                    .pipelines
                    .insert(agents.join(">"), report.pipeline(agents, &groups, handoffs));
            }
        }
        report
    }

    fn pipeline(
        &self,
        agents: &[String],
        groups: &BTreeMap<&[String], Group>,
        handoffs: Option<Ratio>,
    ) -> Pipeline {
        let compute = |figure, resample: Option<usize>, share: fn(Ratio) -> f64| {
            let moments = |agents: &[String]| {
                groups
                    .get(agents)
                    .map(|group| resample.map_or(group.moments, |index| group.resamples[index]))
            };
            let (coverage, handoff_success) = (self.coverage.map(share), handoffs.map(share));
            Inputs { agents, alpha: self.alpha, moments: &moments, coverage, handoff_success }
                .figure(figure)
                .map_err(explain)
        };
        let own = &groups[agents];
        // One score resamples to itself, which would pass for certainty.
        let parts = agents.chunks(1).chain(agents.windows(2)).chain([agents]);
        let can_resample =
            parts.filter_map(|part| groups.get(part)).all(|group| group.moments.n > 1);

        let (mut figures, mut intervals, mut unavailable) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for figure in Figure::ALL {
            let result = compute(figure, None, |ratio| ratio.value);
            figures.insert(figure, result.as_ref().ok().copied());
            if let Err(reason) = result {
                unavailable.insert(figure, reason);
            } else if can_resample && !figure.is_test() {
                // Each end takes the shares at that end of their own intervals.
                let interval = |share| {
                    percentile_interval(
                        (0..own.resamples.len())
                            .map(|index| compute(figure, Some(index), share).ok()),
                    )
                };
                let ends =
                    interval(|ratio| ratio.interval[0]).zip(interval(|ratio| ratio.interval[1]));
                intervals.extend(ends.map(|([low, _], [_, high])| (figure, [low, high])));
            }
        }
        Pipeline { summary: own.summary(), figures, handoffs, intervals, unavailable }
    }
}

fn by_task(trials: &[&Trial], resamples: usize) -> BTreeMap<String, Summary> {
    let mut tasks: BTreeMap<&str, Vec<&Trial>> = BTreeMap::new();
    for trial in trials {
        if let Some(task) = &trial.task {
            tasks.entry(task).or_default().push(trial);
        }
    }
    tasks
        .into_iter()
        .map(|(task, trials)| (task.to_owned(), Group::new(task, &trials, resamples).summary()))
        .collect()
}

fn explain(lack: Lack) -> String {
    const HOW: &str = "record some with `pathprobe record`, or add rows to the scores file";
    match lack {
        Lack::Runs([agent]) => format!("there are no scored runs of {agent} alone; {HOW}"),
        Lack::Runs(pair) => {
            format!("there are no scored runs of {} by itself; {HOW}", pair.join(">"))
        }
        Lack::Variance => {
            "it needs at least two scores for the pipeline and for each agent, and scores that vary"
                .to_owned()
        }
        Lack::Zero => "it would divide by a mean score of 0".to_owned(),
        Lack::Recording => {
            "it needs recorded runs of this pipeline; name their store with --store".to_owned()
        }
    }
}

impl Group {
    fn new(name: &str, trials: &[&Trial], resamples: usize) -> Group {
        // Sorted, so that the order of the rows makes no difference.
        let mut scores: Vec<f64> = trials.iter().map(|trial| trial.score).collect();
        scores.sort_by(f64::total_cmp);
        Group { moments: Moments::of(&scores), resamples: bootstrap(name, &scores, resamples) }
    }

    fn summary(&self) -> Summary {
        let Moments { n, mean, variance } = self.moments;
        let means = self.resamples.iter().map(|resample| Some(resample.mean));
        let mean_interval = variance.and_then(|_| percentile_interval(means));
        Summary { n, mean, std: variance.map(f64::sqrt), variance, mean_interval }
    }
}

impl Ratio {
    fn new(count: u64, n: u64) -> Option<Ratio> {
        (n > 0).then(|| Ratio {
            value: count as f64 / n as f64,
            count,
            n,
            interval: wilson(count, n),
        })
    }
}
