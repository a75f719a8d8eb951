"""The rows that push messages through as fast as they go."""

from dataclasses import replace

from .. import limits
from ..figures import Figures
from ..lab import Exercise, Lab
from ..servers.geminga import GEMINGA, GEMINGA_CLUSTER, STORAGE_FREE
from ..servers.kafka import KAFKA
from ..servers.nats import NATS, NATS_CLUSTER, NATS_SYNCING
from ..servers.pulsar import PULSAR
from ..servers.redis import REDIS
from ..workload import BATCHED, REDIS_FOR_RATE, Workload
from .row import COSTS, Row, Subject, Target, flowing, over_websocket, ratio

ACTIVE_TOPICS = 10_000
WARM_UP_TOPICS = 100
PULSAR_WEBSOCKET_BATCHING = ("batchingEnabled=true", "batchingMaxMessages=128", "batchingMaxPublishDelay=1")
PACKED = replace(BATCHED, packs_batches=True)


def batched() -> Row:
    geminga, pulsar, kafka = (flowing(system, BATCHED) for system in (GEMINGA, PULSAR, KAFKA))
    pipelined = [flowing(NATS, BATCHED), flowing(NATS_SYNCING, BATCHED), flowing(REDIS, REDIS_FOR_RATE)]
    geminga_packed, pulsar_packed = (flowing(system, PACKED) for system in (GEMINGA, PULSAR))
    return Row(
        name="batched",
        title="1 KiB, batched, publish and consume",
        method="One producer and one consumer on one topic, with 8,192 messages in flight. Batches hold 256 messages "
        "or 1 ms. NATS and Redis have no such batches, and are pipelined, Redis over 64 connections. Pulsar's client "
        "can spend more on a message than the broker does, so Geminga and Pulsar are also sent the same batches ready "
        "packed by the generator.",
        subjects=[geminga, pulsar, kafka, *pipelined, geminga_packed, pulsar_packed],
        targets=[
            ratio("Rate, over Pulsar's", "rate", geminga, pulsar, at_least=2),
            ratio("The same with packed batches", "rate", geminga_packed, pulsar_packed, at_least=2),
            ratio("Rate, over Kafka's with no sync", "rate", geminga, kafka, at_least=1),
        ],
        columns=["rate", "end_to_end_p99", *COSTS],
        chart="rate",
    )


def publish() -> Row:
    geminga, packed = (flowing(GEMINGA, replace(workload, consumes_live=False)) for workload in (BATCHED, PACKED))
    disk = Subject("The disk, synced", None, limits.synced_bandwidth)
    return Row(
        name="publish",
        title="1 KiB, batched, publish alone",
        method="The same producer, with the messages read back afterwards. The disk's figure is the best of direct "
        "writes of 1 and 4 MiB, each followed by a sync.",
        subjects=[geminga, packed, disk],
        targets=[
            ratio("Bandwidth, over the disk's best", "bandwidth", geminga, disk, at_least=0.3),
            ratio("The same with packed batches", "bandwidth", packed, disk, at_least=0.3),
        ],
        columns=["bandwidth", "rate", "publish_p99", *COSTS],
        chart="bandwidth",
    )


def keyed() -> Row:
    workload = Workload(producers=500, consumers=20, keys=20, payload_bytes=128, in_flight=8192, connections=2)
    geminga, pulsar, nats = (flowing(system, workload) for system in (GEMINGA, PULSAR, NATS))
    return Row(
        name="keyed",
        title="128 B, unbatched, keyed",
        method="500 producers with 20 keys each, and 20 `Key_Shared` consumers that acknowledge each message. Each "
        "side has two connections, 8,192 messages are in flight, and each key's order is checked. For NATS the keys "
        "are hashed to 20 subjects with a consumer each, which acknowledges 256 messages at a time.",
        subjects=[geminga, pulsar, nats],
        targets=[
            ratio("Delivered rate, over Pulsar's", "rate", geminga, pulsar, at_least=3),
            ratio("Server CPU for a message, over Pulsar's", "server_cpu", geminga, pulsar, at_most=0.2),
            ratio("Delivered rate, over NATS's with no sync", "rate", geminga, nats, at_least=2),
            Target("Delivered, of what is published", [geminga], lambda ours: ours["kept_up"], "%", at_least=98),
        ],
        columns=["rate", "kept_up", "end_to_end_p99", *COSTS],
        chart="rate",
    )


def websocket() -> Row:
    workload = Workload(consumes_live=False)
    geminga, storage_free = (over_websocket(system, workload) for system in (GEMINGA, STORAGE_FREE))
    pulsar = over_websocket(PULSAR, workload, *PULSAR_WEBSOCKET_BATCHING)
    nats = flowing(NATS, workload)
    return Row(
        name="websocket",
        title="1 KiB over WebSocket",
        method="`geminga perf produce` sends standard frames on one socket, with 1,000 in flight. Pulsar's service "
        "is asked to batch them. NATS gets the same load in its own protocol, over plain TCP. "
        "What was stored is read back afterwards.",
        subjects=[geminga, storage_free, pulsar, nats],
        targets=[
            ratio("Rate, over the storage-free server's", "rate", geminga, storage_free, at_least=0.5),
            ratio("Rate, over Pulsar's", "rate", geminga, pulsar, at_least=5),
            ratio("Rate, over NATS's with no sync", "rate", geminga, nats, at_least=1.5),
        ],
        columns=["rate", "publish_p99", *COSTS],
        chart="rate",
    )


def replicated() -> Row:
    cluster, nats, single = (flowing(system, BATCHED) for system in (GEMINGA_CLUSTER, NATS_CLUSTER, GEMINGA))
    return Row(
        name="replicated",
        is_quick=False,
        title="Three copies",
        method="The batched workload, published and consumed. Geminga is `geminga cluster` with 3/3/2 ledgers, and its "
        "CPU and memory are those of all its processes, with Postgres and Redis. All copies share one disk.",
        subjects=[cluster, nats, single],
        targets=[
            ratio("Rate, over NATS's with three replicas and sync always", "rate", cluster, nats, at_least=2),
            ratio("Rate, over that with one copy", "rate", cluster, single, at_least=0.25),
        ],
        columns=["rate", "end_to_end_p99", *COSTS],
        chart="rate",
    )


def active_topics() -> Row:
    one_topic = replace(BATCHED, batch_messages=16)

    def measure_many(lab: Lab) -> Figures:
        def over(topics: int) -> Exercise:
            workload = replace(one_topic, topics=topics, producers=topics)
            return lambda session, seconds: session.flow(workload.on_new_topics(seconds)) | {"topics": topics}

        # A few topics run the same code, and take far less time to open.
        lab.warm_up(GEMINGA, "active-topics", over(WARM_UP_TOPICS))
        return lab.measure(GEMINGA, "active-topics", over(lab.effort.scaled(ACTIVE_TOPICS)))

    one = replace(flowing(GEMINGA, one_topic), title="Geminga, one topic")
    many = Subject("Geminga, many topics", GEMINGA, measure_many)
    return Row(
        name="active-topics",
        is_quick=False,
        is_scaled=True,
        title="10,000 active topics",
        method="Each topic has a producer and a consumer, and is sent a batch of sixteen 1 KiB messages in its turn. "
        "The time starts when every topic has had one.",
        subjects=[one, many],
        targets=[ratio("Rate, over that of one topic", "rate", many, one, at_least=0.5)],
        columns=["topics", "rate", "kept_up", "end_to_end_p99", *COSTS],
        chart="rate",
    )
