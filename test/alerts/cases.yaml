# For `promtool test rules`. Time starts at 0, and a series has one sample a minute unless `interval` says otherwise.
# "5+60x2" is 5 65 125, and "7x2" is 7 7 7. A check with no exp_alerts expects silence.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:

- name: boot-watch runs every minute, and each scrape falls between a tick and its success
  interval: 1m
  input_series:
  - {series: failback_boot_watch_next_due_timestamp_seconds, values: -2+60x60}
  alert_rule_test:
  - {alertname: FailbackBootWatchDead, eval_time: 1h}

- name: scrapes are rare, and each is four minutes behind a boot-watch whose pods start slowly
  interval: 4m
  input_series:
  - {series: failback_boot_watch_next_due_timestamp_seconds, values: -240+240x15}
  alert_rule_test:
  - {alertname: FailbackBootWatchDead, eval_time: 1h}

- name: an hourly tick takes 18 minutes to pull its image and backfill
  interval: 1m
  input_series:
  - {series: failback_boot_watch_next_due_timestamp_seconds, values: 3600x78 7200x20}
  alert_rule_test:
  - {alertname: FailbackBootWatchDead, eval_time: 59m}
  - {alertname: FailbackBootWatchDead, eval_time: 78m}
  - {alertname: FailbackBootWatchDead, eval_time: 90m}

- name: one replica has not read the cluster
  interval: 1m
  input_series:
  - {series: 'failback_boot_watch_next_due_timestamp_seconds{pod="a"}', values: 60+60x60}
  - {series: 'failback_boot_watch_next_due_timestamp_seconds{pod="b"}', values: 0x60}
  alert_rule_test:
  - {alertname: FailbackBootWatchDead, eval_time: 1h}

- name: the webhook of a fresh install takes ten minutes to start, and the first tick is tomorrow
  interval: 1m
  input_series:
  - {series: failback_boot_watch_next_due_timestamp_seconds, values: _x10 86400x60}
  alert_rule_test:
  - {alertname: FailbackBootWatchDead, eval_time: 9m}
  - {alertname: FailbackBootWatchDead, eval_time: 1h}

- name: boot-watch misses the tick at 10m, and is mended at 41m
  interval: 1m
  input_series:
  - {series: 'failback_boot_watch_next_due_timestamp_seconds{pod="a"}', values: 600x40 2520+60x5}
  - {series: 'failback_boot_watch_next_due_timestamp_seconds{pod="b"}', values: 600x40 2520+60x5}
  alert_rule_test:
  - {alertname: FailbackBootWatchDead, eval_time: 30m}
  - alertname: FailbackBootWatchDead
    eval_time: 31m
    exp_alerts: &dead
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: Boot-watch has missed its schedule, or the webhook that reports on it is not scraped.
        description: No VM comes home without boot-watch. Run `failback check`.
  - {alertname: FailbackBootWatchDead, eval_time: 41m}

- name: the metrics end at 10m
  interval: 1m
  input_series:
  - {series: failback_boot_watch_next_due_timestamp_seconds, values: 86400x9 stale}
  alert_rule_test:
  - {alertname: FailbackBootWatchDead, eval_time: 24m}
  - {alertname: FailbackBootWatchDead, eval_time: 25m, exp_alerts: *dead}

- name: VMs are away for a day, some by choice and some with a break
  interval: 1m
  input_series:
  - {series: 'failback_vms_away{reason="NoRoomAtHome",pod="a"}', values: 2x1440}
  - {series: 'failback_vms_away{reason="NoRoomAtHome",pod="b"}', values: 2x1440}
  - {series: 'failback_vms_away{reason="OptedOut"}', values: 1x1440}
  - {series: 'failback_vms_away{reason="PinnedByHand"}', values: 1x1440}
  - {series: 'failback_vms_away{reason="CoolingDown"}', values: 1x700 0x10 1x730}
  - {series: 'failback_vms_away{reason="Queued"}', values: 0x1440}
  alert_rule_test:
  - {alertname: FailbackVMAwayTooLong, eval_time: 23h59m}
  - alertname: FailbackVMAwayTooLong
    eval_time: 24h
    exp_alerts:
    - exp_labels: {severity: warning, reason: NoRoomAtHome}
      exp_annotations:
        summary: VMs have been away from home for a day (NoRoomAtHome).
        description: "`failback status` names each, with a remedy."

- name: a migration fails at 30m, among successes and old failures
  interval: 1m
  input_series:
  - {series: 'failback_moves_total{method="migrate",result="failed"}', values: 0x29 1x70}
  - {series: 'failback_moves_total{method="migrate",result="succeeded"}', values: 0+1x100}
  - {series: 'failback_moves_total{method="restart",result="failed",pod="old"}', values: 3x9 stale}
  - {series: 'failback_moves_total{method="restart",result="failed",pod="new"}', values: _x10 3x90}
  alert_rule_test:
  - {alertname: FailbackMovesFailing, eval_time: 29m}
  - alertname: FailbackMovesFailing
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning, method: migrate}
      exp_annotations:
        summary: A move (migrate) failed in the last hour.
        description: "`failback history` says why."
  - {alertname: FailbackMovesFailing, eval_time: 91m}

- name: a restarted VM is down for three minutes, and another from 10m to 30m
  interval: 1m
  input_series:
  - {series: 'failback_restarts_halted{pod="a"}', values: 1x2 0x6 1x19 0x5}
  - {series: 'failback_restarts_halted{pod="b"}', values: 1x2 0x6 1x19 0x5}
  alert_rule_test:
  - {alertname: FailbackRestartsHalted, eval_time: 2m}
  - {alertname: FailbackRestartsHalted, eval_time: 9m}
  - alertname: FailbackRestartsHalted
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: VMs that failback restarted are still down (1), so it restarts no other.
        description: "`failback status` names them. Get each running, stop or delete it, or run `failback resume`."
  - {alertname: FailbackRestartsHalted, eval_time: 30m}

- name: one Job dies, and both replicas say so for an hour
  interval: 1m
  input_series:
  - {series: 'failback_job_failing{pod="a"}', values: 0x4 1x60}
  - {series: 'failback_job_failing{pod="b"}', values: 0x4 1x60}
  alert_rule_test:
  - {alertname: FailbackJobFailing, eval_time: 1h}

- name: Jobs die in a row from 10m, until one runs at 30m
  interval: 1m
  input_series:
  - {series: failback_job_failing, values: 0x8 1 2x9 3x9 0x5}
  alert_rule_test:
  - {alertname: FailbackJobFailing, eval_time: 14m}
  - alertname: FailbackJobFailing
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: 2 Jobs in a row could not start or died, so no VM comes home.
        description: "`failback status` has the cause."
  - {alertname: FailbackJobFailing, eval_time: 30m}

- name: one replica's certificate has two weeks left at 10m
  interval: 1m
  input_series:
  - {series: 'failback_certificate_expiry_timestamp_seconds{pod="a"}', values: 1210200x80}
  - {series: 'failback_certificate_expiry_timestamp_seconds{pod="b"}', values: 7776000x80}
  alert_rule_test:
  - {alertname: FailbackCertificateExpiring, eval_time: 70m}
  - alertname: FailbackCertificateExpiring
    eval_time: 71m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: The webhook's certificate expires within two weeks, so cert-manager has not renewed it.
        description: Run `failback check`.

- name: VMs are due for two minutes
  interval: 1m
  input_series:
  - {series: 'failback_vms_due{pod="a"}', values: 0 4 4 0}
  - {series: 'failback_vms_due{pod="b"}', values: 0 4 4 0}
  alert_rule_test:
  - alertname: FailbackVMsDue
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: none}
      exp_annotations:
        summary: VMs are about to come home (4), so the next drain should wait.
        description: "`failback status` names them. Nobody needs to act."
  - {alertname: FailbackVMsDue, eval_time: 3m}

- name: a node reboots, and later dies with two VMs
  interval: 1m
  input_series:
  - {series: failback_vms_down_with_home, values: 2x4 0x4 2x20}
  alert_rule_test:
  - {alertname: FailbackVMsDownWithHome, eval_time: 15m}
  - alertname: FailbackVMsDownWithHome
    eval_time: 25m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: VMs are down with a dead node (2), and do not fail over until it is fenced.
        description: "`failback status` names them, and has the command that fences the node."

- name: a pause is forgotten
  interval: 4m
  input_series:
  - {series: 'failback_mode{mode="paused"}', values: 1x400}
  - {series: 'failback_mode{mode="active"}', values: 0x400}
  alert_rule_test:
  - {alertname: FailbackPausedTooLong, eval_time: 23h}
  - alertname: FailbackPausedTooLong
    eval_time: 25h
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: failback has been paused for a day, so no VM comes home.
        description: "`failback status` says who paused it, and why. `failback resume` ends that."
