# promtool test rules alerts_test.yml. Each test has a case that must fire, beside one that must not.
rule_files: [alerts.yml]
evaluation_interval: 10s
tests:
  - interval: 10s
    input_series:
      - {series: 'tensorbroker_subscriber_delivered_frames_total{stream="cam", stage="fine", delivery="queue"}', values: 0+300x30}
      - {series: 'tensorbroker_subscriber_dropped_frames_total{stream="cam", stage="fine", delivery="queue"}', values: 7+1x30}
      - {series: 'tensorbroker_subscriber_delivered_frames_total{stream="cam", stage="slow", delivery="queue"}', values: 0+280x30}
      - {series: 'tensorbroker_subscriber_dropped_frames_total{stream="cam", stage="slow", delivery="queue"}', values: 0+20x30}
      - {series: 'tensorbroker_subscriber_delivered_frames_total{stream="cam", stage="viewer", delivery="latest"}', values: 0+10x30}
      - {series: 'tensorbroker_subscriber_dropped_frames_total{stream="cam", stage="viewer", delivery="latest"}', values: 0+290x30}
      - {series: 'tensorbroker_subscriber_delivered_frames_total{stream="cam", stage="hung", delivery="latest"}', values: 5+0x30}
      - {series: 'tensorbroker_subscriber_dropped_frames_total{stream="cam", stage="hung", delivery="latest"}', values: 0+300x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: TensorbrokerDroppingFrames
        exp_alerts:
          - exp_labels: {severity: warning, stream: cam, stage: slow, delivery: queue}
            exp_annotations: {summary: slow is dropping frames of cam}
          - exp_labels: {severity: warning, stream: cam, stage: hung, delivery: latest}
            exp_annotations: {summary: hung is dropping frames of cam}

  - interval: 10s
    input_series:
      - {series: 'tensorbroker_stream_depth_frames{stream="cam"}', values: 6+0x30}
      - {series: 'tensorbroker_subscriber_lag_frames{stream="cam", stage="hung", delivery="lossless"}', values: 6+0x30}
      - {series: 'tensorbroker_subscriber_delivered_frames_total{stream="cam", stage="hung", delivery="lossless"}', values: 9+0x30}
      - {series: 'tensorbroker_subscriber_lag_frames{stream="cam", stage="waiting", delivery="lossless"}', values: 0+0x30}
      - {series: 'tensorbroker_subscriber_delivered_frames_total{stream="cam", stage="waiting", delivery="lossless"}', values: 15+0x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: TensorbrokerStreamStalled
        exp_alerts:
          - exp_labels: {severity: critical, stream: cam, stage: hung, delivery: lossless}
            exp_annotations: {summary: "hung is lossless, and has stopped taking cam"}

  - interval: 1m
    input_series:
      - {series: 'tensorbroker_stream_live{stream="cam"}', values: 1 0+0x9}
      - {series: 'tensorbroker_stream_subscribers{stream="cam"}', values: 1+0x10}
      - {series: 'tensorbroker_stream_live{stream="ended"}', values: 0+0x10}
      - {series: 'tensorbroker_stream_subscribers{stream="ended"}', values: 0+0x10}
      - {series: 'up{job="tensorbroker"}', values: 1 0+0x9}
      - {series: 'tensorbroker_stream_live{stream="imu"}', values: 1+0x10}
      - {series: 'tensorbroker_user_memory_bytes{uid="1"}', values: 95+0x10}
      - {series: 'tensorbroker_user_memory_budget_bytes{uid="1"}', values: 100+0x10}
      - {series: 'tensorbroker_memory_bytes', values: 95+0x10}
      - {series: 'tensorbroker_memory_budget_bytes', values: 200+0x10}
      - {series: 'tensorbroker_refusals_total{code="RESOURCE_EXHAUSTED"}', values: 0+0x5 1+0x4}
      - {series: 'tensorbroker_refusals_total{code="PERMISSION_DENIED"}', values: 3+0x10}
      - {series: 'tensorbroker_daemon_uptime_seconds{job="a"}', values: 50 20 80 10 70 5+60x5}
      - {series: 'tensorbroker_daemon_uptime_seconds{job="b"}', values: 50 20+60x9}
      - {series: 'tensorbroker_up{job="a"}', values: 1 0+0x9}
      - {series: 'tensorbroker_up{job="b"}', values: 1 0 1+0x8}
    alert_rule_test:
      - eval_time: 8m
        alertname: TensorbrokerStreamHasNoPublisher
        exp_alerts:
          - exp_labels: {severity: warning, stream: cam}
            exp_annotations: {summary: cam has subscribers and no publisher}
      - eval_time: 8m
        alertname: TensorbrokerMemoryNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, uid: "1"}
            exp_annotations: {summary: Over 90% of a budget is in use; tbctl ls shows who holds it}
      - eval_time: 8m
        alertname: TensorbrokerRefusingCalls
        exp_alerts:
          - exp_labels: {severity: warning, code: RESOURCE_EXHAUSTED}
            exp_annotations: {summary: The daemon has refused calls with RESOURCE_EXHAUSTED}
      - eval_time: 8m
        alertname: TensorbrokerRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations: {summary: The daemon keeps restarting; see journalctl -u tensorbroker}
      - eval_time: 8m
        alertname: TensorbrokerDown
        exp_alerts:
          - exp_labels: {severity: critical, job: tensorbroker}
            exp_annotations: {summary: The daemon does not answer}
          - exp_labels: {severity: critical, job: a}
            exp_annotations: {summary: The daemon does not answer}

  - interval: 1m
    input_series:
      - {series: 'tensorbroker_service_workers{service="crashed"}', values: 2 0+0x9}
      - {series: 'tensorbroker_service_callers{service="crashed"}', values: 3+0x10}
      - {series: 'tensorbroker_service_workers{service="upgraded"}', values: 2+0x6 0 2+0x2}
      - {series: 'tensorbroker_service_callers{service="upgraded"}', values: 3+0x10}
      - {series: 'tensorbroker_service_workers{service="unwanted"}', values: 0+0x10}
      - {series: 'tensorbroker_service_callers{service="unwanted"}', values: 0+0x10}
      - {series: 'tensorbroker_service_calls_total{service="flaky", code="OK"}', values: 0+980x10}
      - {series: 'tensorbroker_service_errors_total{service="flaky"}', values: 0+20x10}
      - {series: 'tensorbroker_service_calls_total{service="broken", code="OK"}', values: 0+0x10}
      - {series: 'tensorbroker_service_errors_total{service="broken"}', values: 0+1x10}
      - {series: 'tensorbroker_service_calls_total{service="fine", code="OK"}', values: 0+995x10}
      - {series: 'tensorbroker_service_errors_total{service="fine"}', values: 0+5x10}
      - {series: 'tensorbroker_service_calls_total{service="mended", code="OK"}', values: 0+10x10}
      - {series: 'tensorbroker_service_errors_total{service="mended"}', values: 50+0x10}
      - {series: 'tensorbroker_service_calls_total{service="impatient", code="OK"}', values: 0+10x10}
      - {series: 'tensorbroker_service_calls_total{service="impatient", code="CANCELLED"}', values: 0+900x10}
      - {series: 'tensorbroker_service_errors_total{service="impatient"}', values: 0+0x10}
      - {series: 'tensorbroker_service_calls_total{service="idle", code="OK"}', values: 0+0x10}
      - {series: 'tensorbroker_service_errors_total{service="idle"}', values: 0+0x10}
    alert_rule_test:
      - eval_time: 7m
        alertname: TensorbrokerServiceHasNoWorker
        exp_alerts:
          - exp_labels: {severity: critical, service: crashed}
            exp_annotations: {summary: crashed has callers and no worker}
      - eval_time: 7m
        alertname: TensorbrokerServiceCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, service: flaky}
            exp_annotations: {summary: Over 1% of the calls to flaky fail; tbctl services says how}
          - exp_labels: {severity: warning, service: broken}
            exp_annotations: {summary: Over 1% of the calls to broken fail; tbctl services says how}
