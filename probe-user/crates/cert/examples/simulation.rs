//! Simulates a three-stage pipeline whose true figures are known, and prints as JSON how often each
//! interval covers the truth, and how often drift is reported with and without a change.

use std::{collections::BTreeMap, thread};

use pathprobe_cert::{
    Answer, Context, Data, Figure, Options, Report, Run, Scorer, Selection, Sighting,
};
use pathprobe_model::Text;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Beta, StandardNormal};
use serde_json::{Value, json};

const ROUNDS: u64 = 1000;
const CHAIN: &str = "a>b>c";
const MEANS: [(&str, f64); 6] =
    [("a", 0.55), ("b", 0.7), ("c", 0.5), ("a>b", 0.65), ("b>c", 0.6), (CHAIN, 0.75)];
const COVERAGE: f64 = 0.9;
const HANDOFFS: f64 = 0.9;
/// An answer's embedding is a fixed direction plus noise of this size in each dimension.
const NOISE: f32 = 0.15;
const DIMENSIONS: usize = 16;

#[derive(Clone, Copy, Debug)]
enum Shape {
    Bell,
    Skewed,
    PassOrFail,
}

impl Shape {
    /// The sum of a beta distribution's two parameters.
    fn concentration(self) -> f64 {
        match self {
            Shape::Bell => 30.0,
            Shape::Skewed => 4.0,
            Shape::PassOrFail => 0.0,
        }
    }

    fn variance(self, mean: f64) -> f64 {
        mean * (1.0 - mean) / (self.concentration() + 1.0)
    }

    fn draw(self, mean: f64, random: &mut ChaCha8Rng) -> f64 {
        match Beta::new(mean * self.concentration(), (1.0 - mean) * self.concentration()) {
            Ok(law) => random.sample(law),
            Err(_) => random.random_bool(mean).into(),
        }
    }
}

/// Adds `n` runs of each part as one recording. `fall` lowers the whole chain's mean.
fn add(
    data: &mut Data,
    recording: u64,
    shape: Shape,
    n: usize,
    fall: f64,
    random: &mut ChaCha8Rng,
) {
    let context = || Context { recording: Some(recording), ..Context::default() };
    for (name, mean) in MEANS.into_iter().flat_map(|part| [part].repeat(n)) {
        let links = name.matches('>').count();
        let earlier_scores = [MEANS[0], MEANS[3]]
            .iter()
            .take(links)
            .map(|it| Some(shape.draw(it.1, random)))
            .collect();
        let handoffs =
            ((0..links).filter(|_| random.random_bool(HANDOFFS)).count() as u64, links as u64);
        let score = Some(shape.draw(if name == CHAIN { mean - fall } else { mean }, random));
        data.runs.push(Run {
            context: context(),
            pipeline: name.into(),
            score,
            earlier_scores,
            handoffs,
            ..Run::default()
        });
        let decoded = random.random_bool(COVERAGE).into();
        for agent in [None, Some(name[..1].into())] {
            data.sightings.push(Sighting { context: context(), agent, decoded, seen: 1, times: 1 });
        }
    }
    let answer = |_| Answer {
        context: context(),
        agent: "a".into(),
        request: 0,
        text: Text::Message(random.random()),
    };
    data.answers.extend((0..n).map(answer));
}

fn embedding(seed: u64) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..DIMENSIONS)
        .map(|axis| f32::from(axis == 0) + NOISE * random.sample::<f32, _>(StandardNormal))
        .collect()
}

fn report(data: &Data, options: &Options) -> Report {
    let of =
        |text: &&Text| embedding(if let Text::Message(seed) = text { *seed as u64 } else { 0 });
    Report::new(data, options, &mut |texts| Ok(texts.iter().map(of).collect()))
        .expect("there are no windows")
}

/// The mean and the consistency of the distances between a million pairs.
fn true_distances() -> [f64; 2] {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();
    let distance = |pair: u64| {
        let (a, b) = (embedding(2 * pair), embedding(2 * pair + 1));
        1.0 - dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()
    };
    let distances: Vec<f64> = (0..1_000_000).map(distance).collect();
    let [mean, square] =
        [1, 2].map(|power| distances.iter().map(|it| it.powi(power)).sum::<f64>() / 1e6);
    [mean, 1.0 - (square - mean * mean).sqrt() / mean]
}

fn truths(shape: Shape, [distance, consistency]: [f64; 2]) -> Vec<(&'static str, Figure, f64)> {
    use Figure::*;
    let [a, b, c, ab, bc, abc] = MEANS.map(|(_, mean)| mean);
    let gamma = ab / (a * b) * bc / (b * c);
    let scale = gamma * 0.93_f64.powi(2);
    let predicted = a * b * c * scale;
    let epsilon = (abc - predicted).abs() / predicted;
    let squares: f64 = [a, b, c].iter().map(|&mean| mean * mean + shape.variance(mean)).product();
    let of_chain = [
        (Mean, abc),
        (Lift, abc / b),
        (CohensD, (abc - b) / ((shape.variance(abc) + shape.variance(b)) / 2.0).sqrt()),
        (StageGain, (abc - a) / 2.0),
        (Gamma, gamma),
        (Observability, COVERAGE * gamma),
        (Predicted, predicted),
        (Epsilon, epsilon),
        (Omega, shape.variance(abc) / (scale * scale * (squares - (a * b * c).powi(2)))),
        (Health, COVERAGE / (1.0 + epsilon)),
        (Reliability, (-epsilon).exp() * HANDOFFS),
    ];
    let of_agent = [
        (Variance, shape.variance(b), "b"),
        (Coverage, COVERAGE, "a"),
        (MeanDistance, distance, "a"),
        (Consistency, consistency, "a"),
    ];
    let of_chain = of_chain.into_iter().map(|(figure, truth)| (CHAIN, figure, truth));
    of_chain.chain(of_agent.map(|(figure, truth, agent)| (agent, figure, truth))).collect()
}

/// Each round has a seed of its own, so the number of cores changes nothing.
fn rounds<T: Send>(seed: u64, round: impl Fn(&mut ChaCha8Rng) -> T + Sync) -> Vec<T> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        (first..ROUNDS)
            .step_by(cores)
            .map(|number| round(&mut ChaCha8Rng::seed_from_u64(seed << 32 | number)))
    };
    thread::scope(|threads| {
        let workers: Vec<_> = (0..cores as u64)
            .map(|first| threads.spawn(move || share(first).collect::<Vec<T>>()))
            .collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a round failed")).collect()
    })
}

fn coverage(seed: u64, shape: Shape, n: usize, distances: [f64; 2]) -> Value {
    let truths = truths(shape, distances);
    let results = rounds(seed, |random| {
        let mut data = Data::default();
        add(&mut data, 1, shape, n, 0.0, random);
        let all = report(&data, &Options::new(Scorer::ScoresFile)).all;
        let covers = |(name, figure, truth): &(&str, Figure, f64)| {
            let [low, high] =
                all.pipelines.get(*name).or(all.agents.get(*name))?.intervals.get(figure)?;
            Some((low..=high).contains(&truth))
        };
        truths.iter().map(covers).collect::<Vec<_>>()
    });
    let share = |place: usize| {
        let given: Vec<bool> = results.iter().filter_map(|round| round[place]).collect();
        given.iter().filter(|&&it| it).count() as f64 / given.len() as f64
    };
    let shares: BTreeMap<&str, f64> =
        truths.iter().zip(0..).map(|(it, place)| (it.1.name(), share(place))).collect();
    json!({"shape": format!("{shape:?}"), "n": n, "covered": shares})
}

fn alarms(seed: u64, shape: Shape, sizes: [usize; 2], fall: f64) -> Value {
    let baseline = Some(Selection { run: Some(1), ..Selection::default() });
    let options = Options { baseline, ..Options::new(Scorer::ScoresFile) };
    let least = rounds(seed, |random| {
        let mut data = Data::default();
        add(&mut data, 1, shape, sizes[0], 0.0, random);
        add(&mut data, 2, shape, sizes[1], fall, random);
        let tests = report(&data, &options).drift.into_iter().flat_map(|drift| drift.tests);
        tests.map(|test| test.adjusted_p_value).fold(1.0, f64::min)
    });
    let at = |rate: f64| json!({"rate": rate, "alarms": least.iter().filter(|&&p| p <= rate).count() as f64 / ROUNDS as f64});
    json!({"shape": format!("{shape:?}"), "sizes": sizes, "fall": fall, "rates": [at(0.01), at(0.05)]})
}

fn main() {
    let (distances, mut seeds) = (true_distances(), 1..);
    let mut seed = || seeds.next().unwrap_or_default();
    let (mut intervals, mut drift) = (Vec::new(), Vec::new());
    for shape in [Shape::Bell, Shape::Skewed, Shape::PassOrFail] {
        intervals.extend([15, 200].map(|n| coverage(seed(), shape, n, distances)));
        let cases = [([15, 15], 0.0), ([200, 15], 0.0), ([200, 200], 0.0), ([200, 200], 0.1)];
        drift.extend(cases.map(|(sizes, fall)| alarms(seed(), shape, sizes, fall)));
    }
    println!("{}", json!({"rounds": ROUNDS, "intervals": intervals, "drift": drift}));
}
