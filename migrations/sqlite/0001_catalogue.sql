-- The same schema as in migrations/postgres, where its columns are explained.

CREATE TABLE catalogue (
    singleton      BIGINT PRIMARY KEY CHECK (singleton = 1),
    cluster        TEXT   NOT NULL,
    instance       BIGINT NOT NULL,
    config_version BIGINT NOT NULL,
    partitions_version BIGINT NOT NULL,
    halted         TEXT,
    token_seed     TEXT   NOT NULL
);

CREATE TABLE ledger_ids (
    next_ledger BIGINT NOT NULL
);

CREATE TABLE members (
    id          BIGINT PRIMARY KEY,
    role        TEXT   NOT NULL,
    address     TEXT   NOT NULL,
    is_draining BIGINT NOT NULL,
    joined      BIGINT NOT NULL,
    renewals    BIGINT NOT NULL
);

CREATE TABLE storage_nodes (
    id      BIGINT PRIMARY KEY,
    address TEXT   NOT NULL,
    rack    TEXT   NOT NULL,
    affinity_group TEXT NOT NULL,
    state   TEXT   NOT NULL CHECK (state IN ('active', 'leaving', 'replaced', 'retired'))
);

CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    data TEXT NOT NULL
);

CREATE TABLE tenants (
    name TEXT PRIMARY KEY,
    info TEXT NOT NULL,
    created BIGINT NOT NULL DEFAULT 0,
    quota   TEXT NOT NULL DEFAULT '{}',
    origins TEXT NOT NULL DEFAULT '[]',
    access_version BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE namespaces (
    name       TEXT   PRIMARY KEY,
    id         BIGINT NOT NULL,
    tenant     TEXT   NOT NULL REFERENCES tenants (name),
    properties TEXT   NOT NULL DEFAULT '{}'
);
CREATE INDEX namespaces_by_tenant ON namespaces (tenant);

CREATE TABLE bundles (
    namespace   TEXT   NOT NULL REFERENCES namespaces (name) ON DELETE CASCADE,
    lower_bound BIGINT NOT NULL,
    upper_bound BIGINT NOT NULL,
    owner       BIGINT REFERENCES members (id) ON DELETE SET NULL,
    epoch       BIGINT NOT NULL,
    PRIMARY KEY (namespace, lower_bound)
);
CREATE INDEX bundles_by_owner ON bundles (owner) WHERE owner IS NOT NULL;

CREATE TABLE topics (
    name       TEXT   PRIMARY KEY,
    id         BIGINT NOT NULL UNIQUE,
    namespace  TEXT   NOT NULL REFERENCES namespaces (name),
    partitions BIGINT NOT NULL,
    parent     TEXT   REFERENCES topics (name),
    properties TEXT   NOT NULL,
    created    BIGINT NOT NULL,
    epoch      BIGINT NOT NULL DEFAULT 0,
    version    BIGINT NOT NULL DEFAULT 0,
    end_offset BIGINT NOT NULL DEFAULT 0,
    snapshot   BLOB,
    counters   BLOB,
    -- Which producer has it for itself, and whether it is terminated.
    admission  BLOB,
    compacted  BLOB,
    sweep_at   BIGINT
);
CREATE INDEX topics_by_namespace ON topics (namespace, name);
CREATE INDEX partitioned_topics ON topics (namespace, name) WHERE partitions > 0;
CREATE INDEX topics_by_parent ON topics (parent) WHERE parent IS NOT NULL;
CREATE INDEX topics_to_sweep ON topics (sweep_at) WHERE sweep_at IS NOT NULL;

CREATE TABLE ledgers (
    id           BIGINT PRIMARY KEY,
    topic_id     BIGINT NOT NULL,
    kind         TEXT   NOT NULL CHECK (kind IN ('messages', 'state', 'delays', 'compacted')),
    status       TEXT   NOT NULL CHECK (status IN ('open', 'sealed', 'leaving', 'offloaded', 'deleted')),
    placement    TEXT   NOT NULL,
    first_offset BIGINT NOT NULL DEFAULT 0,
    entries      BIGINT NOT NULL DEFAULT 0,
    bytes        BIGINT NOT NULL DEFAULT 0,
    last_time    BIGINT NOT NULL DEFAULT 0,
    trimmed_to    BIGINT NOT NULL DEFAULT 0,
    trimmed_bytes BIGINT NOT NULL DEFAULT 0,
    collected_to  BIGINT NOT NULL DEFAULT 0,
    audit_at      BIGINT
);
CREATE INDEX ledgers_by_topic ON ledgers (topic_id);
CREATE INDEX ledgers_to_audit ON ledgers (audit_at) WHERE audit_at IS NOT NULL;
CREATE INDEX ledgers_to_collect ON ledgers (id) WHERE status IN ('leaving', 'deleted') OR trimmed_to > collected_to;

CREATE TABLE objects (
    name        TEXT   PRIMARY KEY,
    topic_id    BIGINT NOT NULL,
    ledger_id   BIGINT NOT NULL,
    description TEXT   NOT NULL,
    delete_at   BIGINT
);
CREATE INDEX objects_by_topic ON objects (topic_id);
CREATE UNIQUE INDEX objects_by_ledger ON objects (ledger_id) WHERE delete_at IS NULL;
CREATE INDEX objects_to_delete ON objects (delete_at) WHERE delete_at IS NOT NULL;

CREATE TABLE reviews (
    scope   TEXT   PRIMARY KEY,
    version BIGINT NOT NULL
);

CREATE TABLE policies (
    scope     TEXT NOT NULL,
    namespace TEXT REFERENCES namespaces (name) ON DELETE CASCADE,
    topic     TEXT REFERENCES topics (name) ON DELETE CASCADE,
    owner     BIGINT REFERENCES members (id) ON DELETE CASCADE,
    name      TEXT NOT NULL,
    value     TEXT NOT NULL,
    PRIMARY KEY (scope, name)
);
CREATE INDEX policies_by_topic ON policies (topic) WHERE topic IS NOT NULL;

CREATE TABLE schemas (
    -- A partitioned topic's partitions share its schemas. The topic need not exist yet.
    topic      TEXT   NOT NULL,
    namespace  TEXT   NOT NULL REFERENCES namespaces (name) ON DELETE CASCADE,
    version    BIGINT NOT NULL,
    -- The binary protocol's number for the type. NULL marks that the versions before this one are deleted.
    kind       BIGINT,
    definition BLOB  NOT NULL,
    properties TEXT   NOT NULL,
    created    BIGINT NOT NULL,
    PRIMARY KEY (topic, version)
);
CREATE INDEX schemas_by_namespace ON schemas (namespace);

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
    namespace TEXT NOT NULL,
    PRIMARY KEY (topic, role)
);
CREATE INDEX topic_grants_by_namespace ON topic_grants (namespace);

CREATE TABLE subscription_grants (
    namespace    TEXT NOT NULL REFERENCES namespaces (name) ON DELETE CASCADE,
    subscription TEXT NOT NULL,
    role         TEXT NOT NULL,
    PRIMARY KEY (namespace, subscription, role)
);

CREATE TABLE settings (
    kind  TEXT NOT NULL CHECK (kind IN ('broker', 'isolation')),
    name  TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE TABLE revocations (
    kind    TEXT   NOT NULL CHECK (kind IN ('jti', 'subject')),
    name    TEXT   NOT NULL,
    time    BIGINT,
    version BIGINT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX revocations_by_version ON revocations (version);

CREATE TABLE gateways (
    id   BIGINT PRIMARY KEY,
    seen BIGINT NOT NULL
);

CREATE TABLE audit (
    tenant     TEXT   NOT NULL,
    is_refusal BIGINT NOT NULL,
    time       BIGINT NOT NULL,
    event      TEXT   NOT NULL
);
CREATE INDEX audit_by_tenant ON audit (tenant, is_refusal, time);
CREATE INDEX audit_by_time ON audit (time);

CREATE TABLE shared_settings (
    name     TEXT   PRIMARY KEY,
    value    TEXT   NOT NULL,
    time     BIGINT NOT NULL,
    author   BIGINT NOT NULL,
    applied  TEXT,
    topic    TEXT,
    is_fresh BIGINT NOT NULL,
    owed     TEXT   NOT NULL,
    held_by  BIGINT,
    awaits   TEXT
);
CREATE INDEX shared_settings_by_topic ON shared_settings (topic);

CREATE TABLE components (
    id        BIGINT PRIMARY KEY,
    namespace TEXT   NOT NULL REFERENCES namespaces (name),
    kind      TEXT   NOT NULL,
    name      TEXT   NOT NULL,
    tenant    TEXT   NOT NULL,
    revision  BIGINT NOT NULL,
    definition TEXT  NOT NULL,
    code      BLOB   NOT NULL,
    instance_bytes BIGINT NOT NULL,
    instances   BIGINT NOT NULL,
    state_bytes BIGINT NOT NULL DEFAULT 0,
    UNIQUE (namespace, kind, name)
);

CREATE TABLE workers (
    id     BIGINT PRIMARY KEY REFERENCES members (id) ON DELETE CASCADE,
    memory BIGINT NOT NULL
);

CREATE TABLE instances (
    component  BIGINT NOT NULL REFERENCES components (id) ON DELETE CASCADE,
    number     BIGINT NOT NULL,
    worker     BIGINT REFERENCES workers (id) ON DELETE SET NULL,
    epoch      BIGINT NOT NULL,
    run        BIGINT NOT NULL DEFAULT 0,
    is_stopped BIGINT NOT NULL DEFAULT 0,
    report     TEXT   NOT NULL DEFAULT '{}',
    PRIMARY KEY (component, number)
);

CREATE TABLE intents (
    component BIGINT NOT NULL REFERENCES components (id) ON DELETE CASCADE,
    instance  BIGINT NOT NULL,
    revision  BIGINT NOT NULL,
    id        BIGINT NOT NULL,
    body      BLOB   NOT NULL,
    PRIMARY KEY (component, instance)
);

CREATE TABLE function_state (
    component BIGINT NOT NULL REFERENCES components (id) ON DELETE CASCADE,
    name      TEXT   NOT NULL,
    content   BLOB ,
    counter   BIGINT,
    PRIMARY KEY (component, name)
);

CREATE TABLE gateway_urls (
    url     TEXT   PRIMARY KEY,
    started BIGINT NOT NULL
);
