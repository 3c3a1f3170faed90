{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "launchtree.name" . }}
  labels: {{- include "launchtree.texts" (merge (include "launchtree.labels" . | fromYaml) .Values.serviceMonitor.labels) | nindent 4 }}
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
        credentials: {{- include "launchtree.secret" (list "httpToken" .Values.secrets.httpToken) | nindent 10 }}
      {{- end }}
{{- end }}
