apiVersion: v1
kind: Service
metadata:
  name: {{ include "traind.name" . }}
  labels: {{- include "traind.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "traind.coordinator" . | nindent 4 }}
  # Ranks whose coordinator has restarted must reach it at once.
  publishNotReadyAddresses: true
  ports:
    - {name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc}
    - {name: https, port: {{ .Values.service.httpPort }}, targetPort: https}
