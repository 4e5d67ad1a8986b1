apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service-account.yaml
# The generated name changes with the file, so a change of settings rolls the pod.
configMapGenerator:
  - name: job-processor
    files:
      - job-processor.toml
