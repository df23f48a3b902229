//! The command line, as far as it goes without root.

mod api;
mod cert;
mod evidence;
mod outside_data;
mod pathways;
mod server;
mod service;
mod trial;

use std::{fs, path::Path, process::Command};

use jiff::Timestamp;
use pathprobe_model::{Anchor, BootTime, Id, Kind, Links, Llm, Message, Run, Step, ToolCall};
use pathprobe_store::Store;
use serde_json::Value;

fn pathprobe(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pathprobe"));
    command.current_dir(directory).env_clear().env("HOME", directory).env("HF_HUB_OFFLINE", "1");
    command
}

fn run(directory: &Path, line: &str) -> (i32, String, String) {
    output(pathprobe(directory).args(line.split(' ')))
}

/// The exit code, stdout and stderr.
fn output(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn without_a_store_the_message_says_how_to_get_one() {
    let home = tempfile::tempdir().unwrap();
    for line in ["list", "show ab", "explain ab", "status", "tcp", "cert", "export --format jsonl"]
    {
        let (code, stdout, stderr) = run(home.path(), line);
        assert_eq!((code, stdout.as_str()), (1, ""));
        assert!(
            stderr.contains("there is no store in") && stderr.contains("sudo pathprobe record"),
            "{stderr}"
        );
    }
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
}

#[test]
fn a_wrong_call_exits_with_2() {
    let home = tempfile::tempdir().unwrap();
    for line in [
        "record",
        "record --pid 1 -- true",
        "export --format xls",
        "cert --alpha 2",
        "cert --scores absent.csv",
        "list --config absent",
    ] {
        assert_eq!(run(home.path(), line).0, 2, "{line}");
    }
}

#[test]
fn a_bad_config_names_its_line() {
    let home = tempfile::tempdir().unwrap();
    for (config, line, cause) in [
        ("content = 'full'\ncolour = 1", 2, "unknown field `colour`"),
        ("\n\ncontent = 'some'", 3, "`full` or `none`"),
        ("[limits]\nhead = 4096\nbody = '12 parsecs'", 3, "is not a size"),
        ("[limits]\nring = '3 MiB'", 2, "power of two"),
        ("[limits]\nconnections = 0", 2, "nonzero"),
        ("[redact]\npatterns = [\n'fine',\n'(open',\n]", 4, "unclosed group"),
        ("[[agents]]\nname = 'a'\n[[agents]]\nname = 'a>b'", 4, "separates"),
        ("[[keys]]\nname = 'case'", 1, "needs a name, and a `header` or a `json`"),
        ("[[keys]]\nname = 'case'\nheader = 'Authorization'", 3, "credential"),
        ("[[keys]]\nname = 'case'\njson = '$..id'", 3, "not a path to one value"),
        ("[cert]\nalpha = 1.5", 2, "at most 1"),
    ] {
        fs::write(home.path().join("c.toml"), config).unwrap();
        let (code, _, stderr) = run(home.path(), "list --config c.toml");
        assert!(
            code == 2 && stderr.contains(&format!("line {line},")) && stderr.contains(cause),
            "{stderr}"
        );
    }
}

#[test]
fn the_documented_config_is_valid_and_cert_needs_no_store() {
    let home = tempfile::tempdir().unwrap();
    let page = include_str!("../../../docs/configuration.md");
    let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    fs::write(
        home.path().join("c.toml"),
        format!("\u{feff}{}", example.replace('\n', "\r\n").replace("store =", "# store =")),
    )
    .unwrap();
    fs::write(home.path().join("s.csv"), "pipeline,task,score\na,t,0.5\nb,t,0.8\na>b,t,0.6\n")
        .unwrap();
    let (code, stdout, stderr) = run(home.path(), "cert --config c.toml --scores s.csv --json");
    assert_eq!(code, 0, "{stderr}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (&report["agents"]["a"]["mean"], &report["agents"]["a"]["std"]),
        (&0.5.into(), &Value::Null)
    );
    assert!((report["pipelines"]["a>b"]["gamma"].as_f64().unwrap() - 1.5).abs() < 1e-12);
}

#[test]
fn captured_text_cannot_act_on_the_terminal() {
    let home = tempfile::tempdir().unwrap();
    let text = || "x\u{1b}]0;owned\u{7}\u{9b}2J\r\u{202e}".to_owned();
    let run_record = Run {
        host: text(),
        kernel: text(),
        version: text(),
        scope: text(),
        content: true,
        ..Run::default()
    };
    let llm = Llm {
        model: Some(text()),
        input: Some(vec![Message::new(&text(), text())]),
        output_text: Some(text()),
        tool_calls: vec![ToolCall { id: None, name: text(), arguments: text().into() }],
        ..Llm::default()
    };
    let step = Step {
        kind: Kind::Llm,
        agent: text(),
        error: Some(text()),
        outcome: pathprobe_model::Outcome::Error,
        llm: Some(llm),
        ..Step::default()
    };
    let mut store = Store::create(&home.path().join("s")).unwrap();
    let number = store
        .begin_run(&run_record, Anchor { boot: BootTime(0), wall: Timestamp::UNIX_EPOCH })
        .unwrap();
    let batch = store.batch(number).unwrap();
    batch.add_step(step, &Links { pathway: Id(0xab << 56), ..Links::default() }).unwrap();
    batch.commit().unwrap();

    for line in [
        "list",
        "list --json",
        "explain ab",
        "explain ab --json",
        "show ab",
        "show ab --full",
        "show ab --json",
        "status",
        "status --all",
        "cert",
        "export",
        "export --format html",
        "verify",
        "verify --json",
    ] {
        let (code, stdout, stderr) = run(home.path(), &format!("{line} --store s"));
        assert!(code == 0 && stdout.contains("owned"), "{line}: {stdout}{stderr}");
        assert!(
            !stdout.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']),
            "{line}: {stdout:?}"
        );
    }
}

#[test]
fn a_file_that_is_no_capture_is_refused_with_the_cause_and_leaves_no_store() {
    let home = tempfile::tempdir().unwrap();
    for (contents, cause) in [
        (&b""[..], "it is empty"),
        (b"GET / HTTP/1.1 is text and no capture", "not a pcap or pcapng"),
        (b"\xd4\xc3\xb2\xa1\x02", "ends within its header"),
        (b"\x28\xb5\x2f\xfd....", "compressed with zstd"),
    ] {
        fs::write(home.path().join("file"), contents).unwrap();
        let (code, _, stderr) = run(home.path(), "import file");
        assert!(code == 2 && stderr.contains(cause), "{stderr}");
    }
    assert!(run(home.path(), "import absent").2.contains("No such file"));
    assert!(!home.path().join(".local").exists());
}
