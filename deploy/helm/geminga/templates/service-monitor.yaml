{{- if .Values.serviceMonitor.enabled }}
{{- $monitor := .Values.serviceMonitor }}
{{- $metrics := dict "root" . "role" "metrics" -}}
# Only gateways have a port named http, and only the other roles one named health.
apiVersion: v1
kind: Service
metadata:
  {{- include "geminga.metadata" $metrics | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "geminga.selector" (dict "root" .) | nindent 4 }}
  ports:
    - { name: http, port: 8080, targetPort: http }
    - { name: health, port: 8081, targetPort: health }
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "geminga.metadata" $metrics | nindent 2 }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "geminga.selector" $metrics | nindent 6 }}
  endpoints:
    - port: health
      interval: {{ $monitor.interval }}
    - port: http
      interval: {{ $monitor.interval }}
      {{- with $monitor.token }}
      authorization:
        credentials: {{ toJson . }}
      {{- end }}
{{- end }}
