{{- $name := include "traind.name" . }}
{{- if not .Values.secrets.token }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (printf "%s-token" $name) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-token
  labels: {{- include "traind.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $kept }}
{{- end }}
{{- if not .Values.secrets.tls }}
{{- /* Clients and running ranks trust it, so an upgrade keeps it unless the host changes. */}}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (printf "%s-tls" $name) }}
{{- $host := .Values.advertise }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}-tls
  labels: {{- include "traind.labels" . | nindent 4 }}
  annotations:
    traind/host: {{ quote $host }}
{{- if eq (dig "metadata" "annotations" "traind/host" "" $kept) $host }}
data: {{- toYaml $kept.data | nindent 2 }}
{{- else }}
{{- $address := trimAll "[]" $host }}
{{- $isAddress := regexMatch "^[0-9.]+$|:" $address }}
{{- $names := concat (list (include "traind.host" .)) (ternary list (list $host) $isAddress) }}
{{- $authority := genCA "traind" 3650 }}
{{- $certificate := genSignedCert $address (ternary (list $address) list $isAddress) $names 3650 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- end }}
{{- end }}
