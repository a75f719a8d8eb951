{{- $role := dict "root" . "role" "topic-owner" "values" .Values.owner "port" "health" }}
{{- $tier := .Values.tier }}
{{- include "geminga.deployment" $role }}
      serviceAccountName: {{ include "geminga.name" . }}-topic-owner
      containers:
        - {{- include "geminga.container" $role | nindent 10 }}
          args:
            {{- include "geminga.args" $role | nindent 12 }}
            - --listen=0.0.0.0:6660
            # An owner keeps nothing, and its address is good at once, where a name would have to spread through DNS.
            - --advertise=$(POD_IP):6660
            {{- with $tier.url }}
            - {{ printf "--tier=%s" . | quote }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            {{- with $tier.region }}
            - { name: AWS_REGION, value: {{ . | quote }} }
            {{- end }}
            {{- with $tier.endpoint }}
            - { name: AWS_ENDPOINT_URL, value: {{ . | quote }} }
            {{- end }}
            {{- if $tier.credentialsSecret }}
            - { name: AWS_EC2_METADATA_DISABLED, value: "true" }
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: { name: {{ $tier.credentialsSecret | quote }}, key: {{ . }} }
            {{- end }}
            {{- end }}
            # Compaction sorts its keys there.
            - { name: TMPDIR, value: /scratch }
            {{- include "geminga.env" $role | nindent 12 }}
          ports:
            - { name: health, containerPort: 8080 }
            - { name: internal, containerPort: 6660 }
          volumeMounts:
            {{- include "geminga.mounts" $role | nindent 12 }}
            - { name: scratch, mountPath: /scratch }
      volumes:
        {{- include "geminga.volumes" $role | nindent 8 }}
        - { name: scratch, emptyDir: {} }
---
# Only owners use the tier, so only they can be given a cloud's role for it.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "geminga.metadata" $role | nindent 2 }}
  {{- with $tier.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
