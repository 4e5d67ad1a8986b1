apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
# Optional parts. `alerts` needs the Prometheus Operator and kube-state-metrics.
# components:
#   - alerts
#   - export
#   - cloud-sql-proxy  # after export, which it also serves
images:
  - name: job-processor
    newName: my-registry/job-processor
    newTag: 0.1.0
