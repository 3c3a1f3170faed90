{{/* A value as text. Helm holds a number from a file or an earlier revision as a float, and would print 2e+06. */}}
{{- define "launchtree.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end }}
{{- end }}

{{/* A map as YAML, for labels, annotations and selectors, where Kubernetes takes only text. */}}
{{- define "launchtree.texts" -}}
{{- $texts := dict }}
{{- range $name, $value := . }}
  {{- if not (kindIs "invalid" $value) }}
    {{- $_ := set $texts $name (include "launchtree.text" $value) }}
  {{- end }}
{{- end }}
{{- toYaml $texts }}
{{- end }}

{{/* The name and key of an entry of `secrets`, from (list what entry).
`helm upgrade --reuse-values` does not read this chart's values.yaml, so the default keys are here too. */}}
{{- define "launchtree.secret" -}}
{{- $keys := dict
  "saslPassword" "password"
  "saslToken" "token"
  "kafkaCa" "ca.crt"
  "kafkaCert" "tls.crt"
  "kafkaKey" "tls.key"
  "httpToken" "token" }}
{{- $secret := last . }}
{{- include "launchtree.texts" (dict "name" $secret.name "key" ($secret.key | default (get $keys (first .)))) }}
{{- end }}
