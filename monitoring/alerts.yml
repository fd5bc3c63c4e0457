groups:
  - name: tensortide
    rules:
      # A quiet stream or a long window also means no commits, so a closed window must be waiting.
      - alert: TensortideModelStalled
        expr: |
          max by (model) (tensortide_windows_in_flight) > 0
          unless max by (model) (changes(tensortide_model_version[5m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} has closed windows and commits none of them"
          runbook: docs/runbook.md#tensortidemodelstalled

      - alert: TensortideLagGrowing
        expr: |
          sum by (model) (tensortide_lag_messages) > 1000
          and sum by (model) (deriv(tensortide_lag_messages[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} is falling behind its events topic"
          runbook: docs/runbook.md#tensortidelaggrowing

      # A reason's series begins with its first dead letters, which `increase` cannot see.
      - alert: TensortideDeadLetters
        expr: |
          sum by (model, reason) (
            (tensortide_dead_letters_total unless tensortide_dead_letters_total offset 15m)
            or increase(tensortide_dead_letters_total[15m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} is rejecting events: {{ $labels.reason }}"
          runbook: docs/runbook.md#tensortidedeadletters

      - alert: TensortideNoWorkers
        expr: max by (model) (tensortide_workers) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} has no workers"
          runbook: docs/runbook.md#tensortidenoworkers

      - alert: TensortideAnomaly
        expr: max by (model, since, kind, causes) (tensortide_incident_score)
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.model }}: {{ $labels.kind }} since {{ $labels.since }}{{ with $labels.causes }} ({{ . }}){{ end }}"
          runbook: docs/runbook.md#tensortideanomaly

      - alert: TensortideNotReady
        expr: tensortide_ready == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A service of {{ $labels.model }} is waiting for something that is down"
          runbook: docs/runbook.md#tensortidenotready

      # Without these two services, the metrics that the rules above read do not exist.
      - alert: TensortideServiceMissing
        expr: |
          label_replace(
            group by (model) (last_over_time(tensortide_ready[1h]))
            unless group by (model) (tensortide_events_read_total),
            "missing", "partitioner", "", "")
          or label_replace(
            group by (model) (last_over_time(tensortide_ready[1h]))
            unless group by (model) (tensortide_windows_total),
            "missing", "aggregator", "", "")
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} has no {{ $labels.missing }}"
          runbook: docs/runbook.md#tensortideservicemissing

      - alert: TensortideSnapshotStale
        expr: max by (model) (tensortide_snapshot_age_seconds) > 60
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A server of {{ $labels.model }} answers from an old snapshot"
          runbook: docs/runbook.md#tensortidesnapshotstale

      - alert: TensortideAnswersFailing
        expr: |
          sum by (model) (
            rate(tensortide_requests_total{status=~"5.."}[5m])
            or rate(tensortide_answers_without_history_total[5m])
          ) > 0.01 * sum by (model) (rate(tensortide_requests_total[5m]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Over 1% of the answers of {{ $labels.model }} fail or lack their history"
          runbook: docs/runbook.md#tensortideanswersfailing
