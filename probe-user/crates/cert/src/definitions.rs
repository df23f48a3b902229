//! The definitions that join a pipeline's scores to those of its parts.

use crate::{
    Figure, Options,
    data::grouped,
    draws::{Draw, Sample, Share},
    statistics::{Estimate, Moments, welch},
    window::{Coverage, Window},
};

pub const FIGURES: [Figure; 14] = {
    use Figure::*;
    [
        Lift,
        LiftPValue,
        CohensD,
        Expected,
        PValue,
        Gamma,
        PassThroughGamma,
        Observability,
        Predicted,
        PredictedD,
        Epsilon,
        Omega,
        Health,
        Reliability,
    ]
};

/// Why a figure cannot be given.
#[derive(Clone, Copy, Debug)]
pub enum Lack<'a> {
    /// There are no scored runs of this agent alone, or of this pair.
    Runs(&'a str),
    RunsInBaseline(&'a str),
    Variance,
    Zero,
    Recording,
}

type Found<'a, T> = Result<T, Lack<'a>>;

/// The scores of each stage's agent alone, and of each link's pair by itself.
struct Parts<'a> {
    solos: Found<'a, Vec<&'a Sample>>,
    pairs: Found<'a, Vec<&'a Sample>>,
}

pub struct Pipeline<'a> {
    pub agents: Vec<&'a str>,
    pub own: &'a Sample,
    pub from_baseline: Vec<&'a str>,
    /// The stage with the best solo mean.
    pub best: Option<usize>,
    parts: Parts<'a>,
    /// What P and Ω are fitted on.
    fitted: Parts<'a>,
    given_prediction: Option<f64>,
    /// 1 if the mean is above P, else −1.
    side: f64,
    coverage: Option<&'a Share>,
    first_coverage: Option<&'a Share>,
    handoffs: Option<&'a Share>,
    options: &'a Options,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        name: &'a str,
        window: &'a Window,
        coverage: &'a Coverage,
        baseline: Option<&'a Window>,
        options: &'a Options,
    ) -> Option<Pipeline<'a>> {
        let own = window.scores(name).filter(|_| name.contains('>'))?;
        let agents: Vec<&str> = name.split('>').collect();
        let starts = std::iter::once(0).chain(name.match_indices('>').map(|(place, _)| place + 1));
        let pair =
            |(start, pair): (usize, &[&str])| &name[start..][..pair[0].len() + 1 + pair[1].len()];
        let pairs: Vec<&str> = starts.zip(agents.windows(2)).map(pair).collect();
        let parts = |find: &dyn Fn(&'a str) -> Found<'a, &'a Sample>| Parts {
            solos: agents.iter().map(|agent| find(agent)).collect(),
            pairs: pairs.iter().map(|pair| find(pair)).collect(),
        };
        let here =
            |part| window.scores(part).or_else(|| baseline?.scores(part)).ok_or(Lack::Runs(part));
        let fitted = |part| match baseline {
            Some(baseline) => baseline.scores(part).ok_or(Lack::RunsInBaseline(part)),
            None => here(part),
        };
        let all_parts = agents.iter().chain(&pairs).copied();
        let mut from_baseline: Vec<&str> =
            all_parts.filter(|&part| window.scores(part).is_none() && here(part).is_ok()).collect();
        from_baseline.sort_unstable();
        from_baseline.dedup();

        let mut pipeline = Pipeline {
            own,
            from_baseline,
            best: None,
            parts: parts(&here),
            fitted: parts(&fitted),
            given_prediction: options.predictions.get(name).copied(),
            side: 1.0,
            coverage: coverage.shares.get(&None),
            first_coverage: coverage.shares.get(&Some(agents[0])),
            handoffs: window.groups.get(name)?.handoffs.as_ref(),
            options,
            agents,
        };
        let means = pipeline.parts.solos.iter().flatten().map(|solo| solo.moments.mean);
        pipeline.best =
            means.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(stage, _)| stage);
        if pipeline.at(Figure::Predicted, None).is_ok_and(|predicted| predicted > own.moments.mean)
        {
            pipeline.side = -1.0;
        }
        Some(pipeline)
    }

    /// The size of the smallest sample that the figures draw on.
    pub fn fewest_runs(&self) -> usize {
        let parts = self.parts.solos.iter().flatten().chain([&self.own]);
        parts.map(|sample| sample.moments.n).min().unwrap_or_default()
    }

    pub fn at(&self, figure: Figure, draw: Draw) -> Found<'a, f64> {
        let own = self.own.at(draw);
        let best = || Ok(self.parts.solos()?[self.best.unwrap_or_default()].at(draw));
        let share = |share: Option<&Share>| share.map(|it| it.at(draw)).ok_or(Lack::Recording);
        let deviation = |variance: Option<f64>| {
            variance.filter(|&variance| variance != 0.0).map(f64::sqrt).ok_or(Lack::Variance)
        };
        let value = match figure {
            Figure::Lift => own.mean / best()?.mean,
            Figure::LiftPValue => welch(own, best()?).ok_or(Lack::Variance)?,
            Figure::CohensD => (own.mean - best()?.mean) / deviation(own.pooled_variance(best()?))?,
            Figure::Expected => self.parts.product(draw)?,
            Figure::PValue => self.against_product(own)?,
            Figure::Gamma => self.parts.links(draw)?.product(),
            Figure::PassThroughGamma => {
                self.parts.solos()?[1..].iter().map(|solo| solo.at(draw).mean.recip()).product()
            }
            Figure::Observability => {
                let gamma = self.at(Figure::Gamma, draw)?;
                gamma * self.options.base_observability.map_or(share(self.first_coverage), Ok)?
            }
            Figure::Predicted => match self.given_prediction {
                Some(given) => given,
                None => self.fitted.product(draw)? * self.scale(draw)?,
            },
            Figure::PredictedD => {
                (own.mean - self.at(Figure::Predicted, draw)?) / deviation(own.variance)?
            }
            // A draw on the other side of P counts as 0, so that the interval can reach 0.
            Figure::Epsilon => {
                match self.side * (own.mean / self.at(Figure::Predicted, draw)? - 1.0) {
                    ..0.0 => 0.0,
                    error => error,
                }
            }
            Figure::Omega => {
                let solos = self.fitted.solos()?.iter().map(|solo| solo.at(draw));
                let squares = solos.clone().map(|solo| Some(solo.mean.powi(2) + solo.variance?));
                let of_means: f64 = solos.map(|solo| solo.mean.powi(2)).product();
                let spread = squares.product::<Option<f64>>().map(|squares| squares - of_means);
                own.variance.ok_or(Lack::Variance)?
                    / (self.scale(draw)? * deviation(spread)?).powi(2)
            }
            Figure::Health => {
                let weak_links: f64 =
                    self.parts.links(draw)?.map(|it| it.clamp(0.0, 1.0)).product();
                weak_links / (1.0 + self.at(Figure::Epsilon, draw)?) * share(self.coverage)?
            }
            Figure::Reliability => (-self.at(Figure::Epsilon, draw)?).exp() * share(self.handoffs)?,
            _ => unreachable!("{figure:?} is not in FIGURES"),
        };
        if value.is_finite() { Ok(value) } else { Err(Lack::Zero) }
    }

    /// Definition 7's K.
    fn scale(&self, draw: Draw) -> Found<'a, f64> {
        Ok(self.fitted.links(draw)?.map(|gamma| gamma * self.options.alpha).product())
    }

    /// Welch's test, with the variance of the product of the solo means by the delta method.
    fn against_product(&self, own: Moments) -> Found<'a, f64> {
        let (solos, product) = (self.parts.solos()?, self.parts.product(None)?);
        let term = |uses: Vec<&&Sample>| {
            let solo = uses[0].moments;
            Some((uses.len() as f64 * product / solo.mean, solo.estimate()?))
        };
        if product == 0.0 {
            return Err(Lack::Zero);
        }
        let terms = grouped(self.agents.iter().zip(solos)).into_values().map(term);
        let terms = terms.chain([own.estimate().map(|own| (1.0, own))]);
        let sum = terms.collect::<Option<Vec<_>>>().map(Estimate::sum);
        sum.and_then(|sum| Estimate { value: own.mean - product, ..sum }.p_value())
            .ok_or(Lack::Variance)
    }
}

impl<'a> Parts<'a> {
    fn solos(&self) -> Found<'a, &[&'a Sample]> {
        self.solos.as_deref().map_err(|lack| *lack)
    }

    fn product(&self, draw: Draw) -> Found<'a, f64> {
        Ok(self.solos()?.iter().map(|solo| solo.at(draw).mean).product())
    }

    /// The γ of each link.
    fn links(&self, draw: Draw) -> Found<'a, impl Iterator<Item = f64>> {
        let (solos, pairs) = (self.solos()?, self.pairs.as_deref().map_err(|lack| *lack)?);
        let mean = move |sample: &Sample| sample.at(draw).mean;
        let links = pairs.iter().zip(solos.windows(2));
        Ok(links.map(move |(pair, solos)| mean(pair) / (mean(solos[0]) * mean(solos[1]))))
    }
}

impl Lack<'_> {
    pub fn explanation(self) -> String {
        const HOW: &str = "`pathprobe lab trial` makes them from a recorded run of the pipeline";
        let alone = |part: &str| if part.contains('>') { "by itself" } else { "alone" };
        match self {
            Lack::Runs(part) => format!("there are no scored runs of {part} {}; {HOW}", alone(part)),
            Lack::RunsInBaseline(part) => {
                format!("the baseline has no scored runs of {part} {}; {HOW}", alone(part))
            }
            Lack::Variance => "it needs at least two scores for the pipeline and for each agent, and scores that vary".to_owned(),
            Lack::Zero => "it would divide by a mean score of 0".to_owned(),
            Lack::Recording => "it needs recorded runs; name their store with --store".to_owned(),
        }
    }
}
