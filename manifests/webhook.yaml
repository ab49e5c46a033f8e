apiVersion: apps/v1
kind: Deployment
metadata:
  name: failback-webhook
  namespace: failback-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: failback
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: failback
        app.kubernetes.io/component: webhook
    spec:
      serviceAccountName: failback-webhook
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
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: failback
            app.kubernetes.io/component: webhook
      containers:
      - name: webhook
        command: [/failback]
        args: [webhook, "--address=:9443", "--metrics-address=:8080", --cert-dir=/etc/failback/tls]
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
        # Trades a little latency for memory.
        - {name: GOGC, value: "50"}
        - name: GOMEMLIMIT
          valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
        resources:
          requests: {cpu: 10m, memory: 64Mi}
          limits: {memory: 128Mi}
        ports:
        - {name: admission, containerPort: 9443, protocol: TCP}
        - {name: metrics, containerPort: 8080, protocol: TCP}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 20
          timeoutSeconds: 5
        lifecycle:
          # Go on answering until the API server has stopped calling.
          preStop:
            sleep: {seconds: 5}
        volumeMounts:
        - {name: tls, mountPath: /etc/failback/tls, readOnly: true}
      volumes:
      - name: tls
        secret:
          secretName: failback-webhook-tls
---
apiVersion: v1
kind: Service
metadata:
  name: failback-webhook
  namespace: failback-system
  labels:
    app.kubernetes.io/component: webhook
spec:
  selector:
    app.kubernetes.io/name: failback
    app.kubernetes.io/component: webhook
  ports:
  - {name: admission, port: 443, targetPort: admission, protocol: TCP}
  - {name: metrics, port: 8080, targetPort: metrics, protocol: TCP}
