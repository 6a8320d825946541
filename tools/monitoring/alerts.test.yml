# For `promtool test rules`: each alert is quiet at one time, and fires at a later one.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="a",job="halfpipe"}', values: 0 1 0 0 0}
    alert_rule_test:
      - {alertname: HalfpipeDown, eval_time: 2m}
      - alertname: HalfpipeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: halfpipe}
            exp_annotations: {summary: "a cannot be scraped. Look at its log."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_disk_full{instance="a"}', values: 0 1}
    alert_rule_test:
      - {alertname: HalfpipeDiskFull, eval_time: 0m}
      - alertname: HalfpipeDiskFull
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a refuses sends. Lower a retention, delete a topic or enlarge the disk."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_disk_free_bytes{instance="a"}', values: 11x9 8x9}
      - {series: 'halfpipe_disk_size_bytes{instance="a"}', values: 100x19}
    alert_rule_test:
      - {alertname: HalfpipeDiskNearlyFull, eval_time: 9m}
      - alertname: HalfpipeDiskNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has 8% of its disk left."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_transactions{instance="a",state="parked"}', values: 0x4 3x4}
      - {series: 'halfpipe_transactions{instance="b",state="parked"}', values: 0x4 3x4}
      - {series: 'halfpipe_transactions{instance="a",state="pending"}', values: 9x9}
    alert_rule_test:
      - {alertname: HalfpipeTransactionsParked, eval_time: 4m}
      - alertname: HalfpipeTransactionsParked
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, state: parked}
            exp_annotations: {summary: "3 transactions are parked. Settle them in the console."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_oldest_pending_age_seconds{instance="a"}', values: 30+60x15}
    alert_rule_test:
      - {alertname: HalfpipeTransactionPendingLong, eval_time: 10m}
      - alertname: HalfpipeTransactionPendingLong
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A transaction has been pending for 12m 30s. The console says why."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_groups_without_checker{instance="a"}', values: 2x12}
      - {series: 'halfpipe_oldest_pending_age_seconds{instance="a"}', values: 1x5 61+60x6}
    alert_rule_test:
      - {alertname: HalfpipeGroupWithoutChecker, eval_time: 5m}
      - alertname: HalfpipeGroupWithoutChecker
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "2 producer groups have no checker. Start a producer, or set --check-url."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_failed_checks_total{instance="a",protocol="check_url"}', values: 0 1x9 3+2x9}
    alert_rule_test:
      - {alertname: HalfpipeCheckUrlFailing, eval_time: 7m}
      - alertname: HalfpipeCheckUrlFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, protocol: check_url}
            exp_annotations: {summary: "Checks by HTTP keep failing. The broker's log has the group and the cause."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_conflicts_total{instance="a"}', values: 7x5 8x5}
    alert_rule_test:
      - {alertname: HalfpipeConflicts, eval_time: 5m}
      - alertname: HalfpipeConflicts
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "An answer contradicted an earlier one. A database and a topic may disagree."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_write_duration_seconds_bucket{instance="a",le="0.1"}', values: 0+100x9 900+50x14}
      - {series: 'halfpipe_write_duration_seconds_bucket{instance="a",le="1"}', values: 0+100x24}
      - {series: 'halfpipe_write_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x24}
    alert_rule_test:
      - {alertname: HalfpipeSlowDisk, eval_time: 9m}
      - alertname: HalfpipeSlowDisk
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "One durable write in a hundred takes over 100 ms."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_consumer_lag{instance="a",group="late"}', values: 0+1000x30}
      - {series: 'halfpipe_consumer_lag{instance="a",group="catching-up"}', values: 90000-1000x30}
    alert_rule_test:
      - {alertname: HalfpipeConsumerFallsBehind, eval_time: 15m}
      - alertname: HalfpipeConsumerFallsBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, group: late}
            exp_annotations: {summary: "The lag of group late is large and growing."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_dead_letters{instance="a",group="g"}', values: 0x9 4x9}
    alert_rule_test:
      - {alertname: HalfpipeDeadLetters, eval_time: 9m}
      - alertname: HalfpipeDeadLetters
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, group: g}
            exp_annotations: {summary: "Group g has 4 dead letters."}

  - interval: 1m
    input_series:
      - {series: 'halfpipe_shards_without_leader{instance="a"}', values: 0 1 0 2 2 2}
      - {series: 'halfpipe_shards_without_leader{instance="b"}', values: 0 1 0 0 0 0}
    alert_rule_test:
      - {alertname: HalfpipeShardWithoutLeader, eval_time: 1m}
      - alertname: HalfpipeShardWithoutLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a finds no leader for 2 shards. Start the nodes that are down, or look at the network."

  - interval: 1m
    input_series:
      - {series: 'halfpipe_cluster_nodes{instance="a",state="down"}', values: 1x2 0 1x20}
      - {series: 'halfpipe_cluster_nodes{instance="b",state="down"}', values: 1x2 0 1x20}
      - {series: 'halfpipe_cluster_nodes{instance="a",state="up"}', values: 2x2 3 2x20}
      - {series: 'halfpipe_shards_under_replicated{instance="a"}', values: 4x2 0 4x20}
      - {series: 'halfpipe_shards_under_replicated{instance="b"}', values: 4x2 0 4x20}
    alert_rule_test:
      - {alertname: HalfpipeNodeDown, eval_time: 7m}
      - alertname: HalfpipeNodeDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, state: down}
            exp_annotations: {summary: "1 nodes are not heard. `halfpipe cluster status` says which."}
      - {alertname: HalfpipeUnderReplicated, eval_time: 17m}
      - alertname: HalfpipeUnderReplicated
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "4 shards have too few copies in sync. Another failure may stop them."}
