//! Debian's Prometheus and promtool, on the metrics, the alert rules and the dashboard.

use std::fs;

use anyhow::Result;
use pathprobe_testbed::{Cgroup, Sandbox, root, tools, wait_until, workload};
use serde_json::{Value, json};

use crate::{list, text};

#[test]
#[ignore = "needs root"]
fn prometheus_scrapes_the_figures_that_the_rules_and_the_dashboard_use() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let (_server, cgroup) = (sandbox.model_server()?, Cgroup::new(&sandbox)?);
    let service = sandbox.service(&cgroup, "otlp.endpoint = 'http://127.0.0.1:4318'", &[])?;
    let (programs, packaging) =
        (tools().join("prometheus/usr/bin"), root().join("probe-user/packaging"));
    let job = json!({"job_name": "pathprobe", "scrape_interval": "1s", "static_configs": [{"targets": ["localhost:9477"]}]});
    let config = json!({"scrape_configs": [job], "rule_files": [packaging.join("alerts.yml")]});
    fs::write(sandbox.path("prometheus.yml"), config.to_string())?;
    let program = programs.join("prometheus");
    let line = [
        &program.to_string_lossy(),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:9090",
    ];
    let _prometheus = sandbox.serve_on(9090, &line)?;
    for line in ["converse", "converse", "refused"] {
        service.run(&format!("service.py {line}"))?;
    }

    let query = |expression: &str| -> Result<Value> {
        let line = [
            "curl",
            "-s",
            "--data-urlencode",
            &format!("query={expression}"),
            "http://127.0.0.1:9090/api/v1/query",
        ];
        Ok(serde_json::from_str(&sandbox.start(&line)?.finish()?.stdout).unwrap_or_default())
    };
    let pathways = wait_until("all is stored", || {
        Ok(Some(sandbox.pathprobe(&["export"])?.json_lines()).filter(|it| it.len() == 3))
    })?;
    let answered =
        pathways.iter().flat_map(|it| list(&it["steps"])).filter(|it| it["outcome"] == "ok");
    for (expression, expected) in [
        (r#"sum(pathprobe_steps_total{kind="llm",outcome="ok"})"#, 4.0),
        (r#"sum(pathprobe_errors_total{error="rate_limit"})"#, 1.0),
        (
            r#"sum(pathprobe_tokens_total{type="output",model="m"})"#,
            crate::sum(answered, "/llm/output_tokens"),
        ),
        ("sum(pathprobe_time_to_first_token_seconds_count)", 4.0),
        ("sum(pathprobe_token_gap_max_seconds_count)", 4.0),
        (r#"pathprobe_tcp_rtt_seconds_count{peer="127.0.0.1:8443"}"#, 5.0),
        ("sum(pathprobe_tcp_connections_total)", 3.0),
        ("pathprobe_tcp_segments_sent_total > bool 10", 1.0),
        (r#"pathprobe_findings_total{layer="8",kind="rate_limit"}"#, 1.0),
        (r#"sum(pathprobe_cert_runs{type="agent"})"#, 3.0),
        (r#"sum(pathprobe_cert_mean{type="agent"})"#, 1.0),
        ("pathprobe_coverage_ratio", 1.0),
        (r#"pathprobe_probe_cpu_seconds_total{probe="tls"} > bool 0"#, 1.0),
    ] {
        wait_until(&format!("{expression} is {expected}"), || {
            Ok((query(expression)?["data"]["result"][0]["value"][1]
                .as_str()
                .and_then(|it| it.parse().ok())
                == Some(expected))
            .then_some(()))
        })?;
    }

    let promtool = programs.join("promtool");
    let metrics = service.get("/metrics")?.1;
    fs::write(sandbox.path("metrics"), &metrics)?;
    sandbox.sh(&format!(
        "'{0}' check metrics < metrics; '{0}' test rules '{1}'",
        promtool.display(),
        workload("alerts_test.yml").display()
    ))?;
    let [rules, dashboard] = ["alerts.yml", "dashboard.json"]
        .map(|name| fs::read_to_string(packaging.join(name)).unwrap());
    let panels: Value = serde_json::from_str(&dashboard)?;
    for target in list(&panels["panels"]).iter().filter_map(|it| it["targets"].as_array()).flatten()
    {
        let values = [
            ("$instance", ".*"),
            ("$agent", ".*"),
            ("$side", "client"),
            ("$__rate_interval", "1m"),
        ];
        let expression = values
            .iter()
            .fold(text(&target["expr"]).to_owned(), |it, (name, value)| it.replace(name, value));
        assert_eq!(query(&expression)?["status"], "success", "{expression}");
    }
    // These two take a pipeline, which this traffic has none of.
    let metrics = metrics + "\npathprobe_cert_lift{\npathprobe_cert_health{";
    // These take the audit profile and a store that has grown. Its own test reads them.
    let metrics =
        metrics + "\npathprobe_retention_forecast_seconds \npathprobe_retention_required_seconds ";
    let documented = fs::read_to_string(root().join("docs/metrics.md"))?;
    for word in (rules + &dashboard)
        .split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
        .filter(|it| it.starts_with("pathprobe_"))
    {
        assert!(
            ["{", " "].iter().any(|next| metrics.contains(&format!("\n{word}{next}"))),
            "{word} is not served"
        );
    }
    for name in
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE pathprobe_")?.split(' ').next())
    {
        assert!(documented.contains(&format!("`{name}`")), "{name} is not documented");
    }
    Ok(())
}
