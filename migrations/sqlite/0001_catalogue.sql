-- The same schema as in migrations/postgres, where its columns are explained.

CREATE TABLE catalogue (
    singleton      BIGINT PRIMARY KEY CHECK (singleton = 1),
    cluster        TEXT   NOT NULL,
    instance       BIGINT NOT NULL,
    config_version BIGINT NOT NULL,
    next_ledger    BIGINT NOT NULL
);

CREATE TABLE storage_nodes (
    id BIGINT PRIMARY KEY
);

CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    data TEXT NOT NULL
);

CREATE TABLE tenants (
    name TEXT PRIMARY KEY,
    info TEXT NOT NULL
);

CREATE TABLE namespaces (
    name   TEXT PRIMARY KEY,
    tenant TEXT NOT NULL REFERENCES tenants (name)
);
CREATE INDEX namespaces_by_tenant ON namespaces (tenant);

CREATE TABLE topics (
    name       TEXT   PRIMARY KEY,
    id         BIGINT NOT NULL UNIQUE,
    namespace  TEXT   NOT NULL REFERENCES namespaces (name),
    partitions BIGINT NOT NULL,
    parent     TEXT   REFERENCES topics (name),
    properties TEXT   NOT NULL,
    epoch      BIGINT NOT NULL DEFAULT 0,
    version    BIGINT NOT NULL DEFAULT 0,
    end_offset BIGINT NOT NULL DEFAULT 0,
    snapshot   BLOB,
    sweep_at   BIGINT
);
CREATE INDEX topics_by_namespace ON topics (namespace);
CREATE INDEX topics_by_parent ON topics (parent) WHERE parent IS NOT NULL;
CREATE INDEX topics_to_sweep ON topics (sweep_at) WHERE sweep_at IS NOT NULL;

CREATE TABLE ledgers (
    id           BIGINT PRIMARY KEY,
    topic_id     BIGINT NOT NULL,
    kind         TEXT   NOT NULL CHECK (kind IN ('messages', 'state')),
    status       TEXT   NOT NULL CHECK (status IN ('open', 'sealed', 'deleted')),
    placement    TEXT   NOT NULL,
    first_offset BIGINT NOT NULL DEFAULT 0,
    entries      BIGINT NOT NULL DEFAULT 0,
    bytes        BIGINT NOT NULL DEFAULT 0,
    last_time    BIGINT NOT NULL DEFAULT 0,
    trimmed_to    BIGINT NOT NULL DEFAULT 0,
    trimmed_bytes BIGINT NOT NULL DEFAULT 0,
    collected_to  BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX ledgers_by_topic ON ledgers (topic_id);
CREATE INDEX ledgers_to_collect ON ledgers (id) WHERE status = 'deleted' OR trimmed_to > collected_to;

CREATE TABLE namespace_grants (
    namespace TEXT NOT NULL REFERENCES namespaces (name) ON DELETE CASCADE,
    role      TEXT NOT NULL,
    actions   TEXT NOT NULL,
    PRIMARY KEY (namespace, role)
);

CREATE TABLE topic_grants (
    topic   TEXT NOT NULL REFERENCES topics (name) ON DELETE CASCADE,
    role    TEXT NOT NULL,
    actions TEXT NOT NULL,
    PRIMARY KEY (topic, role)
);

CREATE TABLE subscription_grants (
    namespace    TEXT NOT NULL REFERENCES namespaces (name) ON DELETE CASCADE,
    subscription TEXT NOT NULL,
    role         TEXT NOT NULL,
    PRIMARY KEY (namespace, subscription, role)
);
