{{- $storage := .Values.storage }}
{{- if has (int $storage.replicas) (list 1 2) }}
{{- fail "storage.replicas must be at least 3, since a ledger has three copies, or 0 to stop them all" }}
{{- end }}
{{- $role := dict "root" . "role" "storage-node" "values" $storage "port" "health" }}
{{- $service := printf "%s-storage-node" (include "geminga.name" .) }}
{{- $volumes := $storage.journal.size | empty | ternary (list "data") (list "data" "journal") -}}
# One set for all zones: sets of their own would each restart a node at the same time in an upgrade.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "geminga.metadata" $role | nindent 2 }}
spec:
  replicas: {{ $storage.replicas }}
  serviceName: {{ $service }}
  podManagementPolicy: Parallel
  minReadySeconds: {{ $storage.minReadySeconds }}
  selector:
    matchLabels:
      {{- include "geminga.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "geminga.podMetadata" $role | nindent 6 }}
    spec:
      {{- include "geminga.pod" $role | nindent 6 }}
      {{- if $storage.strictSpread }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "geminga.selector" $role | nindent 18 }}
      {{- end }}
      containers:
        - {{- include "geminga.container" $role | nindent 10 }}
          args:
            {{- include "geminga.args" $role | nindent 12 }}
            - --listen=0.0.0.0:6670
            # Not the pod's IP: a node that is given another's old address counts as its replacement.
            - --advertise=$(POD_NAME).{{ $service }}.{{ .Release.Namespace }}.svc:6670
            {{- range $volumes }}
            - --{{ . }}-dir=/{{ . }}/geminga
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            # Kubernetes 1.35 and later copy this label from the machine. Where it is empty, the node keeps its rack.
            - name: GEMINGA_RACK
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" }
            {{- include "geminga.env" $role | nindent 12 }}
          ports:
            - { name: health, containerPort: 8080 }
            - { name: internal, containerPort: 6670 }
          volumeMounts:
            {{- include "geminga.mounts" $role | nindent 12 }}
            {{- range $volumes }}
            - { name: {{ . }}, mountPath: /{{ . }} }
            {{- end }}
      volumes:
        {{- include "geminga.volumes" $role | nindent 8 }}
  volumeClaimTemplates:
    {{- range $volumes }}
    {{- $volume := get $storage . }}
    - metadata:
        name: {{ . }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $volume.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: { storage: {{ $volume.size }} }
    {{- end }}
---
# Gives each node its name, also before it is ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "geminga.metadata" $role | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "geminga.selector" $role | nindent 4 }}
  ports:
    - { name: internal, port: 6670, targetPort: internal }
