# Series in promtool's notation, a sample a minute, and all the alerts that fire at a given minute.

- name: one replica is enough
  series:
    - ['up{pod="a"}', "1x4 0x20"]
    - ['up{pod="b"}', "1x9 0x15"]
  firing: [[9, []], [11, []], [12, [HookbusDown]]]

- name: failures add up over the replicas
  series:
    - ['hookbus_consecutive_failures{pod="a", source="code"}', "1x4 2x4 0x4"]
    - ['hookbus_consecutive_failures{pod="b", source="code"}', "1x9 0x4"]
  firing: [[4, []], [6, [HookbusConsecutiveFailures]], [10, []]]

- name: one delivery in twenty fails, then every other one
  series:
    - ['hookbus_deliveries_total{pod="a", source="code", outcome="published"}', "0+100x40"]
    - ['hookbus_deliveries_total{pod="a", source="code", outcome="spooled"}', "0+5x20 200+100x19"]
    - ['hookbus_deliveries_total{pod="a", source="code", outcome="rejected"}', "0+9000x40"]
  firing: [[20, []], [28, [HookbusFailureRate]]]

- name: forgeries do not count while something verifies
  series:
    - ['hookbus_rejections_total{pod="a", source="code", cause="wrong_signature"}', "0+1x50"]
    - ['hookbus_secret_matches_total{pod="b", source="code", secret="0"}', "0+1x10 10x40"]
  firing: [[35, []], [45, [HookbusOnlyRejections]]]

- name: a blip, then an outage
  series:
    - ['hookbus_broker_up{pod="a"}', "1 0 0 1 1 0x9"]
    - ['hookbus_ledger_up{pod="a"}', "1 0 0 1 1 0x9"]
    - ['hookbus_blocked_destinations{pod="a"}', "0 1 1 0 0 1x9"]
  firing:
    - [2, []]
    - [7, [HookbusBrokerUnreachable, HookbusLedgerUnreachable, HookbusDestinationBlocked]]

- name: a spool grows, then drains
  series:
    - ['hookbus_spool_deliveries{pod="a"}', "0+10x10 50 0x9"]
    - ['hookbus_spool_oldest_age_seconds{pod="a"}', "0+60x10 300 0x9"]
  firing: [[3, []], [6, [HookbusSpoolGrowing]], [12, []]]

- name: one delivery is stuck
  series:
    - ['hookbus_spool_deliveries{pod="a"}', "1x20"]
    - ['hookbus_spool_oldest_age_seconds{pod="a"}', "0+60x20"]
  firing: [[10, []], [15, [HookbusSpoolGrowing]]]

- name: a shared spool grows and fills, as two replicas see it
  series:
    - ['hookbus_shared_spool_deliveries{pod="a"}', "0+10x10"]
    - ['hookbus_shared_spool_deliveries{pod="b"}', "0+10x10"]
    - ['hookbus_shared_spool_oldest_age_seconds{pod="a"}', "0+60x10"]
    - ['hookbus_shared_spool_oldest_age_seconds{pod="b"}', "0+60x10"]
    - ['hookbus_shared_spool_bytes{pod="a"}', "0+10x10"]
    - ['hookbus_shared_spool_bytes{pod="b"}', "0+10x10"]
    - ['hookbus_shared_spool_room_bytes{pod="a"}', "100-10x10"]
    - ['hookbus_shared_spool_room_bytes{pod="b"}', "100-10x10"]
  firing: [[3, []], [6, [HookbusSharedSpoolGrowing]], [9, [HookbusSharedSpoolGrowing, HookbusSharedSpoolAlmostFull]]]

- name: a ledger will be full within a week
  series:
    - ['hookbus_ledger_bytes{pod="a"}', "2400+1x200"]
    - ['hookbus_ledger_limit_bytes{pod="a"}', "10000x200"]
  firing: [[100, []], [140, [HookbusLedgerFilling]]]

- name: a ledger that is half full and steady, or has no limit, is fine until it is nearly full
  series:
    - ['hookbus_ledger_bytes{pod="a"}', "500x60 800x60"]
    - ['hookbus_ledger_limit_bytes{pod="a"}', "1000x120"]
    - ['hookbus_ledger_bytes{pod="b"}', "0+100x120"]
    - ['hookbus_ledger_limit_bytes{pod="b"}', "0x120"]
  firing: [[60, []], [100, [HookbusLedgerFilling]]]

- name: a spool fills
  series:
    - ['hookbus_spool_bytes{pod="a"}', "0+10x10"]
    - ['hookbus_spool_room_bytes{pod="a"}', "100-10x10"]
  firing: [[7, []], [9, [HookbusSpoolAlmostFull]]]

- name: of three replicas that go, one is empty and one comes back at another address
  series:
    - ['hookbus_spool_deliveries{pod="a"}', "7x4 stale"]
    - ['hookbus_spool_deliveries{pod="b"}', "7x3 0 stale"]
    - ['hookbus_spool_deliveries{pod="c", instance="old"}', "7x4 stale"]
    - ['hookbus_spool_deliveries{pod="c", instance="new"}', "_x7 0x40"]
  firing: [[15, []], [30, [HookbusSpoolStranded]]]

- name: a single delivery goes to quarantine
  series:
    - ['hookbus_deliveries_total{pod="a", source="code", outcome="quarantined"}', "0x4 1x70"]
  firing: [[4, []], [5, [HookbusQuarantine]], [70, []]]

- name: a source falls silent, and the replica restarts
  series:
    - ['hookbus_last_delivery_timestamp_seconds{pod="a", source="code"}', "0+60x30 1800x9 0x70 6720x9"]
  firing: [[85, []], [100, [HookbusSourceQuiet]], [115, []]]

- name: a new source has its hour too
  series:
    - ['hookbus_last_delivery_timestamp_seconds{pod="a", source="code"}', "_x100 0x80"]
  firing: [[150, []], [170, [HookbusSourceQuiet]]]

- name: one clock is off, and one delivery was merely late
  series:
    - ['hookbus_clock_skew_seconds{pod="a", source="billing"}', "2x19 -90x20"]
    - ['hookbus_last_delivery_timestamp_seconds{pod="a", source="billing"}', "0+60x40"]
    - ['hookbus_clock_skew_seconds{pod="b", source="billing"}', "90x40"]
    - ['hookbus_last_delivery_timestamp_seconds{pod="b", source="billing"}', "0x40"]
  firing: [[10, []], [19, []], [30, [HookbusClockSkew]]]

- name: claims and a refused reload linger
  series:
    - ['hookbus_claims_in_doubt{pod="a"}', "2x20"]
    - ['hookbus_reload_failed{pod="a"}', "1x20"]
  firing: [[9, []], [10, [HookbusReloadFailed]], [15, [HookbusReloadFailed, HookbusClaimsInDoubt]]]

- name: a token is revoked, and the replica that stands by knows nothing of it
  series:
    - ['hookbus_api_token_refused{pod="a", source="code"}', "0 1x40 0x5"]
    - ['hookbus_api_consecutive_failures{pod="a", source="code"}', "0+1x41 0x5"]
    - ['hookbus_api_token_refused{pod="b", source="code"}', "0x47"]
  firing: [[10, []], [11, [HookbusTokenRefused]], [40, [HookbusTokenRefused]], [43, []]]

- name: a sender's API is away
  series:
    - ['hookbus_api_consecutive_failures{pod="a", source="code"}', "0 1 0 1x40"]
    - ['hookbus_api_token_refused{pod="a", source="code"}', "0x43"]
  firing: [[32, []], [33, [HookbusSenderApiFailing]]]

- name: a gap is remembered for a day, also over a restart
  series:
    - ['hookbus_gap_timestamp_seconds{pod="a", source="code"}', "0x4 300x9 0x1500"]
  firing: [[4, []], [5, [HookbusGap]], [1400, [HookbusGap]], [1450, []]]

- name: a ledger loses its records, and a spool file is damaged
  series:
    - ['hookbus_ledger_incomplete{pod="a"}', "0x4 1x9"]
    - ['hookbus_spool_damaged_files{pod="a"}', "0x4 1x4 0x4"]
  firing: [[4, []], [7, [HookbusLedgerIncomplete, HookbusSpoolDamaged]], [12, [HookbusLedgerIncomplete]]]
