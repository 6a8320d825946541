# Alert rules for Prometheus. They expect the scrape job to be called "halfpipe".
# Every node of a cluster reports the transactions and groups of all, so those rules take the greatest of the nodes.
# Give each cluster or lone broker a label of its own, such as `cluster`, if the job has several.
groups:
  - name: halfpipe
    rules:
      - alert: HalfpipeDown
        expr: up{job="halfpipe"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Look at its log."

      - alert: HalfpipeShardWithoutLeader
        expr: halfpipe_shards_without_leader > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} finds no leader for {{ $value }} shards. Start the nodes that are down, or look at the network."

      - alert: HalfpipeNodeDown
        expr: max without (instance) (halfpipe_cluster_nodes{state="down"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes are not heard. `halfpipe cluster status` says which."

      - alert: HalfpipeUnderReplicated
        expr: max without (instance) (halfpipe_shards_under_replicated) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} shards have too few copies in sync. Another failure may stop them."

      - alert: HalfpipeDiskFull
        expr: halfpipe_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses sends. Lower a retention, delete a topic or enlarge the disk."

      - alert: HalfpipeDiskNearlyFull
        expr: halfpipe_disk_free_bytes / halfpipe_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."

      - alert: HalfpipeTransactionsParked
        expr: max without (instance) (halfpipe_transactions{state="parked"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} transactions are parked. Settle them in the console."

      - alert: HalfpipeTransactionPendingLong
        expr: max without (instance) (halfpipe_oldest_pending_age_seconds) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A transaction has been pending for {{ $value | humanizeDuration }}. The console says why."

      - alert: HalfpipeGroupWithoutChecker
        expr: max without (instance) (halfpipe_groups_without_checker > 0 and halfpipe_oldest_pending_age_seconds > 60)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} producer groups have no checker. Start a producer, or set --check-url."

      - alert: HalfpipeCheckUrlFailing
        expr: increase(halfpipe_failed_checks_total{protocol="check_url"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Checks by HTTP keep failing. The broker's log has the group and the cause."

      - alert: HalfpipeConflicts
        expr: max without (instance) (increase(halfpipe_conflicts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An answer contradicted an earlier one. A database and a topic may disagree."

      - alert: HalfpipeSlowDisk
        expr: histogram_quantile(0.99, rate(halfpipe_write_duration_seconds_bucket[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One durable write in a hundred takes over 100 ms."

      - alert: HalfpipeConsumerFallsBehind
        expr: max without (instance) (halfpipe_consumer_lag > 10000 and deriv(halfpipe_consumer_lag[10m]) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The lag of group {{ $labels.group }} is large and growing."

      - alert: HalfpipeDeadLetters
        expr: max without (instance) (halfpipe_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has {{ $value }} dead letters."
