//! Whether a window differs from its baseline by more than chance.

use pathprobe_model::{Fault, Id, Raised};
use serde::Serialize;

use crate::{
    Figure, MIN_RUNS, Options,
    consistency::{Part, pooled},
    definitions::Pipeline,
    draws::{DRAWS, Sample, Share},
    statistics::{Estimate, Moments, fisher, holm, student, welch},
    window::{Coverage, Repeats, Window, latest},
};

#[derive(Debug, Serialize)]
pub struct Drift {
    /// At most this share of comparisons in which nothing changed raises any alarm.
    pub false_alarm_rate: f64,
    pub alarms: usize,
    pub tests: Vec<Change>,
    /// What has enough runs in the baseline but not here, and is no part of one that was tested.
    pub untested: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    /// An agent or a pipeline. `None` for the coverage of all.
    pub subject: Option<String>,
    pub figure: Figure,
    pub before: f64,
    pub after: f64,
    pub p_value: f64,
    /// After Holm's correction for the number of tests.
    pub adjusted_p_value: f64,
    pub alarm: bool,
    /// The subject's latest step, if it was recorded.
    pub step: Option<Id>,
}

/// The figure before and after, and the p of the difference.
type Tested = Option<(f64, f64, f64)>;

impl Drift {
    pub(crate) fn between(
        (earlier, earlier_coverage): (&Window, &Coverage),
        (window, coverage): (&Window, &Coverage),
        options: &Options,
    ) -> Drift {
        let mut tests = Vec::new();
        let mut add = |subject: Option<&str>, figure, step, tested: Tested| {
            tests.extend(tested.map(|(before, after, p_value)| Change {
                subject: subject.map(str::to_owned),
                figure,
                before,
                after,
                p_value,
                adjusted_p_value: p_value,
                alarm: false,
                step,
            }));
        };
        for (&name, group) in &window.groups {
            let step = latest(group.runs.iter().map(|run| &run.context));
            let samples = earlier.scores(name).zip(group.scores.as_ref());
            add(Some(name), Figure::Mean, step, samples.and_then(scores));
            let before = Pipeline::new(name, earlier, earlier_coverage, None, options);
            let both = before.zip(Pipeline::new(name, window, coverage, Some(earlier), options));
            for figure in [Figure::Lift, Figure::Health] {
                add(Some(name), figure, step, both.as_ref().and_then(|both| joined(figure, both)));
            }
        }
        for (&agent, repeats) in &window.repeats {
            let tested = earlier.repeats.get(agent).and_then(|before| distances(before, repeats));
            add(Some(agent), Figure::MeanDistance, repeats.latest, tested);
        }
        let both = earlier_coverage.shares.get(&None).zip(coverage.shares.get(&None));
        add(None, Figure::Coverage, coverage.latest, both.and_then(shares));

        let adjusted = holm(&tests.iter().map(|test| test.p_value).collect::<Vec<_>>());
        for (test, adjusted) in tests.iter_mut().zip(adjusted) {
            (test.adjusted_p_value, test.alarm) = (adjusted, adjusted <= options.false_alarm_rate);
        }
        let alarms = tests.iter().filter(|test| test.alarm).count();
        let tested = tests.iter().filter(|test| test.figure == Figure::Mean);
        let tested: Vec<String> =
            tested.filter_map(|it| Some(format!(">{}>", it.subject.as_ref()?))).collect();
        let is_untested = |name: &&&str| {
            let part = format!(">{name}>");
            earlier.scores(name).is_some_and(|it| it.moments.n >= MIN_RUNS)
                && !tested.iter().any(|it| it.contains(&part))
        };
        let untested =
            earlier.groups.keys().filter(is_untested).map(|&name| name.to_owned()).collect();
        Drift { false_alarm_rate: options.false_alarm_rate, alarms, tests, untested }
    }
}

impl Change {
    pub fn summary(&self) -> String {
        let Change { before, after, adjusted_p_value: p, .. } = self;
        let whose = self.subject.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
        let way = if after < before { "fell" } else { "rose" };
        let p = if *p < 0.001 { "p < 0.001".to_owned() } else { format!("p = {p:.3}") };
        format!(
            "the {}{whose} {way} from {before:.3} in the baseline to {after:.3} ({p})",
            self.figure.label()
        )
    }

    pub fn finding(&self) -> Option<Raised> {
        let kind =
            if self.figure == Figure::Coverage { Fault::CoverageDrift } else { Fault::Drift };
        self.step.filter(|_| self.alarm).map(|step| Raised { step, kind, summary: self.summary() })
    }
}

fn scores((before, after): (&Sample, &Sample)) -> Tested {
    let (a, b) = (before.moments, after.moments);
    (a.n.min(b.n) >= MIN_RUNS).then_some(())?;
    let count = |hits: f64, it: Moments| (hits.round() as u64, it.n as u64);
    let p = if before.is_binary && after.is_binary {
        fisher(count(a.mean * a.n as f64, a), count(b.mean * b.n as f64, b))?
    } else if let Some((welch, student)) = welch(a, b).zip(student(a, b)) {
        // With skewed scores and windows of unequal size, each test is too eager on one side.
        welch.max(student)
    } else if a.mean == b.mean {
        1.0
    } else {
        // Nothing varies, and each window has a score of its own.
        fisher(count(0.0, a), count(b.n as f64, b))?
    };
    Some((a.mean, b.mean, p))
}

/// The two share their draws of the baseline, so the difference has the right error.
fn joined(figure: Figure, (before, after): &(Pipeline, Pipeline)) -> Tested {
    let runs = Some(before.fewest_runs().min(after.fewest_runs())).filter(|&it| it >= MIN_RUNS)?;
    let both = |draw| before.at(figure, draw).ok().zip(after.at(figure, draw).ok());
    let (a, b) = both(None)?;
    let drawn: Vec<f64> =
        (0..DRAWS).filter_map(|draw| both(Some(draw))).map(|(a, b)| b - a).collect();
    let variance = (drawn.len() == DRAWS).then(|| Moments::of(&drawn).variance)??;
    Some((a, b, Estimate { value: b - a, variance, freedom: (runs - 1) as f64 }.p_value()?))
}

/// Only on the requests that both have, since distances differ far more between requests.
fn distances(before: &Repeats, after: &Repeats) -> Tested {
    let (before, after) = before.spreads.as_ref().ok().zip(after.spreads.as_ref().ok())?;
    let shared: Vec<_> =
        after.iter().filter_map(|(request, now)| Some((before.get(request)?, now))).collect();
    let answers: usize = shared.iter().map(|(a, b)| a.answers.min(b.answers)).sum();
    (answers >= MIN_RUNS).then_some(())?;
    let change = |((a, a_error), (b, b_error)): (Part, Part)| {
        (b - a, a_error.zip(b_error).map(|(a, b)| Estimate::sum([(-1.0, a), (1.0, b)])))
    };
    let changes: Vec<Part> = shared.iter().map(|(a, b)| change((a.distance, b.distance))).collect();
    let (change, estimate) = pooled(&changes)?;
    let earlier = shared.iter().map(|(a, _)| a.distance.0).sum::<f64>() / shared.len() as f64;
    let p = if change == 0.0 { 1.0 } else { estimate?.p_value()? };
    Some((earlier, earlier + change, p))
}

fn shares((before, after): (&Share, &Share)) -> Tested {
    let clustering = before.clustering.max(after.clustering);
    let independent = |count: u64| (count as f64 / clustering).round() as u64;
    let missed = |share: &Share| (independent(share.n - share.count), independent(share.n));
    Some((before.at(None), after.at(None), fisher(missed(before), missed(after))?))
}
