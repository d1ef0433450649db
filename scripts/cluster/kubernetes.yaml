# Eight fuzzers each night, then a minimizer and an analyzer. Build the image from the Dockerfile, and:
#   kubectl create secret generic fuzz-store \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f scripts/cluster/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: fuzz
data:
  REMOTE: s3://BUCKET/fuzz
  AWS_REGION: us-east-1
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fuzzers
spec:
  schedule: "0 1 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      completionMode: Indexed
      completions: 8
      parallelism: 8
      # A new bug fails its index, which is not tried again; the others go on.
      backoffLimitPerIndex: 2
      podFailurePolicy:
        rules:
          - action: FailIndex
            onExitCodes: {containerName: fuzzer, operator: In, values: [1]}
      template:
        spec:
          restartPolicy: Never
          # After SIGTERM: 5 s of triage, then two exchanges of at most --sync-timeout.
          terminationGracePeriodSeconds: 75
          automountServiceAccountToken: false
          containers:
            - name: fuzzer
              image: REGISTRY/fuzz
              args: [run, --target, /project/fuzz, --name, parser, --time, 4h, --workers, "2",
                     --fail-on, new, --sync, $(REMOTE)]
              envFrom:
                - configMapRef: {name: fuzz}
                - secretRef: {name: fuzz-store}
              resources:
                requests: {cpu: "2", memory: 5Gi}
                limits: {memory: 7Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fuzz-upkeep
spec:
  schedule: "30 5 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          initContainers:
            - name: minimizer
              image: REGISTRY/fuzz
              args: [cmin, --all-counts, --target, /project/fuzz, --name, parser, --sync, $(REMOTE)]
              envFrom:
                - configMapRef: {name: fuzz}
                - secretRef: {name: fuzz-store}
          containers:
            - name: analyzer
              image: REGISTRY/fuzz
              args: [triage, --target, /project/fuzz, --name, parser, --fail-on, new, --sync, $(REMOTE)]
              envFrom:
                - configMapRef: {name: fuzz}
                - secretRef: {name: fuzz-store}
