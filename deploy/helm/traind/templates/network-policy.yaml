{{- if .Values.networkPolicy.enabled }}
# The ranks' own connections have no authentication, so only ranks may open them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "traind.name" . }}-ranks
  labels: {{- include "traind.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "traind.ranks" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "traind.ranks" . | nindent 14 }}
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "traind.ranks" . | nindent 14 }}
    - to:
        - podSelector:
            matchLabels: {{- include "traind.coordinator" . | nindent 14 }}
      ports: [{protocol: TCP, port: {{ .Values.service.grpcPort }}}]
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
    {{- range .Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
