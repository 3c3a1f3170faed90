{{- $variables := dict
  "saslPassword" "LAUNCHTREE_SASL_PASSWORD_FILE"
  "saslToken" "LAUNCHTREE_SASL_TOKEN_FILE"
  "kafkaCa" "LAUNCHTREE_SSL_CA_FILE"
  "kafkaCert" "LAUNCHTREE_SSL_CERT_FILE"
  "kafkaKey" "LAUNCHTREE_SSL_KEY_FILE"
  "httpToken" "LAUNCHTREE_HTTP_TOKEN_FILE" }}
{{- $env := dict
  "LAUNCHTREE_BROKERS" (required "set kafka.brokers to Kafka's bootstrap servers" .Values.kafka.brokers)
  "LAUNCHTREE_PREFIX" .Values.kafka.prefix
  "LAUNCHTREE_SECURITY_PROTOCOL" .Values.kafka.securityProtocol }}
{{- with .Values.kafka.saslUsername }}
  {{- $_ := set $env "LAUNCHTREE_SASL_USERNAME" . }}
{{- end }}
{{- if or .Values.kafka.saslUsername (eq .Values.kafka.saslMechanism "OAUTHBEARER") }}
  {{- $_ := set $env "LAUNCHTREE_SASL_MECHANISM" .Values.kafka.saslMechanism }}
{{- end }}
{{- $sources := list }}
{{- range $what, $secret := .Values.secrets }}
  {{- $variable := required (printf "secrets.%s is not known" $what) (get $variables $what) }}
  {{- if $secret.name }}
    {{- $_ := set $env $variable (printf "/etc/launchtree/%s" $what) }}
    {{- $secret = include "launchtree.secret" (list $what $secret) | fromYaml }}
    {{- $sources = append $sources (dict "secret" (dict "name" $secret.name "items" (list (dict "key" $secret.key "path" $what)))) }}
  {{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "launchtree.name" . }}
  labels: {{- include "launchtree.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "launchtree.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "launchtree.labels" . | nindent 8 }}
      annotations: {{- include "launchtree.texts" .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set LAUNCHTREE_* variables of its own for a Service named launchtree.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      nodeSelector: {{- include "launchtree.texts" .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ include "launchtree.text" . | quote }}
        {{- end }}
      {{- end }}
      containers:
        - name: launchtree
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ include "launchtree.text" .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            {{- range $name, $value := mergeOverwrite $env .Values.env }}
            - name: {{ quote $name }}
              value: {{ include "launchtree.text" $value | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          # Not /readyz: a restart does not cure an outage of Kafka.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
      {{- with $sources }}
          volumeMounts:
            - {name: secrets, mountPath: /etc/launchtree, readOnly: true}
      volumes:
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources: {{- toYaml . | nindent 14 }}
      {{- end }}
