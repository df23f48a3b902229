//! Seeded draws of what a sample's true mean and variance may be. A figure's interval is the middle
//! 95% of its values over the draws of all that it is made from.

use std::ops::RangeInclusive;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Beta, ChiSquared, Distribution, StudentT};
use statrs::function::beta::beta_reg;

use crate::statistics::{Moments, variance_freedom};

pub const DRAWS: usize = 2000;
/// Smaller samples have too few distinct resamples. For larger ones the bootstrap's t is Student's,
/// which costs nothing to draw.
const RESAMPLED: RangeInclusive<usize> = 10..=100;
/// A resample of nearly equal scores counts as having this much of the sample's variance at least.
const MIN_VARIANCE: f64 = 1.0 / 16.0;

/// One of the draws, or `None` for the data as they are.
pub type Draw = Option<usize>;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From 0 to 1.
    Score,
    Amount,
    Difference,
}

pub struct Sample {
    pub moments: Moments,
    /// Whether every score is 0 or 1.
    pub is_binary: bool,
    /// Means and variances. Empty for a single value.
    draws: Vec<(f64, f64)>,
}

/// A count out of a total.
pub struct Share {
    pub count: u64,
    pub n: u64,
    /// How many of the items make one independent item, as they fail together in a pathway.
    pub clustering: f64,
    draws: Vec<f64>,
}

impl Sample {
    /// Each `name` has its own draws, so that intervals do not depend on which others there are.
    pub fn new(name: &str, scale: Scale, values: impl Iterator<Item = f64>) -> Option<Sample> {
        // Sorted, so that the order of the rows makes no difference.
        let mut values: Vec<f64> = values.collect();
        values.sort_unstable_by(f64::total_cmp);
        let moments = (!values.is_empty()).then(|| Moments::of(&values))?;
        let is_binary = scale == Scale::Score && values.iter().all(|&it| it == 0.0 || it == 1.0);
        let (random, n) = (&mut seeded(name), values.len() as f64);
        let draws = match moments.variance {
            None => Vec::new(),
            Some(_) if is_binary => {
                let shares = jeffreys(random, moments.mean, n)?;
                shares.into_iter().map(|share| (share, share * (1.0 - share))).collect()
            }
            Some(0.0) => vec![(moments.mean, 0.0); DRAWS],
            Some(variance) => {
                let (low, high) = match scale {
                    Scale::Score => (0.0, 1.0),
                    Scale::Amount => (0.0, f64::INFINITY),
                    Scale::Difference => (-1.0, 1.0),
                };
                let mean = |t: f64| (moments.mean - t * (variance / n).sqrt()).clamp(low, high);
                let means = pivots(random, &values, moments)?.into_iter().map(mean);
                means.zip(variances(random, &values, moments)?).collect()
            }
        };
        Some(Sample { moments, is_binary, draws })
    }

    /// Not a number for a draw of a single value, which says nothing of its own error.
    pub fn at(&self, draw: Draw) -> Moments {
        let Some(draw) = draw else { return self.moments };
        let (mean, variance) = self.draws.get(draw).copied().unwrap_or((f64::NAN, f64::NAN));
        Moments { n: self.moments.n, mean, variance: Some(variance) }
    }
}

impl Share {
    /// From clusters, each a count, its total, and how many such clusters there are.
    pub fn new(name: &str, clusters: &[(u64, u64, u64)]) -> Option<Share> {
        let count: u64 = clusters.iter().map(|(count, _, times)| count * times).sum();
        let n: u64 = clusters.iter().map(|(_, total, times)| total * times).sum();
        let share = (n > 0).then(|| count as f64 / n as f64)?;
        let square = |&(count, total, times): &(u64, u64, u64)| {
            (count as f64 - share * total as f64).powi(2) * times as f64
        };
        let squares: f64 = clusters.iter().map(square).sum();
        let clustering = (squares / (n as f64 * share * (1.0 - share))).max(1.0);
        let draws = mid_p(&mut seeded(name), share, n as f64 / clustering);
        Some(Share { count, n, clustering, draws })
    }

    pub fn at(&self, draw: Draw) -> f64 {
        draw.map_or(self.count as f64 / self.n as f64, |draw| self.draws[draw])
    }

    /// The ends that the draws approach. A count has few values, so the draws' own error would
    /// always fall on the same ones.
    pub fn interval(&self) -> [f64; 2] {
        let (share, n) = (self.at(None), self.n as f64 / self.clustering);
        let below = |at: f64, side: f64| match (share * n + side, (1.0 - share) * n + (1.0 - side))
        {
            (0.0, _) => 1.0,
            (_, 0.0) => 0.0,
            (a, b) => beta_reg(a, b, at),
        };
        let [low, high] = [0.025, 0.975].map(|tail| {
            let halve = |[low, high]: [f64; 2], _| match (low + high) / 2.0 {
                middle if below(middle, 0.0) + below(middle, 1.0) < 2.0 * tail => [middle, high],
                middle => [low, middle],
            };
            (0..40).fold([0.0, 1.0], halve)[0]
        });
        [low.min(share), high.max(share)]
    }
}

/// `None` if the figure has no value in too many draws. The interval takes in the figure itself.
pub fn interval(figure: impl Fn(Draw) -> Option<f64>) -> Option<[f64; 2]> {
    let value = figure(None)?;
    let mut drawn: Vec<f64> =
        (0..DRAWS).filter_map(|draw| figure(Some(draw))).filter(|it| it.is_finite()).collect();
    // Those without a value may lie at either end.
    let tail = (DRAWS / 40).checked_sub(DRAWS - drawn.len())?;
    let ends = [tail, drawn.len() - 1 - tail];
    let [low, high] = ends.map(|rank| *drawn.select_nth_unstable_by(rank, f64::total_cmp).1);
    Some([low.min(value), high.max(value)])
}

fn seeded(name: &str) -> ChaCha8Rng {
    let mix = |seed: u64, byte| (seed ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    ChaCha8Rng::seed_from_u64(name.bytes().fold(0x4345_5254, mix))
}

fn jeffreys(random: &mut ChaCha8Rng, share: f64, n: f64) -> Option<Vec<f64>> {
    let law = Beta::new(share * n + 0.5, (1.0 - share) * n + 0.5).ok()?;
    Some(law.sample_iter(random).take(DRAWS).collect())
}

/// Half from each of the laws behind the exact interval's two ends. Close to 1, where coverage
/// mostly lies, Jeffreys' interval is too narrow.
fn mid_p(random: &mut ChaCha8Rng, share: f64, n: f64) -> Vec<f64> {
    let draw = |_| {
        let side = f64::from(random.random_bool(0.5));
        let law = Beta::new(share * n + side, (1.0 - share) * n + (1.0 - side));
        // There is no such law when all or none were counted.
        law.map_or(share, |law| law.sample(random))
    };
    (0..DRAWS).map(draw).collect()
}

/// The studentized bootstrap's values of t.
fn pivots(random: &mut ChaCha8Rng, values: &[f64], moments: Moments) -> Option<Vec<f64>> {
    let n = values.len() as f64;
    if !RESAMPLED.contains(&values.len()) {
        return Some(StudentT::new(n - 1.0).ok()?.sample_iter(random).take(DRAWS).collect());
    }
    let (floor, mut drawn) = (moments.variance? * MIN_VARIANCE, values.to_vec());
    let pivot = |_| {
        drawn.fill_with(|| values[random.random_range(0..values.len() as u32) as usize]);
        let resample = Moments::of(&drawn);
        Some((resample.mean - moments.mean) / (resample.variance?.max(floor) / n).sqrt())
    };
    (0..DRAWS).map(pivot).collect()
}

/// From χ², with the degrees of freedom that the sample's kurtosis leaves.
fn variances(random: &mut ChaCha8Rng, values: &[f64], moments: Moments) -> Option<Vec<f64>> {
    let variance = moments.variance?;
    let freedom = variance_freedom(values)?;
    let draws = ChiSquared::new(freedom).ok()?.sample_iter(random).take(DRAWS);
    Some(draws.map(|drawn| variance * freedom / drawn).collect())
}
