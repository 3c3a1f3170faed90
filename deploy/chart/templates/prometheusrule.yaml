{{- if .Values.prometheusRule.enabled }}
{{- $rules := .Files.Get "alerts.yml" | replace "docs/runbook.md" .Values.prometheusRule.runbookUrl }}
{{- with .Values.prometheusRule.pageUrl }}
{{- $rules = replace `or $externalLabels.launchtree_url "http://127.0.0.1:9464"` (quote .) $rules }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "launchtree.name" . }}
  labels: {{- include "launchtree.texts" (merge (include "launchtree.labels" . | fromYaml) .Values.prometheusRule.labels) | nindent 4 }}
spec: {{- $rules | nindent 2 }}
{{- end }}
