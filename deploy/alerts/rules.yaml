apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: job-processor
spec:
  groups:
    - name: job-processor
      rules:
        - alert: JobProcessorJobStalled
          expr: max by (phase) (job_processor_seconds_since_progress) > 600
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: A job has not advanced in {{ $labels.phase }} for ten minutes.
            description: The log's latest warning has the job and the cause. See docs/runbook.md.
        - alert: JobProcessorPublishesFailing
          expr: sum by (job_type) (increase(job_processor_publish_errors_total[2m])) > 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: Publishing of {{ $labels.job_type }} jobs keeps failing.
            description: No row is lost, and it resumes by itself once the cause is mended. See docs/runbook.md.
        - alert: JobProcessorNoLeader
          expr: absent(job_processor_leader == 1)
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: No instance is working on jobs.
            description: The pod is down, or cannot reach the database. See docs/runbook.md.
