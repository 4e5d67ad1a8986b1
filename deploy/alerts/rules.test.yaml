# For promtool; deploy/check runs it. Each case has a healthy namespace beside the one in trouble.
rule_files: [groups.yaml]
tests:
  - name: a job that does not advance
    interval: 1m
    input_series:
      - { series: 'job_processor_seconds_since_progress{namespace="a",phase="publishing"}', values: 0+60x20 }
      - { series: 'job_processor_seconds_since_progress{namespace="b",phase="publishing"}', values: 4x20 }
      - { series: 'job_processor_seconds_since_progress{namespace="b",phase="validation"}', values: 0+60x20 }
    promql_expr_test:
      - expr: count by (namespace, phase) (ALERTS{alertname="JobProcessorJobStalled",alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{namespace="a",phase="publishing"}', value: 1 }
          - { labels: '{namespace="b",phase="validation"}', value: 1 }

  - name: events that are not applied, and publishes that fail
    interval: 1m
    input_series:
      - { series: 'job_processor_leader{namespace="a"}', values: 1x10 }
      - { series: 'job_processor_jobs_stalled{namespace="a",kind="consumer_down"}', values: 1x10 }
      - { series: 'job_processor_jobs_stalled{namespace="b",kind="consumer_down"}', values: 0x10 }
      - { series: 'job_processor_publish_errors_total{namespace="a"}', values: 3x10 }
      - { series: 'job_processor_publish_errors_total{namespace="b"}', values: 0+1x10 }
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="JobProcessorEventsNotApplied",namespace="a"}', value: 1 }
          - { labels: '{alertname="JobProcessorPublishesFailing",namespace="b"}', value: 1 }

  - name: a namespace with only a standby, and one with no pod
    interval: 1m
    input_series:
      - { series: 'job_processor_leader{namespace="a",pod="old"}', values: 1x10 }
      - { series: 'job_processor_leader{namespace="a",pod="new"}', values: 0x10 }
      - { series: 'job_processor_leader{namespace="b"}', values: 0x10 }
      - { series: 'kube_deployment_spec_replicas{namespace="c",deployment="job-processor"}', values: 1x10 }
    promql_expr_test:
      - expr: count by (namespace) (ALERTS{alertname="JobProcessorNoLeader",alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{namespace="b"}', value: 1 }
          - { labels: '{namespace="c"}', value: 1 }

  - name: no metrics at all
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="JobProcessorNoLeader"}', value: 1 }

  - name: an export that is on time, late, never done or suspended
    interval: 4m
    input_series:
      - { series: 'kube_cronjob_created{namespace="a",cronjob="job-processor-export"}', values: 0x420 }
      - { series: 'kube_cronjob_status_last_successful_time{namespace="a",cronjob="job-processor-export"}', values: 86400x420 }
      - { series: 'kube_cronjob_status_last_successful_time{namespace="b",cronjob="job-processor-export"}', values: 0x420 }
      - { series: 'kube_cronjob_created{namespace="c",cronjob="job-processor-export"}', values: 0x420 }
      - { series: 'kube_cronjob_created{namespace="d",cronjob="job-processor-export"}', values: 0x420 }
      - { series: 'kube_cronjob_spec_suspend{namespace="d",cronjob="job-processor-export"}', values: 1x420 }
    promql_expr_test:
      - expr: count by (namespace) (ALERTS{alertname="JobProcessorExportOverdue",alertstate="firing"})
        eval_time: 28h
        exp_samples:
          - { labels: '{namespace="b"}', value: 1 }
          - { labels: '{namespace="c"}', value: 1 }
