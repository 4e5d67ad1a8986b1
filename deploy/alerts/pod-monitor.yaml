apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: job-processor
spec:
  selector:
    matchLabels: { app: job-processor }
  podMetricsEndpoints:
    - { port: http, path: /metrics, interval: 30s }
