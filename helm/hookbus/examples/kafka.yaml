# Kafka over TLS with SCRAM. The replicas share a ledger and a spool in your PostgreSQL, and need no volume.
image:
  repository: registry.example.com/hookbus
secrets: [hookbus, hookbus-db]
config:
  public_url: https://hooks.example.com
  sink:
    kind: kafka
    url: kafka-bootstrap.kafka.svc:9093
    sasl: scram-sha-512
    username: hookbus
    password: {file: /secrets/hookbus/broker-password}
    tls: {ca: /secrets/hookbus/ca.crt}
  ledger:
    kind: postgres
    url: {file: /secrets/hookbus-db/uri}
  sources:
    code:
      sender: github
      secrets: [{file: /secrets/hookbus/github}]
ingress: {enabled: true, tlsSecret: hooks-tls}
