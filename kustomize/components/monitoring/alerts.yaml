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
      # Every tick is overdue until its pod has run, and scrapes can fall in that gap each time: hence the five minutes.
      # Lateness is taken at the scrape, so the age of a sample adds nothing.
      expr: |-
        min(timestamp(failback_boot_watch_next_due_timestamp_seconds) - failback_boot_watch_next_due_timestamp_seconds) > 5 * 60
        or absent(failback_boot_watch_next_due_timestamp_seconds)
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Boot-watch has missed its schedule, or the webhook that reports on it is not scraped.
        description: No VM comes home without boot-watch. Run `failback check`.
    - alert: FailbackVMAwayTooLong
      expr: max by (reason) (failback_vms_away{reason!~"OptedOut|PinnedByHand"}) > 0
      for: 24h
      labels: {severity: warning}
      annotations:
        summary: VMs have been away from home for a day ({{ $labels.reason }}).
        description: "`failback status` names each, with a remedy."
    - alert: FailbackVMsDue
      # Not for people: it holds a patching tool back, such as kured.
      expr: max(failback_vms_due) > 0
      labels: {severity: none}
      annotations:
        summary: VMs are about to come home ({{ $value }}), so the next drain should wait.
        description: "`failback status` names them. Nobody needs to act."
    - alert: FailbackVMsDownWithHome
      # A node that only reboots is back sooner.
      expr: max(failback_vms_down_with_home) > 0
      for: 10m
      labels: {severity: critical}
      annotations:
        summary: VMs are down with a dead node ({{ $value }}), and do not fail over until it is fenced.
        description: "`failback status` names them, and has the command that fences the node."
    - alert: FailbackPausedTooLong
      expr: max(failback_mode{mode="paused"}) > 0
      for: 24h
      labels: {severity: warning}
      annotations:
        summary: failback has been paused for a day, so no VM comes home.
        description: "`failback status` says who paused it, and why. `failback resume` ends that."
    - alert: FailbackMovesFailing
      expr: max by (method) (increase(failback_moves_total{result="failed"}[1h])) > 0
      labels: {severity: warning}
      annotations:
        summary: A move ({{ $labels.method }}) failed in the last hour.
        description: "`failback history` says why."
    - alert: FailbackRestartsHalted
      expr: max(failback_restarts_halted) > 0
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: VMs that failback restarted are still down ({{ $value }}), so it restarts no other.
        description: "`failback status` names them. Get each running, stop or delete it, or run `failback resume`."
    - alert: FailbackJobFailing
      # One death is retried at once.
      expr: max(failback_job_failing) > 1
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: "{{ $value }} Jobs in a row could not start or died, so no VM comes home."
        description: "`failback status` has the cause."
    - alert: FailbackCertificateExpiring
      expr: min(failback_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: The webhook's certificate expires within two weeks, so cert-manager has not renewed it.
        description: Run `failback check`.
