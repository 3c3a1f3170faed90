{{- define "launchtree.name" -}}
{{ ternary .Release.Name (printf "%s-launchtree" .Release.Name) (contains "launchtree" .Release.Name) | trunc 63 | trimSuffix "-" }}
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
