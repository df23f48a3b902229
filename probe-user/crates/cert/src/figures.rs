//! The definitions, each as a function of the moments of a pipeline and of its parts.

use serde::Serialize;

use crate::statistics::{Moments, welch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    /// The product of the agents' solo means.
    Expected,
    /// Definition 3. For more than two agents, the product over the links.
    Gamma,
    /// The γ that the pipeline would have if every later agent only forwarded its input.
    PassThroughGamma,
    /// The pipeline's mean over the best solo mean.
    Lift,
    /// Welch's test of the pipeline's mean against `Expected`.
    PValue,
    /// Welch's test of the pipeline's mean against the best solo mean.
    LiftPValue,
    /// Definition 5.
    Predicted,
    /// Definition 6.
    Epsilon,
    /// Definition 7.
    Omega,
    /// Definition 8.
    Health,
    /// Definition 9.
    Reliability,
}

impl Figure {
    pub const ALL: [Figure; 11] = {
        use Figure::*;
        [
            Expected,
            Gamma,
            PassThroughGamma,
            Lift,
            PValue,
            LiftPValue,
            Predicted,
            Epsilon,
            Omega,
            Health,
            Reliability,
        ]
    };

    pub fn is_test(self) -> bool {
        matches!(self, Figure::PValue | Figure::LiftPValue)
    }
}

/// Why a figure cannot be given.
#[derive(Debug)]
pub enum Lack<'a> {
    /// There are no runs of this agent alone, or of this pair.
    Runs(&'a [String]),
    Variance,
    Zero,
    Recording,
}

/// What the figures of one pipeline are computed from.
pub struct Inputs<'a> {
    pub agents: &'a [String],
    pub alpha: f64,
    pub moments: &'a dyn Fn(&[String]) -> Option<Moments>,
    pub coverage: Option<f64>,
    pub handoff_success: Option<f64>,
}

impl<'a> Inputs<'a> {
    pub fn figure(&self, figure: Figure) -> Result<f64, Lack<'a>> {
        let observed = self.of(self.agents)?;
        let solos =
            self.agents.chunks(1).map(|agent| self.of(agent)).collect::<Result<Vec<_>, _>>()?;
        let expected: f64 = solos.iter().map(|solo| solo.mean).product();
        let best =
            solos.iter().copied().max_by(|a, b| a.mean.total_cmp(&b.mean)).unwrap_or(observed);
        let decay = self.alpha.powi(self.agents.len() as i32 - 1);
        let value = match figure {
            Figure::Expected => expected,
            Figure::Gamma => self.links()?.iter().product(),
            Figure::PassThroughGamma => solos[1..].iter().map(|solo| solo.mean.recip()).product(),
            Figure::Lift => observed.mean / best.mean,
            Figure::PValue => {
                welch(observed.mean - expected, &self.product_terms(observed, &solos))
                    .ok_or(Lack::Variance)?
            }
            Figure::LiftPValue => welch(observed.mean - best.mean, &[(1.0, observed), (1.0, best)])
                .ok_or(Lack::Variance)?,
            Figure::Predicted => expected * self.figure(Figure::Gamma)? * decay,
            Figure::Epsilon => (observed.mean / self.figure(Figure::Predicted)? - 1.0).abs(),
            Figure::Omega => {
                let scale = decay * self.figure(Figure::Gamma)?;
                let squares = solos.iter().map(|solo| Some(solo.mean.powi(2) + solo.variance?));
                let squares: f64 = squares.product::<Option<f64>>().ok_or(Lack::Variance)?;
                let product_of_squares: f64 = solos.iter().map(|solo| solo.mean.powi(2)).product();
                let spread = Some(squares - product_of_squares).filter(|&spread| spread > 0.0);
                observed
                    .variance
                    .zip(spread)
                    .map(|(variance, spread)| variance / (scale.powi(2) * spread))
                    .ok_or(Lack::Variance)?
            }
            Figure::Health => {
                let weak_links: f64 = self.links()?.iter().map(|gamma| gamma.min(1.0)).product();
                weak_links / (1.0 + self.figure(Figure::Epsilon)?)
                    * self.coverage.ok_or(Lack::Recording)?
            }
            Figure::Reliability => {
                (-self.figure(Figure::Epsilon)?).exp()
                    * self.handoff_success.ok_or(Lack::Recording)?
            }
        };
        if value.is_finite() { Ok(value) } else { Err(Lack::Zero) }
    }

    fn of(&self, agents: &'a [String]) -> Result<Moments, Lack<'a>> {
        (self.moments)(agents).ok_or(Lack::Runs(agents))
    }

    /// The γ of each link, from runs of that pair by itself.
    fn links(&self) -> Result<Vec<f64>, Lack<'a>> {
        let gamma = |pair: &'a [String]| {
            Ok(self.of(pair)?.mean / (self.of(&pair[..1])?.mean * self.of(&pair[1..])?.mean))
        };
        self.agents.windows(2).map(gamma).collect()
    }

    /// The observed mean, and each distinct agent's mean weighted by the slope of the product in it.
    fn product_terms(&self, observed: Moments, solos: &[Moments]) -> Vec<(f64, Moments)> {
        let without = |stage: usize| -> f64 {
            solos
                .iter()
                .enumerate()
                .filter(|&(other, _)| other != stage)
                .map(|(_, solo)| solo.mean)
                .product()
        };
        let mut terms = vec![(1.0, observed)];
        for (stage, agent) in self.agents.iter().enumerate() {
            if !self.agents[..stage].contains(agent) {
                let uses = self.agents.iter().filter(|other| *other == agent).count();
                terms.push((without(stage) * uses as f64, solos[stage]));
            }
        }
        terms
    }
}
