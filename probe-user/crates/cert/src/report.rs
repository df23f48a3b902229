//! Every figure for every agent and pipeline: over all, by category and by time window.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    Checked, DEFAULT_ALPHA, DEFAULT_FALSE_ALARM_RATE, Data, Drift, Scorer, Selection, Subject,
    consistency::Vectors,
    data::Slice,
    definitions::Pipeline,
    draws::Share,
    subjects,
    verdict::verdicts,
    window::{Coverage, Window},
};

const MAX_CATEGORIES: usize = 100;
const MAX_WINDOWS: usize = 400;

pub struct Options {
    pub scorer: Scorer,
    pub alpha: f64,
    /// Definition 4's O_base, in place of the first agent's coverage.
    pub base_observability: Option<f64>,
    /// A P for a pipeline, in place of Definition 5.
    pub predictions: BTreeMap<String, f64>,
    pub selection: Selection,
    /// What it holds is left out of `selection`.
    pub baseline: Option<Selection>,
    pub window: Option<SignedDuration>,
    pub false_alarm_rate: f64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "that makes {0} windows, and the limit is {MAX_WINDOWS}; give a longer --window, or --since"
)]
pub struct TooManyWindows(usize);

#[derive(Debug, Serialize)]
pub struct Report {
    /// Where every score in the report came from.
    pub scorer: Scorer,
    pub alpha: f64,
    /// The model behind the distances and Q, if any was needed.
    pub embedding_model: Option<String>,
    #[serde(flatten)]
    pub all: Figures,
    pub categories: BTreeMap<String, Figures>,
    /// How many smaller ones are past the limit.
    pub categories_omitted: usize,
    pub windows: Vec<Figures>,
    pub baseline: Option<Figures>,
    pub drift: Option<Drift>,
    pub verdicts: Vec<String>,
    pub checks: Vec<Checked>,
}

#[derive(Debug, Serialize)]
pub struct Figures {
    pub selection: Selection,
    /// Definition 10. `None` without a recording.
    pub coverage: Option<Ratio>,
    /// Recorded runs that got no score.
    pub unscored_runs: usize,
    /// The runs that trials made, and all the runs.
    pub trial_runs: usize,
    pub runs: usize,
    pub agents: BTreeMap<String, Subject>,
    pub pipelines: BTreeMap<String, Subject>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    pub value: f64,
    pub count: u64,
    pub n: u64,
    pub interval: Option<[f64; 2]>,
}

impl Options {
    pub fn new(scorer: Scorer) -> Options {
        Options {
            scorer,
            alpha: DEFAULT_ALPHA,
            base_observability: None,
            predictions: BTreeMap::new(),
            selection: Selection::default(),
            baseline: None,
            window: None,
            false_alarm_rate: DEFAULT_FALSE_ALARM_RATE,
        }
    }
}

impl Report {
    pub fn new(
        data: &Data,
        options: &Options,
        vectors: &mut Vectors,
    ) -> Result<Report, TooManyWindows> {
        let Options { selection, baseline, .. } = options;
        let is_earlier = |context: &_| baseline.as_ref().is_some_and(|it| it.holds(context));
        let slice = data.slice(|context| selection.holds(context) && !is_earlier(context));
        let windows = windows(&slice, options)?;
        let earlier = baseline.as_ref().map(|_| data.slice(is_earlier));
        let fitted = earlier.as_ref().map(|slice| Window::new("baseline", slice, vectors));
        let earlier_coverage = earlier.as_ref().map(|slice| Coverage::new("baseline", slice));
        let (window, coverage) = (Window::new("", &slice, vectors), Coverage::new("", &slice));
        let all = Figures::new(selection.clone(), &window, &coverage, fitted.as_ref(), options);

        let (chosen, categories_omitted) = categories(&slice);
        let earlier_categories =
            earlier.as_ref().map(|slice| slice.split(|it| it.category.as_deref()));
        let mut categories = BTreeMap::new();
        for (name, part) in chosen {
            let fitted = earlier_categories.as_ref().map(|earlier| {
                Window::new("baseline", earlier.get(name).unwrap_or(&Slice::default()), vectors)
            });
            let selection = Selection { category: Some(name.to_owned()), ..selection.clone() };
            let window = Window::new("", &part, vectors);
            let figures = Figures::new(selection, &window, &coverage, fitted.as_ref(), options);
            categories.insert(name.to_owned(), figures);
        }
        let in_window = |(selection, part): (Selection, Slice)| {
            let (window, coverage) = (Window::new("", &part, vectors), Coverage::new("", &part));
            Figures::new(selection, &window, &coverage, fitted.as_ref(), options)
        };
        let before = fitted.as_ref().zip(earlier_coverage.as_ref());
        let mut report = Report {
            scorer: options.scorer,
            alpha: options.alpha,
            embedding_model: None,
            all,
            categories,
            categories_omitted,
            windows: windows.into_iter().map(in_window).collect(),
            baseline: baseline.clone().zip(before).map(|(selection, (window, coverage))| {
                Figures::new(selection, window, coverage, None, options)
            }),
            drift: before.map(|before| Drift::between(before, (&window, &coverage), options)),
            verdicts: Vec::new(),
            checks: Vec::new(),
        };
        report.verdicts = verdicts(&report);
        Ok(report)
    }
}

/// The largest that have two scores for some pipeline, and how many more there are.
fn categories<'a>(slice: &Slice<'a>) -> (Vec<(&'a str, Slice<'a>)>, usize) {
    let has_repeats = |part: &Slice| {
        let mut seen = BTreeSet::new();
        part.runs.iter().any(|run| run.score.is_some() && !seen.insert(&run.pipeline))
    };
    let parts = slice.split(|context| context.category.as_deref()).into_iter();
    let mut parts: Vec<_> = parts.filter(|(_, part)| has_repeats(part)).collect();
    parts.sort_by_key(|(_, part)| std::cmp::Reverse(part.runs.len()));
    let omitted = parts.len().saturating_sub(MAX_CATEGORIES);
    parts.truncate(MAX_CATEGORIES);
    (parts, omitted)
}

/// Counted from `--since`, else from the epoch, so that hours and UTC days come out whole.
fn windows<'a>(
    slice: &Slice<'a>,
    options: &Options,
) -> Result<Vec<(Selection, Slice<'a>)>, TooManyWindows> {
    let Some(length) = options.window.map(|window| window.as_nanos()) else {
        return Ok(Vec::new());
    };
    let origin = options.selection.since.unwrap_or_default().as_nanosecond();
    let parts =
        slice.split(|context| Some((context.time?.as_nanosecond() - origin).div_euclid(length)));
    if parts.len() > MAX_WINDOWS {
        return Err(TooManyWindows(parts.len()));
    }
    let dated = |(number, part): (i128, Slice<'a>)| {
        let [since, until] =
            [number, number + 1].map(|it| Timestamp::from_nanosecond(origin + it * length).ok());
        let until = until.into_iter().chain(options.selection.until).min();
        (Selection { since, until, ..options.selection.clone() }, part)
    };
    Ok(parts.into_iter().map(dated).collect())
}

impl Figures {
    fn new(
        selection: Selection,
        window: &Window,
        coverage: &Coverage,
        baseline: Option<&Window>,
        options: &Options,
    ) -> Figures {
        let names = window.groups.keys().flat_map(|name| name.split('>'));
        let names: BTreeSet<&str> = names.chain(window.repeats.keys().copied()).collect();
        let agent = |name: &str| (name.to_owned(), subjects::agent(name, window, coverage));
        let pipeline = |name: &&str| {
            let pipeline = Pipeline::new(name, window, coverage, baseline, options)?;
            Some(((*name).to_owned(), subjects::pipeline(name, &pipeline, window)))
        };
        let runs = window.groups.values().flat_map(|group| &group.runs);
        Figures {
            selection,
            coverage: coverage.shares.get(&None).map(Ratio::of),
            runs: runs.clone().count(),
            trial_runs: runs.clone().filter(|run| run.is_trial).count(),
            unscored_runs: runs.filter(|run| run.score.is_none()).count(),
            agents: names.into_iter().map(agent).collect(),
            pipelines: window.groups.keys().filter_map(pipeline).collect(),
        }
    }
}

impl Ratio {
    fn of(share: &Share) -> Ratio {
        let interval = Some(share.interval());
        Ratio { value: share.at(None), count: share.count, n: share.n, interval }
    }
}
