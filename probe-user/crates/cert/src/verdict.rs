//! What the figures come to, in plain words.

use crate::{Drift, Figure, Figures, MIN_RUNS, Report, Scorer, Subject};

const BY_WIRE: &str = "No verdict on quality: wire success speaks only of reliability. Give --scores, --score-command or --scorer quality.";
const NO_PIPELINE: &str =
    "No verdict: there is no scored run in which one agent's answer goes to another.";

pub fn verdicts(report: &Report) -> Vec<String> {
    let pipelines = &report.all.pipelines;
    let mut verdicts = match report.scorer {
        Scorer::WireSuccess => vec![BY_WIRE.to_owned()],
        _ if pipelines.is_empty() => vec![NO_PIPELINE.to_owned()],
        _ => pipelines
            .iter()
            .map(|(name, it)| format!("{name}: {}.", of(name, it, report)))
            .collect(),
    };
    verdicts.extend(report.drift.iter().flat_map(of_drift));
    verdicts
}

fn of(name: &str, pipeline: &Subject, report: &Report) -> String {
    let Some((lift, best)) = pipeline.in_words(Figure::Lift).zip(pipeline.best_agent.as_ref())
    else {
        let gain = pipeline.in_words(Figure::StageGain);
        let gain = gain.map(|gain| format!("each stage changes the score by {gain}, but "));
        let why = &pipeline.unavailable[&Figure::Lift];
        return format!("{}no verdict, as {why}", gain.unwrap_or_default());
    };
    let source: &Figures = match &report.baseline {
        Some(baseline) if pipeline.from_baseline.contains(best) => baseline,
        _ => &report.all,
    };
    let alone = &source.agents[best];
    let ratio = |figure: Figure| {
        let ratio =
            Some(pipeline.value(figure)? / alone.value(figure)?).filter(|it| it.is_finite())?;
        Some(format!("{ratio:.1} times the {}", figure.label()))
    };
    let costs: Vec<String> =
        [Figure::Tokens, Figure::LatencyMs].into_iter().filter_map(ratio).collect();
    let cost =
        if costs.is_empty() { String::new() } else { format!(", for {}", costs.join(" and ")) };

    let mut others: Vec<&str> = name.split('>').filter(|agent| agent != best).collect();
    others.sort_unstable();
    others.dedup();
    let beats = |it: &Subject| Some(it.value(Figure::Lift)? > 1.0);
    let by_category = report.categories.values().filter_map(|it| beats(it.pipelines.get(name)?));
    let is_reversed = by_category.clone().count() > 1
        && by_category.into_iter().all(|it| Some(!it) == beats(pipeline));
    let finding = match pipeline.intervals.get(&Figure::Lift) {
        _ if pipeline.n.min(alone.n) < MIN_RUNS => {
            format!("too few runs for a verdict, which needs {MIN_RUNS} of each")
        }
        _ if is_reversed => {
            "no verdict, as the mix of tasks differs and every category says the opposite"
                .to_owned()
        }
        Some(&[low, _]) if low > 1.0 => "it beats its best agent".to_owned(),
        Some(&[_, high]) if high <= 1.0 => match others[..] {
            [] => "the later stages add nothing".to_owned(),
            [other] => format!("{other} adds nothing"),
            _ => format!("{} add nothing", others.join(" and ")),
        },
        _ => "no difference is shown".to_owned(),
    };
    format!("{finding}: lift {lift} against {best} alone{cost}")
}

fn of_drift(drift: &Drift) -> Vec<String> {
    let alarms = drift.tests.iter().filter(|test| test.alarm);
    let mut verdicts = match (drift.tests.len(), drift.alarms) {
        (0, _) => vec![format!(
            "No verdict on drift: nothing has {MIN_RUNS} runs both here and in the baseline."
        )],
        (_, 0) => {
            vec![format!("No drift is shown, at a false-alarm rate of {}.", drift.false_alarm_rate)]
        }
        _ => alarms.map(|change| format!("Drift: {}.", change.summary())).collect(),
    };
    let untested =
        |name| format!("No verdict on drift for {name}: it has under {MIN_RUNS} scored runs here.");
    verdicts.extend(drift.untested.iter().map(untested));
    verdicts
}
