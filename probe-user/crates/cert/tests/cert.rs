//! The definitions against figures from scipy and from the paper, and chains from pathways.

use std::{fs, path::Path};

use jiff::Timestamp;
use pathprobe_cert::{
    DEFAULT_ALPHA,
    Figure::{self, *},
    Recorded, Report, Scores, Trial,
};
use pathprobe_model::{
    Anchor, BootTime, Edge,
    Evidence::{self, *},
    Id, Incomplete, Kind, Llm, Outcome, Pathway, Span, Status, Step,
};

fn trials(groups: &[(&str, &[f64])]) -> Vec<Trial> {
    let trial = |name: &str, score| Trial {
        agents: name.split('>').map(str::to_owned).collect(),
        task: None,
        score,
    };
    groups
        .iter()
        .flat_map(|(name, scores)| scores.iter().map(|&score| trial(name, score)))
        .collect()
}

const A: (&str, &[f64]) = ("a", &[0.5, 0.6, 0.7, 0.6]);
const B: (&str, &[f64]) = ("b", &[0.7, 0.8, 0.9, 0.75, 0.85]);
const PAIR: (&str, &[f64]) = ("a>b", &[0.6, 0.7, 0.65, 0.75, 0.55, 0.65]);

#[track_caller]
fn check(report: &Report, pipeline: &str, expected: &[(Figure, f64)], tolerance: f64) {
    for (figure, value) in expected {
        let found = report.pipelines[pipeline].figures[figure].unwrap();
        assert!((found - value).abs() < tolerance, "{figure:?} is {found}, not {value}");
    }
}

/// A step for each name, in order. `tool` is an HTTP call, and a name that ends in `!` failed.
fn pathway(agents: &str, edges: &[(u64, u64, Evidence)]) -> Pathway {
    let step = |(number, name): (u64, &str)| Step {
        id: Id(number),
        kind: if name == "tool" { Kind::Http } else { Kind::Llm },
        agent: name.trim_end_matches('!').to_owned(),
        span: Span { start: BootTime(number), end: BootTime(number) },
        outcome: if name.ends_with('!') { Outcome::Error } else { Outcome::Ok },
        llm: Some(Llm { response_id: Some(format!("r{number}")), ..Llm::default() }),
        ..Step::default()
    };
    Pathway {
        id: Id(0xff),
        run: 1,
        host: String::new(),
        anchor: Anchor { boot: BootTime(0), wall: Timestamp::UNIX_EPOCH },
        steps: (0..).zip(agents.split(' ')).map(step).collect(),
        edges: edges
            .iter()
            .map(|&(from, to, evidence)| Edge { from: Id(from), to: Id(to), evidence })
            .collect(),
        ..Pathway::default()
    }
}

fn outline(trials: &[Trial]) -> String {
    trials
        .iter()
        .map(|trial| format!("{}={}", trial.agents.join(">"), trial.score))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_figures_agree_with_numpy_and_scipy() {
    let mut recorded = Recorded::default();
    for agents in ["a b", "a b", "a b", "a b!"] {
        let mut pathway = pathway(agents, &[(0, 1, Handoff)]);
        pathway.steps[1]
            .incomplete_reasons
            .extend(agents.ends_with('!').then_some(Incomplete::CutShort));
        recorded.add_pathway(&pathway);
    }
    recorded.add_run(&Status { unreadable_connections: 1, ..Status::default() });
    let report = Report::new("test", &trials(&[A, B, PAIR]), Some(&recorded), DEFAULT_ALPHA);

    let epsilon: f64 = 0.075_268_817_2;
    let expected = [
        (Gamma, 1.354_166_666_7),
        (Lift, 0.8125),
        (Predicted, 0.6045),
        (Epsilon, epsilon),
        (Omega, 0.480_691_433_3),
        (PValue, 0.005_920_353_3),
        (LiftPValue, 0.010_716_376_5),
        (Health, 7.0 / 9.0 / (1.0 + epsilon)),
        (Reliability, (-epsilon).exp() * 0.75),
    ];
    check(&report, "a>b", &expected, 1e-9);
    let near = |found: [f64; 2], expected: [f64; 2], by: f64| {
        (0..2).all(|end| (found[end] - expected[end]).abs() < by)
    };
    assert!(near(report.coverage.unwrap().interval, [0.452_588_969, 0.936_774_893], 1e-8));
    assert!(near(report.pipelines["a>b"].summary.mean_interval.unwrap(), [0.6, 0.7], 0.01));
}

#[test]
fn a_figure_without_data_is_null_with_the_reason() {
    let reason = |groups: &[(&str, &[f64])], pipeline: &str, figure| {
        let report = Report::new("test", &trials(groups), None, DEFAULT_ALPHA);
        assert_eq!(report.pipelines[pipeline].figures[&figure], None);
        report.pipelines[pipeline].unavailable[&figure].clone()
    };
    assert!(reason(&[A, PAIR], "a>b", Gamma).contains("of b alone"));
    assert!(
        reason(&[A, B, PAIR, ("a>b>a", PAIR.1)], "a>b>a", Predicted).contains("of b>a by itself")
    );
    assert!(reason(&[A, B, PAIR], "a>b", Health).contains("--store"));
    assert!(reason(&[A, ("b", &[0.0, 0.0]), PAIR], "a>b", Gamma).contains("mean score of 0"));
    assert!(
        reason(&[("a", &[0.1; 3]), ("b", &[0.7; 3]), ("a>b", &[0.3; 3])], "a>b", Omega)
            .contains("scores that vary")
    );
}

#[test]
fn a_graph_is_split_into_its_chains() {
    for (agents, edges, expected) in [
        (
            "a tool a b",
            &[(0, 1, Handoff), (1, 2, ToolResult), (0, 2, Continues), (2, 3, Handoff)][..],
            "a>b=1",
        ),
        ("a b c", &[(0, 1, Handoff), (1, 2, Handoff), (0, 2, Handoff)], "a>b>c=1"),
        ("a b a", &[(0, 1, Handoff), (1, 2, Handoff), (0, 2, Continues)], "a>b>a=1"),
        ("a b c! d", &[(0, 1, Handoff), (0, 2, Handoff), (1, 3, Handoff)], "a>c=0 a>b>d=1"),
        ("a a b", &[(0, 2, Handoff), (1, 2, Handoff)], "a>b=1"),
        ("a a", &[(0, 1, Handoff)], "a>a=1"),
        ("a a", &[(0, 1, ServedBy)], "a=1"),
    ] {
        let mut recorded = Recorded::default();
        recorded.add_pathway(&pathway(agents, edges));
        assert_eq!(outline(recorded.scored_by_wire()), expected, "{agents}");
    }
}

#[test]
fn scores_find_their_runs_by_any_id() {
    let score = |file: &str| {
        let Ok(Scores::ById(keyed)) = Scores::parse(file.as_bytes()) else { panic!("{file}") };
        let mut recorded = Recorded::new(&keyed);
        recorded.add_pathway(&pathway("a b c", &[(0, 1, Handoff), (1, 2, Handoff)]));
        recorded.scored_by(&keyed).map_or_else(|error| error.to_string(), |trials| outline(&trials))
    };
    assert_eq!(
        score("id,score\nr0,0.1\n0000000000000001,0.2\n00000000000000ff,0.3"),
        "a=0.1 a>b=0.2 a>b>c=0.3"
    );
    assert!(score("id,score\nr0,0.1\n\nr9,0.2").starts_with("line 4: no recorded"));
}

#[test]
fn a_scores_file_is_read_as_people_save_it() {
    let plain = "pipeline,task,score\nä,t,0.5\nä>b,t,1\n";
    let utf16: Vec<u8> = format!("\u{feff}{}", plain.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        "\u{feff}sep=;\r\nResults;;\r\n\r\nScore;Pipeline;Task;Note\r\n0,5;ä;t;\r\n;;;\r\n100 %;ä > b;t;\"x;y\"\r\n".as_bytes(),
        b"# run 3\rpipeline, task, score\r\xe4, \"t\", 5e-1\rpipeline, task, score\r\xe4->b, t, TRUE",
        &utf16,
    ] {
        assert_eq!(Scores::parse(saved).unwrap(), Scores::parse(plain.as_bytes()).unwrap());
    }
    for (rows, expected) in [
        ("a,t,7", "line 2: the score 7 is not between"),
        ("a,t,1\n\na,t,NaN", "line 4: the score \"NaN\" is not a number"),
        ("a,t,0,5", "line 2: it has more cells"),
        ("a,t,", "line 2: the `score` cell is empty"),
        ("a>,t,1", "line 2: the pipeline"),
        ("", "it has a header and no scores"),
    ] {
        let error = Scores::parse(format!("pipeline,task,score\n{rows}").as_bytes())
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn outside_data_with_the_papers_means_gives_its_figures() {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/data/cert-tables.csv");
    let Ok(Scores::ByPipeline(trials)) = Scores::parse(&fs::read(path).unwrap()) else { panic!() };
    let report = Report::new("test", &trials, None, DEFAULT_ALPHA);
    check(
        &report,
        "a>b",
        &[
            (Expected, 0.475),
            (Gamma, 1.394),
            (PValue, 0.0),
            (Lift, 0.859),
            (PassThroughGamma, 1.297),
        ],
        0.0005,
    );
    check(&report, "a>b>a>b>a", &[(Predicted, 0.392), (Epsilon, 0.738), (Omega, 0.555)], 0.0005);
}
