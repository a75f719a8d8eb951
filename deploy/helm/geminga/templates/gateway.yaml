{{- $role := dict "root" . "role" "gateway" "values" .Values.gateway "port" "http" }}
{{- $tokenKey := .Values.secrets.tokenKey }}
{{- $tls := .Values.gateway.tlsSecret }}
{{- include "geminga.deployment" $role }}
      containers:
        - {{- include "geminga.container" $role | nindent 10 }}
          args:
            {{- include "geminga.args" $role | nindent 12 }}
            - --pulsar=0.0.0.0:6650
            {{- if $tokenKey }}
            - --token-secret-key=/secrets/token/key
            {{- end }}
            {{- if $tls }}
            - --https=0.0.0.0:8443
            - --pulsar-tls=0.0.0.0:6651
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
          env:
            {{- include "geminga.env" $role | nindent 12 }}
          ports:
            - { name: http, containerPort: 8080 }
            - { name: pulsar, containerPort: 6650 }
            {{- if $tls }}
            - { name: https, containerPort: 8443 }
            - { name: pulsar-tls, containerPort: 6651 }
            {{- end }}
          # A gateway listens only once it has reached Postgres, and a restart would not help it. So it has a day.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 43200
          # So that it has left the Service before its clients reconnect.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          volumeMounts:
            {{- include "geminga.mounts" $role | nindent 12 }}
            {{- if $tokenKey }}
            - { name: token-key, mountPath: /secrets/token, readOnly: true }
            {{- end }}
            {{- if $tls }}
            - { name: tls, mountPath: /secrets/tls, readOnly: true }
            {{- end }}
      volumes:
        {{- include "geminga.volumes" $role | nindent 8 }}
        {{- if $tokenKey }}
        - name: token-key
          {{- include "geminga.secretFile" (list $tokenKey "key") | nindent 10 }}
        {{- end }}
        {{- if $tls }}
        - name: tls
          secret: { secretName: {{ $tls | quote }}, defaultMode: 288 }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "geminga.metadata" $role | nindent 2 }}
  {{- with .Values.gateway.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector:
    {{- include "geminga.selector" $role | nindent 4 }}
  ports:
    {{- if $tls }}
    - { name: https, port: 8443, targetPort: https }
    - { name: pulsar-tls, port: 6651, targetPort: pulsar-tls }
    {{- else }}
    - { name: http, port: 8080, targetPort: http }
    - { name: pulsar, port: 6650, targetPort: pulsar }
    {{- end }}
