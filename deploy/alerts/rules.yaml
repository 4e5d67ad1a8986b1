# Every alert carries its namespace, so one environment never hides another.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: job-processor
spec:
  groups:
    - name: job-processor
      rules:
        # A row that is sent or applied counts as progress. A paused job is not running.
        - alert: JobProcessorJobStalled
          expr: max by (namespace, phase) (job_processor_seconds_since_progress) > 600
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: A job in {{ $labels.namespace }} has not advanced in {{ $labels.phase }} for ten minutes.
            description: The log's latest warning has the job and the cause. See docs/runbook.md.
        - alert: JobProcessorEventsNotApplied
          expr: max by (namespace, kind) (job_processor_jobs_stalled) > 0
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: The Case Processor in {{ $labels.namespace }} is not applying a job's events ({{ $labels.kind }}).
            description: See docs/runbook.md#a-job-is-stalled.
        - alert: JobProcessorPublishesFailing
          expr: sum by (namespace, job_type) (increase(job_processor_publish_errors_total[2m])) > 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: Publishing of {{ $labels.job_type }} jobs in {{ $labels.namespace }} keeps failing.
            description: No row is lost, and it resumes by itself once the cause is mended. See docs/runbook.md.
        # kube-state-metrics knows of a namespace whose pods are all gone. Without it, the last line
        # still notices when every namespace's are.
        - alert: JobProcessorNoLeader
          expr: |
            group by (namespace) (job_processor_leader or kube_deployment_spec_replicas{deployment="job-processor"})
            unless on (namespace) job_processor_leader == 1
            or on () absent(job_processor_leader)
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: No instance is working on jobs in {{ or $labels.namespace "any namespace" }}.
            description: The pod is down, or cannot reach a database that it can write to. See docs/runbook.md.
        # A day, the Job's deadline and an hour to spare. A CronJob that has never succeeded counts
        # from its creation.
        - alert: JobProcessorExportOverdue
          expr: |
            time() - (
              max by (namespace) (kube_cronjob_status_last_successful_time{cronjob="job-processor-export"})
              or max by (namespace) (kube_cronjob_created{cronjob="job-processor-export"})
            ) > 27 * 3600
            unless on (namespace) kube_cronjob_spec_suspend{cronjob="job-processor-export"} == 1
          labels: { severity: warning }
          annotations:
            summary: No export has finished in {{ $labels.namespace }} for over a day.
            description: The last Job's log has the cause, and the next run makes up for it. See docs/export.md.
