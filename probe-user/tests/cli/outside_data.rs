//! Recordings of real providers, from beside the checkout, as pathways.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use pathprobe_testbed::{CaptureFile, root};

use crate::*;

/// The exchanges of one pathway, each as its recording's name and its position there.
type Group = BTreeSet<(String, usize)>;

fn recordings() -> BTreeMap<String, Value> {
    let files = fs::read_dir(root().join("../shared/data/recordings"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let read = |file: std::path::PathBuf| {
        (
            file.file_stem().unwrap().to_str().unwrap().to_owned(),
            serde_json::from_slice(&fs::read(&file).unwrap()).unwrap(),
        )
    };
    files.map(read).collect()
}

/// Plays the recordings at once, each in its own order, and `shift` milliseconds after the last.
fn play<'a>(
    recordings: impl IntoIterator<Item = (&'a String, &'a Value)>,
    shift: u64,
) -> BTreeSet<Group> {
    let mut file = CaptureFile::default();
    for (number, (name, recording)) in (0..).zip(recordings) {
        for (position, exchange) in (0..).zip(recording["exchanges"].as_array().unwrap()) {
            let text = |field: &str| exchange[field].as_str().unwrap_or_default();
            let message = |start: String, headers: &str, body: &[u8]| {
                let kind = exchange[headers]["content-type"]
                    .as_str()
                    .map(|kind| format!("content-type: {kind}\r\n"));
                let head = format!(
                    "{start}\r\n{}content-length: {}\r\n\r\n",
                    kind.unwrap_or_default(),
                    body.len()
                );
                [head.as_bytes(), body].concat()
            };
            let url = text("url").split('#').next().unwrap();
            let start =
                format!("{} {url} HTTP/1.1\r\nuser-agent: {name} {position}", text("method"));
            let body = [
                BASE64_STANDARD.decode(text("response_body_base64")).unwrap(),
                text("response_body").into(),
            ]
            .concat();
            let response =
                message(format!("HTTP/1.1 {} X", exchange["status"]), "response_headers", &body);
            let began = 200 * position + number * shift;
            file.exchange(
                [began, began + 100],
                &message(start, "request_headers", text("request_body").as_bytes()),
                &response,
            );
        }
    }
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("file"), file.into_bytes()).unwrap();
    assert_eq!(run(home.path(), "import file --content none").0, 0);
    let member = |step: &Value| {
        let (name, position) = step["http"]["request_headers"]["user-agent"]
            .as_str()
            .unwrap()
            .split_once(' ')
            .unwrap();
        (name.to_owned(), position.parse().unwrap())
    };
    let group = |line: &str| {
        serde_json::from_str::<Value>(line).unwrap()["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(member)
            .collect()
    };
    run(home.path(), "export").1.lines().map(group).collect()
}

#[test]
#[ignore = "needs ../shared/data"]
fn chained_recordings_are_one_pathway_each_alone_and_interleaved() {
    let (recordings, mut alone) = (recordings(), BTreeSet::new());
    for (name, recording) in &recordings {
        let groups = play([(name, recording)], 0);
        let positions: Vec<Vec<usize>> =
            groups.iter().map(|group| group.iter().map(|it| it.1).collect()).collect();
        let all: Vec<usize> = (0..recording["exchanges"].as_array().unwrap().len()).collect();
        match name.as_str() {
            // The rest are MCP's handshakes and lists of tools.
            "mcp-http-agent-run" => {
                assert!(positions.contains(&vec![3, 6, 8]) && positions.len() == 7, "{positions:?}")
            }
            "openai-responses-independent-calls" => assert_eq!(positions, [[0], [1], [2]]),
            "openrouter-error-429-retries" => assert_eq!(positions, [all]),
            _ if recording["tags"].as_array().unwrap().contains(&"chained".into()) => {
                assert_eq!(positions, [all], "{name}")
            }
            _ => {}
        }
        alone.extend(groups);
    }
    for shift in [0, 1, 7, 45] {
        for together in [play(&recordings, shift), play(recordings.iter().rev(), shift)] {
            let differing: Vec<_> = together.symmetric_difference(&alone).collect();
            assert!(differing.is_empty(), "shift {shift}: {differing:?}");
        }
    }
}
