use crate::*;

fn outline(data: Data) -> String {
    let scored =
        data.runs.iter().filter_map(|run| Some(format!("{}={}", run.pipeline, run.score?)));
    scored.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_graph_is_split_into_its_chains() {
    for (agents, edges, expected) in [
        (
            "a tool a b",
            &[(0, 1, Handoff), (1, 2, ToolResult), (0, 2, Continues), (2, 3, Handoff)][..],
            "a>b=1",
        ),
        ("a tool! a", &[(0, 1, Evidence::ToolCall), (1, 2, ToolResult)], "a=0"),
        ("a b c", &[(0, 1, Handoff), (1, 2, Handoff), (0, 2, Handoff)], "a>b>c=1"),
        ("a b a", &[(0, 1, Handoff), (1, 2, Handoff), (0, 2, Continues)], "a>b>a=1"),
        ("a b c! d", &[(0, 1, Handoff), (0, 2, Handoff), (1, 3, Handoff)], "a>c=0 a>b>d=1"),
        ("a a b", &[(0, 2, Handoff), (1, 2, Handoff)], "a>b=1"),
        ("a a", &[(0, 1, Handoff)], "a>a=1"),
        ("a a", &[(0, 1, ServedBy)], "a=1"),
    ] {
        let mut recorded = Recorded::default();
        recorded.add_pathway(&sketch(agents, edges));
        assert_eq!(outline(recorded.scored_by_wire()), expected, "{agents}");
    }
}

#[test]
fn scores_find_their_runs_by_any_id_and_earlier_stages_give_the_gain() {
    let score = |file: &str| {
        let Ok(Scores::ById(rows)) = Scores::parse(file.as_bytes(), false) else {
            panic!("{file}")
        };
        let mut recorded = Recorded::new(&rows, "category", None);
        recorded.add_pathway(&sketch("a b c", &[(0, 1, Handoff), (1, 2, Handoff)]));
        recorded.scored_by_rows()
    };
    let data = score("id,score\nr0,0.1\n0000000000000001,0.2\n00000000000000FF,0.6").unwrap();
    let chain = &report_with(&data, &Options::new(Scorer::ScoresFile)).all.pipelines["a>b>c"];
    near(chain, &[(StageGain, 0.25)], 1e-12);
    near(&chain.stages[1], &[(StageGain, 0.4)], 1e-12);
    assert_eq!(outline(data), "a>b>c=0.6");
    let error = score("id,score\nr0,0.1\n\nr9,0.2").unwrap_err().to_string();
    assert!(error.starts_with("line 4: no recorded"), "{error}");
}

#[test]
fn a_scorer_is_not_asked_about_a_failed_call_and_a_retried_one_is_no_run() {
    let mut recorded = Recorded::default();
    recorded.add_pathway(&sketch("a b! b", &[(0, 1, Handoff), (0, 2, Handoff), (1, 2, Retry)]));
    recorded.add_pathway(&sketch("a c!", &[(0, 1, Handoff)]));
    let score = |cases: &[&Case]| {
        assert_eq!(cases.iter().map(|case| &*case.agent).collect::<Vec<_>>(), ["a", "b", "a"]);
        Ok::<_, ()>(vec![Some(0.5); 3])
    };
    assert_eq!(outline(recorded.scored_by(|_| true, score).unwrap()), "a>b=0.5 a>c=0");
}

#[test]
fn a_failure_at_an_early_stage_is_the_pipelines_unless_runs_end_there() {
    for (other, expected) in [("b", "a>b=0 a>b=1 b=1"), ("a", "a=0 a>b=1 a=1")] {
        let mut recorded = Recorded::default();
        for pathway in [sketch("a!", &[]), sketch("a b", &[(0, 1, Handoff)]), sketch(other, &[])] {
            recorded.add_pathway(&pathway);
        }
        assert_eq!(outline(recorded.scored_by_wire()), expected);
    }
}
