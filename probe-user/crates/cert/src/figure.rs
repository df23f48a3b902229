//! The figures by name, and an agent's or a pipeline's set of them.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

macro_rules! figures {
    ($($(#[$doc:meta])* $variant:ident $name:literal $label:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Figure { $($(#[$doc])* $variant,)* }

        impl Figure {
            pub const ALL: &[Figure] = &[$(Figure::$variant,)*];

            /// As JSON and `--check` have it.
            pub fn name(self) -> &'static str {
                match self { $(Figure::$variant => $name,)* }
            }

            pub fn label(self) -> &'static str {
                match self { $(Figure::$variant => $label,)* }
            }
        }
    };
}

figures! {
    /// Definition 2.
    Mean "mean" "mean score",
    Std "std" "standard deviation",
    Variance "variance" "variance",
    Tokens "tokens" "tokens",
    LatencyMs "latency_ms" "latency",
    /// Definition 1.
    Consistency "consistency" "consistency C",
    MeanDistance "mean_distance" "mean distance",
    /// Definition 10.
    Coverage "coverage" "coverage",
    /// The pipeline's mean over the best solo mean.
    Lift "lift" "lift",
    /// Welch's test of the pipeline's mean against the best solo mean.
    LiftPValue "lift_p_value" "p of the lift",
    CohensD "cohens_d" "Cohen's d",
    StageGain "stage_gain" "stage gain",
    /// The product of the agents' solo means.
    Expected "expected" "product of means",
    /// Welch's test of the pipeline's mean against `Expected`.
    PValue "p_value" "p against the product",
    /// Definition 3. For more than two agents, the product over the links.
    Gamma "gamma" "coordination γ",
    /// The γ that the pipeline would have if every later agent only forwarded its input.
    PassThroughGamma "pass_through_gamma" "γ of mere forwarding",
    /// Definition 4.
    Observability "observability" "chain observability",
    /// Definition 5.
    Predicted "predicted" "baseline P",
    /// The mean's distance from P, in standard deviations.
    PredictedD "predicted_d" "d against P",
    /// Definition 6.
    Epsilon "epsilon" "prediction error ε",
    /// Definition 7.
    Omega "omega" "unpredictability Ω",
    /// Definition 8.
    Health "health" "health H",
    /// Definition 9.
    Reliability "reliability" "reliability R",
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// An agent, a pipeline, or one stage of a pipeline.
#[derive(Debug, Default, Serialize)]
pub struct Subject {
    /// Scored runs. For an agent, those in which it worked alone.
    pub n: usize,
    #[serde(flatten)]
    pub figures: BTreeMap<Figure, Option<f64>>,
    pub intervals: BTreeMap<Figure, [f64; 2]>,
    /// The n of each figure that does not come from the scored runs.
    pub counts: BTreeMap<Figure, u64>,
    /// Why each null figure is null, and what would supply it.
    pub unavailable: BTreeMap<Figure, String>,
    /// The agent that the lift is measured against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_agent: Option<String>,
    /// The agents and pairs whose runs were taken from the baseline, for want of any here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub from_baseline: Vec<String>,
    /// The gain of each stage after the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Subject>,
}

impl Subject {
    pub fn value(&self, figure: Figure) -> Option<f64> {
        *self.figures.get(&figure)?
    }

    pub(crate) fn put(&mut self, figure: Figure, found: Result<(f64, Option<[f64; 2]>), String>) {
        self.figures.insert(figure, found.as_ref().ok().map(|(value, _)| *value));
        match found {
            Ok((_, interval)) => self.intervals.extend(interval.map(|it| (figure, it))),
            Err(reason) => _ = self.unavailable.insert(figure, reason),
        }
    }

    /// Such as "0.86 (0.80 to 0.92)".
    pub(crate) fn in_words(&self, figure: Figure) -> Option<String> {
        let interval = self.intervals.get(&figure);
        let interval = interval.map(|[low, high]| format!(" ({low:.2} to {high:.2})"));
        Some(format!("{:.2}{}", self.value(figure)?, interval.unwrap_or_default()))
    }
}
