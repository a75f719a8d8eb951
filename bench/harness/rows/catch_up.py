"""The row that reads a backlog from the disk while another topic is published to."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from .. import limits
from ..errors import BenchError
from ..figures import Figures
from ..lab import Lab
from ..processes import Process
from ..servers.geminga import GEMINGA, with_memory
from ..session import Session
from ..workload import KIB, MIB, Workload
from .row import Row, Subject, Target, ratio

MEMORY_MIB = 256
MEMORY_MIB_MIN = 64
BACKLOG_OVER_MEMORY = 10
# Large, or the client's cost for each message would be measured in place of the read.
BACKLOG = Workload(payload_bytes=64 * KIB, in_flight=128, lead_in_seconds=0, consumes_live=False)
PROBE = Workload(rate=1000, lead_in_seconds=0.5, consumes_live=False)
QUIET_SECONDS = 2
# The rest may be in the broker's own cache.
FROM_DISK_MIN = 0.8


def catch_up() -> Row:
    geminga = Subject(GEMINGA.title, GEMINGA, _measure)
    disk = Subject("The disk, direct reads", None, limits.read_bandwidth)
    return Row(
        name="catch-up",
        is_scaled=True,
        is_quick=False,
        title="Catch-up read",
        method="A backlog of 64 KiB messages, ten times `--memory`, is dropped from the page cache and then consumed. "
        "Meanwhile another topic is sent 1,000 messages a second. The disk's figure is for direct reads of 4 MiB.",
        subjects=[geminga, disk],
        targets=[
            ratio("Bandwidth, over the disk's", "bandwidth", geminga, disk, at_least=0.6),
            Target(
                "Rise of publish p99",
                [geminga],
                lambda ours: (ours["publish_p99"] - ours["quiet_publish_p99"]) / 1000,
                " ms",
                at_most=5,
            ),
        ],
        columns=[
            "backlog",
            "bandwidth",
            "quiet_publish_p99",
            "publish_p99",
            "server_cpu",
            "generator_cpu",
            "peak_memory",
        ],
        chart="bandwidth",
    )


def _measure(lab: Lab) -> Figures:
    lab.warm_up(with_memory(MEMORY_MIB_MIN), "catch-up", lambda session, _: _read_cold(session, MEMORY_MIB_MIN))
    memory = max(lab.effort.scaled(MEMORY_MIB), MEMORY_MIB_MIN)
    return lab.measure(with_memory(memory), "catch-up", lambda session, _: _read_cold(session, memory))


def _read_cold(session: Session, memory_mib: int) -> Figures:
    size = BACKLOG_OVER_MEMORY * memory_mib * MIB
    backlog = replace(BACKLOG, messages=size // BACKLOG.payload_bytes).on_new_topics()
    session.publish(backlog)
    os.sync()
    quiet = session.flow(PROBE.on_new_topics(QUIET_SECONDS))
    _drop_from_page_cache(session.server.folder)

    read_before = session.server.total(Process.disk_read_bytes)
    outcome = session.perform("read-beside-probe", workload=backlog, probe=PROBE.on_new_topics())
    from_disk = (session.server.total(Process.disk_read_bytes) - read_before) / size
    if from_disk < FROM_DISK_MIN:
        raise BenchError(f"the page cache was not cold: {from_disk:.0%} of the backlog came from the disk")
    return {
        **outcome.answer,
        **outcome.costs_per(backlog.messages),
        **session.peak_memory(),
        "backlog": size / MIB,
        "bandwidth": size / outcome.answer["seconds"] / 1e6,
        "quiet_publish_p99": quiet["publish_p99"],
    }


def _drop_from_page_cache(folder: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        # The broker deletes old journal files as it goes.
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
