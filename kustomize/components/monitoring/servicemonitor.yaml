apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: failback
  namespace: failback-system
  labels:
    app.kubernetes.io/name: failback
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: failback
      app.kubernetes.io/component: webhook
  endpoints:
  - port: metrics
