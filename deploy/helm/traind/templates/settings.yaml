apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "traind.name" . }}
  labels: {{- include "traind.labels" . | nindent 4 }}
data:
  settings.yaml: | {{- include "traind.settings" . | nindent 4 }}
