{{- $claims := dict "state" "ReadWriteOnce" }}
{{- if not .Values.shared.existingClaim }}{{ $_ := set $claims "shared" "ReadWriteMany" }}{{ end }}
{{- range $volume, $access := $claims }}
{{- $values := get $.Values $volume }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "traind.name" $ }}-{{ $volume }}
  labels: {{- include "traind.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $access }}]
  {{- with $values.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $values.size }}}
{{- end }}
