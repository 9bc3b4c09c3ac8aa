# Alerts on the metrics of `tbctl metrics`. Name this file under rule_files in prometheus.yml.
groups:
  - name: tensorbroker
    rules:
      # A subscriber with latest delivery skips frames by design, so it counts only if it gets none.
      - alert: TensorbrokerDroppingFrames
        expr: |
          rate(tensorbroker_subscriber_dropped_frames_total{delivery!="latest"}[1m])
            > 0.01 * rate(tensorbroker_subscriber_delivered_frames_total[1m])
          or
          rate(tensorbroker_subscriber_dropped_frames_total[1m]) > 0
            and rate(tensorbroker_subscriber_delivered_frames_total[1m]) == 0
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} is dropping frames of {{ $labels.stream }}"

      - alert: TensorbrokerStreamStalled
        expr: |
          tensorbroker_subscriber_lag_frames{delivery="lossless"}
            >= ignoring(stage, delivery) group_left tensorbroker_stream_depth_frames
          and rate(tensorbroker_subscriber_delivered_frames_total[1m]) == 0
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stage }} is lossless, and has stopped taking {{ $labels.stream }}"

      - alert: TensorbrokerStreamHasNoPublisher
        expr: tensorbroker_stream_live == 0 and tensorbroker_stream_subscribers > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has subscribers and no publisher"

      - alert: TensorbrokerServiceHasNoWorker
        expr: tensorbroker_service_workers == 0 and tensorbroker_service_callers > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has callers and no worker"

      # A call that was cancelled counts on neither side.
      - alert: TensorbrokerServiceCallsFailing
        expr: |
          rate(tensorbroker_service_errors_total[5m])
            > 0.01 * (rate(tensorbroker_service_errors_total[5m])
              + ignoring(code) rate(tensorbroker_service_calls_total{code="OK"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the calls to {{ $labels.service }} fail; tbctl services says how"

      - alert: TensorbrokerMemoryNearlyFull
        expr: |
          tensorbroker_memory_bytes > 0.9 * tensorbroker_memory_budget_bytes
          or tensorbroker_kind_memory_bytes > 0.9 * tensorbroker_kind_memory_budget_bytes
          or tensorbroker_user_memory_bytes > 0.9 * tensorbroker_user_memory_budget_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 90% of a budget is in use; tbctl ls shows who holds it"

      - alert: TensorbrokerRefusingCalls
        expr: increase(tensorbroker_refusals_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The daemon has refused calls with {{ $labels.code }}"

      # By the uptime, so that a restart which lost the state counts too.
      - alert: TensorbrokerRestarting
        expr: resets(tensorbroker_daemon_uptime_seconds[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The daemon keeps restarting; see journalctl -u tensorbroker"

      - alert: TensorbrokerDown
        expr: tensorbroker_up == 0 or up{job="tensorbroker"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon does not answer"
