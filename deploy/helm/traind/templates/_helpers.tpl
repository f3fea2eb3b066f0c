{{/* Short enough for the labels that a StatefulSet derives from it. */}}
{{- define "traind.name" -}}
{{- ternary .Release.Name (printf "%s-traind" .Release.Name) (hasPrefix "traind" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "traind.labels" -}}
app.kubernetes.io/name: traind
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "traind.coordinator" -}}
{{ include "traind.labels" . }}
app.kubernetes.io/component: coordinator
{{- end -}}

{{- define "traind.ranks" -}}
{{ include "traind.labels" . }}
app.kubernetes.io/component: rank
{{- end -}}

{{- define "traind.host" -}}
{{ include "traind.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "traind.sharedClaim" -}}
{{ .Values.shared.existingClaim | default (printf "%s-shared" (include "traind.name" .)) }}
{{- end -}}

{{/* A value as a flag takes it. Helm would write a large number with an exponent. */}}
{{- define "traind.word" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end -}}

{{- define "traind.pullSecrets" -}}
[{{ range .Values.imagePullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end -}}

{{/* The values under `ranks`, over those that follow from the rest. */}}
{{- define "traind.settings" -}}
{{- $ranks := .Values.ranks -}}
{{- $pod := dict "securityContext" .Values.securityContext "imagePullSecrets" (include "traind.pullSecrets" . | fromYamlArray) -}}
{{- $derived := dict
  "image" (required "set `image` to where you have pushed traind's image" .Values.image)
  "image_pull_policy" .Values.imagePullPolicy
  "coordinator" (printf "%s:%v" (include "traind.host" .) .Values.service.grpcPort)
  "shared_volume_claim" (include "traind.sharedClaim" .)
  "labels" (dict "app.kubernetes.io/instance" .Release.Name)
  "pod_spec" $pod -}}
{{- $settings := mergeOverwrite (deepCopy $derived) (deepCopy $ranks) -}}
{{- $_ := set $settings "volumes" (concat .Values.volumes ($ranks.volumes | default list)) -}}
{{- $_ := set $settings "volume_mounts" (concat .Values.volumeMounts ($ranks.volume_mounts | default list)) -}}
{{- toYaml $settings -}}
{{- end -}}
