# $OWN selects the release's series. A rule with $SOURCE is made once for each source, and $QUIET is
# the seconds that it may be silent. Each alert has an entry in docs/runbook.md.

- alert: HookbusDown
  expr: absent(up{$OWN} == 1)
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: No replica of hookbus answers.

# Shopify deletes a subscription after 8 failures, which are spread over the replicas.
- alert: HookbusConsecutiveFailures
  expr: sum by (source) (hookbus_consecutive_failures{$OWN}) >= 3
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "{{ $value }} deliveries in a row to {{ $labels.source }} were answered 503."

# Slack disables an app's events when 95% fail in an hour.
- alert: HookbusFailureRate
  expr: |
    sum by (source) (rate(hookbus_deliveries_total{$OWN, outcome=~"spooled|unavailable"}[5m]))
      / sum by (source) (rate(hookbus_deliveries_total{$OWN, outcome!="rejected"}[5m])) > 0.1
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: "{{ $value | humanizePercentage }} of deliveries to {{ $labels.source }} are answered 503."

# Anyone can send a bad request, so this counts only while nothing verifies.
- alert: HookbusOnlyRejections
  expr: |
    sum by (source) (increase(hookbus_rejections_total{$OWN, cause=~"wrong_signature|stale_timestamp|address_not_allowed"}[30m])) >= 3
      unless sum by (source) (increase(hookbus_secret_matches_total{$OWN}[30m])) > 0
  for: 1m
  labels: {severity: warning}
  annotations:
    summary: "Requests to {{ $labels.source }} are rejected, and none verifies."

- alert: HookbusBrokerUnreachable
  expr: max by (pod) (hookbus_broker_up{$OWN}) == 0
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.pod }} cannot reach the broker."

- alert: HookbusLedgerUnreachable
  expr: max by (pod) (hookbus_ledger_up{$OWN}) == 0
  for: 2m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} cannot write to the ledger."

- alert: HookbusLedgerIncomplete
  expr: max(hookbus_ledger_incomplete{$OWN}) > 0
  for: 2m
  labels: {severity: warning}
  annotations:
    summary: The ledger has lost records or is being moved, so deliveries are marked indoubt.

- alert: HookbusLedgerFilling
  expr: |
    max(hookbus_ledger_bytes{$OWN} / (hookbus_ledger_limit_bytes{$OWN} > 0)) > 0.7
      or max(hookbus_ledger_bytes{$OWN} / (hookbus_ledger_limit_bytes{$OWN} > 0)) > 0.25
        and max(predict_linear(hookbus_ledger_bytes{$OWN}[6h], 7 * 86400) / (hookbus_ledger_limit_bytes{$OWN} > 0)) > 1
  for: 30m
  labels: {severity: warning}
  annotations:
    summary: "The ledger is {{ $value | humanizePercentage }} full, and has little room or time left."

- alert: HookbusDestinationBlocked
  expr: max by (pod) (hookbus_blocked_destinations{$OWN}) > 0
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.pod }} cannot publish to a destination."

- alert: HookbusSpoolGrowing
  expr: |
    max by (pod) (delta(hookbus_spool_deliveries{$OWN}[5m]) > 0 and hookbus_spool_oldest_age_seconds{$OWN} > 60)
      or max by (pod) (hookbus_spool_oldest_age_seconds{$OWN}) > 600
  for: 3m
  labels: {severity: warning}
  annotations:
    summary: "The spool of {{ $labels.pod }} grows or does not drain."

- alert: HookbusSpoolDamaged
  expr: max by (pod) (hookbus_spool_damaged_files{$OWN}) > 0
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "The spool of {{ $labels.pod }} holds a delivery that cannot be read."

- alert: HookbusSpoolAlmostFull
  expr: max by (pod) (hookbus_spool_bytes{$OWN} / (hookbus_spool_bytes{$OWN} + hookbus_spool_room_bytes{$OWN})) > 0.75
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "The spool of {{ $labels.pod }} is {{ $value | humanizePercentage }} full."

- alert: HookbusSharedSpoolGrowing
  expr: |
    max(delta(hookbus_shared_spool_deliveries{$OWN}[5m]) > 0 and hookbus_shared_spool_oldest_age_seconds{$OWN} > 60)
      or max(hookbus_shared_spool_oldest_age_seconds{$OWN}) > 600
  for: 3m
  labels: {severity: warning}
  annotations:
    summary: The spool in PostgreSQL grows or does not drain.

- alert: HookbusSharedSpoolAlmostFull
  expr: max(hookbus_shared_spool_bytes{$OWN} / (hookbus_shared_spool_bytes{$OWN} + hookbus_shared_spool_room_bytes{$OWN})) > 0.75
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "The spool in PostgreSQL is {{ $value | humanizePercentage }} full."

- alert: HookbusSpoolStranded
  expr: |
    last_over_time((max by (pod) (hookbus_spool_deliveries{$OWN}))[6h:1m]) > 0
      unless on (pod) hookbus_spool_deliveries{$OWN}
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} is gone, and last had {{ $value }} deliveries in its spool."

- alert: HookbusQuarantine
  expr: sum by (source) (increase(hookbus_deliveries_total{$OWN, outcome="quarantined"}[1h])) > 0
  labels: {severity: warning}
  annotations:
    summary: "Deliveries to {{ $labels.source }} went to quarantine in the last hour."

# The gauge is 0 after a restart, hence the range. The offset spares a source that is new.
- alert: HookbusSourceQuiet
  expr: |
    time() - max(max_over_time(hookbus_last_delivery_timestamp_seconds{$OWN, source="$SOURCE"}[$QUIETs])) > $QUIET
      and on () hookbus_last_delivery_timestamp_seconds{$OWN, source="$SOURCE"} offset $QUIETs
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.source }} has had no delivery for longer than it should."

# Requests are rejected at 5 minutes by default. The gauge keeps its last value, so an old one is left out.
- alert: HookbusClockSkew
  expr: |
    max by (pod, source) (
      abs(hookbus_clock_skew_seconds{$OWN}) > 60
        and time() - hookbus_last_delivery_timestamp_seconds{$OWN} < 600
    )
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "The clock of {{ $labels.pod }} is {{ $value }} s from the times that {{ $labels.source }} signs."

- alert: HookbusClaimsInDoubt
  expr: max(hookbus_claims_in_doubt{$OWN}) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Abandoned claims are not being settled.

- alert: HookbusReloadFailed
  expr: max by (pod) (hookbus_reload_failed{$OWN}) == 1
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} refused a new config, secret or schema, and runs on the old ones."

- alert: HookbusTokenRefused
  expr: max by (source) (hookbus_api_token_refused{$OWN}) == 1
  for: 10m
  labels: {severity: critical}
  annotations:
    summary: "The sender of {{ $labels.source }} refuses its API token."

- alert: HookbusSenderApiFailing
  expr: |
    max by (source) (hookbus_api_consecutive_failures{$OWN}) > 0
      unless max by (source) (hookbus_api_token_refused{$OWN}) == 1
  for: 30m
  labels: {severity: warning}
  annotations:
    summary: "Reconciliation or the socket of {{ $labels.source }} keeps failing."

# A gap is found once, at start-up as a rule, and the gauge is 0 again after a restart.
- alert: HookbusGap
  expr: time() - max by (source) (max_over_time(hookbus_gap_timestamp_seconds{$OWN}[1d]) > 0) < 86400
  labels: {severity: critical}
  annotations:
    summary: "Events of {{ $labels.source }} left the sender's list before they were read."
