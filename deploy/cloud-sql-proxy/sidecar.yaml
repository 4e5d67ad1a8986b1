# The service account needs roles/cloudsql.client.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: job-processor
spec:
  template:
    spec:
      # A native sidecar (Kubernetes 1.29) starts before the daemon, and is stopped after its drain.
      initContainers:
        - name: cloud-sql-proxy
          image: gcr.io/cloud-sql-connectors/cloud-sql-proxy:2.19.0
          restartPolicy: Always
          args:
            - my-project:my-region:my-instance
            - --port=5432
            - --structured-logs
            - --health-check
            - --http-address=0.0.0.0
            # More than engine.shutdown_seconds, should it be signalled along with the daemon.
            - --max-sigterm-delay=30s
          startupProbe:
            httpGet: { path: /startup, port: 9090 }
            periodSeconds: 1
            failureThreshold: 60
          resources:
            requests: { cpu: 500m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
