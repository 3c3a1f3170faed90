{{/* Unlike a release's name, a Service's has no dot and begins with a letter. */}}
{{- define "launchtree.name" -}}
{{- $name := .Release.Name | replace "." "-" }}
{{- if regexMatch "^[0-9]" $name }}
  {{- $name = printf "launchtree-%s" $name }}
{{- end }}
{{- ternary $name (printf "%s-launchtree" $name) (contains "launchtree" $name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "launchtree.selector" -}}
app.kubernetes.io/name: launchtree
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "launchtree.labels" -}}
{{ include "launchtree.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
