use std::{fs, path::Path};

use statrs::distribution::{Binomial, Discrete};

use crate::*;

#[test]
fn the_figures_agree_with_numpy_and_scipy() {
    let mut recorded = Recorded::default();
    for agents in ["a b", "a b", "a b", "a b!"] {
        recorded.add_pathway(&sketch(agents, &[(0, 1, Handoff)]));
    }
    let status = Status { unreadable_connections: 1, ..Status::default() };
    recorded.add_recording(1, &pathprobe_model::Run { status, ..Default::default() });
    let mut data = recorded.scored_by_rows().unwrap();
    data.runs.extend(runs(1, &[A, B, PAIR]));
    let report = report_with(&data, &Options::new(Scorer::ScoresFile));

    let epsilon: f64 = 0.075_268_817_2;
    let expected = [
        (Gamma, 1.354_166_666_7),
        (Observability, 1.354_166_666_7),
        (Lift, 0.8125),
        (CohensD, -0.15 / (0.05_f64 / 9.0).sqrt()),
        (Predicted, 0.6045),
        (Epsilon, epsilon),
        (Omega, 0.480_691_433_3),
        (PValue, 0.005_920_353_3),
        (LiftPValue, 0.010_716_376_5),
        (Health, 7.0 / 9.0 / (1.0 + epsilon)),
        (Reliability, (-epsilon).exp() * 0.75),
        (Tokens, 20.0),
        (LatencyMs, 3.0),
    ];
    near(&report.all.pipelines["a>b"], &expected, 1e-9);
    // Student's interval is 0.576 to 0.724.
    let [low, high] = report.all.pipelines["a>b"].intervals[&Mean];
    assert!((low - 0.576).abs() < 0.01 && (high - 0.724).abs() < 0.01, "{low} {high}");
}

#[test]
fn the_order_of_the_rows_and_other_pipelines_change_no_interval() {
    let reversed: Vec<f64> = PAIR.1.iter().rev().copied().collect();
    let other = report(&[("a>b", &reversed), ("c", A.1), B, A]);
    assert_eq!(
        other.all.pipelines["a>b"].intervals,
        report(&[A, B, PAIR]).all.pipelines["a>b"].intervals
    );
}

#[test]
fn a_figure_without_data_is_null_with_the_reason() {
    let reason = |groups: &[Group], pipeline: &str, figure| {
        let subject = &report(groups).all.pipelines[pipeline];
        assert_eq!(subject.figures[&figure], None);
        subject.unavailable[&figure].clone()
    };
    assert!(reason(&[A, PAIR], "a>b", Gamma).contains("of b alone; `pathprobe lab trial`"));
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
fn consistency_is_the_evenness_of_the_distances() {
    let agent = |answers| {
        let data = Data { answers, ..Data::default() };
        report_with(&data, &Options::new(Scorer::WireSuccess)).all.agents.remove("a").unwrap()
    };
    // The distances are 1, 1 and 2.
    near(
        &agent(answers(1, [0, 90, 180])),
        &[(MeanDistance, 4.0 / 3.0), (Consistency, 1.0 - 2_f64.sqrt() / 4.0)],
        1e-6,
    );
    near(&agent(answers(1, [30; 5])), &[(MeanDistance, 0.0), (Consistency, 1.0)], 1e-12);
    // One in five pairs is 1 apart, and the rest are equal.
    near(&agent(answers(1, [0, 0, 0, 0, 0, 0, 0, 0, 0, 90])), &[(Consistency, -1.0)], 1e-6);
    assert!(agent(answers(1, [0, 90])).unavailable[&Consistency].contains("three answers"));
    assert_eq!(agent(answers(1, 0..100_000)).counts[&MeanDistance], 256);
}

#[test]
fn quality_is_relevance_coherence_and_density() {
    let terms = Terms::parse(
        "\u{feff}Term\r\nBecause, trade-off*\r\n\"as a result\" # a phrase\r\n".as_bytes(),
    )
    .unwrap();
    // 20 words of 4 letters but for one of 7, in two sentences, with one term.
    let text = format!("{}ends. Because {}ends.", "word ".repeat(9), "word ".repeat(8));
    assert!((terms.quality(&text, 0.5) - (0.15 + 0.3 + 0.4 * 0.25)).abs() < 1e-12);
    assert!((terms.quality("Paris.", -0.2) - 0.3 * (0.1 + 1.0) / 2.0).abs() < 1e-12);
    assert!(
        (terms.quality("As a result, trade-offs", 1.0) - (0.3 + 0.3 * 0.7 + 0.4)).abs() < 1e-12
    );
    assert_eq!(Terms::default().quality(" … ", 1.0), 0.0);
    assert!(Terms::parse(b"# none\n").is_err());
}

#[test]
fn the_verdict_says_what_the_interval_allows() {
    let tight = |mean: f64| [-0.01, 0.01, 0.0, -0.02, 0.02].map(|by| mean + by);
    let verdict = |pair: &[f64]| {
        report(&[("a", &tight(0.5)), ("b", &tight(0.7)), ("a>b", pair)]).verdicts.remove(0)
    };
    assert!(verdict(&tight(0.6)).starts_with("a>b: a adds nothing: lift 0.86 (0.8"));
    assert!(verdict(&tight(0.8)).starts_with("a>b: it beats its best agent: lift 1.14"));
    assert!(verdict(&tight(0.7)).starts_with("a>b: no difference is shown"));
    assert!(verdict(&[0.9, 0.91]).starts_with("a>b: too few runs"));
    assert!(
        report(&[A, PAIR]).verdicts[0]
            .contains("no verdict, as there are no scored runs of b alone")
    );
}

#[test]
fn a_check_fails_when_it_is_false_or_cannot_be_computed() {
    let report = report(&[A, B, PAIR]);
    for (check, holds) in [
        ("lift>=0.8125", true),
        ("lift > 0.8125", false),
        ("lift.low>=0.8", false),
        ("Lift.High ≥ 0.9", true),
        ("mean>=0.62", false),
        ("a -> b:mean>=0.62", true),
        ("c:mean>=0", false),
        ("a:mean.low>0", false),
        ("n>=4", true),
        ("health>=0", false),
        ("coverage>=0", false),
        ("drift=0", false),
    ] {
        let results = check.parse::<Check>().unwrap().apply(&report);
        assert_eq!(results.iter().all(|it| it.passed), holds, "{check}: {results:?}");
    }
    for check in ["lift", "lift>=", "height>1", "lift>nan", ">:lift>1"] {
        assert!(check.parse::<Check>().is_err(), "{check}");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn outside_data_with_the_papers_means_gives_its_figures() {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/data/cert-tables.csv");
    let Ok(Scores::ByPipeline(runs)) = Scores::parse(&fs::read(path).unwrap(), false) else {
        panic!()
    };
    let (data, mut options) = (Data { runs, ..Data::default() }, Options::new(Scorer::ScoresFile));
    let pipelines = report_with(&data, &options).all.pipelines;
    let pair = [
        (Expected, 0.475),
        (Gamma, 1.394),
        (PValue, 0.0),
        (Lift, 0.859),
        (PassThroughGamma, 1.297),
    ];
    near(&pipelines["a>b"], &pair, 0.0005);
    near(&pipelines["a>b>a>b>a"], &[(Predicted, 0.392), (Epsilon, 0.738), (Omega, 0.555)], 0.0005);
    options.predictions.insert("a>b>a>b>a".to_owned(), 0.524);
    let given = &report_with(&data, &options).all.pipelines["a>b>a>b>a"];
    near(given, &[(Epsilon, 0.302)], 0.0005);
    near(given, &[(PredictedD, 3.67)], 0.005);
}

#[test]
fn there_is_no_verdict_where_the_mix_of_tasks_reverses_the_lift() {
    let mut data = Data::default();
    for (category, solo, pair) in
        [("easy", &[0.9; 2][..], &[0.8; 20][..]), ("hard", &[0.3; 20], &[0.2; 2])]
    {
        let context = Context { category: Some(category.into()), ..Context::default() };
        let part = runs(1, &[("a", solo), ("b", solo), ("a>b", pair)]);
        data.runs.extend(part.into_iter().map(|run| Run { context: context.clone(), ..run }));
    }
    let verdict = report_with(&data, &Options::new(Scorer::ScoresFile)).verdicts.remove(0);
    assert!(verdict.contains("every category says the opposite: lift 2.10"), "{verdict}");
}

#[test]
fn the_interval_of_a_share_covers_the_truth_as_often_as_it_says() {
    let interval = |count: u64, n: u64| {
        let sighting = |(decoded, times)| Sighting {
            context: Context::default(),
            agent: None,
            decoded,
            seen: 1,
            times,
        };
        let data = Data {
            sightings: [(1, count), (0, n - count)].map(sighting).into(),
            ..Data::default()
        };
        report_with(&data, &Options::new(Scorer::WireSuccess))
            .all
            .coverage
            .unwrap()
            .interval
            .unwrap()
    };
    for n in [45, 600] {
        let law = Binomial::new(0.9, n).unwrap();
        let covers =
            |&count: &u64| matches!(interval(count, n), [low, high] if (low..=high).contains(&0.9));
        let covered: f64 = (0..=n).filter(covers).map(|count| law.pmf(count)).sum();
        println!("{n} interactions: {covered}");
        assert!((0.92..=0.98).contains(&covered), "{n}: {covered}");
    }
    // With all of n counted, the low end is the nth root of 0.05.
    for n in [205, 10_000_000] {
        let [low, high] = interval(n, n);
        assert!((low - 0.05_f64.powf(1.0 / n as f64)).abs() < 1e-9 && high == 1.0, "{low} {high}");
    }
    let [low, high] = interval(9_000_000, 10_000_000);
    assert!((low - 0.899_814).abs() < 1e-5 && (high - 0.900_186).abs() < 1e-5, "{low} {high}");
}
