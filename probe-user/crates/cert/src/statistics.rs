//! Moments, Welch's test and intervals.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use statrs::distribution::{ContinuousCDF, StudentsT};

const SEED: u64 = 0x4345_5254;
const MAX_RESAMPLES: usize = 2000;
const MIN_RESAMPLES: usize = 200;
/// Large samples get fewer resamples, down to the minimum, to keep to about this many draws.
const DRAWS: usize = 40_000_000;
/// The normal quantile for a two-sided 95% interval.
const Z: f64 = 1.959_963_984_540_054;

#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub n: usize,
    pub mean: f64,
    /// The sample variance, which needs two scores.
    pub variance: Option<f64>,
}

impl Moments {
    /// `scores` is not empty.
    pub fn of(scores: &[f64]) -> Moments {
        let n = scores.len();
        // Measured from the first score, equal scores have a variance of exactly 0.
        let mean = scores[0] + scores.iter().map(|score| score - scores[0]).sum::<f64>() / n as f64;
        let squares: f64 = scores.iter().map(|score| (score - mean).powi(2)).sum();
        Moments { n, mean, variance: (n > 1).then(|| squares / (n - 1) as f64) }
    }
}

/// The two-sided p of Welch's test for a `difference` that is a weighted sum of independent means.
pub fn welch(difference: f64, terms: &[(f64, Moments)]) -> Option<f64> {
    let (mut variance, mut spread) = (0.0, 0.0);
    for (weight, moments) in terms {
        let part = weight.powi(2) * moments.variance? / moments.n as f64;
        variance += part;
        spread += part.powi(2) / (moments.n - 1) as f64;
    }
    let freedom = Some(variance.powi(2) / spread).filter(|freedom| freedom.is_finite())?;
    Some(2.0 * StudentsT::new(0.0, 1.0, freedom).ok()?.sf(difference.abs() / variance.sqrt()))
}

/// Wilson's 95% interval for a proportion.
pub fn wilson(successes: u64, total: u64) -> [f64; 2] {
    let (n, share) = (total as f64, successes as f64 / total as f64);
    let centre = share + Z * Z / (2.0 * n);
    let reach = Z * (share * (1.0 - share) / n + Z * Z / (4.0 * n * n)).sqrt();
    [centre - reach, centre + reach].map(|bound| (bound / (1.0 + Z * Z / n)).clamp(0.0, 1.0))
}

/// How many resamples to take when there are `total` scores in all.
pub fn resample_count(total: usize) -> usize {
    (DRAWS / total.max(1)).clamp(MIN_RESAMPLES, MAX_RESAMPLES)
}

/// The moments of `count` resamples. Each `name` has its own stream of draws, so that a group's
/// intervals do not depend on which other groups there are.
pub fn bootstrap(name: &str, scores: &[f64], count: usize) -> Vec<Moments> {
    let seed =
        name.bytes().fold(SEED, |seed, byte| seed.wrapping_mul(0x100_0000_01b3) ^ u64::from(byte));
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut drawn = vec![0.0; scores.len()];
    let resample = |_| {
        drawn.fill_with(|| scores[random.random_range(0..scores.len())]);
        Moments::of(&drawn)
    };
    (0..count).map(resample).collect()
}

/// The middle 95% of a figure's resampled values. `None` if it is undefined in over 2.5% of them.
pub fn percentile_interval(values: impl ExactSizeIterator<Item = Option<f64>>) -> Option<[f64; 2]> {
    let count = values.len();
    let mut defined: Vec<f64> = values.flatten().collect();
    (defined.len() * 40 >= count * 39).then_some(())?;
    defined.sort_by(f64::total_cmp);
    let tail = defined.len() / 40;
    Some([*defined.get(tail)?, defined[defined.len() - 1 - tail]])
}
