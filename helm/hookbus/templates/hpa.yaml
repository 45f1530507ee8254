{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "hookbus.metadata" (list . "" "server") | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: {{ include "hookbus.workloadKind" . }}
    name: {{ include "hookbus.fullname" . }}
  minReplicas: {{ .Values.replicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: ContainerResource
      containerResource:
        name: cpu
        container: hookbus
        target:
          type: Utilization
          averageUtilization: {{ .Values.autoscaling.targetCPUUtilizationPercentage }}
  {{- if eq (include "hookbus.workloadKind" .) "StatefulSet" }}
  behavior:
    # CPU falls when the broker is away, which is just when the spools fill.
    scaleDown:
      selectPolicy: Disabled
  {{- end }}
{{- end }}
