//! The definitions against figures from scipy and from the paper, and the data that feeds them.

mod drift;
mod figures;
mod recorded;
mod scores;

use pathprobe_cert::{Figure::*, Run, *};
use pathprobe_model::{Evidence::*, Text, *};

type Group<'a> = (&'a str, &'a [f64]);

const A: Group = ("a", &[0.5, 0.6, 0.7, 0.6]);
const B: Group = ("b", &[0.7, 0.8, 0.9, 0.75, 0.85]);
const PAIR: Group = ("a>b", &[0.6, 0.7, 0.65, 0.75, 0.55, 0.65]);

fn runs(recording: u64, groups: &[Group]) -> Vec<Run> {
    let context =
        Context { recording: Some(recording), step: Some(Id(recording)), ..Context::default() };
    let run = |name: &str, score| Run {
        context: context.clone(),
        pipeline: name.into(),
        score: Some(score),
        ..Run::default()
    };
    groups.iter().flat_map(|(name, scores)| scores.iter().map(|&score| run(name, score))).collect()
}

/// A text is an angle in degrees, and its embedding points that way.
fn report_with(data: &Data, options: &Options) -> Report {
    let vector = |text: &&Text| {
        let Text::Given(degrees) = text else { panic!("{text:?}") };
        <[f32; 2]>::from(degrees.parse::<f32>().unwrap().to_radians().sin_cos()).to_vec()
    };
    Report::new(data, options, &mut |texts| Ok(texts.iter().map(vector).collect())).unwrap()
}

fn report(groups: &[Group]) -> Report {
    report_with(
        &Data { runs: runs(1, groups), ..Data::default() },
        &Options::new(Scorer::ScoresFile),
    )
}

fn answers(recording: u64, angles: impl IntoIterator<Item = u32>) -> Vec<Answer> {
    let context = Context { recording: Some(recording), ..Context::default() };
    let answer = |angle: u32| Answer {
        context: context.clone(),
        agent: "a".into(),
        request: 1,
        text: Text::Given(angle.to_string()),
    };
    angles.into_iter().map(answer).collect()
}

#[track_caller]
fn near(subject: &Subject, expected: &[(Figure, f64)], tolerance: f64) {
    for &(figure, value) in expected {
        let found = subject.value(figure).unwrap();
        assert!((found - value).abs() < tolerance, "{figure:?} is {found}, not {value}");
    }
}

/// A step for each name, in order. `tool` is an HTTP call, and a name that ends in `!` failed.
fn sketch(agents: &str, edges: &[(u64, u64, Evidence)]) -> Sketch {
    let step = |(number, name): (u64, &str)| Brief {
        id: Id(number),
        agent: name.trim_end_matches('!').to_owned(),
        span: Span {
            start: BootTime(number * 2_000_000),
            end: BootTime(number * 2_000_000 + 1_000_000),
        },
        outcome: if name.ends_with('!') { Outcome::Error } else { Outcome::Ok },
        is_complete: !name.ends_with('!'),
        call: (!name.starts_with("tool")).then(|| BriefCall {
            response_id: Some(format!("r{number}")),
            tokens: Some(10),
            ..BriefCall::default()
        }),
        ..Brief::default()
    };
    let edges =
        edges.iter().map(|&(from, to, evidence)| Edge { from: Id(from), to: Id(to), evidence });
    Sketch {
        id: Id(0xff),
        steps: (0..).zip(agents.split(' ')).map(step).collect(),
        edges: edges.collect(),
        ..Sketch::default()
    }
}
