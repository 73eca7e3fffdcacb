# Prometheus's alerting rules for keelmq, as a single node or a cluster. Each has a runbook in docs/alerts.md.
# They take the nodes of one job for one cluster.
groups:
  - name: keelmq-nodes
    rules:
      - alert: KeelmqScrapeFailed
        expr: up{job=~"keelmq.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus gets no metrics from {{ $labels.instance }}."
          runbook: docs/alerts.md#scrape_failed

      - alert: KeelmqNodeDown
        expr: max by (job) (keelmq_cluster_nodes - keelmq_cluster_nodes_up) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some nodes of {{ $labels.job }} cannot be reached by the others."
          runbook: docs/alerts.md#node_down

      - alert: KeelmqNoQuorum
        expr: keelmq_cluster_has_quorum == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no majority of its cluster."
          runbook: docs/alerts.md#no_quorum

      - alert: KeelmqLeaderlessPartitions
        expr: max by (job) (keelmq_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} can be neither written nor read."
          runbook: docs/alerts.md#leaderless_partitions

      - alert: KeelmqUnderReplicatedPartitions
        expr: max by (job) (keelmq_under_replicated_partitions) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have a replica that is out of sync."
          runbook: docs/alerts.md#under_replicated_partitions

  - name: keelmq-disk
    rules:
      - alert: KeelmqJournalFailed
        expr: keelmq_journal_failed > 0
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has had a disk error in its journal."
          runbook: docs/alerts.md#journal_failed

      - alert: KeelmqFailedLogs
        expr: sum by (job, instance) (keelmq_failed_logs) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} logs of {{ $labels.instance }} take no writes after a disk error."
          runbook: docs/alerts.md#failed_logs

      - alert: KeelmqDiskFull
        expr: max by (job, instance) (keelmq_disk_full) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses produces, because its disk is full."
          runbook: docs/alerts.md#disk_full

      - alert: KeelmqDiskFilling
        expr: |
          keelmq_disk_free_bytes - keelmq_disk_reserve_bytes < 0.1 * keelmq_disk_size_bytes
          or (
            predict_linear(keelmq_disk_free_bytes[1h], 4 * 3600) < keelmq_disk_reserve_bytes
            and keelmq_disk_free_bytes < 0.5 * keelmq_disk_size_bytes
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be full within 4 hours."
          runbook: docs/alerts.md#disk_filling

      - alert: KeelmqSlowDisk
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(keelmq_sync_duration_seconds_bucket[5m]))
          ) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of a sync on {{ $labels.instance }} is {{ $value | humanizeDuration }}."
          runbook: docs/alerts.md#slow_disk

  - name: keelmq-bucket
    rules:
      # 60 is the default of --tier-interval, in seconds.
      - alert: KeelmqBackupBehind
        expr: max by (job) (keelmq_backup_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The backup of {{ $labels.job }} lacks the last {{ $value | humanizeDuration }}."
          runbook: docs/alerts.md#backup_behind

      # A broker that has never had a bucket lacks the metric too, and needs no alert.
      - alert: KeelmqBackupMissing
        expr: |
          max by (job) (max_over_time(keelmq_backup_age_seconds[1d]))
          unless max by (job) (keelmq_backup_age_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} leads the backup any more."
          runbook: docs/alerts.md#backup_missing

      - alert: KeelmqUploadsBehind
        expr: sum by (job, instance) (keelmq_tier_lag_segments) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} segments of {{ $labels.instance }} wait to be uploaded."
          runbook: docs/alerts.md#uploads_behind

  - name: keelmq-requests
    rules:
      # An error's series begins with its first occurrence, which increase() alone would miss.
      - record: keelmq:request_errors:increase5m
        expr: |
          (
            (keelmq_request_errors_total unless keelmq_request_errors_total offset 5m)
            and on (job, instance) (up offset 5m == 1)
          )
          or increase(keelmq_request_errors_total[5m])

      # Clients recover from the errors that are left out by themselves, and denials have their own alert.
      - alert: KeelmqRequestErrors
        expr: |
          sum by (job, api, error) (
            keelmq:request_errors:increase5m{
              api=~"Produce|Fetch|OffsetCommit|TxnOffsetCommit|InitProducerId|EndTxn|ShareFetch|ShareAcknowledge",
              error!~"NOT_LEADER_OR_FOLLOWER|FENCED_LEADER_EPOCH|UNKNOWN_LEADER_EPOCH",
              error!~"NOT_COORDINATOR|COORDINATOR_LOAD_IN_PROGRESS|CONCURRENT_TRANSACTIONS",
              error!~"MEMBER_ID_REQUIRED|REBALANCE_IN_PROGRESS|UNSTABLE_OFFSET_COMMIT|GROUP_ID_NOT_FOUND",
              error!~"FETCH_SESSION_ID_NOT_FOUND|INVALID_FETCH_SESSION_EPOCH|SHARE_SESSION_NOT_FOUND",
              error!~".*_AUTHORIZATION_FAILED"
            }
          ) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} answers {{ $labels.api }} requests with {{ $labels.error }}."
          runbook: docs/alerts.md#request_errors

      - alert: KeelmqSlowProduces
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(keelmq_request_duration_seconds_bucket{api="Produce"}[5m]))
          ) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of a produce on {{ $labels.instance }} is {{ $value | humanizeDuration }}."
          runbook: docs/alerts.md#slow_produces

      - alert: KeelmqShardBusy
        expr: rate(keelmq_shard_cpu_seconds_total[5m]) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its core."
          runbook: docs/alerts.md#shard_busy

      - alert: KeelmqConnectionsFull
        expr: keelmq_connections / keelmq_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has {{ $value | humanizePercentage }} of the connections that it takes."
          runbook: docs/alerts.md#connections_full

      - alert: KeelmqMemoryShort
        expr: keelmq_budget_used_bytes{budget=~"groups|transactions"} / keelmq_budget_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has little memory left for {{ $labels.budget }}."
          runbook: docs/alerts.md#memory_short

      - alert: KeelmqQuotaRefusals
        expr: sum by (job, quota) (increase(keelmq_quota_refusals_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A user of {{ $labels.job }} has reached the limit {{ $labels.quota }}."
          runbook: docs/alerts.md#quota_refusals

  - name: keelmq-consumers
    rules:
      - alert: KeelmqCoordinatorUnavailable
        expr: keelmq_group_coordinators_unavailable > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Some of the groups on {{ $labels.instance }} have no working coordinator."
          runbook: docs/alerts.md#coordinator_unavailable

      - alert: KeelmqGroupFallingBehind
        expr: |
          sum by (job, group, topic) (keelmq_group_lag_messages) > 1000
          and max by (job, group, topic) (deriv(keelmq_group_lag_messages[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} lags {{ $value | humanize }} messages behind in {{ $labels.topic }}, and the lag grows."
          runbook: docs/alerts.md#group_falling_behind

      - alert: KeelmqLongTransaction
        expr: keelmq_oldest_transaction_age_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "A transaction on {{ $labels.instance }} has held readers back for {{ $value | humanizeDuration }}."
          runbook: docs/alerts.md#long_transaction

      - alert: KeelmqQueueStalled
        expr: max by (job, group, topic) (keelmq_queue_oldest_message_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job in {{ $labels.topic }} has waited {{ $value | humanizeDuration }} for group {{ $labels.group }}."
          runbook: docs/alerts.md#queue_stalled

      - alert: KeelmqDeadLettersBlocked
        expr: sum by (job, group, topic) (keelmq_queue_awaiting_dead_letter_messages) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The dead letters of group {{ $labels.group }} from {{ $labels.topic }} cannot be written."
          runbook: docs/alerts.md#dead_letters_blocked

      # The count moves between nodes with a partition's leader, so increase() would take a failover for drops.
      - alert: KeelmqJobsDropped
        expr: |
          sum by (job, group, topic) (keelmq_queue_dropped_messages_total)
          > max_over_time(
            sum by (job, group, topic) (keelmq_queue_dropped_messages_total)[1h:1m] offset 5m
          )
        labels: {severity: warning}
        annotations:
          summary: "Jobs in {{ $labels.topic }} fail in group {{ $labels.group }}, which has no dead-letter topic."
          runbook: docs/alerts.md#jobs_dropped

  - name: keelmq-access
    rules:
      - alert: KeelmqFailedLogins
        expr: sum by (job) (increase(keelmq_failed_logins_total[5m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Logins to {{ $labels.job }} fail."
          runbook: docs/alerts.md#failed_logins

      - alert: KeelmqDenials
        expr: sum by (job) (increase(keelmq_denials_total[5m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "The ACLs of {{ $labels.job }} deny operations."
          runbook: docs/alerts.md#denials
