{{- $name := include "traind.name" . }}
{{- $shared := .Values.shared.mountPath }}
# A StatefulSet never has two pods at once.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "traind.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  # Else an upgrade could not replace a pod that bad settings keep from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "traind.coordinator" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "traind.coordinator" . | nindent 8 }}
      annotations: {{ merge (dict "traind/settings" (include "traind.settings" . | sha256sum)) .Values.coordinator.annotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      imagePullSecrets: {{ include "traind.pullSecrets" . }}
      securityContext: {{ toJson .Values.securityContext }}
      nodeSelector: {{ toJson .Values.coordinator.nodeSelector }}
      tolerations: {{ toJson .Values.coordinator.tolerations }}
      containers:
        - name: coordinator
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command:
            - /opt/traind/bin/traind
            - --state-dir=/var/lib/traind
            - {{ printf "--shared-dir=%s" $shared | quote }}
            {{- range prepend .Values.dataRoots (printf "%s/data" $shared) }}
            - {{ printf "--data-root=%s" . | quote }}
            {{- end }}
            - {{ printf "--listen=%s:%v" .Values.listenHost .Values.service.grpcPort | quote }}
            - --http-port={{ .Values.service.httpPort }}
            - {{ printf "--advertise=%s" .Values.advertise | quote }}
            - --slots={{ .Values.slots }}
            {{- range $flag, $number := dict "user-slots" .Values.userSlots "max-priority" .Values.maxPriority "max-evictions" .Values.maxEvictions }}
            {{- if not (kindIs "invalid" $number) }}
            - {{ printf "--%s=%s" $flag (include "traind.word" $number) | quote }}
            {{- end }}
            {{- end }}
            {{- range $user, $slots := .Values.userSlotsByName }}
            - {{ printf "--user-slots=%s=%s" $user (include "traind.word" $slots) | quote }}
            {{- end }}
            {{- range $key, $limit := .Values.retention }}
            {{- if $limit }}
            - {{ printf "--retention-%s=%s" $key (include "traind.word" $limit) | quote }}
            {{- end }}
            {{- end }}
            - --upload-quota={{ .Values.uploadQuota }}
            - --token-file=/etc/traind/token/token
            - --tls-cert=/etc/traind/tls/tls.crt
            - --tls-key=/etc/traind/tls/tls.key
            - --tls-ca=/etc/traind/tls/ca.crt
            - --kubernetes=/etc/traind/kubernetes/settings.yaml
            - --kubernetes-credentials=/var/run/secrets/kubernetes.io/serviceaccount
          {{- with .Values.secrets.hub }}
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
          {{- end }}
          {{- with compact (list .Values.secrets.mlflow .Values.secrets.aws) }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: {{ .Values.service.grpcPort }}}
            - {name: https, containerPort: {{ .Values.service.httpPort }}}
          # The kubelet's gRPC probe has no TLS.
          startupProbe:
            httpGet: &health {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe: {httpGet: *health, timeoutSeconds: 5}
          livenessProbe: {httpGet: *health, timeoutSeconds: 5, failureThreshold: 12}
          resources: {{ toJson .Values.coordinator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/traind}
            - {name: shared, mountPath: {{ quote $shared }}}
            - {name: token, mountPath: /etc/traind/token, readOnly: true}
            - {name: tls, mountPath: /etc/traind/tls, readOnly: true}
            - {name: settings, mountPath: /etc/traind/kubernetes, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: {{ $name }}-state}}
        - {name: shared, persistentVolumeClaim: {claimName: {{ include "traind.sharedClaim" . | quote }}}}
        - {name: token, secret: {secretName: {{ .Values.secrets.token | default (printf "%s-token" $name) | quote }}}}
        - {name: tls, secret: {secretName: {{ .Values.secrets.tls | default (printf "%s-tls" $name) | quote }}}}
        - {name: settings, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
