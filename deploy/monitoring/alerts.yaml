# Prometheus's rules for a Muster cluster. Scraping the coordinator is enough for all of them.
groups:
  - name: muster
    rules:
      - alert: MusterCoordinatorDown
        expr: absent(muster_build_info{role="coordinator"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator answers.

      - alert: MusterExpertsMissing
        expr: muster_model_missing_experts > 0 unless ignoring(state) muster_model_state{state="loading"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} experts of {{ $labels.model }} have no live copy, so calls fail."

      - alert: MusterModelDegraded
        expr: muster_model_state{state="degraded"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} lacks replicas. muster doctor says why."

      - alert: MusterWorkerDown
        expr: sum without (state) (muster_worker_state{state=~"dead|disconnected|pending"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} is away or cannot be reached. If it is gone for good, remove it."

      - alert: MusterExecFailing
        expr: rate(muster_worker_exec_failures_total[5m]) / rate(muster_worker_exec_calls_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the calls to worker {{ $labels.worker }} fail or come too late."

      - alert: MusterJobStalled
        expr: muster_job_waiting_seconds > 120
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.name }} has waited two minutes for a rank. muster status names it."

      - alert: MusterRunFailed
        expr: muster_run_state{state="failed"} == 1
        labels: {severity: warning}
        annotations:
          summary: "Training run {{ $labels.run }} has failed."

      - alert: MusterRunStalled
        expr: changes(muster_run_step[30m]) == 0 and ignoring(state) muster_run_state{state="running"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Training run {{ $labels.run }} has made no step for half an hour."

      # Lower the week if your certificates last under a month.
      - alert: MusterCertificateExpiring
        expr: '({__name__=~"muster_(worker_)?certificate_expiry_timestamp_seconds"} > 0) - time() < 7 * 86400'
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ or $labels.worker $labels.instance }} expires within a week."

      - alert: MusterClockSkew
        expr: abs(muster_worker_clock_offset_seconds) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of worker {{ $labels.worker }} is {{ $value }} s from the coordinator's."
