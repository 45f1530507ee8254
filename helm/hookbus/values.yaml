# The hookbus config, whole, as YAML. It needs `sources` and a `sink`; examples/ has one per broker.
# Without a `ledger.kind`, the ledger is Valkey if that is enabled, else JetStream KV on a NATS sink.
config:
  listen: 0.0.0.0:8080
  # Probes and Prometheus need it on the pod's address. The commands' API answers only the pod itself.
  admin_listen: 0.0.0.0:9090
  # Each replica's volume is mounted here. With the PostgreSQL ledger, that is an emptyDir.
  data_dir: /data
  # The inspector is off until it has a token. List the token's Secret under `secrets`.
  # inspector:
  #   token: {file: /secrets/hookbus/inspector-token}
  #   bodies: false

# Existing Secrets to mount. The config names a key as {file: /secrets/<Secret>/<key>}.
secrets: []

# JSON Schemas, in a folder for each source or sender. Use `files` and `configMaps`, or `volume`.
schemas:
  # Folder, then event type, then the schema as text or YAML:
  #   --set-file schemas.files.github.push=schemas/github/push.json
  files: {}
  # Folder, then existing ConfigMaps whose keys are its files: {github: [github-1, github-2]}
  configMaps: {}
  # Any volume source that holds the folders: {persistentVolumeClaim: {claimName: schemas}}
  volume: {}
  # Where in that volume the folders are. Empty means its top.
  directory: ""

image:
  # Where you pushed the image that the Dockerfile builds.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # "sha256:...". Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry-login}].
imagePullSecrets: []

# More than one needs a shared ledger. Unless that is PostgreSQL, empty a replica's spool before you
# remove it.
replicas: 2

# Adds replicas above `replicas` under load. It removes them again only with the PostgreSQL ledger,
# since any other leaves each replica a spool of its own.
autoscaling:
  enabled: false
  maxReplicas: 6
  # Of the CPU that the hookbus container requests.
  targetCPUUtilizationPercentage: 70

# Each replica's volume, unless the ledger is PostgreSQL. It outlives scale-down and uninstall.
# Kubernetes refuses later changes here.
persistence:
  # Must exceed config.spool.max_size, which is 1GiB by default.
  size: 2Gi
  # Empty means the cluster's default.
  storageClass: ""

# The memory limit suits the default config.limits. Raise the two together.
resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 768Mi

# error, warn, info or debug. Each delivery is a line at info.
logLevel: info

# The Service for senders. It has the webhook port and no other.
service:
  type: ClusterIP
  port: 80
  annotations: {}
  # "Local" keeps the sender's address for a source's `allow` list. Not for ClusterIP.
  externalTrafficPolicy: ""

# Routes the sources' paths on the host of config.public_url.
ingress:
  enabled: false
  className: ""
  # Merged over the chart's own, which lift ingress-nginx's body limit to that of hookbus.
  annotations: {}
  # The Secret with that host's certificate. Empty if TLS ends before the Ingress.
  tlsSecret: ""

# The same with the Gateway API.
httpRoute:
  enabled: false
  # Such as [{name: public, namespace: gateways}].
  parentRefs: []
  annotations: {}

# A Cloudflare Tunnel in each pod, for clusters that allow no inbound traffic.
cloudflared:
  enabled: false
  # The existing Secret, and its key, with the tunnel's token.
  existingSecret: ""
  tokenKey: tunnel-token
  image:
    repository: cloudflare/cloudflared
    # Name a current release, 2025.4.0 or later. Cloudflare retires old ones, so there is no default.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 256Mi

# A persistent Valkey as the shared ledger, for Kafka and RabbitMQ when you have no PostgreSQL.
valkey:
  enabled: false
  # The existing Secret, and its key, with a password of your choice.
  existingSecret: ""
  passwordKey: valkey-password
  # Admit only this release's pods.
  networkPolicy: true
  # At this size it refuses writes and evicts nothing. Rewriting its log can take as much again.
  maxMemory: 512mb
  image:
    repository: valkey/valkey
    tag: 9.1-alpine
    digest: ""
    pullPolicy: IfNotPresent
  persistence:
    size: 4Gi
    storageClass: ""
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
    limits:
      memory: 1Gi
  nodeSelector: {}
  tolerations: []

networkPolicy:
  enabled: false
  # The peers that may reach the webhook port. Empty means anyone, or with cloudflared no one.
  webhookFrom: []
  # The peers that may reach the admin port, such as Prometheus. Empty means no one.
  metricsFrom: []
  # Egress rules for the broker and whatever else the config names; DNS and the chart's Valkey are
  # added. Empty leaves egress open.
  egress: []

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Where your team reads docs/runbook.md. Each alert links to its anchor there.
  runbookUrl: docs/runbook.md
  # The names of alerts to leave out.
  disabled: []
  # How long a source may be silent, or "never".
  quietAfter: 24h
  # The same for single sources: {shop: 1h, staging: never}
  quietAfterBySource: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Rendered when there are several replicas.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# It has no rights and its token is not mounted. Annotate it for a cloud's workload identity.
serviceAccount:
  create: true
  # Empty means the release's full name, or "default" without `create`.
  name: ""
  annotations: {}

# For every pod. On OpenShift, set the three IDs to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
# For every container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Empty spreads the replicas over nodes and zones where it can.
topologySpreadConstraints: []

# These go to the hookbus pods as they are.
affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
env: []
extraVolumes: []
extraVolumeMounts: []

# Replace the chart's name, or the whole start of each resource's name.
nameOverride: ""
fullnameOverride: ""
