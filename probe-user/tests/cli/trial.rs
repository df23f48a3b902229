//! `lab trial` against a server of the test's own.

use std::{process::Stdio, thread, time::Duration};

use pathprobe_testbed::{CaptureFile, wait_until};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    cert::{imported, said},
    server::Server,
    *,
};

const CAPTURED_KEY: &str = "sk-captured-0123456789abcdefghij";
const OWN_KEY: &str = "plain/words-key";
/// Two runs of each agent and of the pair, and three repeats of each agent.
const CALLS: usize = 2 * 4 + 3 * 2;

fn draft(order: u64) -> String {
    format!("Order {order} is \"late\", and we will write about order {order} this week.")
}

/// Two runs in which a writer with a tool hands its draft to an editor, inside JSON.
fn recorded(flags: &str) -> TempDir {
    let mut file = CaptureFile::default();
    for order in [1000, 2000] {
        let messages = [
            said("system", "You are the writer."),
            said("user", &format!("Where is order {order}?")),
        ];
        let tools = json!([{"type": "function", "function": {"name": "look_up"}}]);
        let request = json!({"model": "m", "messages": messages, "tools": tools, "temperature": 0.7, "max_tokens": 50});
        let answer = json!({"choices": [{"message": said("assistant", &draft(order)), "finish_reason": "stop"}]});
        let head = format!("/v1/chat/completions\r\nAuthorization: Bearer {CAPTURED_KEY}");
        file.post([order, order + 10], &head, &request, 200, &answer);
        let messages = [
            said("system", "You are the editor."),
            said("user", &json!({"draft": draft(order)}).to_string()),
        ];
        file.chat([order + 20, order + 30], &messages, &said("assistant", "Send it."));
    }
    imported(file, flags)
}

fn command(home: &TempDir, server: &Server, flags: &str) -> Command {
    let mut command = pathprobe(home.path());
    command.args(["lab", "trial", "--runs", "2", "--repeats", "3", "--endpoint", &server.url]);
    command.args(flags.split_whitespace()).env("PATHPROBE_API_KEY", OWN_KEY);
    command
}

fn trial(home: &TempDir, server: &Server, flags: &str) -> (i32, String, String) {
    output(&mut command(home, server, flags))
}

/// The scored runs of the writer, the editor and the pair, in the trial's run.
fn runs(home: &TempDir) -> [Value; 3] {
    let report: Value = serde_json::from_str(&run(home.path(), "cert --run 2 --json").1).unwrap();
    [
        &report["agents"]["writer"],
        &report["agents"]["editor"],
        &report["pipelines"]["writer>editor"],
    ]
    .map(|it| it["n"].clone())
}

#[test]
fn nothing_is_sent_until_the_calls_are_shown_and_agreed() {
    let (home, server) = (recorded(""), Server::start(|_| None));
    for (flags, expected, said) in [
        ("--dry-run", 0, "makes 14 calls"),
        ("", 2, "give --yes"),
        ("--yes --pipeline a>b", 2, "'writer>editor', 2 runs"),
        ("--yes --key-env ABSENT", 2, "none with that name is set"),
    ] {
        let (code, _, stderr) = trial(&home, &server, flags);
        assert!(code == expected && stderr.contains(said), "{stderr}");
    }
    assert!(
        trial(&recorded(" --content none"), &server, "--yes")
            .2
            .contains("the messages are not stored")
    );
    assert_eq!(run(home.path(), "lab trial --yes").0, 2);
    assert!(server.requests().is_empty() && run(home.path(), "status --run 2").0 == 1);
}

#[test]
fn a_trial_runs_the_protocol_with_the_users_key_and_no_tools() {
    let (home, server) = (recorded(""), Server::start(|_| None));
    let (code, stdout, stderr) = trial(&home, &server, "--yes --json");
    assert_eq!(code, 0, "{stderr}");
    assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["tokens"], 40 * CALLS);
    assert_eq!(runs(&home), [2, 2, 2]);

    let requests = server.requests();
    let asked = |number: usize| requests[number].body["messages"][1]["content"].as_str().unwrap();
    let (task, quoted) = ("Where is order 2000?", json!({"draft": draft(2000)}).to_string());
    let fresh = json!({"draft": "fresh \"2\" graded 60"}).to_string();
    assert_eq!(
        [0, 1, 2, 3, 4, 5, 6].map(asked),
        [task, task, task, &fresh, task, &quoted, "Where is order 1000?"]
    );
    let (run, repeat) = (&requests[0].body, &requests[4].body);
    assert_eq!(
        [&run["temperature"], &run["tool_choice"], &repeat["tool_choice"]],
        [&json!(0.7), &json!("none"), &Value::Null]
    );
    for request in &requests {
        assert!(
            request.head.starts_with("POST /v1/chat/completions ")
                && request.head.contains(&format!("Bearer {OWN_KEY}"))
        );
        assert!(!format!("{}{}", request.head, request.body).contains(CAPTURED_KEY));
    }
    assert_eq!(requests.len(), CALLS);
}

#[test]
fn a_budget_stops_the_trial_and_a_larger_one_resumes_it() {
    let (home, server) = (recorded(""), Server::start(|_| None));
    let (code, _, stderr) = trial(&home, &server, "--yes --max-calls 3 --concurrency 8");
    assert!(
        code == 1 && stderr.contains("--max-calls") && server.requests().len() == 3,
        "{stderr}"
    );
    let (code, stdout, stderr) =
        trial(&home, &server, "--yes --max-tokens 1500 --json --concurrency 8");
    let summary: Value = serde_json::from_str(&stdout).unwrap();
    assert!(
        code == 1 && stderr.contains("--max-tokens") && summary["tokens"].as_u64() <= Some(1500),
        "{stderr}"
    );
    assert!(trial(&home, &server, "--dry-run --model other").2.contains("unfinished one, run 2"));
    assert_eq!(trial(&home, &server, "--yes --concurrency 8 --pipeline Writer->Editor").0, 0);
    assert_eq!((server.requests().len(), runs(&home)), (CALLS, [2, 2, 2].map(Value::from)));
}

#[test]
fn a_killed_trial_resumes_in_the_middle_of_a_chain() {
    let hang = |number| (number == 3).then(|| thread::sleep(Duration::from_secs(600))).and(None);
    let (home, server) = (recorded(""), Server::start(hang));
    let mut first = command(&home, &server, "--yes").stderr(Stdio::null()).spawn().unwrap();
    wait_until("the fourth call is sent", || Ok((server.requests().len() == 4).then_some(())))
        .unwrap();
    let second = trial(&home, &server, "--yes").2;
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(second.contains("another trial is running"), "{second}");
    let (code, _, stderr) = trial(&home, &server, "--yes");
    assert!(
        code == 0 && stderr.contains("resuming run 2, which has 3 answers and has spent 4 calls"),
        "{stderr}"
    );
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[3].body), (CALLS + 1, &requests[4].body));
    assert_eq!(runs(&home), [2, 2, 2]);
}

#[test]
fn retry_after_is_honoured_also_by_a_resumed_trial() {
    let faults = |number| match number {
        1 => Some("429 Slow\r\nretry-after: 2"),
        5 => Some("503 Down\r\nretry-after: Fri, 01 Jan 2100 00:00:00 GMT"),
        _ => None,
    };
    let (home, server) = (recorded(""), Server::start(faults));
    for _ in 0..2 {
        let (code, _, stderr) = trial(&home, &server, "--yes");
        assert!(code == 1 && stderr.contains("asks for a pause until"), "{stderr}");
    }
    let requests = server.requests();
    assert!(requests.len() == 6 && requests[2].time - requests[1].time >= Duration::from_secs(2));
}

#[test]
fn a_refusal_stops_the_trial_at_once_and_the_key_is_kept_nowhere() {
    let home = recorded("");
    for status in ["401 Who", "400 Bad", "307 Moved\r\nlocation: /elsewhere"] {
        let server = Server::start(move |_| Some(status));
        let (code, _, stderr) = trial(&home, &server, "--yes --concurrency 8");
        assert!(
            code == 1 && stderr.contains(&status[..3]) && !stderr.contains(OWN_KEY),
            "{stderr}"
        );
        assert_eq!(server.requests().len(), 1);
    }
    // Once calls have worked, one that is refused is a failed run.
    let server = Server::start(|number| (number == 1).then_some("400 Too long"));
    assert!(
        trial(&home, &server, "--yes").2.contains("13 answers and 1 call that the server refused")
    );
    for file in fs::read_dir(home.path().join(".local/share/pathprobe")).unwrap() {
        assert!(
            !String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains(OWN_KEY)
        );
    }
}

#[test]
fn a_failed_first_stage_is_the_chains_failure_and_an_empty_account_is_nobodys() {
    // The third call starts a chain. From the sixth, seven are refused alike.
    let faults = |number| (number == 2 || (5..12).contains(&number)).then_some("400 No");
    let (home, server) = (recorded(""), Server::start(faults));
    let (code, _, stderr) = trial(&home, &server, "--yes");
    assert!(
        code == 1 && stderr.contains("4 answers and 1 call that the server refused"),
        "{stderr}"
    );
    assert_eq!(trial(&home, &server, "--yes").0, 0);
    let report: Value = serde_json::from_str(&run(home.path(), "cert --run 2 --json").1).unwrap();
    assert_eq!(
        [&report["agents"]["writer"]["mean"], &report["pipelines"]["writer>editor"]["mean"]],
        [1.0, 0.5]
    );
    assert!(run(home.path(), "cert").1.contains("Of 8 runs, 6 are a trial's"));
}

#[test]
fn a_run_whose_instructions_hold_a_reworked_answer_is_not_used() {
    let mut file = CaptureFile::default();
    let messages = [said("system", "You are the writer."), said("user", "Where is it?")];
    file.chat([0, 10], &messages, &said("assistant", &format!("{}\n{}", draft(1000), draft(2000))));
    let instructions = format!("You are the editor.\n- {}\n- {}", draft(1000), draft(2000));
    file.chat(
        [20, 30],
        &[said("system", &instructions), said("user", "Go.")],
        &said("assistant", "OK"),
    );
    let (code, _, stderr) = trial(&imported(file, ""), &Server::start(|_| None), "--yes");
    assert!(code == 1 && stderr.contains("cannot be told from the input"), "{stderr}");
}
