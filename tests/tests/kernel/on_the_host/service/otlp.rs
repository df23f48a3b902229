//! Traces, as receivers that are not ours read them.

use anyhow::Result;
use nix::sys::signal::Signal;
use pathprobe_testbed::{Cgroup, Program, Sandbox, script, tools, wait_until};
use serde_json::{Value, json};

use crate::{list, number, pick, text};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";
const SOON: &str = "otlp.delay = '1s'";
const OVER_HTTP: &str = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318";
const OVER_GRPC: [&str; 2] =
    ["OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4317", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"];

/// A certificate for 127.0.0.1 that the sandbox's own has signed.
pub fn make_leaf(sandbox: &Sandbox) -> Result<String> {
    sandbox.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=leaf \
         -CA cert.pem -CAkey key.pem -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 \
         -keyout leaf-key.pem -out leaf.pem")
}

fn request(receiver: &mut Program) -> Result<Value> {
    Ok(serde_json::from_str(&receiver.line()?)?)
}

/// In the order of their ids.
pub fn spans_until(
    receiver: &mut Program,
    is_all: impl Fn(&[Value]) -> bool,
) -> Result<Vec<Value>> {
    let mut spans = Vec::new();
    while !is_all(&spans) {
        spans.extend_from_slice(list(&request(receiver)?["spans"]));
    }
    spans.sort_by_key(|span| span["id"].to_string());
    Ok(spans)
}

#[test]
#[ignore = "needs root"]
fn each_protocol_and_the_file_give_one_trace_for_each_pathway() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    make_leaf(&sandbox)?;
    let secure = [
        "TRACES_ENDPOINT=https://127.0.0.1:4318/v1/traces",
        "CERTIFICATE=cert.pem",
        "CLIENT_CERTIFICATE=leaf.pem",
        "CLIENT_KEY=leaf-key.pem",
    ];
    let secure = secure.map(|variable| format!("OTEL_EXPORTER_OTLP_{variable}"));
    let gzip = "OTEL_EXPORTER_OTLP_COMPRESSION=gzip";
    for (variables, is_secure) in [
        (secure.iter().map(String::as_str).collect(), "1"),
        (vec![OVER_HTTP, "OTEL_EXPORTER_OTLP_PROTOCOL=http/json", gzip], ""),
        ([&OVER_GRPC[..], &[gzip]].concat(), ""),
    ] {
        let mut receiver = sandbox.serve(
            &[
                vec!["env".to_owned(), format!("MUTUAL_TLS={is_secure}")],
                script("otlp_receiver.py"),
            ]
            .concat(),
        )?;
        let service = sandbox.service(&cgroup, SOON, &variables)?;
        service.run("service.py converse")?;
        service.run(&format!("service.py converse 00-{TRACE}-{PARENT}-01"))?;
        let mut spans = spans_until(&mut receiver, |spans| spans.len() >= 5)?;
        // Only the service's own root spans have one, so the file is compared without it.
        let marks = spans
            .iter_mut()
            .filter_map(|it| it["attributes"].as_object_mut()?.remove("pathprobe.checkpoint"));
        let marks: Vec<Value> = marks.collect();
        assert!(!marks.is_empty());
        sandbox.pathprobe(&["verify", "--checkpoint", text(&marks[0])])?.succeeded()?;
        service.until_metric(r#"otlp_spans_total result="accepted""#, |count| count == 5.0)?;
        service.until_metric("otlp_backlog_steps", |steps| steps == 0.0)?;
        let recording = service.stop()?;

        let [own, joined] = &recording.pathways[..] else { panic!("{:?}", recording.pathways) };
        let span = |id: &Value| spans.iter().find(|span| span["id"] == *id).unwrap();
        let root = span(&own["id"]);
        assert!(
            text(&root["name"]).starts_with("invoke_agent service.py/") && root["parent"] == "",
            "{root}"
        );
        assert!(text(&root["trace"]).starts_with(text(&own["id"])));
        for (pathway, place) in [(own, pick(root, "/trace /id")), (joined, json!([TRACE, PARENT]))]
        {
            for step in list(&pathway["steps"]) {
                let span = span(&step["id"]);
                assert_eq!(
                    (pick(span, "/trace /parent"), &span["name"]),
                    (place.clone(), &json!("chat m"))
                );
                let names =
                    ["response.id", "usage.input_tokens", "usage.output_tokens", "provider.name"];
                let values = json!(names.map(|name| &span["attributes"][format!("gen_ai.{name}")]));
                assert_eq!(
                    values,
                    pick(&step["llm"], "/response_id /input_tokens /output_tokens /provider")
                );
                assert!((number(&span["ms"]) - number(&step["duration_ms"])).abs() < 0.01);
                assert_eq!(span["resource"]["service.name"], "service.py");
            }
            let link =
                json!([{"id": pathway["steps"][0]["id"], "pathprobe.evidence": "continues"}]);
            assert_eq!(span(&pathway["steps"][1]["id"])["links"], link);
        }
        let run = recording.status["run"].to_string();
        sandbox
            .pathprobe(&["export", "--format", "otlp", "--run", &run, "--out", "traces"])?
            .succeeded()?;
        let mut file = sandbox.start(&script("otlp_receiver.py --decode traces"))?;
        assert_eq!(spans_until(&mut file, |spans| spans.len() >= 5)?, spans);
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn only_what_the_specification_allows_is_sent_again_and_no_sooner_than_asked() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    for (variables, answers) in [
        (&[OVER_HTTP][..], "429:3 502 ok 500 partial ok"),
        (&OVER_GRPC, "RESOURCE_EXHAUSTED:3 UNAVAILABLE ok RESOURCE_EXHAUSTED partial ok"),
    ] {
        let mut receiver = sandbox.serve(&script(&format!("otlp_receiver.py {answers}")))?;
        let variables =
            [variables, &["OTEL_EXPORTER_OTLP_HEADERS=x-key=Basic%20fake0042key"]].concat();
        let service = sandbox.service(&cgroup, SOON, &variables)?;
        let (mut requests, mut expected) = (Vec::new(), Vec::new());
        for tries in [3, 1, 1, 1] {
            let id = service.run("service.py ask hello")?[0]["id"].clone();
            for _ in 0..tries {
                requests.push(request(&mut receiver)?);
                expected.push(json!([id, "Basic fake0042key"]));
            }
        }
        let sent: Vec<Value> = requests
            .iter()
            .map(|it| pick(it, "/spans/0/attributes/gen_ai.response.id /headers/x-key"))
            .collect();
        assert_eq!(sent, expected);
        assert!(number(&requests[1]["time"]) - number(&requests[0]["time"]) >= 3.0);
        service.until_metric(r#"otlp_spans_total result="accepted""#, |count| count == 5.0)?;
        assert_eq!(
            [
                service.metric(r#"otlp_spans_total result="rejected""#)?,
                service.metric("otlp_retries_total")?
            ],
            [3.0, 2.0]
        );
        service.until_metric("otlp_backlog_steps", |steps| steps == 0.0)?;
        let log = service.stop()?.output.stderr;
        assert!(log.contains("one too many") && !log.contains("fake0042"), "{log}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn spans_wait_in_the_store_through_an_outage_of_both_sides() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let mut service = sandbox.service(&cgroup, SOON, &[OVER_HTTP])?;
    let ids = |spans: &[Value]| -> Vec<Value> {
        spans.iter().filter_map(|it| it["attributes"].get("gen_ai.response.id").cloned()).collect()
    };
    let mut receiver = sandbox.serve(&script("otlp_receiver.py"))?;
    service.run("service.py ask before")?;
    request(&mut receiver)?;
    service.until_metric("otlp_backlog_steps", |steps| steps == 0.0)?;
    drop(receiver);

    let during = service.run("service.py ask during")?;
    service.program.until_logged("They wait in the store")?;
    service.until_metric("otlp_backlog_steps", |steps| steps == 1.0)?;
    service.program.signal(Signal::SIGKILL)?;
    let mut receiver = sandbox.serve(&script("otlp_receiver.py"))?;
    service.start_again(&[OVER_HTTP])?;
    assert_eq!(ids(list(&request(&mut receiver)?["spans"])), [during[0]["id"].clone()]);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn phoenix_reads_the_spans_back() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let program = tools().join("phoenix/bin/phoenix");
    let line = [
        "env",
        "PHOENIX_TELEMETRY_ENABLED=false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES=false",
        &program.to_string_lossy(),
        "serve",
    ];
    let _phoenix = sandbox.start(&line)?;
    let has_started = || {
        wait_until("Phoenix listens", || {
            Ok(sandbox.sh("curl -sf http://127.0.0.1:6006/healthz").ok())
        })
    };
    // Its first start compiles its modules.
    has_started().or_else(|_| has_started()).or_else(|_| has_started())?;
    for variables in [&["OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:6006"][..], &OVER_GRPC] {
        let service = sandbox.service(
            &cgroup,
            &format!("content = 'full'\n{SOON}\notlp.content = true"),
            variables,
        )?;
        let answers = service.run("service.py converse")?;
        let found = wait_until("Phoenix has the trace", || {
            let page = sandbox.sh("curl -s http://127.0.0.1:6006/v1/projects/default/spans")?;
            let page: Value = serde_json::from_str(&page)?;
            let spans = page["data"].as_array().cloned().unwrap_or_default();
            let last =
                spans.iter().find(|it| it["attributes"]["gen_ai.response.id"] == answers[1]["id"]);
            let trace = last.map(|last| last["context"]["trace_id"].clone());
            let members: Vec<Value> = spans
                .into_iter()
                .filter(|it| Some(&it["context"]["trace_id"]) == trace.as_ref())
                .collect();
            Ok((members.len() == 3).then_some(members))
        })?;
        service.until_metric("otlp_backlog_steps", |steps| steps == 0.0)?;
        let recording = service.stop()?;
        for (step, answer) in list(&recording.pathways[0]["steps"]).iter().zip(&answers) {
            let span = found.iter().find(|it| it["context"]["span_id"] == step["id"]).unwrap();
            assert_eq!(
                pick(span, "/name /parent_id /attributes/gen_ai.usage.output_tokens"),
                json!(["chat m", recording.pathways[0]["id"], step["llm"]["output_tokens"]])
            );
            let output: Value =
                serde_json::from_str(text(&span["attributes"]["gen_ai.output.messages"]))?;
            assert_eq!(output[0]["parts"][0]["content"], answer["text"]);
        }
    }
    Ok(())
}
