use crate::*;

#[test]
fn a_scores_file_is_read_as_people_save_it() {
    let plain = "pipeline,task,score\nä,t,0.5\nä>b,t,1\n";
    let utf16: Vec<u8> = format!("\u{feff}{}", plain.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        "\u{feff}sep=;\r\nResults;;\r\n\r\nScore;Pipeline;Task;Note\r\n0,5;ä;t;\r\n;;;\r\n100 %;Ä > b;T;\"x;y\"\r\n".as_bytes(),
        b"# run 3\rpipeline, task, score\r\xe4, \"t\", 5e-1\rpipeline, task, score\r\xe4->b, t, PASS",
        "```\n| Pipeline | Task | Score (%) |\n|---|---|--:|\n| ä | t | 50 |\n| ä → b | t | 100 |\n```".as_bytes(),
        "{\"pipeline\": \"ä\", \"task\": \"t\", \"score\": 0.5}\n\n{\"Score\": true, \"task\": \"t\", \"pipeline\": [\"ä\", \"b\"]}".as_bytes(),
        "[\n {\"pipeline\": \"ä\", \"task\": \"t\",\n \"score\": \"50%\"},\n {\"pipeline\": \"ä>b\", \"task\": \"t\", \"score\": 1}\n]".as_bytes(),
        &utf16,
    ] {
        assert_eq!(Scores::parse(saved, false).unwrap(), Scores::parse(plain.as_bytes(), false).unwrap());
    }
}

#[test]
fn a_bad_row_is_named_with_its_cause() {
    let error = |text: &str, needs_times| {
        Scores::parse(text.as_bytes(), needs_times).unwrap_err().to_string()
    };
    for (rows, expected) in [
        ("a,t,7", "line 2: the score 7 is not between"),
        ("a,t,1\n\na,t,NaN", "line 4: the score \"NaN\" is not a number"),
        ("a,t,0,5", "line 2: it has more cells"),
        ("a,t,", "line 2: the `score` cell is empty"),
        ("a>,t,1", "line 2: the pipeline"),
        ("", "it has no scores"),
    ] {
        let error = error(&format!("pipeline,task,score\n{rows}"), false);
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(
        error("{\"id\": \"r\", \"score\": 1}\n{\"id\": ", false)
            .starts_with("line 2: it is not a JSON object")
    );
    assert!(
        error("```json\n{\"id\": \"r\", \"score\": NaN}", false).ends_with("NaN is not a number")
    );
    assert!(
        error("pipeline,score,task\na,1,\"5 inch\na,0,x", false)
            .starts_with("line 2: a quote is not closed")
    );
    assert!(error("pipeline,score (%)\na,0.85", false).contains("none is above 1"));
    assert!(error("pipeline,score\na,1", true).starts_with("line 2: it has no `time`"));
    assert!(error("pipeline,score,date\na,1,3/1/26", true).starts_with("line 2: the time"));
}
