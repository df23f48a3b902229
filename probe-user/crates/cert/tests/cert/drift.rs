use crate::*;

fn around(mean: f64) -> Vec<f64> {
    (0..21).map(|step| mean + f64::from(step - 10) / 200.0).collect()
}

/// The pair's mean, the spread of the answers in degrees, and the share that is decoded.
fn compared(now: (f64, u32, u64)) -> Report {
    let mut data = Data::default();
    for (recording, (pair, spread, decoded)) in [(1, (0.8, 10, 99)), (2, now)] {
        data.runs.extend(runs(
            recording,
            &[("a", &around(0.5)), ("b", &around(0.7)), ("a>b", &around(pair))],
        ));
        data.answers.extend(answers(recording, (0..30).map(|turn| turn % 10 * spread / 10)));
        let context =
            Context { recording: Some(recording), step: Some(Id(recording)), ..Context::default() };
        let sighting = |(decoded, times)| Sighting {
            context: context.clone(),
            agent: None,
            decoded,
            seen: 1,
            times,
        };
        data.sightings.extend([(1, decoded), (0, 100 - decoded)].map(sighting));
    }
    let baseline = Some(Selection { run: Some(1), ..Selection::default() });
    report_with(&data, &Options { baseline, ..Options::new(Scorer::ScoresFile) })
}

#[test]
fn each_change_raises_its_own_alarms() {
    for (now, expected) in [
        ((0.8, 10, 99), &[][..]),
        ((0.6, 10, 99), &[Mean, Lift, Health]),
        ((0.8, 60, 99), &[MeanDistance]),
        ((0.8, 10, 60), &[Health, Coverage]),
    ] {
        let drift = compared(now).drift.unwrap();
        let alarms: Vec<Figure> =
            drift.tests.iter().filter(|it| it.alarm).map(|it| it.figure).collect();
        assert_eq!(alarms, expected, "{drift:#?}");
    }
}

#[test]
fn p_is_fitted_on_the_baseline_and_an_alarm_is_a_finding() {
    let report = compared((0.6, 10, 99));
    near(
        &report.all.pipelines["a>b"],
        &[(Predicted, 0.8 * 0.93), (Epsilon, 1.0 - 0.6 / 0.744)],
        1e-9,
    );
    let finding = report.drift.unwrap().tests.iter().find_map(Change::finding).unwrap();
    assert_eq!((finding.step, finding.kind), (Id(2), Fault::Drift));
    assert_eq!(
        finding.summary,
        "the mean score of a>b fell from 0.800 in the baseline to 0.600 (p < 0.001)"
    );
}

#[test]
fn a_pipeline_that_could_not_be_compared_passes_no_check() {
    let steady = around(0.5);
    let parts = [("a", &steady[..]), ("b", &steady), ("a>b", &steady)];
    for (now, holds) in [(&parts[..2], false), (&parts[2..], true)] {
        let data = Data { runs: [runs(1, &parts), runs(2, now)].concat(), ..Data::default() };
        let baseline = Some(Selection { run: Some(1), ..Selection::default() });
        let report = report_with(&data, &Options { baseline, ..Options::new(Scorer::ScoresFile) });
        assert_eq!("drift=0".parse::<Check>().unwrap().apply(&report)[0].passed, holds);
        assert_eq!(
            report.verdicts.last().unwrap().starts_with("No verdict on drift for a>b"),
            !holds
        );
    }
}
