{{- /* Helm never upgrades a folder named crds. */}}
{{- if .Values.crds.install }}
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
