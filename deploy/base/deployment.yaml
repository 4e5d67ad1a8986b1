apiVersion: apps/v1
kind: Deployment
metadata:
  name: job-processor
spec:
  replicas: 1
  # The new pod stands by, ready, until the old one has let go of the lock.
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: job-processor }
  template:
    metadata:
      labels: { app: job-processor }
    spec:
      serviceAccountName: job-processor
      enableServiceLinks: false
      # More than engine.shutdown_seconds.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: job-processor
          image: job-processor
          args: [--config, /etc/job-processor/job-processor.toml, run]
          env:
            - name: SPRING_DATASOURCE_URL
              valueFrom:
                secretKeyRef: { name: job-processor-database, key: url }
            - name: SPRING_DATASOURCE_USERNAME
              valueFrom:
                secretKeyRef: { name: job-processor-database, key: username }
          ports:
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 256Mi, ephemeral-storage: 6Gi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/job-processor, readOnly: true }
            - { name: database, mountPath: /var/run/secrets/database, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          configMap: { name: job-processor }
        # Keys: url, username and password, and any TLS files that the URL names.
        - name: database
          secret: { secretName: job-processor-database, defaultMode: 0440 }
        # The health file, and up to 84 bytes for each row of a bulk job while it is put in order.
        - name: tmp
          emptyDir: { sizeLimit: 6Gi }
