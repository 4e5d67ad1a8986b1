apiVersion: batch/v1
kind: CronJob
metadata:
  name: job-processor-export
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # An export holds a snapshot, which keeps vacuum from cleaning up.
      activeDeadlineSeconds: 7200
      template:
        spec:
          restartPolicy: Never
          # Needs roles/storage.objectUser on the bucket.
          serviceAccountName: job-processor
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: export
              image: job-processor
              args: [--config, /etc/job-processor/job-processor.toml, export, --incremental, --to, "gs://my-bucket/rm"]
              env:
                - name: SPRING_DATASOURCE_URL
                  valueFrom:
                    secretKeyRef: { name: job-processor-database, key: url }
                - name: SPRING_DATASOURCE_USERNAME
                  valueFrom:
                    secretKeyRef: { name: job-processor-database, key: username }
              resources:
                requests: { cpu: 500m, memory: 384Mi }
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
            - name: database
              secret: { secretName: job-processor-database, defaultMode: 0440 }
            - name: tmp
              emptyDir: {}
