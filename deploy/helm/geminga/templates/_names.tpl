{{/* Short enough for the labels that Kubernetes makes from a StatefulSet's name. */}}
{{- define "geminga.name" -}}
{{- $name := contains "geminga" .Release.Name | ternary .Release.Name (printf "%s-geminga" .Release.Name) }}
{{- if gt (len $name) 39 }}
{{- fail (printf "the name %s is longer than 39 characters; choose a shorter release name" $name) }}
{{- end }}
{{- $name }}
{{- end }}

{{/* The rest take `root` and `role`. With no role, the selector picks every pod. */}}
{{- define "geminga.selector" -}}
app.kubernetes.io/name: geminga
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .role }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "geminga.labels" -}}
{{ include "geminga.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "geminga.metadata" -}}
name: {{ include "geminga.name" .root }}-{{ .role }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "geminga.labels" . | nindent 2 }}
{{- end }}
