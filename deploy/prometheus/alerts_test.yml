# promtool test rules alerts_test.yml
# Samples are a minute apart, and time() starts at 0: "0+60x30" is a time that keeps up with the clock.
# In each case one group fires, and any others must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: the schedule stops, and the pushed values freeze
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_state{group="stopped",state="running"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_last_success_timestamp_seconds{group="stopped"}
        values: 0+60x10 600+0x19
      - series: percona_clustersync_mongodb_state{group="healthy",state="running"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_last_success_timestamp_seconds{group="healthy"}
        values: 0+60x30
      - series: percona_clustersync_mongodb_state{group="paused",state="paused"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_last_success_timestamp_seconds{group="paused"}
        values: 0+0x30
    alert_rule_test:
      - {eval_time: 14m, alertname: PcsmNoRecentSuccess, exp_alerts: []}
      - eval_time: 15m
        alertname: PcsmNoRecentSuccess
        exp_alerts:
          - exp_labels: {severity: critical, group: stopped}
            exp_annotations:
              summary: No run of stopped has succeeded for five minutes. Check the scheduler, then pcsm history.

  - name: no run has ever succeeded
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_state{group="new",state="running"}
        values: 1+0x30
    alert_rule_test:
      - eval_time: 3m
        alertname: PcsmNoRecentSuccess
        exp_alerts:
          - exp_labels: {severity: critical, group: new}
            exp_annotations:
              summary: No run of new has succeeded for five minutes. Check the scheduler, then pcsm history.

  - name: every run is refused
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_last_run_failed{group="refused"}
        values: 1+0x10
      - series: percona_clustersync_mongodb_last_run_failed{group="blip"}
        values: 0 1 1 0+0x7
    alert_rule_test:
      - eval_time: 6m
        alertname: PcsmRunsFailing
        exp_alerts:
          - exp_labels: {severity: warning, group: refused}
            exp_annotations:
              summary: Runs of refused end in errors. See their log, and pcsm check.

  - name: a wait goes on for over five minutes
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_state{group="stalled",state="running"}
        values: 1+0x20
      - series: percona_clustersync_mongodb_waiting_since_timestamp_seconds{group="stalled"}
        values: 0+0x9 600+0x10
      - series: percona_clustersync_mongodb_state{group="moving",state="running"}
        values: 1+0x20
      - series: percona_clustersync_mongodb_waiting_since_timestamp_seconds{group="moving"}
        values: 0+0x20
      - series: percona_clustersync_mongodb_state{group="brief",state="running"}
        values: 1+0x20
      - series: percona_clustersync_mongodb_waiting_since_timestamp_seconds{group="brief"}
        values: 0+0x9 600+0x3 0+0x6
      - series: percona_clustersync_mongodb_state{group="paused",state="paused"}
        values: 1+0x20
      - series: percona_clustersync_mongodb_waiting_since_timestamp_seconds{group="paused"}
        values: 0+0x9 600+0x10
    alert_rule_test:
      - {eval_time: 15m, alertname: PcsmStalled, exp_alerts: []}
      - eval_time: 16m
        alertname: PcsmStalled
        exp_alerts:
          - exp_labels: {severity: warning, group: stalled}
            exp_annotations:
              summary: stalled has been stalled for over five minutes. pcsm status says what it is waiting for.

  - name: the target applies half as fast as the source writes
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_state{group="slow",state="running"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_checkpoint_timestamp_seconds{group="slow"}
        values: 0+30x30
      - series: percona_clustersync_mongodb_state{group="recovering",state="running"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_checkpoint_timestamp_seconds{group="recovering"}
        values: -5000+120x30
    alert_rule_test:
      - {eval_time: 10m, alertname: PcsmLagRising, exp_alerts: []}
      - eval_time: 17m
        alertname: PcsmLagRising
        exp_alerts:
          - exp_labels: {severity: warning, group: slow}
            exp_annotations:
              summary: slow is over five minutes behind, and losing ground. Give its runs more time or the target more capacity.

  - name: a pause outlasts most of a twenty-minute oplog
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_state{group="paused",state="paused"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_checkpoint_timestamp_seconds{group="paused"}
        values: 0+0x30
      - series: percona_clustersync_mongodb_oplog_oldest_timestamp_seconds{group="paused"}
        values: -1200+0x30
      - series: percona_clustersync_mongodb_state{group="healthy",state="running"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_checkpoint_timestamp_seconds{group="healthy"}
        values: 0+60x30
      - series: percona_clustersync_mongodb_oplog_oldest_timestamp_seconds{group="healthy"}
        values: -1200+60x30
      - series: percona_clustersync_mongodb_state{group="done",state="finalized"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_checkpoint_timestamp_seconds{group="done"}
        values: 0+0x30
      - series: percona_clustersync_mongodb_oplog_oldest_timestamp_seconds{group="done"}
        values: -1200+0x30
    alert_rule_test:
      - {eval_time: 14m, alertname: PcsmCheckpointNearOplogEnd, exp_alerts: []}
      - eval_time: 18m
        alertname: PcsmCheckpointNearOplogEnd
        exp_alerts:
          - exp_labels: {severity: critical, group: paused}
            exp_annotations:
              summary: The checkpoint of paused is nearing the end of the source's oplog. Catch up now, or enlarge the oplog.

  - name: the failed state
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_state{group="broken",state="failed"}
        values: 0 0 1 1
    alert_rule_test:
      - {eval_time: 1m, alertname: PcsmFailed, exp_alerts: []}
      - eval_time: 2m
        alertname: PcsmFailed
        exp_alerts:
          - exp_labels: {severity: critical, group: broken}
            exp_annotations:
              summary: broken has failed. pcsm status names the cause and the way out.

  - name: holders keep dying
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_ha_failovers_total{group="flapping"}
        values: 0+0x15 1 1 2 2 3+0x5
      - series: percona_clustersync_mongodb_ha_failovers_total{group="one-crash"}
        values: 7+0x15 8+0x9
    alert_rule_test:
      - {eval_time: 19m, alertname: PcsmFlapping, exp_alerts: []}
      - eval_time: 21m
        alertname: PcsmFlapping
        exp_alerts:
          - exp_labels: {severity: warning, group: flapping}
            exp_annotations:
              summary: ACTIVE instances of flapping keep dying or losing the target. See pcsm history.

  - name: one of two hosts stops, while pods come and go
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_host_last_seen_timestamp_seconds{group="g",host="gone"}
        values: 0+60x15 900+0x14
      - series: percona_clustersync_mongodb_host_last_seen_timestamp_seconds{group="g",host="alive"}
        values: 0+60x30
      - series: percona_clustersync_mongodb_host_last_seen_timestamp_seconds{group="g",host="pod"}
        values: 0 60 90+0x28
    alert_rule_test:
      - {eval_time: 19m, alertname: PcsmHostGone, exp_alerts: []}
      - eval_time: 21m
        alertname: PcsmHostGone
        exp_alerts:
          - exp_labels: {severity: warning, group: g, host: gone}
            exp_annotations:
              summary: gone has not run pcsm for g in five minutes.

  - name: the Pushgateway dies
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_state{group="lost",state="running"}
        values: 1+0x20 stale
      - series: percona_clustersync_mongodb_state{group="healthy",state="running"}
        values: 1+0x30
    alert_rule_test:
      - {eval_time: 22m, alertname: PcsmMetricsGone, exp_alerts: []}
      - eval_time: 27m
        alertname: PcsmMetricsGone
        exp_alerts:
          - exp_labels: {severity: warning, group: lost}
            exp_annotations:
              summary: lost was running and has no metrics now. Check the Pushgateway.

  - name: a delay is no lag, but needs an oplog that is longer
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_state{group="delayed",state="running"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_delay_seconds{group="delayed"}
        values: 3600+0x30
      - series: percona_clustersync_mongodb_checkpoint_timestamp_seconds{group="delayed"}
        values: 0+0x30
      - series: percona_clustersync_mongodb_last_success_timestamp_seconds{group="delayed"}
        values: 0+60x30
      - series: percona_clustersync_mongodb_oplog_oldest_timestamp_seconds{group="delayed"}
        values: -5000+0x30
      - series: percona_clustersync_mongodb_delay_seconds{group="tight"}
        values: 3600+0x30
      - series: percona_clustersync_mongodb_last_success_timestamp_seconds{group="tight"}
        values: 0+60x30
      - series: percona_clustersync_mongodb_oplog_oldest_timestamp_seconds{group="tight"}
        values: -4000+60x30
    alert_rule_test:
      - {eval_time: 30m, alertname: PcsmLagRising, exp_alerts: []}
      - {eval_time: 30m, alertname: PcsmCheckpointNearOplogEnd, exp_alerts: []}
      - eval_time: 30m
        alertname: PcsmDelayNearOplogWindow
        exp_alerts:
          - exp_labels: {severity: warning, group: tight}
            exp_annotations:
              summary: The delay of tight is over three quarters of the source's oplog. Enlarge the oplog, or shorten the delay.

  - name: a difference stands until it is repaired, and a verify becomes overdue
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_differs{group="drifted"}
        values: 1+0x10 0+0x19
      - series: percona_clustersync_mongodb_differs{group="promoted"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_state{group="promoted",state="finalized"}
        values: 1+0x30
      - series: percona_clustersync_mongodb_verify_overdue_timestamp_seconds{group="busy"}
        values: 600+0x30
      - series: percona_clustersync_mongodb_verify_overdue_timestamp_seconds{group="never"}
        values: 0+0x30
    alert_rule_test:
      - eval_time: 5m
        alertname: PcsmTargetDiffers
        exp_alerts:
          - exp_labels: {severity: critical, group: drifted}
            exp_annotations:
              summary: The target of drifted differs from its source. pcsm verify lists where, and pcsm repair mends it.
      - {eval_time: 15m, alertname: PcsmTargetDiffers, exp_alerts: []}
      - {eval_time: 5m, alertname: PcsmVerifyOverdue, exp_alerts: []}
      - eval_time: 15m
        alertname: PcsmVerifyOverdue
        exp_alerts:
          - exp_labels: {severity: warning, group: busy}
            exp_annotations:
              summary: busy has had no complete verify for two periods. Give its runs time to spare, or run pcsm verify.

  - name: a share has never run
    interval: 1m
    input_series:
      - series: percona_clustersync_mongodb_shares{group="short",replication="short"}
        values: 2+0x10
      - series: percona_clustersync_mongodb_shares{group="whole",replication="whole"}
        values: 2+0x10
      - series: percona_clustersync_mongodb_shares{group="whole/share-1",replication="whole"}
        values: 2+0x10
    alert_rule_test:
      - eval_time: 6m
        alertname: PcsmShareNotRunning
        exp_alerts:
          - exp_labels: {severity: critical, replication: short}
            exp_annotations:
              summary: Nobody runs one of the shares of short. pcsm status says which.
