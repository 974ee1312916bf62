{{- if .Values.podMonitors }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: {{ include "reelproof.name" . }}, namespace: {{ .Release.Namespace }}}
spec:
  selector:
    matchLabels: {{ include "reelproof.labels" . }}
  podMetricsEndpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: {{ .Release.Name }}-workers, namespace: {{ .Release.Namespace }}}
spec:
  namespaceSelector: {{ if .Values.watchNamespace }}{matchNames: [{{ quote .Values.watchNamespace }}]}{{ else }}{any: true}{{ end }}
  selector:
    matchLabels: {reelproof.io/stage: work}
  podTargetLabels: [reelproof.io/job]
  podMetricsEndpoints: [{port: progress}]
{{- end }}
{{- if .Values.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {grafana_dashboard: "1"}
data:
  reelproof.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
