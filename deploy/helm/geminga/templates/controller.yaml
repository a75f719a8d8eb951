{{- $role := dict "root" . "role" "controller" "values" .Values.controller "port" "health" }}
{{- include "geminga.deployment" $role }}
      containers:
        - {{- include "geminga.container" $role | nindent 10 }}
          args:
            {{- include "geminga.args" $role | nindent 12 }}
          env:
            {{- include "geminga.env" $role | nindent 12 }}
          ports:
            - { name: health, containerPort: 8080 }
          volumeMounts:
            {{- include "geminga.mounts" $role | nindent 12 }}
      volumes:
        {{- include "geminga.volumes" $role | nindent 8 }}
