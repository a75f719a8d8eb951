"""The rows that time single messages."""

import os
from dataclasses import replace

from .. import limits
from ..figures import Figures
from ..lab import Lab
from ..servers.geminga import GEMINGA, STORAGE_FREE
from ..servers.nats import NATS_SYNCING
from ..servers.pulsar import PULSAR
from ..servers.redis import REDIS
from ..servers.server import System
from ..session import Session
from ..workload import BATCHED, REDIS_FOR_LATENCY, Workload
from .row import COSTS, TIMES, Row, Subject, Target, flowing, over_websocket, ratio

SYNCING_PEERS = (PULSAR, NATS_SYNCING, REDIS)
PEAK_SECONDS_MAX = 3


def single() -> Row:
    workload = Workload(in_flight=1, consumes_live=False)
    geminga, *peers = (flowing(system, workload) for system in (GEMINGA, *SYNCING_PEERS))
    frames, round_trip = (over_websocket(system, workload) for system in (GEMINGA, STORAGE_FREE))
    sync = Subject("One sync of 4 KiB", None, limits.sync_latency)
    loopback = Subject("One bare TCP round trip", None, limits.loopback_round_trip)
    return Row(
        name="single",
        title="One message at a time",
        method="Each 1 KiB message is sent when the last is answered. Systems are compared through their Java clients. "
        "The floor is a sync plus a round trip to the storage-free server, so Geminga is held to it over WebSocket, "
        "with the same client.",
        subjects=[geminga, *peers, frames, round_trip, sync, loopback],
        targets=[
            Target(
                "p50, over one sync plus one round trip",
                [frames, sync, round_trip],
                lambda ours, *floor: ours["publish_p50"] / sum(part["publish_p50"] for part in floor),
                TIMES,
                at_most=1.5,
            ),
            *(ratio(f"p50, over that of {peer.title}", "publish_p50", geminga, peer, at_most=1) for peer in peers),
        ],
        columns=["publish_p50", "publish_p99", "server_cpu", "generator_cpu", "peak_memory"],
        chart="publish_p50",
    )


def half_load() -> Row:
    geminga, *peers = map(_at_half_load, (GEMINGA, *SYNCING_PEERS))
    return Row(
        name="half-load",
        title="Half of peak load",
        method="The batched workload, at half of the rate that the same system has just reached flat out, so a faster "
        "system carries more. Latency runs from when a message was due to be sent until its consumer has it.",
        subjects=[geminga, *peers],
        targets=[
            Target("End-to-end p99", [geminga], lambda ours: ours["end_to_end_p99"] / 1000, " ms", at_most=5),
            *(ratio(f"p99, over that of {peer.title}", "end_to_end_p99", geminga, peer, at_most=1) for peer in peers),
        ],
        columns=["offered_rate", "rate", "end_to_end_p50", "end_to_end_p99", "publish_p99", *COSTS[:3]],
        chart="end_to_end_p99",
    )


def _at_half_load(system: System) -> Subject:
    workload = REDIS_FOR_LATENCY if system is REDIS else BATCHED

    def exercise(session: Session, seconds: float) -> Figures:
        rate = session.flow(workload.on_new_topics(min(seconds / 2, PEAK_SECONDS_MAX)))["rate"] / 2
        os.sync()
        return session.flow(replace(workload, rate=rate).on_new_topics(seconds)) | {"offered_rate": rate}

    def measure(lab: Lab) -> Figures:
        return lab.measure(system, "half-load", exercise)

    return Subject(system.title, system, measure)
