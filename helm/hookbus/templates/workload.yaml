{{- include "hookbus.checks" . }}
{{- $config := include "hookbus.config" . | fromJson }}
{{- $selector := include "hookbus.selector" (list . "server") }}
{{- $grace := include "hookbus.seconds" (dig "shutdown" "grace" "5s" $config) }}
{{- $timeout := include "hookbus.seconds" (dig "shutdown" "timeout" "20s" $config) }}
{{- $kind := include "hookbus.workloadKind" . }}
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  {{- include "hookbus.metadata" (list . "" "server") | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- if eq $kind "Deployment" }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  {{- else }}
  serviceName: {{ include "hookbus.fullname" . }}-pods
  # One pod that cannot start must not hold up the others. Upgrades still go one at a time.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  {{- end }}
  # Lets load balancers find a new pod before the next one leaves.
  minReadySeconds: 15
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "hookbus.labels" (list . "server") | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/restart: {{ include "hookbus.restartChecksum" . | quote }}
        kubectl.kubernetes.io/default-container: hookbus
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "hookbus.serviceAccountName" . | quote }}
      {{- include "hookbus.podBasics" . | nindent 6 }}
      {{- include "hookbus.placement" .Values | indent 6 }}
      terminationGracePeriodSeconds: {{ add $grace $timeout 10 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: hookbus
          args: [serve, --log-level, {{ .Values.logLevel }}]
          {{- include "hookbus.container" . | nindent 10 }}
          ports:
            - name: webhooks
              containerPort: {{ include "hookbus.port" ($config.listen | default "") }}
            - name: admin
              containerPort: {{ include "hookbus.port" ($config.admin_listen | default "") }}
          # A full spool is read before the ports open.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
        {{- with .Values.cloudflared }}
        {{- if .enabled }}
        # An ordinary container, so that it leaves the tunnel on SIGTERM while hookbus still serves.
        - name: cloudflared
          {{- include "hookbus.image" (list .image "") | nindent 10 }}
          args:
            - tunnel
            - --no-autoupdate
            - --metrics=0.0.0.0:2000
            - --grace-period={{ add $grace $timeout }}s
            - run
            - --token-file=/secrets/token
          securityContext:
            {{- toYaml $.Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml .resources | nindent 12 }}
          readinessProbe:
            httpGet: {path: /ready, port: 2000}
          volumeMounts:
            - {name: tunnel, mountPath: /secrets, readOnly: true}
        {{- end }}
        {{- end }}
      volumes:
        {{- include "hookbus.volumes" . | nindent 8 }}
        {{- if eq $kind "Deployment" }}
        # It is used only while PostgreSQL is away. A size limit would evict the pod just then.
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- if .Values.cloudflared.enabled }}
        - name: tunnel
          secret:
            secretName: {{ .Values.cloudflared.existingSecret | quote }}
            defaultMode: 288 # 0440
            items:
              - {key: {{ .Values.cloudflared.tokenKey | quote }}, path: token}
        {{- end }}
  {{- if eq $kind "StatefulSet" }}
  {{- include "hookbus.claims" .Values.persistence | nindent 2 }}
  {{- end }}
