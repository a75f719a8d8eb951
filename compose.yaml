# A cluster on one machine, at http://127.0.0.1:8080 and pulsar://127.0.0.1:6650. Start it, and print an admin token:
#
#   docker compose up --build --wait
#   docker compose exec -T gateway geminga token create --secret-key /secrets/token/key --subject admin
#
# `docker compose down` keeps the messages and the secrets; with --volumes it deletes both.

name: geminga

x-health: &health
  interval: 2s
  timeout: 3s
  retries: 5
  start_period: 60s

x-settings: &settings
  GEMINGA_CONFIG: /secrets/cluster/geminga.toml # the URLs of Postgres and Redis, with their passwords
  GEMINGA_CLUSTER_SECRET: /secrets/cluster/secret
  GEMINGA_CLUSTER_TLS: "true"
  GEMINGA_HTTP: 0.0.0.0:8080
  GEMINGA_MEMORY: 512MiB

x-needs-secrets: &needs-secrets
  secrets: { condition: service_completed_successfully }

# Roles start in any order. They depend on each other so that each stops before those that it relies on.
x-needs-servers: &needs-servers
  <<: *needs-secrets
  postgres: { condition: service_healthy }
  redis: { condition: service_started }

x-role: &role
  image: geminga:local
  pull_policy: never # the service `secrets` builds it
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  environment: *settings
  volumes: [cluster-secrets:/secrets/cluster:ro]
  depends_on: *needs-servers
  healthcheck:
    <<: *health
    test: [CMD, curl, --fail, --silent, --show-error, --noproxy, "*", "http://127.0.0.1:8080/readyz"]

x-owner: &owner
  <<: *role
  environment:
    <<: *settings
    GEMINGA_TIER: s3://geminga
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_SHARED_CREDENTIALS_FILE: /secrets/s3/credentials
    AWS_EC2_METADATA_DISABLED: "true"
  volumes: [cluster-secrets:/secrets/cluster:ro, s3-secrets:/secrets/s3:ro]
  depends_on:
    <<: *needs-servers
    storage-1: { condition: service_started }
    storage-2: { condition: service_started }
    storage-3: { condition: service_started }

services:
  # Runs first and exits. Each secret has a volume, so that a service sees only those that it needs.
  secrets:
    build: .
    image: geminga:local
    pull_policy: build
    entrypoint: [make-secrets, /secrets, "postgres:5432", "redis:6379"]
    network_mode: none
    volumes:
      - cluster-secrets:/secrets/cluster
      - postgres-secrets:/secrets/postgres
      - redis-secrets:/secrets/redis
      - s3-secrets:/secrets/s3
      - token-secrets:/secrets/token

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: geminga
      POSTGRES_DB: geminga
      POSTGRES_PASSWORD_FILE: /secrets/postgres/password
    volumes: [postgres-secrets:/secrets/postgres:ro, postgres-data:/var/lib/postgresql/data]
    depends_on: *needs-secrets
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, geminga]

  # Holds only load reports, which owners post again, so it saves nothing.
  redis:
    image: redis:8
    restart: unless-stopped
    user: "10001:10001" # the owner of the secrets
    command: [redis-server, /secrets/redis/redis.conf, --bind, 0.0.0.0, --port, "6379", --save, ""]
    volumes: [redis-secrets:/secrets/redis:ro]
    depends_on: *needs-secrets
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /secrets/redis/password) redis-cli -p 6379 ping | grep -q PONG"]

  # The tier. It makes the bucket at the first upload.
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    environment:
      AWS_ACCESS_KEY_ID: geminga
    entrypoint:
      - sh
      - -ec
      - |
        AWS_SECRET_ACCESS_KEY=$$(cat /secrets/s3/password)
        export AWS_SECRET_ACCESS_KEY
        exec weed -logtostderr=true server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 \
          -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=256 \
          -volume.max=0 -volume.preStopSeconds=0 -filer -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    volumes: [s3-secrets:/secrets/s3:ro, s3-data:/data]
    depends_on: *needs-secrets
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  storage-1:
    <<: *role
    command: storage-node --listen 0.0.0.0:6670 --advertise storage-1:6670 --data-dir /data --rack rack-1
    volumes: [cluster-secrets:/secrets/cluster:ro, storage-1-data:/data]

  storage-2:
    <<: *role
    command: storage-node --listen 0.0.0.0:6670 --advertise storage-2:6670 --data-dir /data --rack rack-2
    volumes: [cluster-secrets:/secrets/cluster:ro, storage-2-data:/data]

  storage-3:
    <<: *role
    command: storage-node --listen 0.0.0.0:6670 --advertise storage-3:6670 --data-dir /data --rack rack-3
    volumes: [cluster-secrets:/secrets/cluster:ro, storage-3-data:/data]

  owner-1:
    <<: *owner
    command: topic-owner --listen 0.0.0.0:6660 --advertise owner-1:6660

  owner-2:
    <<: *owner
    command: topic-owner --listen 0.0.0.0:6660 --advertise owner-2:6660

  controller:
    <<: *role
    command: controller

  gateway:
    <<: *role
    command: gateway --pulsar 0.0.0.0:6650 --token-secret-key /secrets/token/key
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:6650:6650"]
    volumes: [cluster-secrets:/secrets/cluster:ro, token-secrets:/secrets/token:ro]
    depends_on:
      <<: *needs-servers
      owner-1: { condition: service_started }
      owner-2: { condition: service_started }

  functions:
    <<: *role
    command: functions --gateway http://gateway:8080
    depends_on:
      <<: *needs-servers
      gateway: { condition: service_started }

volumes:
  cluster-secrets:
  postgres-secrets:
  redis-secrets:
  s3-secrets:
  token-secrets:
  postgres-data:
  s3-data:
  storage-1-data:
  storage-2-data:
  storage-3-data:
