# Scraping and alerts, for the Prometheus Operator, and a dashboard for Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- servicemonitor.yaml
- alerts.yaml
configMapGenerator:
- name: failback-dashboard
  namespace: failback-system
  files: [failback.json=dashboard.json]
  options:
    disableNameSuffixHash: true
    labels: {app.kubernetes.io/name: failback, grafana_dashboard: "1"}
