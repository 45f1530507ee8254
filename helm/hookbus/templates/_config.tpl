{{/* The config with what the chart adds to it, as JSON. */}}
{{- define "hookbus.config" -}}
{{- $config := .Values.config | toJson | fromJson -}}
{{- include "hookbus.fitForToml" $config -}}
{{- $ledger := $config.ledger | default dict -}}
{{- if .Values.valkey.enabled -}}
  {{- $url := printf "redis://%s-valkey:6379" (include "hookbus.fullname" .) -}}
  {{- $password := printf "/secrets/%s/%s" .Values.valkey.existingSecret .Values.valkey.passwordKey -}}
  {{- $ledger = merge $ledger (dict "kind" "redis" "url" $url "password" (dict "file" $password)) -}}
{{- else if eq (dig "sink" "kind" "file" $config) "nats" -}}
  {{- $ledger = merge $ledger (dict "kind" "nats") -}}
{{- end -}}
{{- $_ := set $config "ledger" (merge $ledger (dict "kind" "embedded")) -}}
{{- with .Values.schemas -}}
  {{- if or .files .configMaps .volume -}}
    {{- $_ := set $config "schemas_dir" (printf "/schemas/%s" .directory | clean) -}}
  {{- end -}}
{{- end -}}
{{- toJson $config -}}
{{- end -}}

{{/* In place: TOML has no null, and Helm reads 6 as a float, which toToml would write as 6.0. */}}
{{- define "hookbus.fitForToml" -}}
{{- $parent := . -}}
{{- if kindIs "slice" . -}}
  {{- range . }}{{ include "hookbus.fitForToml" . }}{{ end -}}
{{- else if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- if kindIs "invalid" $value -}}
      {{- $_ := unset $parent $key -}}
    {{- else if not (kindIs "float64" $value) -}}
      {{- include "hookbus.fitForToml" $value -}}
    {{- else if eq $value (floor $value) -}}
      {{- $_ := set $parent $key (int64 $value) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "hookbus.toml" -}}
{{- $config := include "hookbus.config" . | fromJson -}}
{{- include "hookbus.fitForToml" $config -}}
{{- toToml $config -}}
{{- end -}}

{{/* Covers the settings that need a restart. hookbus reloads the others by itself. */}}
{{- define "hookbus.restartChecksum" -}}
{{- $config := include "hookbus.config" . | fromJson -}}
{{- $top := pick $config "listen" "admin_listen" "data_dir" "limits" "spool" "shutdown" -}}
{{- $sink := pick ($config.sink | default dict) "kind" "prefix" -}}
{{- $ledger := pick $config.ledger "kind" "lease" "bypass_after" -}}
{{- list $top $sink $ledger | toJson | sha256sum -}}
{{- end -}}

{{/* The port of an address. */}}
{{- define "hookbus.port" -}}
{{- splitList ":" . | last -}}
{{- end -}}

{{- define "hookbus.serviceUrl" -}}
{{ .Values.config.tls | empty | ternary "http" "https" }}://{{ include "hookbus.fullname" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end -}}

{{- define "hookbus.publicHost" -}}
{{- (urlParse (.Values.config.public_url | default "")).hostname -}}
{{- end -}}

{{/* The path prefixes that cover every source that has an endpoint, as a JSON list. */}}
{{- define "hookbus.paths" -}}
{{- $paths := list -}}
{{- range (include "hookbus.config" . | fromJson).sources -}}
{{- if .secrets }}{{ $paths = append $paths (.path | default "/hooks" | clean) }}{{ end -}}
{{- end -}}
{{- uniq $paths | sortAlpha | toJson -}}
{{- end -}}

{{/* The largest body that any source takes, in bytes. */}}
{{- define "hookbus.maxBody" -}}
{{- $config := include "hookbus.config" . | fromJson -}}
{{- $largest := 0 -}}
{{- range $config.sources -}}
{{- $largest = max $largest (include "hookbus.bytes" (.max_body | default (dig "limits" "max_body" "32MiB" $config))) -}}
{{- end -}}
{{- $largest -}}
{{- end -}}

{{/* The first source that has an endpoint and would not refuse the test pod's address, if there is one. */}}
{{- define "hookbus.testSource" -}}
{{- $found := "" -}}
{{- range $name, $source := (include "hookbus.config" . | fromJson).sources -}}
{{- if and $source.secrets (not (or $found $source.allow)) }}{{ $found = $name }}{{ end -}}
{{- end -}}
{{- $found -}}
{{- end -}}

{{/* The Secrets that hookbus mounts, as a JSON list. */}}
{{- define "hookbus.secrets" -}}
{{- $valkey := .Values.valkey.enabled | ternary .Values.valkey.existingSecret "" -}}
{{- append (.Values.secrets | default list) $valkey | compact | uniq | sortAlpha | toJson -}}
{{- end -}}

{{/* The schema folders that come from ConfigMaps, as a JSON list. */}}
{{- define "hookbus.schemaFolders" -}}
{{- keys (.Values.schemas.files | default dict) (.Values.schemas.configMaps | default dict) | uniq | sortAlpha | toJson -}}
{{- end -}}

{{/* With the spool and the ledger in PostgreSQL, only the file sink still needs a volume. */}}
{{- define "hookbus.workloadKind" -}}
{{- $config := include "hookbus.config" . | fromJson -}}
{{- and (eq $config.ledger.kind "postgres") (ne (dig "sink" "kind" "file" $config) "file") | ternary "Deployment" "StatefulSet" -}}
{{- end -}}
