# templates/dashboard.yaml makes a graph of each panel, three to a row. A query's key is its legend,
# and $OWN selects the release's series.
schemaVersion: 39
tags: [hookbus]
refresh: 30s
time: {from: now-6h, to: now}
templating:
  list:
    - {name: datasource, label: Data source, type: datasource, query: prometheus}
panels:
  - title: Deliveries by outcome
    unit: reqps
    queries:
      "{{outcome}}": sum by (outcome) (rate(hookbus_deliveries_total{$OWN}[$__rate_interval]))
  - title: Published by source
    unit: reqps
    queries:
      "{{source}}": sum by (source) (rate(hookbus_deliveries_total{$OWN, outcome="published"}[$__rate_interval]))
  - title: Rejections by cause
    unit: reqps
    queries:
      "{{source}} {{cause}}": sum by (source, cause) (rate(hookbus_rejections_total{$OWN}[$__rate_interval])) > 0
  - title: Latency, 99th percentile
    unit: s
    queries:
      "answer {{source}}": histogram_quantile(0.99, sum by (source, le) (rate(hookbus_answer_duration_seconds_bucket{$OWN}[$__rate_interval])))
      broker confirm: histogram_quantile(0.99, sum by (le) (rate(hookbus_confirm_duration_seconds_bucket{$OWN}[$__rate_interval])))
  - title: Consecutive failures
    unit: short
    queries:
      "{{source}}": sum by (source) (hookbus_consecutive_failures{$OWN})
  - title: Time since the last delivery
    unit: s
    queries:
      "{{source}}": time() - max by (source) (hookbus_last_delivery_timestamp_seconds{$OWN} > 0)
  - title: Deliveries in the spool
    unit: short
    queries:
      "{{pod}}": hookbus_spool_deliveries{$OWN}
      shared: max(hookbus_shared_spool_deliveries{$OWN})
  - title: Oldest in the spool
    unit: s
    queries:
      "{{pod}}": hookbus_spool_oldest_age_seconds{$OWN}
      shared: max(hookbus_shared_spool_oldest_age_seconds{$OWN})
  - title: Spool space used
    unit: percentunit
    queries:
      "{{pod}}": hookbus_spool_bytes{$OWN} / (hookbus_spool_bytes{$OWN} + hookbus_spool_room_bytes{$OWN})
      shared: max(hookbus_shared_spool_bytes{$OWN} / (hookbus_shared_spool_bytes{$OWN} + hookbus_shared_spool_room_bytes{$OWN}))
  - title: Size of the ledger
    unit: bytes
    queries:
      used: max(hookbus_ledger_bytes{$OWN})
      limit: max(hookbus_ledger_limit_bytes{$OWN} > 0)
  - title: Replicas
    unit: short
    queries:
      running: count(hookbus_broker_up{$OWN})
      reach the broker: sum(hookbus_broker_up{$OWN})
      reach the ledger: sum(hookbus_ledger_up{$OWN})
      refused a reload: sum(hookbus_reload_failed{$OWN})
  - title: Schema failures
    unit: reqps
    queries:
      "quarantined {{source}}": sum by (source) (rate(hookbus_deliveries_total{$OWN, outcome="quarantined"}[$__rate_interval]))
      "observed {{source}}": sum by (source) (rate(hookbus_observed_schema_failures_total{$OWN}[$__rate_interval]))
  - title: Marked messages
    unit: ops
    queries:
      indoubt: sum(rate(hookbus_published_in_doubt_total{$OWN}[$__rate_interval]))
      repeatof: sum(rate(hookbus_published_repeats_total{$OWN}[$__rate_interval]))
      dataref: sum(rate(hookbus_published_by_reference_total{$OWN}[$__rate_interval]))
  - title: Which secret matched
    unit: reqps
    queries:
      "{{source}} secret {{secret}}": sum by (source, secret) (rate(hookbus_secret_matches_total{$OWN}[$__rate_interval]))
  - title: Clock skew
    unit: s
    queries:
      "{{pod}} {{source}}": hookbus_clock_skew_seconds{$OWN}
  - title: Connections
    unit: short
    queries:
      "{{pod}}": hookbus_connections{$OWN}
  - title: Reconciliation
    unit: ops
    queries:
      "recovered {{source}}": sum by (source) (rate(hookbus_recovered_total{$OWN}[$__rate_interval]))
      "API requests {{source}}": sum by (source) (rate(hookbus_api_requests_total{$OWN}[$__rate_interval]))
