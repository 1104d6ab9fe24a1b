# Prometheus alert rules for stockgate. List this file under rule_files, and
# scrape admin.listen with the job name stockgate. docs/operations.md explains each metric.
groups:
  - name: stockgate
    rules:
      - alert: StockgateDown
        expr: up{job="stockgate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Apps that connect through it may have no database.

      - alert: StockgateDatabaseUnreachable
        expr: stockgate_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read the database"
          description: The server is down, or it turns away backend.user. The log has the error.

      - alert: StockgateLockStoreDown
        expr: stockgate_store_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no lock store"
          description: Writes are still checked, but buyers no longer take turns, so more of them meet an error.

      - alert: StockgateLateRefusal
        expr: increase(stockgate_late_refusals_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A refusal under {{ $labels.rule }} came too late"
          description: The app may have kept an order that has no stock. The log names the tables. Refuse earlier, or set on_oversell to allow.

      - alert: StockgateOversold
        expr: increase(stockgate_oversold_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} has gone past its bound"
          description: The books are true, and show more sold than there was. The audit log has the rows.

      - alert: StockgateCannotJudgeWrites
        expr: increase(stockgate_refusals_total{reason=~"ambiguous|unsupported"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Writes to {{ $labels.rule }} are refused as {{ $labels.reason }}"
          description: A retry may fail too. The audit log has the statement. Change the rule, or switch it to observe.

      - alert: StockgateManyConflicts
        expr: |
          sum by (rule) (rate(stockgate_refusals_total{reason="conflict"}[5m]))
            > 0.1 * sum by (rule) (rate(stockgate_writes_total{outcome="committed"}[5m]))
          and sum by (rule) (increase(stockgate_refusals_total{reason="conflict"}[5m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} has more than one conflict for every ten committed writes"
          description: Buyers get error 1213. Look at stockgate_unlocked_reads_total, or at the rule's mode.

      - alert: StockgateQueuesOverflow
        expr: increase(stockgate_unlocked_reads_total{reason=~"wait|queue_full"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Reads of {{ $labels.rule }} keep giving up on their lock"
          description: A row has more buyers than it can serve, or a slow holder. The live page shows which.

      - alert: StockgateLeasesLost
        expr: increase(stockgate_leases_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost locks on {{ $labels.rule }}"
          description: The lock store failed over, or the proxy stalled for longer than locks.lease. Writes were still checked.

      - alert: StockgateCommitsUnknown
        expr: increase(stockgate_writes_total{outcome="unknown"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The server did not answer commits on {{ $labels.rule }}"
          description: Check the audit records with the outcome unknown against the database.

      - alert: StockgateOversellingObserved
        expr: |
          increase(stockgate_observed_lost_updates_total[15m])
            + increase(stockgate_observed_crossed_bounds_total[15m])
            + increase(stockgate_observed_duplicates_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} only observes, and saw writes go wrong"
          description: Updates were lost, a bound was crossed or a key was used twice. Another mode would stop that.

      - alert: StockgateAuditRecordsLost
        expr: increase(stockgate_audit_records_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log"
          description: Selling goes on, with a gap in the log. Look at the disk.

      - alert: StockgateReloadFailed
        expr: stockgate_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs older rules than its file has"
          description: The log has the mistake. With this file, a restart would fail too.

      - alert: StockgateConnectionsNearLimit
        expr: stockgate_connections > 0.9 * stockgate_connections_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is within a tenth of limits.connections"
          description: Past the limit, apps get error 1040.
