//! Finding a pathway, and having it explained.

use pathprobe_testbed::CaptureFile;
use serde_json::json;
use tempfile::TempDir;

use crate::*;

const KEYS: &str = "[[keys]]\nname = 'case'\nheader = 'X-Case'\njson = '$.metadata.case'";

/// Three pathways, an hour apart from 12:00 UTC: a refund, a search, and one that is rate limited.
fn imported(content: &str) -> TempDir {
    let mut file = CaptureFile::default();
    let said = |role: &str, text: &str| json!({"role": role, "content": text});
    let draft = "Dear Zoë, your refund is on its way.";
    file.chat(
        [0, 300],
        &[said("system", "You are a writer."), said("user", "Refund?")],
        &said("assistant", draft),
    );
    file.chat(
        [400, 1000],
        &[said("system", "You are an editor."), said("user", draft)],
        &said("assistant", "Send it."),
    );
    file.post(
        [3_600_000, 3_600_010],
        "/search\r\nx-case: C-17",
        &json!({"q": "tides"}),
        200,
        &json!({"hits": []}),
    );
    for start in [7_200_000, 7_200_500] {
        let body =
            json!({"model": "big", "messages": [said("user", "hi")], "metadata": {"case": 42}});
        file.post(
            [start, start + 50],
            "/v1/chat/completions",
            &body,
            429,
            &json!({"error": {"message": "Slow down"}}),
        );
    }
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("file"), file.into_bytes()).unwrap();
    fs::write(home.path().join("c.toml"), KEYS).unwrap();
    assert_eq!(run(home.path(), &format!("import file --config c.toml --content {content}")).0, 0);
    home
}

fn list(home: &TempDir, filters: &str) -> Vec<Value> {
    let (code, stdout, stderr) = run(home.path(), format!("list --json {filters}").trim());
    assert_eq!(code, 0, "{filters}: {stderr}");
    serde_json::from_str(&stdout).unwrap()
}

/// The hours at which the pathways that are left began.
fn hours(home: &TempDir, filters: &str) -> String {
    list(home, filters)
        .iter()
        .map(|row| &row["start"].as_str().unwrap()[11..13])
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn filters_and_lookups_work_with_content_on_and_off() {
    for home in ["full", "none"].map(imported) {
        for (filters, expected) in [
            ("--since 2026-03-01T14:00+01:00", "13 14"),
            ("--until 2026-03-01T13:00Z", "12"),
            ("--since 2026-03-01T07:30[America/New_York] --until 2026-03-01T08:30-05:00", "13"),
            ("--since 2026-02-28 --until 1s", "12 13 14"),
            ("--since 1s", ""),
            ("--model M-1", "12"),
            ("--model big --outcome error", "14"),
            ("--outcome ok --limit 1", "13"),
            ("--finding rate-limit", "14"),
            ("--finding 6", "13"),
            ("--finding any", "13 14"),
            ("--request-id req-2", "12"),
            ("--request-id chat-1", "12"),
            ("--key C-17", "13"),
            ("--key case=42", "14"),
            ("--key other=42", ""),
            ("--key req-2", ""),
        ] {
            assert_eq!(hours(&home, filters), expected, "{filters}");
        }
    }
    let (full, none) = (imported("full"), imported("none"));
    assert_eq!(
        ["--text ZOË", "--text slow", "--agent editor"].map(|it| hours(&full, it)),
        ["12", "14", "12"]
    );
    assert!(run(none.path(), "list --text refund").2.contains("messages were not stored"));
}

#[test]
fn a_filter_that_makes_no_sense_is_a_wrong_call() {
    let home = imported("full");
    for (filter, cause) in [
        ("--since yesterdayish", "write a time like"),
        ("--since 2026-03-01T10:00[Mars/Base]", "zone is not known"),
        ("--since 1h --until 2h", "is after --until"),
        ("--finding slowness", "rate_limit"),
        ("--finding 12", "from 1 to 11"),
        ("--outcome fine", "ok, error or unknown"),
    ] {
        let (code, _, stderr) = run(home.path(), &format!("list {filter}"));
        assert!(code == 2 && stderr.contains(cause), "{filter}: {stderr}");
    }
}

#[test]
fn explain_gives_the_outcome_the_time_and_the_first_fault() {
    let home = imported("full");
    let explain = |filter| {
        let id = list(&home, filter)[0]["id"].as_str().unwrap().to_owned();
        run(home.path(), &format!("explain {id}")).1
    };
    let (refund, limited) = (explain("--model m-1"), explain("--outcome error"));
    for part in [
        "succeeded after 1.00 s and 2 steps",
        "answered \"Send it.\"",
        "900 ms (90%) waiting for servers and 100 ms (10%) in the agent between steps",
        "No fault was found.",
    ] {
        assert!(refund.contains(part), "{refund}");
    }
    for part in [
        "failed after 550 ms",
        "The first fault was a rate limit at #1, on layer 8 (execution): HTTP 429: Slow down. It caused a retry at #2.",
    ] {
        assert!(limited.contains(part), "{limited}");
    }
}
