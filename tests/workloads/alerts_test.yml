# For `promtool test rules`. On instance a each fault begins at the fifth minute; b must stay quiet.
rule_files: [../../probe-user/packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="pathprobe",instance="a"}', values: '1x4 0x30'}
    alert_rule_test:
      - {alertname: PathprobeDown, eval_time: 5m}
      - alertname: PathprobeDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, job: pathprobe}
            exp_annotations:
              summary: "Prometheus cannot scrape pathprobe. See `systemctl status pathprobe`."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_store_writable{instance="a"}', values: '1x4 0x30'}
    alert_rule_test:
      - {alertname: PathprobeCannotStore, eval_time: 5m}
      - alertname: PathprobeCannotStore
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "Nothing is being stored. /readyz says why."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_store_free_bytes{instance="a"}', values: '5e9x4 5e8x30'}
    alert_rule_test:
      - {alertname: PathprobeDiskLow, eval_time: 5m}
      - alertname: PathprobeDiskLow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "The store's disk has under 1 GB left. Free some, or lower retention.size."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_ready{instance="a"}', values: '1x4 0x30'}
      - {series: 'pathprobe_ready{instance="b"}', values: '0x35'}
      - {series: 'pathprobe_paused{instance="b"}', values: '1x35'}
    alert_rule_test:
      - {alertname: PathprobeProbeFailed, eval_time: 5m}
      - alertname: PathprobeProbeFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "A probe is not attached. /readyz says which, and what is lost."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_over_budget{instance="a"}', values: '0x4 1x5 0 1x25'}
    alert_rule_test:
      - {alertname: PathprobeOverBudget, eval_time: 5m}
      - alertname: PathprobeOverBudget
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "Probes are detached for their cost. Narrow the scope, or raise budgets.overhead."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_shedding_level{instance="a"}', values: '0x4 2x30'}
    alert_rule_test:
      - {alertname: PathprobeShedding, eval_time: 5m}
      - alertname: PathprobeShedding
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "pathprobe cannot keep up, and stores less than it sees. Narrow the scope."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_lost_events_total{instance="a"}', values: '0x4 0+60x30'}
    alert_rule_test:
      - {alertname: PathprobeLosingEvents, eval_time: 5m}
      - alertname: PathprobeLosingEvents
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "The kernel cannot deliver all that the probes see. See `pathprobe status`."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_coverage_ratio{instance="a"}', values: '1x4 0.5x30'}
    alert_rule_test:
      - {alertname: PathprobeLowCoverage, eval_time: 5m}
      - alertname: PathprobeLowCoverage
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "Under 90% of the calls are decoded whole. `pathprobe status` lists what cannot be read."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_config_last_reload_successful{instance="a"}', values: '1x4 0x30'}
    alert_rule_test:
      - {alertname: PathprobeReloadFailed, eval_time: 5m}
      - alertname: PathprobeReloadFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "The config was refused, and the old one is in force. Run `pathprobe config check`."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_otlp_retries_total{instance="a"}', values: '0x4 0+2x30'}
      - {series: 'pathprobe_otlp_spans_total{instance="b",result="accepted"}', values: '0+9x35'}
    alert_rule_test:
      - {alertname: PathprobeExportFailing, eval_time: 5m}
      - alertname: PathprobeExportFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "The OTLP receiver is not taking all the spans. The journal says why."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_steps_total{instance="a",kind="llm",outcome="error"}', values: '0x4 0+10x30'}
      - {series: 'pathprobe_steps_total{instance="a",kind="llm",outcome="ok"}', values: '0+90x35'}
      - {series: 'pathprobe_steps_total{instance="b",kind="llm",outcome="error"}', values: '0+1x35'}
      - {series: 'pathprobe_steps_total{instance="b",kind="llm",outcome="ok"}', values: '0+90x35'}
    alert_rule_test:
      - {alertname: AgentCallsFailing, eval_time: 5m}
      - alertname: AgentCallsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, kind: llm}
            exp_annotations:
              summary: "Over 5% of an agent's model calls fail. See `pathprobe list --outcome error --since 15m`."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_time_to_first_token_seconds_bucket{instance="a",le="10"}', values: '0+10x4 40x30'}
      - {series: 'pathprobe_time_to_first_token_seconds_bucket{instance="a",le="30"}', values: '0+10x35'}
      - {series: 'pathprobe_time_to_first_token_seconds_bucket{instance="a",le="+Inf"}', values: '0+10x35'}
    alert_rule_test:
      - {alertname: AgentFirstTokenSlow, eval_time: 5m}
      - alertname: AgentFirstTokenSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "One call in twenty waits over 10 s for its first token."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_tcp_retransmits_total{instance="a"}', values: '0x35'}
      - {series: 'pathprobe_tcp_inbound_gaps_total{instance="a"}', values: '0x4 0+50x30'}
      - {series: 'pathprobe_tcp_segments_sent_total{instance="a"}', values: '0+500x35'}
      - {series: 'pathprobe_tcp_packets_received_total{instance="a"}', values: '0+500x35'}
    alert_rule_test:
      - {alertname: AgentPacketLoss, eval_time: 5m}
      - alertname: AgentPacketLoss
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "Over 1% of the packets are lost. `pathprobe tcp` names the peer."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_cert_mean{instance="a",type="pipeline"}', values: '1x4 0.7x30'}
      - {series: 'pathprobe_cert_runs{instance="a",type="pipeline"}', values: '50x35'}
      - {series: 'pathprobe_cert_mean{instance="b",type="pipeline"}', values: '0.5x35'}
      - {series: 'pathprobe_cert_runs{instance="b",type="pipeline"}', values: '2x35'}
    alert_rule_test:
      - {alertname: AgentPipelineFailing, eval_time: 5m}
      - alertname: AgentPipelineFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, type: pipeline}
            exp_annotations:
              summary: "Under 90% of a pipeline's runs end without an error. See `pathprobe cert --since 1h`."
  - interval: 1m
    input_series:
      - {series: 'pathprobe_retention_forecast_seconds{instance="a"}', values: '20000000x4 9000000x30'}
      - {series: 'pathprobe_retention_required_seconds{instance="a"}', values: '15811200x35'}
      - {series: 'pathprobe_retention_forecast_seconds{instance="b"}', values: '86400x35'}
    alert_rule_test:
      - {alertname: PathprobeRetentionShort, eval_time: 5m}
      - alertname: PathprobeRetentionShort
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "At this rate the size limit will delete pathways before their time. Raise retention.size."
