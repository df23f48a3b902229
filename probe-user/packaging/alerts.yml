# Prometheus alert rules. They expect the scrape job to be named `pathprobe`.
groups:
  - name: pathprobe
    rules:
      - alert: PathprobeDown
        expr: up{job="pathprobe"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape pathprobe. See `systemctl status pathprobe`."
      - alert: PathprobeCannotStore
        expr: pathprobe_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nothing is being stored. /readyz says why."
      - alert: PathprobeDiskLow
        expr: pathprobe_store_free_bytes < 1e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store's disk has under 1 GB left. Free some, or lower retention.size."
      - alert: PathprobeProbeFailed
        expr: pathprobe_ready == 0 unless (pathprobe_paused == 1 or pathprobe_over_budget == 1 or pathprobe_store_writable == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A probe is not attached. /readyz says which, and what is lost."
      - alert: PathprobeOverBudget
        expr: max_over_time(pathprobe_over_budget[10m]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Probes are detached for their cost. Narrow the scope, or raise budgets.overhead."
      - alert: PathprobeShedding
        expr: max_over_time(pathprobe_shedding_level[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "pathprobe cannot keep up, and stores less than it sees. Narrow the scope."
      - alert: PathprobeLosingEvents
        expr: rate(pathprobe_lost_events_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The kernel cannot deliver all that the probes see. See `pathprobe status`."
      - alert: PathprobeLowCoverage
        expr: pathprobe_coverage_ratio < 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Under 90% of the calls are decoded whole. `pathprobe status` lists what cannot be read."
      - alert: PathprobeReloadFailed
        expr: pathprobe_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The config was refused, and the old one is in force. Run `pathprobe config check`."
      - alert: PathprobeRetentionShort
        expr: pathprobe_retention_forecast_seconds < pathprobe_retention_required_seconds
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "At this rate the size limit will delete pathways before their time. Raise retention.size."
      - alert: PathprobeExportFailing
        expr: rate(pathprobe_otlp_retries_total[5m]) > 0 or sum without (result) (rate(pathprobe_otlp_spans_total{result!="accepted"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The OTLP receiver is not taking all the spans. The journal says why."
      - alert: AgentCallsFailing
        expr: sum without (outcome) (rate(pathprobe_steps_total{kind="llm",outcome="error"}[5m])) / sum without (outcome) (rate(pathprobe_steps_total{kind="llm"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of an agent's model calls fail. See `pathprobe list --outcome error --since 15m`."
      - alert: AgentFirstTokenSlow
        expr: histogram_quantile(0.95, rate(pathprobe_time_to_first_token_seconds_bucket[5m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One call in twenty waits over 10 s for its first token."
      - alert: AgentPacketLoss
        expr: (rate(pathprobe_tcp_retransmits_total[5m]) + rate(pathprobe_tcp_inbound_gaps_total[5m])) / (rate(pathprobe_tcp_segments_sent_total[5m]) + rate(pathprobe_tcp_packets_received_total[5m]) > 1) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the packets are lost. `pathprobe tcp` names the peer."
      - alert: AgentPipelineFailing
        expr: pathprobe_cert_mean{type="pipeline"} < 0.9 and pathprobe_cert_runs >= 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Under 90% of a pipeline's runs end without an error. See `pathprobe cert --since 1h`."
