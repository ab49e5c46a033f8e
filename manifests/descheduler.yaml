# The pod of Job failback-descheduler, which boot-watch and `failback run` create.
apiVersion: v1
kind: PodTemplate
metadata:
  name: failback-descheduler
  namespace: failback-system
template:
  metadata:
    labels:
      app.kubernetes.io/name: failback
      app.kubernetes.io/component: descheduler
  spec:
    serviceAccountName: failback-descheduler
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
    - name: descheduler
      command: [/descheduler]
      args:
      - --policy-config-file=/etc/failback/policy/policy.yaml
      - --secure-port=0
      - --client-connection-qps=50
      - --client-connection-burst=100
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
      - name: FAILBACK_NODE
        valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
      - name: GOMEMLIMIT
        valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
      - name: FAILBACK_JOB_UID
        valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
      resources:
        requests: {cpu: 10m, memory: 96Mi}
        limits: {memory: 384Mi}
      volumeMounts:
      - {name: policy, mountPath: /etc/failback/policy, readOnly: true}
    volumes:
    - name: policy
      configMap:
        name: failback-policy
