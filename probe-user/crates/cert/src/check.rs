//! Conditions on the figures, such as `lift>=1`, which gate a release.

use std::{cmp::Ordering, str::FromStr};

use serde::Serialize;

use crate::{Figure, MIN_RUNS, Report, Scorer, Subject, scores::pipeline_name};

const FORM: &str = "write it like 'lift>=1', 'lift.low>1' or 'planner>writer:mean>=0.8', in quotes";
const OPERATORS: [(&str, &[Ordering]); 8] = {
    use Ordering::*;
    [
        (">=", &[Greater, Equal]),
        ("≥", &[Greater, Equal]),
        ("<=", &[Less, Equal]),
        ("≤", &[Less, Equal]),
        ("==", &[Equal]),
        ("=", &[Equal]),
        (">", &[Greater]),
        ("<", &[Less]),
    ]
};

#[derive(Clone, Debug)]
pub struct Check {
    text: String,
    subject: Option<String>,
    quantity: Quantity,
    /// The low or the high end of the figure's interval.
    end: Option<usize>,
    allowed: &'static [Ordering],
    bound: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quantity {
    Figure(Figure),
    Runs,
    Alarms,
}

#[derive(Debug, Serialize)]
pub struct Checked {
    pub check: String,
    pub subject: Option<String>,
    pub value: Option<f64>,
    pub passed: bool,
    /// Why there is no value.
    pub reason: Option<String>,
}

impl FromStr for Check {
    type Err = String;

    fn from_str(text: &str) -> Result<Check, String> {
        let (subject, rest) =
            text.rsplit_once(':').map_or((None, text), |(it, rest)| (Some(it), rest));
        let split = |&(sign, allowed)| Some((rest.split_once::<&str>(sign)?, allowed));
        let ((name, bound), allowed) =
            OPERATORS.iter().find_map(split).ok_or(format!("it compares nothing; {FORM}"))?;
        let bound = bound.trim().parse().ok().filter(|it: &f64| it.is_finite());
        let name = name.trim().to_lowercase().replace(['-', ' '], "_");
        let (name, end) = match name.rsplit_once('.') {
            Some((name, "low")) => (name, Some(0)),
            Some((name, "high")) => (name, Some(1)),
            _ => (&name[..], None),
        };
        let quantity = match Figure::ALL.iter().find(|figure| figure.name() == name) {
            Some(&figure) => Quantity::Figure(figure),
            None if name == "n" && end.is_none() => Quantity::Runs,
            None if name == "drift" && end.is_none() => Quantity::Alarms,
            None => {
                let names: Vec<&str> = Figure::ALL.iter().map(|figure| figure.name()).collect();
                return Err(format!(
                    "there is no figure {name:?}; use one of n, drift, {}",
                    names.join(", ")
                ));
            }
        };
        Ok(Check {
            text: text.trim().to_owned(),
            subject: subject.map(pipeline_name).transpose()?,
            quantity,
            end,
            allowed,
            bound: bound.ok_or(format!("it does not end in a number; {FORM}"))?,
        })
    }
}

impl Check {
    /// One result for each agent or pipeline that has the figure, and never none.
    pub fn apply(&self, report: &Report) -> Vec<Checked> {
        let is_named =
            |name: &str| self.subject.as_ref().map(|it| it.to_lowercase() == name.to_lowercase());
        match (self.quantity, &report.drift) {
            (Quantity::Alarms, None) => {
                return vec![self.result(None, Err("it needs --baseline or --baseline-run"))];
            }
            (Quantity::Alarms, Some(drift)) => {
                let is_meant =
                    |name: Option<&str>| is_named(name.unwrap_or_default()) != Some(false);
                // Coverage can always be compared, and would let a pipeline with no runs pass.
                let tests: Vec<_> =
                    drift.tests.iter().filter(|it| is_meant(it.subject.as_deref())).collect();
                let alarms = tests.iter().filter(|test| test.alarm).count() as f64;
                let untested = drift.untested.iter().find(|name| is_meant(Some(name)));
                let is_whole =
                    untested.is_none() && tests.iter().any(|test| test.subject.is_some());
                let why = "there are too few runs to compare, here or in the baseline";
                let found = (alarms > 0.0 || is_whole).then_some(alarms).ok_or(why);
                let untested = untested.filter(|_| found.is_err());
                return vec![
                    self.result(untested.or(self.subject.as_ref()).map(String::as_str), found),
                ];
            }
            (Quantity::Figure(Figure::Coverage), _) if self.subject.is_none() => {
                let value = report
                    .all
                    .coverage
                    .and_then(|it| self.pick(it.value, it.interval.as_ref()).ok());
                return vec![self.result(None, value.ok_or("nothing was recorded"))];
            }
            _ => {}
        }
        let has_figure = |subject: &Subject| match self.quantity {
            Quantity::Figure(figure @ (Figure::Consistency | Figure::MeanDistance)) => {
                subject.figures.contains_key(&figure)
            }
            // Unless it is named, an agent that never works alone has no scores to check.
            _ if subject.n == 0 && self.subject.is_none() => false,
            Quantity::Figure(figure) => subject.figures.contains_key(&figure),
            _ => true,
        };
        let subjects = report.all.pipelines.iter().chain(&report.all.agents);
        let results: Vec<Checked> = subjects
            .filter(|(name, subject)| is_named(name) != Some(false) && has_figure(subject))
            .map(|(name, subject)| self.result(Some(name), self.value(subject, report.scorer)))
            .collect();
        let why = "no such agent or pipeline with that figure has a scored run";
        if results.is_empty() {
            vec![self.result(self.subject.as_deref(), Err(why))]
        } else {
            results
        }
    }

    fn value<'a>(&self, subject: &'a Subject, scorer: Scorer) -> Result<f64, &'a str> {
        use Figure::*;
        let Quantity::Figure(figure) = self.quantity else { return Ok(subject.n as f64) };
        let is_of_quality = [Lift, LiftPValue, CohensD, StageGain, Gamma, PValue].contains(&figure);
        if is_of_quality && scorer == Scorer::WireSuccess {
            return Err(
                "wire success says nothing of quality; give --scores, --score-command or --scorer quality",
            );
        }
        let n = subject.counts.get(&figure).map_or(subject.n, |&n| n as usize);
        if self.end.is_some() && n < MIN_RUNS && subject.value(figure).is_some() {
            return Err("there are too few runs to trust an interval");
        }
        let value = subject.value(figure).ok_or_else(|| subject.unavailable[&figure].as_str())?;
        self.pick(value, subject.intervals.get(&figure))
    }

    fn pick(&self, value: f64, interval: Option<&[f64; 2]>) -> Result<f64, &'static str> {
        self.end
            .map_or(Ok(value), |end| interval.map(|it| it[end]).ok_or("the figure has no interval"))
    }

    fn result(&self, subject: Option<&str>, value: Result<f64, &str>) -> Checked {
        // A mean of 0.8 may be stored a hair under it.
        let order = |value: f64| match value - self.bound {
            apart if apart.abs() <= 1e-12 * self.bound.abs() => Ordering::Equal,
            apart => apart.partial_cmp(&0.0).unwrap_or(Ordering::Equal),
        };
        Checked {
            check: self.text.clone(),
            subject: subject.map(str::to_owned),
            value: value.ok(),
            passed: value.is_ok_and(|value| self.allowed.contains(&order(value))),
            reason: value.err().map(str::to_owned),
        }
    }
}
