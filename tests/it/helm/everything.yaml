config:
  tls: {cert: /secrets/hooks-tls/tls.crt, key: /secrets/hooks-tls/tls.key}
  sources:
    Shop_EU:
      sender: shopify
      path: /shop/
      secrets: [{file: /secrets/hookbus/shopify}]
secrets: [hookbus, hookbus-db, hooks-tls]
schemas:
  files:
    Shop_EU: {orders.create: {type: object}}
  configMaps:
    github: [github-1, github-2]
imagePullSecrets: [{name: registry-login}]
autoscaling: {enabled: true}
service: {type: LoadBalancer, externalTrafficPolicy: Local, annotations: {example.com/a: b}}
ingress: {className: nginx, annotations: {example.com/a: b}}
httpRoute: {enabled: true, parentRefs: [{name: public}], annotations: {example.com/a: b}}
cloudflared: {enabled: true, existingSecret: tunnel, image: {tag: 2025.4.0}}
valkey: {nodeSelector: {disk: ssd}}
networkPolicy:
  enabled: true
  webhookFrom: [{ipBlock: {cidr: 192.0.2.0/24}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 9093}]}]
serviceMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule: {enabled: true, labels: {release: monitoring}, alertLabels: {team: platform}}
dashboard: {enabled: true, annotations: {grafana_folder: Webhooks}}
serviceAccount: {annotations: {example.com/role: hookbus}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: edge, operator: Exists}]
priorityClassName: system-cluster-critical
podAnnotations: {example.com/a: b}
podLabels: {team: platform}
env: [{name: AWS_REGION, value: eu-west-1}]
extraVolumes: [{name: authorities, configMap: {name: authorities}}]
extraVolumeMounts: [{name: authorities, mountPath: /authorities}]
