{{/* Stops rendering, with every conflict among the values at once. */}}
{{- define "hookbus.checks" -}}
{{- $config := include "hookbus.config" . | fromJson -}}
{{- $values := .Values -}}
{{- $faults := list -}}

{{- if not $values.image.repository -}}
  {{- $faults = append $faults "image.repository: build the Dockerfile, push the image and name it here" -}}
{{- end -}}
{{- if not $config.sources -}}
  {{- $faults = append $faults "config.sources: add a source; the chart's examples/ folder shows how" -}}
{{- end -}}
{{- range list "listen" "admin_listen" -}}
  {{- if not (regexMatch `^(0\.0\.0\.0|\[::\]):[1-9][0-9]*$` (get $config .)) -}}
    {{- $faults = append $faults (printf "config.%s: Kubernetes reaches a pod by its own address; write 0.0.0.0:PORT or [::]:PORT" .) -}}
  {{- end -}}
{{- end -}}
{{- if not (isAbs ($config.data_dir | default "")) -}}
  {{- $faults = append $faults "config.data_dir: give an absolute path, at which the volume is mounted" -}}
{{- end -}}

{{- if and (eq $config.ledger.kind "embedded") (or $values.autoscaling.enabled (gt (int $values.replicas) 1)) -}}
  {{- $faults = append $faults "replicas: several replicas on the embedded ledger would publish duplicates; point config.ledger at your PostgreSQL, Redis or NATS, set valkey.enabled, or run one replica without autoscaling" -}}
{{- end -}}
{{- if and $values.autoscaling.enabled (lt (int $values.autoscaling.maxReplicas) (int $values.replicas)) -}}
  {{- $faults = append $faults "autoscaling.maxReplicas: give at least `replicas`" -}}
{{- end -}}
{{- if and $values.autoscaling.enabled (lt (int $values.replicas) 1) -}}
  {{- $faults = append $faults "replicas: autoscaling needs at least 1" -}}
{{- end -}}
{{- $spool := dig "spool" "max_size" "1GiB" $config -}}
{{- if and (eq (include "hookbus.workloadKind" .) "StatefulSet") (le (include "hookbus.bytes" $values.persistence.size | int64) (include "hookbus.bytes" $spool | int64)) -}}
  {{- $faults = append $faults (printf "persistence.size: give more than the spool's %s" $spool) -}}
{{- end -}}

{{- if $values.valkey.enabled -}}
  {{- if not $values.valkey.existingSecret -}}
    {{- $faults = append $faults (printf "valkey.existingSecret: name a Secret whose key %s holds a password" $values.valkey.passwordKey) -}}
  {{- end -}}
  {{- if or (ne $config.ledger.kind "redis") ($values.config.ledger | default dict).url -}}
    {{- $faults = append $faults "valkey.enabled: config.ledger names another ledger; keep one of the two" -}}
  {{- end -}}
{{- end -}}

{{- $mounted := include "hookbus.secrets" . | fromJsonArray -}}
{{- range $values.extraVolumeMounts -}}
  {{- $mounted = append $mounted (trimPrefix "/secrets/" .mountPath) -}}
{{- end -}}
{{- range regexFindAll `"(file|ca|cert)":"/secrets/[^/"]+/` (toJson $config) -1 -}}
  {{- $name := splitList ":" . | last | base -}}
  {{- if not (has $name $mounted) -}}
    {{- $faults = append $faults (printf "secrets: the config reads /secrets/%s/, so list %s here" $name $name) -}}
  {{- end -}}
{{- end -}}

{{- if and (dig "inspector" "bodies" false $config) (dig "inspector" "enabled" true $config) (not (dig "inspector" "token" "" $config)) -}}
  {{- $faults = append $faults "config.inspector.token: the inspector is off without one; write {file: /secrets/<Secret>/<key>}" -}}
{{- end -}}

{{- with $values.schemas -}}
  {{- if and .volume (or .files .configMaps) -}}
    {{- $faults = append $faults "schemas.volume: it holds every folder, so leave out schemas.files and schemas.configMaps" -}}
  {{- end -}}
  {{- if and .directory (not .volume) -}}
    {{- $faults = append $faults "schemas.directory: this needs schemas.volume" -}}
  {{- end -}}
  {{- if and $values.config.schemas_dir (or .volume .files .configMaps) -}}
    {{- $faults = append $faults "config.schemas_dir: the chart sets this when `schemas` is used; leave it out" -}}
  {{- end -}}
{{- end -}}

{{- if and (or $values.ingress.enabled $values.httpRoute.enabled) (not (regexMatch "^https?://[^/]+/?$" ($config.public_url | default ""))) -}}
  {{- $faults = append $faults "config.public_url: the Ingress and the HTTPRoute take their host from it; write it as https://hooks.example.com, without a path" -}}
{{- end -}}
{{- if and $config.sources (or $values.ingress.enabled $values.httpRoute.enabled) (not (include "hookbus.paths" . | fromJsonArray)) -}}
  {{- $faults = append $faults "ingress, httpRoute: no source has `secrets`, so there is no path to route; switch these off" -}}
{{- end -}}
{{- if and $values.httpRoute.enabled (not $values.httpRoute.parentRefs) -}}
  {{- $faults = append $faults "httpRoute.parentRefs: name the Gateway" -}}
{{- end -}}
{{- with $values.cloudflared -}}
  {{- if and .enabled (not .existingSecret) -}}
    {{- $faults = append $faults (printf "cloudflared.existingSecret: name a Secret whose key %s holds the tunnel's token" .tokenKey) -}}
  {{- end -}}
  {{- if and .enabled (not (or .image.tag .image.digest)) -}}
    {{- $faults = append $faults "cloudflared.image.tag: name a current release" -}}
  {{- end -}}
{{- end -}}
{{- if and $values.networkPolicy.enabled $values.serviceMonitor.enabled (not $values.networkPolicy.metricsFrom) -}}
  {{- $faults = append $faults "networkPolicy.metricsFrom: name your Prometheus, or the policy blocks its scrapes" -}}
{{- end -}}
{{- range $name, $_ := $values.prometheusRule.quietAfterBySource -}}
  {{- if not (hasKey ($config.sources | default dict) $name) -}}
    {{- $faults = append $faults (printf "prometheusRule.quietAfterBySource: there is no source %s" $name) -}}
  {{- end -}}
{{- end -}}

{{- with uniq $faults -}}
  {{- fail (printf "\n  %s" (join "\n  " .)) -}}
{{- end -}}
{{- end -}}
