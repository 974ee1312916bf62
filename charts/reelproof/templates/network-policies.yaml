{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: {{ include "reelproof.name" . }}, namespace: {{ .Release.Namespace }}}
spec:
  podSelector:
    matchLabels: {{ include "reelproof.labels" . }}
  ingress:
    - from: {{ toJson .Values.networkPolicy.metricsFrom }}
      ports: [{port: metrics}]
{{- range .Values.networkPolicy.workerNamespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: {{ $.Release.Name }}-workers, namespace: {{ quote . }}}
spec:
  podSelector: &workers
    matchExpressions: [{key: reelproof.io/kind, operator: Exists}]
  ingress:
    # NCCL picks its own ports.
    - from: [{podSelector: *workers}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace }}}
          podSelector:
            matchLabels: {{ include "reelproof.labels" $ }}
      ports: [{port: progress}]
    - from: {{ toJson $.Values.networkPolicy.metricsFrom }}
      ports: [{port: progress}]
{{- end }}
{{- end }}
