# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: only a model with windows waiting is stalled
    interval: 1m
    input_series:
      - {series: 'tensortide_windows_in_flight{model="stuck"}', values: 2x30}
      - {series: 'tensortide_model_version{model="stuck"}', values: 1+1x5 6x25}
      - {series: 'tensortide_windows_in_flight{model="busy"}', values: 2x30}
      - {series: 'tensortide_model_version{model="busy"}', values: 1+1x30}
      - {series: 'tensortide_windows_in_flight{model="quiet"}', values: 0x30}
      - {series: 'tensortide_model_version{model="quiet"}', values: 6x30}
    alert_rule_test:
      - {alertname: TensortideModelStalled, eval_time: 8m}
      - alertname: TensortideModelStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: stuck, severity: critical}
            exp_annotations:
              summary: stuck has closed windows and commits none of them
              runbook: docs/runbook.md#tensortidemodelstalled

  - name: lag that is small or shrinking is fine
    interval: 1m
    input_series:
      - {series: 'tensortide_lag_messages{model="behind"}', values: 0+5000x30}
      - {series: 'tensortide_lag_messages{model="catching-up"}', values: 900000-5000x30}
      - {series: 'tensortide_lag_messages{model="close"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: TensortideLagGrowing, eval_time: 10m}
      - alertname: TensortideLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: behind, severity: warning}
            exp_annotations:
              summary: behind is falling behind its events topic
              runbook: docs/runbook.md#tensortidelaggrowing

  - name: the first dead letter alerts, and so does a later one
    interval: 1m
    input_series:
      - {series: 'tensortide_dead_letters_total{model="m", reason="late"}', values: _x4 1x34 2x10}
    alert_rule_test:
      - {alertname: TensortideDeadLetters, eval_time: 2m}
      - alertname: TensortideDeadLetters
        eval_time: 6m
        exp_alerts: &dead-letters
          - exp_labels: {model: m, reason: late, severity: warning}
            exp_annotations:
              summary: "m is rejecting events: late"
              runbook: docs/runbook.md#tensortidedeadletters
      - {alertname: TensortideDeadLetters, eval_time: 30m}
      - {alertname: TensortideDeadLetters, eval_time: 45m, exp_alerts: *dead-letters}

  - name: a rebalance or a standby aggregator is not a lack of workers
    interval: 1m
    input_series:
      - {series: 'tensortide_workers{model="none"}', values: 2 0x20}
      - {series: 'tensortide_workers{model="fine", instance="a"}', values: 2x7 0 0 2x10}
      - {series: 'tensortide_workers{model="fine", instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: TensortideNoWorkers
        eval_time: 9m
        exp_alerts:
          - exp_labels: {model: none, severity: warning}
            exp_annotations:
              summary: none has no workers
              runbook: docs/runbook.md#tensortidenoworkers

  - name: an incident alerts while it is open
    interval: 1m
    input_series:
      - {series: 'tensortide_incident_score{model="m", since="7", kind="surge", causes="host=a"}', values: _ _ 40 stale}
    alert_rule_test:
      - {alertname: TensortideAnomaly, eval_time: 1m}
      - alertname: TensortideAnomaly
        eval_time: 2m
        exp_alerts:
          - exp_labels: {model: m, severity: info, since: "7", kind: surge, causes: host=a}
            exp_annotations:
              summary: "m: surge since 7 (host=a)"
              runbook: docs/runbook.md#tensortideanomaly
      - {alertname: TensortideAnomaly, eval_time: 3m}

  - name: an aggregator that waits, and then is gone
    interval: 1m
    input_series:
      - {series: 'tensortide_ready{model="m", instance="p"}', values: 1x30}
      - {series: 'tensortide_events_read_total{model="m", instance="p"}', values: 0x30}
      - {series: 'tensortide_ready{model="m", instance="a"}', values: 1 0x10 stale}
      - {series: 'tensortide_windows_total{model="m", instance="a"}', values: 0x11 stale}
    alert_rule_test:
      - {alertname: TensortideNotReady, eval_time: 3m}
      - alertname: TensortideNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {model: m, instance: a, severity: warning}
            exp_annotations:
              summary: A service of m is waiting for something that is down
              runbook: docs/runbook.md#tensortidenotready
      - {alertname: TensortideServiceMissing, eval_time: 10m}
      - alertname: TensortideServiceMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: m, missing: aggregator, severity: critical}
            exp_annotations:
              summary: m has no aggregator
              runbook: docs/runbook.md#tensortideservicemissing

  - name: a server without Redis is stale and lacks histories; bad requests are no failure
    interval: 1m
    input_series:
      - {series: 'tensortide_snapshot_age_seconds{model="away"}', values: 0+60x20}
      - {series: 'tensortide_requests_total{model="away", status="200"}', values: 0+1000x20}
      - {series: 'tensortide_answers_without_history_total{model="away"}', values: 0+900x20}
      - {series: 'tensortide_snapshot_age_seconds{model="well"}', values: 0.1x20}
      - {series: 'tensortide_requests_total{model="well", status="422"}', values: 0+1000x20}
      - {series: 'tensortide_requests_total{model="well", status="503"}', values: 0+1x20}
      - {series: 'tensortide_requests_total{model="full", status="503"}', values: 0+100x20}
    alert_rule_test:
      - alertname: TensortideSnapshotStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {model: away, severity: warning}
            exp_annotations:
              summary: A server of away answers from an old snapshot
              runbook: docs/runbook.md#tensortidesnapshotstale
      - alertname: TensortideAnswersFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {model: away, severity: critical}
            exp_annotations:
              summary: Over 1% of the answers of away fail or lack their history
              runbook: docs/runbook.md#tensortideanswersfailing
          - exp_labels: {model: full, severity: critical}
            exp_annotations:
              summary: Over 1% of the answers of full fail or lack their history
              runbook: docs/runbook.md#tensortideanswersfailing
