CREATE TABLE catalogue (
    singleton      BIGINT PRIMARY KEY CHECK (singleton = 1),
    cluster        TEXT   NOT NULL,
    -- Random. Storage nodes keep it, and refuse to serve any other catalogue.
    instance       BIGINT NOT NULL,
    -- Rises with every change that running services must notice.
    config_version BIGINT NOT NULL,
    partitions_version BIGINT NOT NULL,
    -- Set when the catalogue is found to have gone backwards. No ledger is opened or collected until it is cleared.
    halted         TEXT,
    -- Random. The key that signs narrowed tokens is derived from it.
    token_seed     TEXT   NOT NULL
);

-- One row, apart from the one above so that neither waits for the other's lock.
CREATE TABLE ledger_ids (
    next_ledger BIGINT NOT NULL
);

-- Running owners, controllers and functions workers.
CREATE TABLE members (
    id          BIGINT PRIMARY KEY,
    role        TEXT   NOT NULL,
    address     TEXT   NOT NULL,
    is_draining BIGINT NOT NULL,
    -- The config_version at which it joined.
    joined      BIGINT NOT NULL,
    -- Its lease has lapsed when this stops rising.
    renewals    BIGINT NOT NULL
);

-- A row for each disk that ever joined.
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
    -- The config_version of the last change of who may do what within it.
    access_version BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE namespaces (
    name       TEXT   PRIMARY KEY,
    -- Tells it from an earlier one of its name.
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
    -- Random, so that a topic created again under its old name shares nothing with the old one.
    id         BIGINT NOT NULL UNIQUE,
    namespace  TEXT   NOT NULL REFERENCES namespaces (name),
    -- Above zero, the row only names a partitioned topic; each partition has a row whose parent it is.
    partitions BIGINT NOT NULL,
    parent     TEXT   REFERENCES topics (name),
    properties TEXT   NOT NULL,
    created    BIGINT NOT NULL,
    -- Rises when an owner loads the topic. Every change of its ledgers compares and sets epoch and version.
    epoch      BIGINT NOT NULL DEFAULT 0,
    version    BIGINT NOT NULL DEFAULT 0,
    -- How many entries all its sealed ledgers have held.
    end_offset BIGINT NOT NULL DEFAULT 0,
    -- The subscriptions, when no state ledger holds them.
    snapshot   BYTEA,
    -- Where its producers' latest messages are, as of its last sealed ledger, so that a resend is stored once.
    counters   BYTEA,
    -- Which producer has it for itself, and whether it is terminated.
    admission  BYTEA,
    -- What its compacted ledger holds.
    compacted  BYTEA,
    -- When an owner should load it to act on its policies, in milliseconds since the Unix epoch. 0 while it is claimed.
    sweep_at   BIGINT
);
CREATE INDEX topics_by_namespace ON topics (namespace, name);
CREATE INDEX partitioned_topics ON topics (namespace, name) WHERE partitions > 0;
CREATE INDEX topics_by_parent ON topics (parent) WHERE parent IS NOT NULL;
CREATE INDEX topics_to_sweep ON topics (sweep_at) WHERE sweep_at IS NOT NULL;

CREATE TABLE ledgers (
    id           BIGINT PRIMARY KEY,
    -- No foreign key: a deleted ledger's row is the tombstone that outlives its topic.
    topic_id     BIGINT NOT NULL,
    kind         TEXT   NOT NULL CHECK (kind IN ('messages', 'state', 'delays', 'compacted')),
    -- One that is leaving is in the tier, and its copies on storage nodes are garbage. Then it is offloaded.
    status       TEXT   NOT NULL CHECK (status IN ('open', 'sealed', 'leaving', 'offloaded', 'deleted')),
    placement    TEXT   NOT NULL,
    first_offset BIGINT NOT NULL DEFAULT 0,
    entries      BIGINT NOT NULL DEFAULT 0,
    bytes        BIGINT NOT NULL DEFAULT 0,
    last_time    BIGINT NOT NULL DEFAULT 0,
    -- The entries before this one are deleted, and held this many bytes.
    trimmed_to    BIGINT NOT NULL DEFAULT 0,
    trimmed_bytes BIGINT NOT NULL DEFAULT 0,
    -- How much of that the storage nodes have been told.
    collected_to  BIGINT NOT NULL DEFAULT 0,
    -- 0 from its seal until all its copies are found. Later, when it is next scrubbed.
    audit_at      BIGINT
);
CREATE INDEX ledgers_by_topic ON ledgers (topic_id);
CREATE INDEX ledgers_to_audit ON ledgers (audit_at) WHERE audit_at IS NOT NULL;
CREATE INDEX ledgers_to_collect ON ledgers (id) WHERE status IN ('leaving', 'deleted') OR trimmed_to > collected_to;

-- Ledgers in the tier. A row comes before its upload, and goes after its object.
CREATE TABLE objects (
    name        TEXT   PRIMARY KEY,
    topic_id    BIGINT NOT NULL,
    ledger_id   BIGINT NOT NULL,
    description TEXT   NOT NULL,
    -- Set when it is given up: when to delete it from its store.
    delete_at   BIGINT
);
CREATE INDEX objects_by_topic ON objects (topic_id);
CREATE UNIQUE INDEX objects_by_ledger ON objects (ledger_id) WHERE delete_at IS NULL;
CREATE INDEX objects_to_delete ON objects (delete_at) WHERE delete_at IS NOT NULL;

-- Namespaces and topics whose policies have changed, until the topics that are not loaded are made due for a sweep.
CREATE TABLE reviews (
    scope   TEXT   PRIMARY KEY,
    -- The config_version of the change.
    version BIGINT NOT NULL
);

CREATE TABLE policies (
    -- The name in one of the next three.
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
    definition BYTEA  NOT NULL,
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

-- A broker's settings, and isolation policies as JSON.
CREATE TABLE settings (
    kind  TEXT NOT NULL CHECK (kind IN ('broker', 'isolation')),
    name  TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE TABLE revocations (
    kind    TEXT   NOT NULL CHECK (kind IN ('jti', 'subject')),
    name    TEXT   NOT NULL,
    -- NULL once it is undone. The row stays, for gateways to learn of that.
    time    BIGINT,
    -- The config_version of the change.
    version BIGINT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX revocations_by_version ON revocations (version);

-- Kept up only while some tenant has a quota, so that gateways know how many they are even without Redis.
CREATE TABLE gateways (
    id   BIGINT PRIMARY KEY,
    seen BIGINT NOT NULL
);

CREATE TABLE audit (
    -- Empty for what concerns no tenant.
    tenant     TEXT   NOT NULL,
    is_refusal BIGINT NOT NULL,
    time       BIGINT NOT NULL,
    event      TEXT   NOT NULL
);
CREATE INDEX audit_by_tenant ON audit (tenant, is_refusal, time);
CREATE INDEX audit_by_time ON audit (time);

-- The settings that this cluster agrees on with those that it replicates with.
CREATE TABLE shared_settings (
    name     TEXT   PRIMARY KEY,
    -- JSON, and null for what is not set.
    value    TEXT   NOT NULL,
    -- Of the change, and a number for its cluster. The highest pair wins everywhere.
    time     BIGINT NOT NULL,
    author   BIGINT NOT NULL,
    -- What this cluster's own tables had when they were last compared. NULL if they have not been.
    applied  TEXT,
    -- The topic that had it, if any. Deleting that clears `applied`, so a new one of its name counts as no change.
    topic    TEXT,
    -- It has arrived since then.
    is_fresh BIGINT NOT NULL,
    -- For a list of clusters: those that it has named before, which must hear that it no longer does.
    owed     TEXT   NOT NULL,
    -- For a list of clusters: the id of the namespace that had it when it was last compared.
    held_by  BIGINT,
    -- The cluster that sent it, while that has more to send.
    awaits   TEXT
);
CREATE INDEX shared_settings_by_topic ON shared_settings (topic);

-- Functions, sources and sinks.
CREATE TABLE components (
    id        BIGINT PRIMARY KEY,
    namespace TEXT   NOT NULL REFERENCES namespaces (name),
    kind      TEXT   NOT NULL,
    name      TEXT   NOT NULL,
    tenant    TEXT   NOT NULL,
    -- The config_version of its last update.
    revision  BIGINT NOT NULL,
    -- JSON: its config, its secrets and its owner.
    definition TEXT  NOT NULL,
    code      BYTEA  NOT NULL,
    -- The memory that is set aside for each instance, and how many there are.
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
    -- The config_version at which it was last placed, updated, started or stopped.
    epoch      BIGINT NOT NULL,
    -- Rises when a worker begins to run it, and at an update. Only the latest run can commit.
    run        BIGINT NOT NULL DEFAULT 0,
    is_stopped BIGINT NOT NULL DEFAULT 0,
    -- JSON, as its worker last wrote it.
    report     TEXT   NOT NULL DEFAULT '{}',
    PRIMARY KEY (component, number)
);

-- What an instance has committed to, and its successor must finish.
CREATE TABLE intents (
    component BIGINT NOT NULL REFERENCES components (id) ON DELETE CASCADE,
    instance  BIGINT NOT NULL,
    revision  BIGINT NOT NULL,
    id        BIGINT NOT NULL,
    body      BYTEA  NOT NULL,
    PRIMARY KEY (component, instance)
);

CREATE TABLE function_state (
    component BIGINT NOT NULL REFERENCES components (id) ON DELETE CASCADE,
    name      TEXT   NOT NULL,
    content   BYTEA,
    counter   BIGINT,
    PRIMARY KEY (component, name)
);

-- Where gateways have listened, for workers that are not told.
CREATE TABLE gateway_urls (
    url     TEXT   PRIMARY KEY,
    started BIGINT NOT NULL
);
