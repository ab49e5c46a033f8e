apiVersion: batch/v1
kind: CronJob
metadata:
  name: failback-boot-watch
  namespace: failback-system
spec:
  # Both are copied from failback-config: set them there.
  schedule: "* * * * *"
  timeZone: UTC
  # Forbid would skip every tick behind a pod on a dead node. A Lease admits one boot-watch.
  concurrencyPolicy: Allow
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 0
      # So that pods that cannot start do not pile up. A tick that has work raises its own to an hour.
      activeDeadlineSeconds: 240
      template:
        metadata:
          labels:
            app.kubernetes.io/name: failback
            app.kubernetes.io/component: boot-watch
        spec:
          serviceAccountName: failback-boot-watch
          restartPolicy: Never
          enableServiceLinks: false
          nodeSelector:
            kubernetes.io/os: linux
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          # Leave a dead node after 30 seconds, not five minutes.
          tolerations:
          - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
          - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
          containers:
          - name: boot-watch
            command: [/failback]
            args: [boot-watch]
            image: localhost/failback:dev
            imagePullPolicy: IfNotPresent
            terminationMessagePolicy: FallbackToLogsOnError
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities:
                drop: [ALL]
            env:
            - name: FAILBACK_NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: FAILBACK_POD
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: FAILBACK_JOB
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
            - name: FAILBACK_NODE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            - name: GOMEMLIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            resources:
              requests: {cpu: 10m, memory: 48Mi}
              limits: {memory: 256Mi}
