//! One agent's or one pipeline's figures, each with its interval or the reason for its absence.

use crate::{
    Figure, Run, Subject,
    consistency::{Part, pooled},
    data::grouped,
    definitions::{FIGURES, Lack, Pipeline},
    draws::{Draw, Sample, Scale, interval},
    window::{Coverage, Repeats, Window},
};

/// A longer chain gets its stage gain as a whole only.
const MAX_STAGES: usize = 32;
const NO_REPEATS: &str =
    "no request of the agent has several stored answers; `pathprobe lab trial` resends one";
const NO_STAGES: &str = "it needs a score for two stages of one recorded run; use --score-command or --scorer quality, or score each response by its id";

pub fn agent(name: &str, window: &Window, coverage: &Coverage) -> Subject {
    let mut agent = scored(name, window);
    let share = coverage.shares.get(&Some(name));
    agent.counts.extend(share.map(|share| (Figure::Coverage, share.n)));
    let found = share.map(|share| (share.at(None), Some(share.interval())));
    agent.put(Figure::Coverage, found.ok_or_else(|| Lack::Recording.explanation()));
    add_consistency(&mut agent, window.repeats.get(name));
    agent
}

fn drawn(figure: impl Fn(Draw) -> Option<f64>) -> Option<(f64, Option<[f64; 2]>)> {
    Some((figure(None)?, interval(figure)))
}

/// Definition 2, and what the runs cost.
fn scored(name: &str, window: &Window) -> Subject {
    let scores = window.scores(name);
    let mut subject = Subject { n: scores.map_or(0, |it| it.moments.n), ..Subject::default() };
    let why =
        || scores.map_or(Lack::Runs(name).explanation(), |_| "it needs two scores".to_owned());
    let variance = |draw| scores?.at(draw).variance;
    subject.put(Figure::Mean, drawn(|draw| Some(scores?.at(draw).mean)).ok_or_else(why));
    subject.put(Figure::Variance, drawn(variance).ok_or_else(why));
    subject.put(Figure::Std, drawn(|draw| variance(draw).map(f64::sqrt)).ok_or_else(why));

    let runs = window.groups.get(name).map_or(&[][..], |group| &group.runs);
    let unrecorded = Lack::Recording.explanation();
    let why = match runs {
        [] => why(),
        _ if runs.iter().all(|run| run.cost.latency_ms.is_none()) => unrecorded,
        _ => "the responses gave no token counts".to_owned(),
    };
    let tokens = runs.iter().filter_map(|run| Some(run.cost.tokens? as f64));
    add_mean(&mut subject, Figure::Tokens, Sample::new(name, Scale::Amount, tokens), &why);
    let latencies = runs.iter().filter_map(|run| run.cost.latency_ms);
    add_mean(&mut subject, Figure::LatencyMs, Sample::new(name, Scale::Amount, latencies), &why);
    subject
}

fn add_mean(subject: &mut Subject, figure: Figure, sample: Option<Sample>, why_not: &str) {
    let sample = sample.as_ref();
    subject.counts.extend(sample.map(|sample| (figure, sample.moments.n as u64)));
    subject
        .put(figure, drawn(|draw| Some(sample?.at(draw).mean)).ok_or_else(|| why_not.to_owned()));
}

fn add_consistency(agent: &mut Subject, repeats: Option<&Repeats>) {
    let spreads = repeats.map_or(Ok(Vec::new()), |repeats| match &repeats.spreads {
        Ok(spreads) => Ok(spreads.values().collect()),
        Err(reason) => Err(reason.clone()),
    });
    for figure in [Figure::Consistency, Figure::MeanDistance] {
        let found = spreads.clone().and_then(|spreads| {
            let why = if spreads.is_empty() {
                NO_REPEATS
            } else {
                "it needs three answers to one request; `pathprobe lab trial` resends one"
            };
            let parts = spreads.iter().filter_map(|spread| {
                let part = if figure == Figure::Consistency {
                    spread.consistency?
                } else {
                    spread.distance
                };
                Some((part, spread.answers as u64))
            });
            let (parts, answers): (Vec<Part>, Vec<u64>) = parts.unzip();
            let (value, estimate) = pooled(&parts).ok_or(why)?;
            agent.counts.insert(figure, answers.iter().sum());
            let interval = estimate.and_then(|estimate| estimate.interval());
            // 1 − C is a ratio, whose error is even on the scale of its logarithm.
            let bounded = |end: f64| match figure {
                Figure::MeanDistance => end.clamp(0.0, 2.0),
                _ if value >= 1.0 => end.min(1.0),
                _ => 1.0 - (1.0 - value) * ((value - end) / (1.0 - value)).exp(),
            };
            let interval = interval.map(|ends| ends.map(bounded));
            Ok((value, interval.filter(|[low, _]| low.is_finite())))
        });
        agent.put(figure, found);
    }
}

pub fn pipeline(name: &str, pipeline: &Pipeline, window: &Window) -> Subject {
    let mut subject = scored(name, window);
    for figure in FIGURES {
        let is_test = matches!(figure, Figure::PValue | Figure::LiftPValue);
        let interval = || interval(|draw| pipeline.at(figure, draw).ok());
        let found =
            pipeline.at(figure, None).map(|value| (value, (!is_test).then(interval).flatten()));
        subject.put(figure, found.map_err(Lack::explanation));
    }
    subject.best_agent = pipeline.best.map(|stage| pipeline.agents[stage].to_owned());
    subject.from_baseline = pipeline.from_baseline.iter().map(|&part| part.to_owned()).collect();

    let group = &window.groups[name];
    subject.counts.extend(group.handoffs.as_ref().map(|share| (Figure::Reliability, share.n)));
    let gains: Vec<Vec<(usize, f64)>> = group.runs.iter().map(|run| gains(run)).collect();
    let of_run = |gains: &Vec<(usize, f64)>| {
        (!gains.is_empty())
            .then(|| gains.iter().map(|(_, gain)| gain).sum::<f64>() / gains.len() as f64)
    };
    let sample = Sample::new(name, Scale::Difference, gains.iter().filter_map(of_run));
    add_mean(&mut subject, Figure::StageGain, sample, NO_STAGES);
    let by_stage = grouped(gains.into_iter().flatten());
    if !by_stage.is_empty() && pipeline.agents.len() <= MAX_STAGES {
        for link in 0..pipeline.agents.len() - 1 {
            let gains = by_stage.get(&link).map_or(&[][..], Vec::as_slice);
            let mut stage = Subject { n: gains.len(), ..Subject::default() };
            let sample = Sample::new(name, Scale::Difference, gains.iter().copied());
            add_mean(&mut stage, Figure::StageGain, sample, NO_STAGES);
            subject.stages.push(stage);
        }
    }
    subject
}

/// The change in score over each link that has a score at both ends.
fn gains(run: &Run) -> Vec<(usize, f64)> {
    let later = run.earlier_scores.iter().skip(1).chain([&run.score]);
    let links = run.earlier_scores.iter().zip(later).enumerate();
    links.filter_map(|(link, (&before, &after))| Some((link, after? - before?))).collect()
}
