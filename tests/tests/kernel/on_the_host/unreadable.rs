//! What cannot be decoded is still a step, and what cannot be read says why.

use anyhow::Result;
use pathprobe_testbed::{Recording, Sandbox, script, tools, workload};
use serde_json::{Value, json};

use crate::{number, pick, text};

/// Returns the `tcp` steps.
#[track_caller]
fn check<'a>(recording: &'a Recording, library: &str) -> Vec<&'a Value> {
    let [entry] = &recording.status["unreadable"].as_array().unwrap()[..] else {
        panic!("{}", recording.status)
    };
    let reason = text(&entry["reason"]);
    assert!(reason.contains(library) && reason.contains("local proxy"), "{reason}");
    assert!(recording.output.stderr.contains(reason));
    let steps = recording.steps_of("tcp");
    assert!(!steps.is_empty());
    for step in &steps {
        assert_eq!(
            pick(step, "/tcp/server_name /tcp/traffic /process/pid /tcp/retransmits"),
            json!(["localhost", "tls", entry["pid"], 0])
        );
        assert!(
            ["/tcp/bytes_sent", "/tcp/bytes_received", "/tcp/rtt_ms"]
                .iter()
                .all(|at| number(&pick(step, at)[0]) > 0.0)
        );
    }
    steps
}

#[test]
#[ignore = "needs root"]
fn java_gives_a_step_for_each_call_and_every_byte_is_counted() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    sandbox.sh("keytool -importcert -noprompt -file cert.pem -keystore trust -storepass secret")?;
    let trust = ["-Djavax.net.ssl.trustStore=trust", "-Djavax.net.ssl.trustStorePassword=secret"];
    let recording = sandbox
        .record(&[], &["java", trust[0], trust[1], &workload("Call.java").to_string_lossy()])?;
    let steps = check(&recording, "Java");
    assert!(
        number(&steps.last().unwrap()["duration_ms"]) >= 1200.0 && steps.len() == 2,
        "{steps:?}"
    );
    // The kernel's own count has one more for a FIN.
    let received = crate::sum(steps, "/tcp/bytes_received");
    assert!(
        (received..=received + 1.0).contains(&number(&recording.connections[0]["bytes_received"]))
    );
    assert_eq!(sandbox.pathprobe(&["cert", "--json"])?.json()?["coverage"]["value"], 0.0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn stripped_boringssl_in_grpcio() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _servers = sandbox.gateway()?;
    check(
        &sandbox.record(&[], &script("grpc_calls.py secure"))?,
        "BoringSSL without symbols (in cygrpc",
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn rustls_in_uv() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let line = format!(
        "echo nothing | '{0}/uv' pip compile - --python '{0}/python' --no-config --allow-insecure-host localhost \
             --default-index https://localhost:8443/simple || true",
        tools().join("venv/bin").display()
    );
    check(&sandbox.record(&[], &["sh", "-c", &line])?, "rustls (in uv)");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_database_gives_tcp_steps_with_and_without_tls_and_is_not_unreadable() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    // The server is the same program as the checker, under another name.
    sandbox.sh("ln -s $(command -v redis-check-rdb) redis-server")?;
    let server = "./redis-server --bind 127.0.0.1 --tls-port 6380 --tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no";
    let _server = sandbox.serve_on(6380, &server.split(' ').collect::<Vec<_>>())?;
    let lines = "redis-cli set colour teal; redis-cli -p 6380 --tls --cacert cert.pem --sni localhost get colour";
    let recording = sandbox.record(&[], &["sh", "-ec", lines])?;
    let [plain, secure] = recording.steps()[..] else { panic!("{:?}", recording.steps()) };
    let (sent, received) =
        ("*3\r\n$3\r\nset\r\n$6\r\ncolour\r\n$4\r\nteal\r\n".len(), "+OK\r\n".len());
    assert_eq!(
        pick(plain, "/kind /tcp/traffic /tcp/bytes_sent /tcp/bytes_received"),
        json!(["tcp", "other", sent, received])
    );
    assert_eq!(
        pick(secure, "/kind /tcp/traffic /tcp/server_name"),
        json!(["tcp", "tls", "localhost"])
    );
    assert_eq!(pick(&recording.status, "/unreadable /losses"), json!([[], {}]));
    Ok(())
}
