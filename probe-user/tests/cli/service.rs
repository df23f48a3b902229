//! The service's config and its traces, as far as they go without root.

use pathprobe_model::{Edge, Evidence, Mcp, Side, Span};
use serde_json::json;

use crate::*;

const PACKAGED: &str = include_str!("../../packaging/config.toml");

fn check(config: &str) -> (i32, String) {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("c.toml"), config).unwrap();
    fs::write(home.path().join("short"), "hunter2\n").unwrap();
    let (code, stdout, stderr) = run(home.path(), "config check c.toml");
    (code, stdout + &stderr)
}

#[test]
fn the_packaged_config_is_valid_with_and_without_its_examples() {
    let is_example = |line: &&str| {
        !line.starts_with(' ')
            && !["token_file", "certificate", "key "].iter().any(|it| line.starts_with(it))
    };
    let examples =
        PACKAGED.lines().map(|line| line.strip_prefix('#').filter(is_example).unwrap_or(line));
    for config in [PACKAGED.to_owned(), examples.collect::<Vec<_>>().join("\n")] {
        assert_eq!(check(&config), (0, "c.toml is valid\n".to_owned()));
    }
}

#[test]
fn the_check_names_each_fault() {
    for (config, cause) in [
        (
            "scope.exclude.peer = ['10.0.0.0/8', 'db.internal:5432']",
            "\"db.internal:5432\" is not a peer",
        ),
        ("scope.exclude.user = 'no-such-user'", "there is no user"),
        ("scope.exclude.executable = '/bin/cat'", "write \"cat\""),
        ("scope.exclude.container = 'web'", "containers' names"),
        ("scope.include.units = ['a']", "unknown field `units`"),
        ("retention.age = 30", "write it like"),
        ("retention.age = '6 months'", "months and years in days"),
        ("budgets.overhead = 0.05", "\"2.5%\""),
        ("budgets.memory = '16 MiB'", "between 128 MiB and 64 GiB"),
        ("http.listen = '[::]:9477'", "needs a token"),
        ("http.token_file = 'short'", "at least 16"),
        ("http.token_file = 'absent'", "cannot read"),
        ("http.key = 'short'", "go together"),
        ("http = {key = 'short', certificate = 'short'}", "no certificate"),
        ("otlp.endpoint = 'collector:4318'", "is not a URL"),
        ("otlp.protocol = 'http'", "no OTLP protocol"),
        ("service.group = 'no-such-group'", "there is no group"),
    ] {
        let (code, said) = check(config);
        assert!(code == 1 && said.contains(cause) && !said.contains("hunter2"), "{config}: {said}");
    }
}

#[test]
fn the_service_records_no_host_that_was_not_named() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("c.toml"), "scope.exclude.user = 0\nscope.include.peer = ':443'")
        .unwrap();
    let (code, _, stderr) = output(
        std::process::Command::new("setpriv")
            .args(["--no-new-privs", "--inh-caps=-all"])
            .args(nix::unistd::geteuid().is_root().then_some("--bounding-set=-all"))
            .args([env!("CARGO_BIN_EXE_pathprobe"), "run", "--config", "c.toml"])
            .current_dir(home.path()),
    );
    assert!(code == 2 && stderr.contains("name a scope"), "{stderr}");
}

#[test]
fn a_trace_has_a_span_for_each_agent_and_a_servers_view_under_its_clients() {
    let home = tempfile::tempdir().unwrap();
    let mut store = Store::create(&home.path().join("s")).unwrap();
    let number = store.begin_run(&Run::default(), Anchor::default()).unwrap();
    let batch = store.batch(number).unwrap();
    let mcp = Mcp {
        method: Some("tools/call".to_owned()),
        name: Some("search".to_owned()),
        ..Mcp::default()
    };
    let llm = Llm { requested_model: Some("m".to_owned()), ..Llm::default() };
    let model = Step { kind: Kind::Llm, llm: Some(llm), ..Step::default() };
    let tool = Step { kind: Kind::Mcp, mcp: Some(mcp), ..Step::default() };
    let served = Step { side: Side::Server, ..tool.clone() };
    for (id, (agent, step, evidence)) in (1..).zip([
        ("a.py/secret-plan-0a1b2c", model.clone(), None),
        ("a.py/secret-plan-0a1b2c", tool, Some(Evidence::ToolCall)),
        ("files", served, Some(Evidence::ServedBy)),
        ("writer", model, Some(Evidence::Handoff)),
    ]) {
        let span = Span { start: BootTime(id * 1000), end: BootTime(id * 1000 + 500) };
        let edges = evidence
            .map(|evidence| Edge { from: Id(id - 1), to: Id(id), evidence })
            .into_iter()
            .collect();
        let step = Step { id: Id(id), agent: agent.to_owned(), span, ..step };
        batch.add_step(step, &Links { pathway: Id(9), merged: Vec::new(), edges }).unwrap();
    }
    batch.commit().unwrap();

    let request: Value =
        serde_json::from_str(&run(home.path(), "export --format otlp --store s").1).unwrap();
    let spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
    let parent = |span: &Value| {
        spans.iter().find(|it| it["spanId"] == span["parentSpanId"]).map(|it| &it["name"])
    };
    let (workflow, first, second) =
        ("invoke_workflow a.py/0a1b2c", "invoke_agent a.py/0a1b2c", "invoke_agent writer");
    assert_eq!(
        json!(spans.iter().map(|span| (&span["name"], parent(span))).collect::<Vec<_>>()),
        json!([
            ["tools/call search", "tools/call search"],
            [first, workflow],
            ["chat m", first],
            ["tools/call search", first],
            [second, workflow],
            ["chat m", second],
            [workflow, null],
        ])
    );
    assert!(spans.iter().all(|span| span["traceId"] == spans[0]["traceId"]));
}
