# Grant it roles/pubsub.publisher on the topics, through Workload Identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: job-processor
automountServiceAccountToken: false
