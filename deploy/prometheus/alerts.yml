# A pushed gauge freezes when the job stops, so ages are time() minus a time gauge.
# The thresholds suit a schedule of every minute or oftener.
groups:
  - name: pcsm
    rules:
      - alert: PcsmNoRecentSuccess
        expr: |
          max by (group) (percona_clustersync_mongodb_state{state=~"running|finalizing"}) == 1
          unless time() - max by (group) (percona_clustersync_mongodb_last_success_timestamp_seconds) < 180
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No run of {{ $labels.group }} has succeeded for five minutes. Check the scheduler, then pcsm history."

      # This one also covers a replication that was refused, and so never began.
      - alert: PcsmRunsFailing
        expr: |
          max by (group) (percona_clustersync_mongodb_last_run_failed) == 1
          unless max by (group) (percona_clustersync_mongodb_state{state=~"failed|finalized"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.group }} end in errors. See their log, and pcsm check."

      # The gauge is 0 while the replication moves or has nothing to do.
      - alert: PcsmStalled
        expr: |
          time() - (max by (group) (percona_clustersync_mongodb_waiting_since_timestamp_seconds) > 0) > 300
          and max by (group) (percona_clustersync_mongodb_state{state=~"running|finalizing"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has been stalled for over five minutes. pcsm status says what it is waiting for."

      # The lag rises when the checkpoint moves slower than the clock. A delay is no lag.
      - alert: PcsmLagRising
        expr: |
          time() - max by (group) (percona_clustersync_mongodb_checkpoint_timestamp_seconds)
            - (max by (group) (percona_clustersync_mongodb_delay_seconds) or 0 * max by (group) (percona_clustersync_mongodb_checkpoint_timestamp_seconds)) > 300
          and max by (group) (deriv(percona_clustersync_mongodb_checkpoint_timestamp_seconds[10m])) < 0.95
          and max by (group) (percona_clustersync_mongodb_state{state=~"running|finalizing"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is over five minutes behind, and losing ground. Give its runs more time or the target more capacity."

      # The oplog rolls on unseen while nothing runs, so this compares the lag with
      # the oplog that lay before the checkpoint when it was last seen.
      - alert: PcsmCheckpointNearOplogEnd
        expr: |
          time() - max by (group) (percona_clustersync_mongodb_checkpoint_timestamp_seconds)
            - (max by (group) (percona_clustersync_mongodb_delay_seconds) or 0 * max by (group) (percona_clustersync_mongodb_checkpoint_timestamp_seconds))
            > 0.75 * max by (group) (
              percona_clustersync_mongodb_checkpoint_timestamp_seconds
              - percona_clustersync_mongodb_oplog_oldest_timestamp_seconds)
          unless max by (group) (percona_clustersync_mongodb_state{state=~"idle|finalized"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The checkpoint of {{ $labels.group }} is nearing the end of the source's oplog. Catch up now, or enlarge the oplog."

      - alert: PcsmDelayNearOplogWindow
        expr: |
          max by (group) (percona_clustersync_mongodb_delay_seconds)
            > 0.75 * max by (group) (
              percona_clustersync_mongodb_last_success_timestamp_seconds
              - percona_clustersync_mongodb_oplog_oldest_timestamp_seconds)
          and max by (group) (percona_clustersync_mongodb_delay_seconds) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The delay of {{ $labels.group }} is over three quarters of the source's oplog. Enlarge the oplog, or shorten the delay."

      - alert: PcsmTargetDiffers
        expr: |
          max by (group) (percona_clustersync_mongodb_differs) == 1
          unless max by (group) (percona_clustersync_mongodb_state{state=~"idle|finalized"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The target of {{ $labels.group }} differs from its source. pcsm verify lists where, and pcsm repair mends it."

      # The gauge is 0 where there is no periodic verify.
      - alert: PcsmVerifyOverdue
        expr: time() > (max by (group) (percona_clustersync_mongodb_verify_overdue_timestamp_seconds) > 0)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has had no complete verify for two periods. Give its runs time to spare, or run pcsm verify."

      - alert: PcsmFailed
        expr: max by (group) (percona_clustersync_mongodb_state{state="failed"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} has failed. pcsm status names the cause and the way out."

      # The term rises with every run. Failovers count only leases that were not released.
      - alert: PcsmFlapping
        expr: max by (group) (increase(percona_clustersync_mongodb_ha_failovers_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "ACTIVE instances of {{ $labels.group }} keep dying or losing the target. See pcsm history."

      # Only for a host that ran pcsm for ten minutes or more: a CronJob's pods come and go.
      # It resolves by itself six hours later.
      - alert: PcsmHostGone
        expr: |
          time() - max by (group, host) (percona_clustersync_mongodb_host_last_seen_timestamp_seconds) > 300
          and max by (group, host) (
            percona_clustersync_mongodb_host_last_seen_timestamp_seconds
            - min_over_time(percona_clustersync_mongodb_host_last_seen_timestamp_seconds[6h])) >= 600
          unless on (group) percona_clustersync_mongodb_state{state=~"idle|finalized"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has not run pcsm for {{ $labels.group }} in five minutes."

      # A share that has never run has no group, so no other rule sees it. One whose runs have stopped raises PcsmNoRecentSuccess.
      - alert: PcsmShareNotRunning
        expr: |
          max by (replication) (percona_clustersync_mongodb_shares)
          > count by (replication) (count by (replication, group) (percona_clustersync_mongodb_shares))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nobody runs one of the shares of {{ $labels.replication }}. pcsm status says which."

      # Without its metrics none of the rules above can fire.
      - alert: PcsmMetricsGone
        expr: |
          max by (group) (percona_clustersync_mongodb_state{state="running"} offset 15m) == 1
          unless max by (group) (percona_clustersync_mongodb_state)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} was running and has no metrics now. Check the Pushgateway."
