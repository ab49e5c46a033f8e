# Both webhook replicas report the same stored counts, hence max and not sum.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: failback
  namespace: failback-system
  labels:
    app.kubernetes.io/name: failback
spec:
  groups:
  - name: failback
    rules:
    - alert: FailbackBootWatchDead
      expr: time() > max(failback_boot_watch_next_due_timestamp_seconds) or absent(failback_boot_watch_next_due_timestamp_seconds)
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Boot-watch has missed its schedule, so no VM will come home.
        description: Run `failback check`.
    - alert: FailbackVMAwayTooLong
      expr: max by (reason) (failback_vms_away{reason!~"OptedOut|PinnedByHand"}) > 0
      for: 24h
      labels: {severity: warning}
      annotations:
        summary: VMs have been away from home for a day ({{ $labels.reason }}).
        description: "`failback status` names each, with a remedy."
    - alert: FailbackMovesFailing
      expr: max by (method) (increase(failback_moves_total{result="failed"}[1h])) > 0
      labels: {severity: warning}
      annotations:
        summary: A move ({{ $labels.method }}) failed in the last hour.
        description: "`failback history` says why."
    - alert: FailbackCertificateExpiring
      expr: min(failback_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: The webhook's certificate expires within two weeks, so cert-manager has not renewed it.
        description: Run `failback check`.
