{{- $role := dict "root" . "role" "functions" "values" .Values.functions "port" "health" }}
{{- $internal := dict "root" . "role" "gateway-internal" }}
{{- $gateway := .Values.functions.gateway | default (printf "http://%s-gateway-internal:8080" (include "geminga.name" .)) }}
{{- include "geminga.deployment" $role }}
      containers:
        - {{- include "geminga.container" $role | nindent 10 }}
          args:
            {{- include "geminga.args" $role | nindent 12 }}
            - {{ printf "--gateway=%s" $gateway | quote }}
          env:
            {{- include "geminga.env" $role | nindent 12 }}
          ports:
            - { name: health, containerPort: 8080 }
          volumeMounts:
            {{- include "geminga.mounts" $role | nindent 12 }}
      volumes:
        {{- include "geminga.volumes" $role | nindent 8 }}
{{- if not .Values.functions.gateway }}
---
# For workers, since the gateways' own Service may be public, or have only TLS for another name.
apiVersion: v1
kind: Service
metadata:
  {{- include "geminga.metadata" $internal | nindent 2 }}
spec:
  selector:
    {{- include "geminga.selector" (dict "root" . "role" "gateway") | nindent 4 }}
  ports:
    - { name: plain, port: 8080, targetPort: http }
{{- end }}
