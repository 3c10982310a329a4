# Every node reports the whole gateway, so each rule takes the maximum over `instance`, never the sum.
groups:
  - name: agent-reach
    rules:
      - alert: ReachDown
        expr: max by (job) (up{job="agent-reach"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node of the gateway answers with metrics."
      - alert: ReachSuccessLow
        expr: |
          sum without (status, code) (max without (instance) (
            rate(reach_calls_total{code=~"upstream_error|timeout|outcome_unknown"}[5m])))
          /
          sum without (status, code) (max without (instance) (
            rate(reach_calls_total{status=~"succeeded|failed|unknown"}[5m])))
          > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Under 99% of the calls to {{ $labels.connector }} ({{ $labels.environment }}) succeed."
      - alert: ReachBreakerOpen
        expr: max without (instance) (reach_breaker_state) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.connector }} ({{ $labels.environment }}) is open."
      - alert: ReachDegraded
        expr: max without (instance) (reach_degraded) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.connector }} ({{ $labels.environment }}) fails its health check."
      - alert: ReachUnknownOutcome
        expr: max without (instance, status, code) (increase(reach_calls_total{status="unknown"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A write to {{ $labels.connector }} ({{ $labels.environment }}) may or may not have happened. Settle it in the dead letters."
      - alert: ReachDeadLetters
        expr: max without (instance) (reach_dead_letters) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Dead letters of {{ $labels.connector }} ({{ $labels.environment }}) wait for a person."
      - alert: ReachToolsDrifted
        expr: max without (instance) (reach_drifted_tools) > 0
        labels: {severity: warning}
        annotations:
          summary: "Tools of {{ $labels.connector }} no longer match the system."
      - alert: ReachNearConcurrencyLimit
        expr: max without (instance) (reach_calls_in_flight / reach_concurrency_limit) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.connector }} ({{ $labels.environment }}) uses 90% of its concurrency limit."
      - alert: ReachQueueOld
        expr: max without (instance) (reach_queue_age_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A call to {{ $labels.connector }} ({{ $labels.environment }}) has been queued for over five minutes."
      - alert: ReachSealerBehind
        expr: max without (instance) (reach_unsealed_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Audit events are not being sealed. Check the worker and beat."
      - alert: ReachMessagesUndelivered
        expr: max without (instance, state) (reach_outbox_messages{state="dead"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Notifications or callbacks could not be delivered."
      - alert: ReachAlertsFailing
        expr: max without (instance) (reach_failed_alerts) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Alerts by {{ $labels.channel }} do not arrive, so held calls may expire unseen. Run reach doctor."
