# Prometheus alert rules. Every coordinator reports the same fleet, hence `max` over its gauges.
groups:
  - name: syncfleet
    rules:
      - alert: SyncfleetStoreDown
        expr: min by (namespace, store) (syncfleet_store_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A syncfleet process cannot reach {{ $labels.store }}"
          description: Its log has the cause. Work resumes unaided once the store is back.
      - alert: SyncfleetWorkStuck
        expr: max by (namespace, cause) (syncfleet_obstacles) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Work is stuck: {{ $labels.cause }}"
          description: "`syncfleet status` begins with the details. Work resumes unaided once that is mended."
      - alert: SyncfleetNoCoordinator
        expr: absent(syncfleet_workers)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No coordinator reports on the fleet
          description: Schedules and runs enqueued in SQL wait until one is back and reaches PostgreSQL.
      - alert: SyncfleetNoWorker
        expr: max by (namespace) (syncfleet_demand) > 0 and max by (namespace) (syncfleet_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Jobs are due and no worker is alive
          description: Look at the workers' logs and at whatever scales them.
      - alert: SyncfleetCredentialsRefused
        expr: sum by (namespace, provider) (increase(syncfleet_calls_total{category="auth"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.provider }} refuses its credentials"
          description: These runs are not retried. Mend the key, then use `syncfleet retry --task`.
      - alert: SyncfleetStale
        expr: max by (namespace, task) (syncfleet_stale_scopes) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} scopes of {{ $labels.task }} are stale"
          description: They have had no success within `stale_after`. The dashboard's Syncs page says why.
      - alert: SyncfleetRejects
        expr: max by (namespace, task) (syncfleet_rejects) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.task }} has set {{ $value }} rows aside"
          description: "`syncfleet rejects` lists them with their reasons, and replays or discards them."
      - alert: SyncfleetDrift
        expr: max by (namespace, task) (syncfleet_drifting_scopes) > 0
        labels: { severity: warning }
        annotations:
          summary: "The rows of {{ $labels.task }} have changed shape"
          description: "`syncfleet status` names the paths that no longer match, and the new fields."
      - alert: SyncfleetJobsFailing
        expr: sum by (namespace, task) (increase(syncfleet_attempts_total{outcome="failed"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs of {{ $labels.task }} have failed with no retry left"
          description: "`syncfleet runs --state failed` lists their runs and errors."
      - alert: SyncfleetBreakerOpen
        expr: max by (namespace, provider) (syncfleet_breaker_open) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The breaker of {{ $labels.provider }} stays open"
          description: Calls kept failing. It closes as soon as a probe gets an answer.
      - alert: SyncfleetLongHold
        expr: max by (namespace, provider) (syncfleet_hold_seconds) > 1800
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.provider }} asked for a wait that ends in {{ $value | humanizeDuration }}"
          description: If the cause is mended, `syncfleet resume NAME --clear-hold --keep-pause` ends the wait.
      - alert: SyncfleetQuotaNearlySpent
        expr: >-
          max by (namespace, provider, unit, window)
          (syncfleet_quota_spent{window!~"second|minute"} / syncfleet_quota_limit) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.provider }} has spent {{ $value | humanizePercentage }} of this {{ $labels.window }}'s {{ $labels.unit }}"
          description: Pause its less urgent tasks to keep the rest for the others.
      - alert: SyncfleetQueueOld
        expr: >-
          max by (namespace, provider, task) (syncfleet_queue_age_seconds) > 1800
          unless on (namespace, task) syncfleet_task_paused == 1
          unless on (namespace, provider) syncfleet_provider_paused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A job of {{ $labels.task }} has been due for {{ $value | humanizeDuration }}"
          description: The dashboard's Overview says what holds the provider back.
      - alert: SyncfleetUnknownTask
        expr: max by (namespace) (syncfleet_unknown_task_runs) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} runs wait for a task that the config lacks"
          description: An application may have misspelt it. The dashboard's Tasks page names it.
      - alert: SyncfleetWorkersDying
        expr: sum by (namespace, task) (increase(syncfleet_recoveries_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Leases of {{ $labels.task }} keep expiring"
          description: Workers are being killed or frozen. Look for a memory limit.
      - alert: SyncfleetServiceFailing
        expr: sum by (namespace, name) (rate(syncfleet_service_pass_seconds_count{outcome="failed"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The coordinator's {{ $labels.name }} keeps failing"
          description: Its log has the cause.
