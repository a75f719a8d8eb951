{{/* What the pods of all roles share. Each takes `root`, `role`, and the role's `values`. */}}

{{- define "geminga.podMetadata" -}}
labels:
  {{- include "geminga.labels" . | nindent 2 }}
{{- with .values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "geminga.pod" -}}
automountServiceAccountToken: false
# A Service whose name starts with geminga would set variables that look like settings.
enableServiceLinks: false
terminationGracePeriodSeconds: 30
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
topologySpreadConstraints:
  {{- $isStrict := .values.strictSpread | default false }}
  {{- /* A strict spread has anti-affinity for machines instead. */}}
  {{- range $key := list "topology.kubernetes.io/zone" ($isStrict | ternary "" "kubernetes.io/hostname") | compact }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: {{ $isStrict | ternary "DoNotSchedule" "ScheduleAnyway" }}
    labelSelector:
      matchLabels:
        {{- include "geminga.selector" $ | nindent 8 }}
  {{- end }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with pick .values "nodeSelector" "tolerations" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Also takes the name of the `port` that answers probes. None of them asks Postgres, Redis or S3. */}}
{{- define "geminga.container" -}}
{{- $image := .root.Values.image -}}
name: {{ .role }}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
resources:
  {{- toYaml .values.resources | nindent 2 }}
livenessProbe:
  httpGet: { path: /healthz, port: {{ .port }} }
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: { path: /readyz, port: {{ .port }} }
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
{{- end }}

{{/* The command and its first flags. */}}
{{- define "geminga.args" -}}
{{- $all := .root.Values -}}
- {{ .role }}
- {{ printf "--cluster=%s" $all.clusterName | quote }}
- --cluster-secret=/secrets/cluster/secret
{{- if $all.clusterTls }}
- --cluster-tls
{{- end }}
- --http=0.0.0.0:8080
- --memory={{ .values.memory }}
- --log-level={{ $all.log.level }}
- --log-format={{ $all.log.format }}
{{- range .values.flags }}
- {{ . | quote }}
{{- end }}
{{- end }}

{{- define "geminga.env" -}}
{{- $secrets := .root.Values.secrets -}}
- name: GEMINGA_METADATA
  valueFrom:
    secretKeyRef: {{ toJson $secrets.metadata }}
{{- if and $secrets.redis (not (has .role (list "storage-node" "functions"))) }}
- name: GEMINGA_REDIS
  valueFrom:
    secretKeyRef: {{ toJson $secrets.redis }}
{{- end }}
{{- with .values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "geminga.mounts" -}}
- { name: cluster-secret, mountPath: /secrets/cluster, readOnly: true }
{{- end }}

{{- define "geminga.volumes" -}}
- name: cluster-secret
  {{- include "geminga.secretFile" (list .root.Values.secrets.clusterSecret "secret") | nindent 2 }}
{{- end }}

{{/* A volume with one key of a Secret and no other. Takes the reference and the file's name. */}}
{{- define "geminga.secretFile" -}}
secret:
  secretName: {{ (first .).name | quote }}
  defaultMode: 288 # 0440
  items:
    - { key: {{ (first .).key | quote }}, path: {{ last . }} }
{{- end }}

{{/* A Deployment up to its pod's own fields. No pod stops before its successor is ready. */}}
{{- define "geminga.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "geminga.metadata" . | nindent 2 }}
spec:
  replicas: {{ .values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "geminga.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "geminga.podMetadata" . | nindent 6 }}
    spec:
      {{- include "geminga.pod" . | nindent 6 }}
{{- end }}
