//! What is written comes back, once, and without its secrets.

mod chain;
mod growth;

use std::{fs, path::Path};

use jiff::Timestamp;
use pathprobe_model::{
    Anchor, BootTime, Command, Edge, Evidence, Id, Links, Llm, Message, Observed, Run, Span, Step,
    ToolCall,
};
use pathprobe_store::{Content, Error, Scrubber, Store};
use serde_json::json;

fn anchor(boot_seconds: u64, wall_seconds: i64) -> Anchor {
    Anchor {
        boot: BootTime(boot_seconds * 1_000_000_000),
        wall: Timestamp::from_second(wall_seconds).unwrap(),
    }
}

fn begin(directory: &Path) -> (Store, u64) {
    let run = Run { content: true, ..Run::default() };
    let mut store = Store::create(directory).unwrap();
    let number = store.begin_run(&run, anchor(0, 10_000)).unwrap();
    (store, number)
}

fn links(pathway: Id, merged: &[Id], edges: &[Edge]) -> Links {
    Links { pathway, merged: merged.to_vec(), edges: edges.to_vec() }
}

/// A step that starts `second` seconds after boot.
fn step(second: u64) -> Step {
    let start = anchor(second, 0).boot;
    Step { id: Id(second), span: Span { start, end: start }, ..Step::default() }
}

#[test]
fn a_conversation_stores_each_message_once_and_comes_back_whole() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, run) = begin(directory.path());
    let batch = store.batch(run).unwrap();
    let (mut history, mut steps) = (Vec::new(), Vec::new());
    for turn in 0..100 {
        history.push(Message::new("user", format!("<question {turn}>")));
        let call = ToolCall { id: None, name: "f".to_owned(), arguments: json!({"turn": turn}) };
        let llm = Llm {
            input: Some(history.clone()),
            output_text: Some(format!("<answer {turn}>")),
            tool_calls: vec![call],
            ..Llm::default()
        };
        history.extend(llm.output());
        steps.push(Step { llm: Some(llm), ..step(turn) });
        batch.add_step(steps[turn as usize].clone(), &links(Id(7), &[], &[])).unwrap();
    }
    batch.commit().unwrap();
    assert_eq!(
        Store::open(directory.path()).unwrap().pathway(Id(7), Content::All).unwrap().steps,
        steps
    );

    drop(store);
    let file = String::from_utf8_lossy(&fs::read(directory.path().join("pathprobe.db")).unwrap())
        .into_owned();
    assert_eq!(["<question 50>", "<answer 50>"].map(|text| file.matches(text).count()), [1, 1]);
}

#[test]
fn every_id_goes_on_resolving_after_merges() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, run) = begin(directory.path());
    let [a, b, c, other] = [0xaa, 0xab, 0xcc, 0xcd].map(|start| Id(start << 56));
    let batch = store.batch(run).unwrap();
    for (second, pathway) in [(1, a), (2, other), (3, b), (4, c)] {
        batch.add_step(step(second), &links(pathway, &[], &[])).unwrap();
    }
    let edge = Edge { from: Id(1), to: Id(5), evidence: Evidence::Handoff };
    batch.add_step(step(5), &links(b, &[a], &[edge])).unwrap();
    batch.add_step(step(6), &links(c, &[b], &[])).unwrap();
    batch.commit().unwrap();

    assert_eq!(store.pathway_ids(None).unwrap(), [c, other]);
    for prefix in ["AA", "a", "cc", &Id(5).to_string()] {
        assert_eq!(store.resolve(prefix).unwrap(), c);
    }
    let merged = store.pathway(c, Content::All).unwrap();
    assert_eq!((merged.steps.len(), merged.edges), (5, vec![edge]));
    assert!(matches!(store.resolve("c"), Err(Error::AmbiguousId { .. })));
    assert!(matches!(store.resolve("%"), Err(Error::UnknownId(_))));
}

#[test]
fn one_anchor_dates_a_whole_pathway() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, run) = begin(directory.path());
    let batch = store.batch(run).unwrap();
    batch.add_anchor(anchor(10, 5_000)).unwrap();
    for (second, pathway) in [(9, Id(1)), (11, Id(1)), (12, Id(2))] {
        batch.add_step(step(second), &links(pathway, &[], &[])).unwrap();
    }
    batch.commit().unwrap();
    let pathways = store
        .pathway_ids(None)
        .unwrap()
        .into_iter()
        .map(|id| store.pathway(id, Content::All).unwrap());
    let dates = pathways.flat_map(|pathway| {
        pathway.steps.into_iter().map(move |step| pathway.anchor.wall_time(step.span.start))
    });
    assert_eq!(dates.map(Timestamp::as_second).collect::<Vec<_>>(), [10_009, 10_011, 5_002]);
}

#[test]
fn a_file_that_is_not_ours_or_is_newer_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("pathprobe.db");
    assert!(matches!(Store::open(directory.path()), Err(Error::Missing(_))));
    drop(begin(directory.path()));
    let mut newer = fs::read(&path).unwrap();
    // The last byte of SQLite's `user_version`.
    newer[63] = 2;
    for (contents, expected) in [
        (newer, "use a newer pathprobe"),
        (b"shopping list\n".repeat(99), "is not a pathprobe store"),
    ] {
        fs::write(&path, &contents).unwrap();
        for error in [Store::create(directory.path()).err(), Store::open(directory.path()).err()] {
            assert!(error.unwrap().to_string().contains(expected));
        }
        assert!(fs::read(&path).unwrap() == contents);
    }
}

#[test]
fn secrets_go_and_ordinary_text_stays() {
    let scrubber = Scrubber::new(vec![regex::Regex::new(r"card (?<secret>\d{4})").unwrap()], []);
    for (text, expected) in [
        ("use sk-ant-api03-AbCdEf0123456789xyz now", "use @ now"),
        (r"line\nsk-AbCdEf0123456789xyzw", r"line\n@"),
        ("密钥sk-AbCdEf0123456789xyzw。", "密钥@。"),
        ("AWS AKIAABCDEFGHIJKLMNOP.", "AWS @."),
        (r#"{\"api_key\": \"0a1b2c3d4e\", \"n\": 1}"#, r#"{\"api_key\": \"@\", \"n\": 1}"#),
        ("export DB_PASSWORD=swordfish; ls", "export DB_PASSWORD=@; ls"),
        (r#"{"password": "correct horse, staple"}"#, r#"{"password": "@"}"#),
        ("tool --auth-token 9f8e7d6c5b -v", "tool --auth-token @ -v"),
        ("curl -H 'Authorization: Basic dXNlcjpwYXNzd29yZA=='", "curl -H 'Authorization: Basic @'"),
        ("postgres://app:hunter2@db/main", "postgres://app:@@db/main"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY----- ok", "@ ok"),
        ("card 1234", "card @"),
        ("The secret: patience. max_tokens: 100000000, a task-based-approach-to-things", ""),
        ("the bearer of bad news; token = next()", ""),
    ] {
        let mut scrubbed = text.to_owned();
        scrubber.text(&mut scrubbed);
        assert_eq!(
            scrubbed.replace("[REDACTED]", "@"),
            if expected.is_empty() { text } else { expected }
        );
    }
}

#[test]
fn tool_arguments_are_scrubbed_by_name_and_by_value() {
    let arguments =
        json!({"login": {"password": "pw", "user": "ann"}, "notes": ["key 7Hq2-own-key-99"]});
    let llm =
        Llm { tool_calls: vec![ToolCall { arguments, ..ToolCall::default() }], ..Llm::default() };
    let mut observed =
        Observed { step: Step { llm: Some(llm), ..Step::default() }, ..Observed::default() };
    observed.clues.credentials = vec!["Bearer".to_owned(), "7Hq2-own-key-99".to_owned()];
    Scrubber::new(Vec::new(), []).step(&mut observed);
    let expected =
        json!({"login": {"password": "[REDACTED]", "user": "ann"}, "notes": ["key [REDACTED]"]});
    assert_eq!(observed.step.llm.unwrap().tool_calls[0].arguments, expected);
}

#[test]
fn a_command_line_loses_its_secrets_and_keeps_the_rest() {
    let scrubbed = |line: &str| {
        let exec = Command {
            arguments: Some(line.split('|').map(str::to_owned).collect()),
            ..Command::default()
        };
        let mut observed =
            Observed { step: Step { exec: Some(exec), ..Step::default() }, ..Observed::default() };
        Scrubber::new(Vec::new(), []).step(&mut observed);
        observed.step.exec.unwrap().arguments.unwrap().join("|").replace("[REDACTED]", "#")
    };
    for (line, expected) in [
        (
            "curl|-u|me:pw|-H|Authorization: Bearer abc123def456|-H|Cookie: a=b; c=d",
            "curl|-u|me:#|-H|Authorization: Bearer #|-H|Cookie: #",
        ),
        (
            "tool|--token|plain words|--password=pw|--verbose",
            "tool|--token|#|--password=#|--verbose",
        ),
        (
            "sh|-c|mysql -h db -ppw shop && sshpass -p 'a b' ssh -p 22 h",
            "sh|-c|mysql -h db -p# shop && sshpass -p # ssh -p 22 h",
        ),
        (
            "env|SIGNING_KEY=abc|psql|postgres://me:pw@db",
            "env|SIGNING_KEY=#|psql|postgres://me:#@db",
        ),
        (
            "git|log|-p|--max-tokens|5||--no-password|-v",
            "git|log|-p|--max-tokens|5||--no-password|-v",
        ),
    ] {
        assert_eq!(scrubbed(line), expected);
    }
}
