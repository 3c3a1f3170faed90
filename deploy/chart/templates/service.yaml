apiVersion: v1
kind: Service
metadata:
  name: {{ include "launchtree.name" . }}
  labels: {{- include "launchtree.labels" . | nindent 4 }}
spec:
  selector: {{- include "launchtree.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9464, targetPort: http}
