{{- define "reelproof.name" }}{{ .Release.Name }}-operator{{ end }}

{{- define "reelproof.labels" -}}
{app.kubernetes.io/name: reelproof-operator, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
{{- end }}

{{- define "reelproof.image" }}
{{- $name := index . 1 }}
{{- if regexMatch "[:@][^/]*$" $name }}{{ $name }}{{ else }}{{ $name }}:{{ (index . 0).Chart.AppVersion }}{{ end }}
{{- end }}

{{- define "reelproof.jobs" }}sftjobs, grpojobs, orpojobs, evaljobs, datajobs{{ end }}
