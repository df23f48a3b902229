//! Definition 1: the distances between one agent's answers to one request.

use std::collections::BTreeMap;

use pathprobe_model::Text;

use crate::{
    data::{Answer, grouped},
    statistics::{Estimate, Moments, variance_freedom},
};

/// Pairs grow with the square of the answers, so a larger set is sampled.
const MAX_PER_REQUEST: usize = 256;
/// Each answer has to be embedded, so an agent's requests are sampled up to this many answers.
const MAX_PER_AGENT: usize = 2000;

/// Gives each text its embedding, or says why it cannot.
pub type Vectors<'a> = dyn FnMut(&[&Text]) -> Result<Vec<Vec<f32>>, String> + 'a;

/// A figure of one request, with its error where the answers are enough for one.
pub type Part = (f64, Option<Estimate>);

pub struct Spread {
    pub answers: usize,
    pub distance: Part,
    /// Two answers have a single distance, which says nothing of evenness.
    pub consistency: Option<Part>,
}

/// By request, for one agent. The same requests are sampled in every window that has them.
pub fn spreads(
    answers: &[&Answer],
    vectors: &mut Vectors,
) -> Result<BTreeMap<u64, Spread>, String> {
    let (mut chosen, mut total) = (Vec::new(), 0);
    let requests = grouped(answers.iter().map(|answer| (answer.request, &answer.text)));
    for (request, texts) in requests.into_iter().filter(|(_, texts)| texts.len() > 1) {
        let count = texts.len().min(MAX_PER_REQUEST);
        total += count;
        if total > MAX_PER_AGENT {
            break;
        }
        // The store gives pathways in the order of their ids, which are random.
        let sample = (0..count).map(|turn| texts[turn * texts.len() / count]);
        chosen.push((request, sample.collect::<Vec<_>>()));
    }
    if chosen.is_empty() {
        return Ok(BTreeMap::new());
    }
    let texts: Vec<&Text> = chosen.iter().flat_map(|(_, texts)| texts).copied().collect();
    let mut vectors = vectors(&texts)?.into_iter().map(unit);
    let spread = |(request, texts): (u64, Vec<&Text>)| {
        (request, Spread::of(&vectors.by_ref().take(texts.len()).collect::<Vec<_>>()))
    };
    Ok(chosen.into_iter().map(spread).collect())
}

/// The mean over requests. Its error is theirs if each has one, else it comes from how they differ.
pub fn pooled(parts: &[Part]) -> Option<Part> {
    let values: Vec<f64> = parts.iter().map(|(value, _)| *value).collect();
    let moments = (!parts.is_empty()).then(|| Moments::of(&values))?;
    let weighted = parts.iter().map(|(_, own)| Some((1.0 / parts.len() as f64, (*own)?)));
    let within = weighted.collect::<Option<Vec<_>>>().map(Estimate::sum);
    Some((moments.mean, within.or(moments.estimate())))
}

fn unit(vector: Vec<f32>) -> Vec<f64> {
    let length = vector.iter().map(|&it| f64::from(it).powi(2)).sum::<f64>().sqrt();
    vector.into_iter().map(|it| f64::from(it) / length).collect()
}

/// 1 − cosine of two unit vectors, and exactly 0 for equal ones. Eight sums can run side by side.
fn distance(a: &[f64], b: &[f64]) -> f64 {
    let mut sums = [0.0; 8];
    for (a, b) in a.chunks(8).zip(b.chunks(8)) {
        sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += (a - b).powi(2));
    }
    sums.iter().sum::<f64>() / 2.0
}

impl Spread {
    fn of(vectors: &[Vec<f64>]) -> Spread {
        let n = vectors.len();
        // The sum of each answer's distances, and of their squares.
        let mut rows = vec![[0.0; 2]; n];
        for (a, b) in (0..n).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let distance = distance(&vectors[a], &vectors[b]);
            for row in [a, b] {
                rows[row] = [rows[row][0] + distance, rows[row][1] + distance.powi(2)];
            }
        }
        let totals = [0, 1].map(|power| rows.iter().map(|row| row[power]).sum::<f64>() / 2.0);
        let figures = |[sum, squares]: [f64; 2], n: usize| {
            let pairs = (n * (n - 1) / 2) as f64;
            let mean = (sum / pairs).max(0.0);
            let deviation = (squares / pairs - mean.powi(2)).max(0.0).sqrt();
            [mean, if mean > 1e-12 { 1.0 - deviation / mean } else { 1.0 }]
        };
        let jackknife = |figure: usize, least: usize| {
            let value = figures(totals, n)[figure];
            let without = |row: &[f64; 2]| figures([0, 1].map(|it| totals[it] - row[it]), n - 1);
            let estimate = || {
                let values: Vec<f64> = rows.iter().map(|row| without(row)[figure]).collect();
                let freedom = (n - 1) as f64;
                let variance = Moments::of(&values).variance? * freedom.powi(2) / n as f64;
                let freedom = variance_freedom(&values).map_or(freedom, |it| it.min(freedom));
                Some(Estimate { value, variance, freedom })
            };
            (value, (n > least).then(estimate).flatten())
        };
        Spread {
            answers: n,
            distance: jackknife(0, 2),
            consistency: (n > 2).then(|| jackknife(1, 3)),
        }
    }
}
