//! Moments and tests.

use statrs::distribution::{ContinuousCDF, DiscreteCDF, Hypergeometric, StudentsT};

#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub n: usize,
    pub mean: f64,
    /// The sample variance, which needs two values.
    pub variance: Option<f64>,
}

/// A value with the variance of its estimate.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub variance: f64,
    pub freedom: f64,
}

impl Moments {
    /// `values` is not empty.
    pub fn of(values: &[f64]) -> Moments {
        let n = values.len();
        // Measured from the first, equal values have a variance of exactly 0.
        let mean = values[0] + values.iter().map(|value| value - values[0]).sum::<f64>() / n as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Moments { n, mean, variance: (n > 1).then(|| squares / (n - 1) as f64) }
    }

    pub fn estimate(self) -> Option<Estimate> {
        let n = self.n as f64;
        Some(Estimate { value: self.mean, variance: self.variance? / n, freedom: n - 1.0 })
    }

    pub fn pooled_variance(self, other: Moments) -> Option<f64> {
        let squares = |it: Moments| Some(it.variance? * (it.n - 1) as f64);
        Some((squares(self)? + squares(other)?) / (self.n + other.n - 2) as f64)
    }
}

impl Estimate {
    /// A weighted sum of independent estimates, with Welch and Satterthwaite's degrees of freedom.
    pub fn sum(terms: impl IntoIterator<Item = (f64, Estimate)>) -> Estimate {
        let (mut value, mut variance, mut spread) = (0.0, 0.0, 0.0);
        for (weight, term) in terms {
            let part = weight.powi(2) * term.variance;
            value += weight * term.value;
            variance += part;
            spread += part.powi(2) / term.freedom;
        }
        let freedom = if spread > 0.0 { variance.powi(2) / spread } else { 1.0 };
        Estimate { value, variance, freedom }
    }

    /// The two-sided p of its being 0. `None` if nothing varies.
    pub fn p_value(self) -> Option<f64> {
        let t = Some(self.value.abs() / self.variance.sqrt()).filter(|t| t.is_finite())?;
        Some(2.0 * StudentsT::new(0.0, 1.0, self.freedom).ok()?.sf(t))
    }

    pub fn interval(self) -> Option<[f64; 2]> {
        // The quantile is as good as the normal's by then, and its search grows slow.
        let t = StudentsT::new(0.0, 1.0, self.freedom.min(10_000.0)).ok()?.inverse_cdf(0.975);
        Some([-t, t].map(|t| self.value + t * self.variance.sqrt()))
    }
}

/// The degrees of freedom of a sample's variance, which heavy tails lower. `None` if nothing varies.
pub fn variance_freedom(values: &[f64]) -> Option<f64> {
    let (n, moments) = (values.len() as f64, Moments::of(values));
    let fourth = values.iter().map(|value| (value - moments.mean).powi(4)).sum::<f64>() / n;
    let measured = fourth / (moments.variance.filter(|&it| it > 0.0)? * (n - 1.0) / n).powi(2);
    // A small sample shows little of its tails, so it leans on the normal's kurtosis of 3.
    let kurtosis = measured.max((measured * n + 3.0 * 30.0) / (n + 30.0));
    Some(2.0 * n / (kurtosis - (n - 3.0) / (n - 1.0)))
}

pub fn welch(a: Moments, b: Moments) -> Option<f64> {
    Estimate::sum([(1.0, a.estimate()?), (-1.0, b.estimate()?)]).p_value()
}

pub fn student(a: Moments, b: Moments) -> Option<f64> {
    let variance = a.pooled_variance(b)? * (1.0 / a.n as f64 + 1.0 / b.n as f64);
    Estimate { value: a.mean - b.mean, variance, freedom: (a.n + b.n - 2) as f64 }.p_value()
}

/// Fisher's exact test of two counts, each with its total: twice the smaller tail.
pub fn fisher((a, a_total): (u64, u64), (b, b_total): (u64, u64)) -> Option<f64> {
    let law = Hypergeometric::new(a_total + b_total, a + b, a_total).ok()?;
    let above = if a == 0 { 1.0 } else { law.sf(a - 1) };
    Some((2.0 * law.cdf(a).min(above)).min(1.0))
}

/// Holm's correction: each p as it must be compared with the rate for the whole family.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let (mut adjusted, mut highest) = (vec![0.0; order.len()], 0.0_f64);
    for (rank, &place) in order.iter().enumerate() {
        highest = highest.max(p_values[place] * (order.len() - rank) as f64);
        adjusted[place] = highest.min(1.0);
    }
    adjusted
}
