{{- if .Values.userRoles }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [reelproof.io], resources: [trainingruns, evalschedules, {{ include "reelproof.jobs" . }}], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-edit
  annotations:
    kubernetes.io/description: >-
      As powerful as creating pods: a run may use any Secret, volume and service account of its namespace.
      It joins only the built-in roles that can already do so.
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [reelproof.io]
    resources: [trainingruns, evalschedules, {{ include "reelproof.jobs" . }}]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
