# promtool test rules rules.test.yml
# All is well for ten minutes, and then it is not. Two nodes must raise one alert.
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - series: up{job="agent-reach",instance="a"}
        values: 1x9 0x20
      - series: up{job="agent-reach",instance="b"}
        values: 1x9 0x20
    alert_rule_test:
      - {alertname: ReachDown, eval_time: 9m}
      - alertname: ReachDown
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: critical}
            exp_annotations:
              summary: No node of the gateway answers with metrics.
  - interval: 1m
    input_series:
      - series: reach_calls_total{job="agent-reach",instance="a",connector="erp",environment="production",status="succeeded"}
        values: 0+1000x30
      - series: reach_calls_total{job="agent-reach",instance="b",connector="erp",environment="production",status="succeeded"}
        values: 0+1000x30
      - series: reach_calls_total{job="agent-reach",instance="a",connector="erp",environment="production",status="failed",code="upstream_rejected"}
        values: 0+200x30
      - series: reach_calls_total{job="agent-reach",instance="b",connector="erp",environment="production",status="failed",code="upstream_rejected"}
        values: 0+200x30
      - series: reach_calls_total{job="agent-reach",instance="a",connector="erp",environment="production",status="failed",code="timeout"}
        values: 0+10x9 110+20x20
      - series: reach_calls_total{job="agent-reach",instance="b",connector="erp",environment="production",status="failed",code="timeout"}
        values: 0+10x9 110+20x20
    alert_rule_test:
      - {alertname: ReachSuccessLow, eval_time: 9m}
      - alertname: ReachSuccessLow
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: critical, connector: erp, environment: production}
            exp_annotations:
              summary: Under 99% of the calls to erp (production) succeed.
  - interval: 1m
    input_series:
      - series: reach_breaker_state{job="agent-reach",instance="a",connector="erp",environment="production"}
        values: 0x9 2x20
      - series: reach_breaker_state{job="agent-reach",instance="b",connector="erp",environment="production"}
        values: 0x9 2x20
    alert_rule_test:
      - {alertname: ReachBreakerOpen, eval_time: 9m}
      - alertname: ReachBreakerOpen
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: critical, connector: erp, environment: production}
            exp_annotations:
              summary: The breaker of erp (production) is open.
  - interval: 1m
    input_series:
      - series: reach_degraded{job="agent-reach",instance="a",connector="erp",environment="production"}
        values: 0x9 1x20
      - series: reach_degraded{job="agent-reach",instance="b",connector="erp",environment="production"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: ReachDegraded, eval_time: 9m}
      - alertname: ReachDegraded
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: critical, connector: erp, environment: production}
            exp_annotations:
              summary: erp (production) fails its health check.
  - interval: 1m
    input_series:
      - series: reach_calls_total{job="agent-reach",instance="a",connector="erp",environment="production",status="unknown",code="outcome_unknown"}
        values: 0x9 1x20
      - series: reach_calls_total{job="agent-reach",instance="b",connector="erp",environment="production",status="unknown",code="outcome_unknown"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: ReachUnknownOutcome, eval_time: 9m}
      - alertname: ReachUnknownOutcome
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: critical, connector: erp, environment: production}
            exp_annotations:
              summary: A write to erp (production) may or may not have happened. Settle it in the dead letters.
  - interval: 1m
    input_series:
      - series: reach_dead_letters{job="agent-reach",instance="a",connector="erp",environment="production"}
        values: 0x9 3x20
      - series: reach_dead_letters{job="agent-reach",instance="b",connector="erp",environment="production"}
        values: 0x9 3x20
    alert_rule_test:
      - {alertname: ReachDeadLetters, eval_time: 9m}
      - alertname: ReachDeadLetters
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: warning, connector: erp, environment: production}
            exp_annotations:
              summary: Dead letters of erp (production) wait for a person.
  - interval: 1m
    input_series:
      - series: reach_drifted_tools{job="agent-reach",instance="a",connector="erp"}
        values: 0x9 1x20
      - series: reach_drifted_tools{job="agent-reach",instance="b",connector="erp"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: ReachToolsDrifted, eval_time: 9m}
      - alertname: ReachToolsDrifted
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: warning, connector: erp}
            exp_annotations:
              summary: Tools of erp no longer match the system.
  - interval: 1m
    input_series:
      - series: reach_calls_in_flight{job="agent-reach",instance="a",connector="erp",environment="production"}
        values: 5x9 10x20
      - series: reach_calls_in_flight{job="agent-reach",instance="b",connector="erp",environment="production"}
        values: 5x9 10x20
      - series: reach_concurrency_limit{job="agent-reach",instance="a",connector="erp",environment="production"}
        values: 10x30
      - series: reach_concurrency_limit{job="agent-reach",instance="b",connector="erp",environment="production"}
        values: 10x30
    alert_rule_test:
      - {alertname: ReachNearConcurrencyLimit, eval_time: 9m}
      - alertname: ReachNearConcurrencyLimit
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: warning, connector: erp, environment: production}
            exp_annotations:
              summary: erp (production) uses 90% of its concurrency limit.
  - interval: 1m
    input_series:
      - series: reach_queue_age_seconds{job="agent-reach",instance="a",connector="erp",environment="production"}
        values: 20x9 400x20
      - series: reach_queue_age_seconds{job="agent-reach",instance="b",connector="erp",environment="production"}
        values: 20x9 400x20
    alert_rule_test:
      - {alertname: ReachQueueOld, eval_time: 9m}
      - alertname: ReachQueueOld
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: warning, connector: erp, environment: production}
            exp_annotations:
              summary: A call to erp (production) has been queued for over five minutes.
  - interval: 1m
    input_series:
      - series: reach_unsealed_age_seconds{job="agent-reach",instance="a"}
        values: 2x9 90x20
      - series: reach_unsealed_age_seconds{job="agent-reach",instance="b"}
        values: 2x9 90x20
    alert_rule_test:
      - {alertname: ReachSealerBehind, eval_time: 9m}
      - alertname: ReachSealerBehind
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: critical}
            exp_annotations:
              summary: Audit events are not being sealed. Check the worker and beat.
  - interval: 1m
    input_series:
      - series: reach_outbox_messages{job="agent-reach",instance="a",state="dead"}
        values: 0x9 1x20
      - series: reach_outbox_messages{job="agent-reach",instance="b",state="dead"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: ReachMessagesUndelivered, eval_time: 9m}
      - alertname: ReachMessagesUndelivered
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: agent-reach, severity: warning}
            exp_annotations:
              summary: Notifications or callbacks could not be delivered.
  - interval: 1m
    input_series:
      - series: reach_failed_alerts{job="agent-reach",instance="a",channel="chat"}
        values: 0x9 1x20
      - series: reach_failed_alerts{job="agent-reach",instance="b",channel="chat"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: ReachAlertsFailing, eval_time: 9m}
      - alertname: ReachAlertsFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: agent-reach, channel: chat, severity: critical}
            exp_annotations:
              summary: Alerts by chat do not arrive, so held calls may expire unseen. Run reach doctor.
