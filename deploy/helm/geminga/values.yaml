# docs/kubernetes.md explains these. Postgres, Redis and S3 are yours to bring.

image:
  repository: geminga # no image is published; push your own
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Fixed at the first start.
clusterName: default
# Encrypts the traffic between roles. To change it, stop the whole cluster.
clusterTls: true

log:
  level: info
  format: json

# Where the secrets are. The chart makes none, so none is in your values or in Helm's history.
secrets:
  metadata: { name: geminga, key: metadata } # postgres://...
  redis: { name: geminga, key: redis } # redis://...; null to run without
  clusterSecret: { name: geminga, key: cluster-secret }
  tokenKey: { name: geminga, key: token-key } # null if gateway.flags name an identity provider

tier:
  url: "" # s3://bucket/prefix; with none, nothing is offloaded
  region: ""
  endpoint: "" # for a store other than Amazon's
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a role instead, annotate the service account.
  credentialsSecret: ""
  serviceAccountAnnotations: {}

# Each role also takes `flags`, `env`, `podAnnotations`, `nodeSelector`, `tolerations` and `priorityClassName`.
# `memory` is its --memory. Leave the container's limit well above that.

gateway:
  replicas: 2
  memory: 1GiB
  resources:
    requests: { cpu: 500m, memory: 2Gi }
    limits: { memory: 2Gi }
  # A kubernetes.io/tls Secret. With one, the Service has only the TLS ports.
  tlsSecret: ""
  service:
    type: ClusterIP
    annotations: {}

owner:
  replicas: 2
  memory: 1GiB
  resources:
    requests: { cpu: 500m, memory: 2Gi }
    limits: { memory: 2Gi }

controller:
  replicas: 2
  memory: 256MiB
  resources:
    requests: { cpu: 100m, memory: 512Mi }
    limits: { memory: 512Mi }

# The workers that run functions and connectors. Their `memory` is shared out between instances.
functions:
  replicas: 2
  memory: 512MiB
  resources:
    requests: { cpu: 100m, memory: 1Gi }
    limits: { memory: 1Gi }
  gateway: "" # https://...; by default they reach the gateways inside the cluster, without TLS

storage:
  replicas: 3
  memory: 1GiB
  resources:
    requests: { cpu: 500m, memory: 2Gi }
    limits: { memory: 2Gi }
  # A node waits for a machine of its own, in a zone that keeps the spread even. Turn it off to try the chart on one.
  strictSpread: true
  # How long a restarted node has to catch up before an upgrade stops the next.
  minReadySeconds: 60
  # Choose these before the first install. An empty class is the cluster's default.
  data: { size: 100Gi, storageClass: "" }
  journal: { size: "", storageClass: "" } # with a size, the journal has a volume of its own

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # A superuser's token, which gateways ask for.
  token: { name: geminga, key: metrics-token }
