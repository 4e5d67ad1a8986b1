apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
# The export, if there is one, gets the same sidecar.
replacements:
  - source: { kind: Deployment, name: job-processor, fieldPath: spec.template.spec.initContainers }
    targets:
      - select: { kind: CronJob, name: job-processor-export }
        fieldPaths: [spec.jobTemplate.spec.template.spec.initContainers]
        options: { create: true }
