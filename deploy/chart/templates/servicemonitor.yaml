{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "launchtree.name" . }}
  labels: {{- merge (include "launchtree.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # Gives job="launchtree", which the rules and the dashboard expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "launchtree.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if .Values.secrets.httpToken.name }}
      authorization:
        credentials: {{- toYaml .Values.secrets.httpToken | nindent 10 }}
      {{- end }}
{{- end }}
