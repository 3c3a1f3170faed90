image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Replicas beyond the topics' partitions have nothing to do.
replicas: 2

kafka:
  # Required: HOST:PORT, with commas between several.
  brokers: ""
  prefix: launchtree
  securityProtocol: PLAINTEXT
  saslMechanism: PLAIN
  saslUsername: ""

# Secrets that exist already. Each that has a name is mounted as files, so no secret passes through Helm.
secrets:
  saslPassword: {name: "", key: password}
  saslToken: {name: "", key: token}
  kafkaCa: {name: "", key: ca.crt}
  kafkaCert: {name: "", key: tls.crt}
  kafkaKey: {name: "", key: tls.key}
  httpToken: {name: "", key: token}

# Further variables, such as LAUNCHTREE_HANG_SECONDS: 30.
env: {}

# A replica uses one core at most.
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# Both need the Prometheus Operator. Their labels are what your Prometheus selects them by.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# For one page per incident, also give your Alertmanager the routes of deploy/alertmanager/alertmanager.yml.
prometheusRule:
  enabled: false
  labels: {}
  # Where your people can read docs/runbook.md.
  runbookUrl: docs/runbook.md
  # Where they can open the service's page, such as https://example.com/launchtree. Alerts link to it.
  # By default, Prometheus's external label launchtree_url.
  pageUrl: ""
