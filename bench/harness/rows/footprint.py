"""The rows on what a standalone takes when it is empty, and when it holds very many topics."""

import subprocess
import time

from ..figures import Figures
from ..lab import Lab, say
from ..options import MILLION
from ..processes import Process
from ..servers.geminga import GEMINGA, with_memory
from ..session import Session
from ..workload import MIB
from .row import TIMES, Row, Subject, Target, ceiling

SETTLE_SECONDS = 1
MANY_TOPICS_MEMORY_MIB = 512
SECONDS_PER_TOPIC_MAX = 0.02
# How much more a late topic may cost and still count as the same.
SAME_COST = 1.25


def empty_start() -> Row:
    geminga = Subject(GEMINGA.title, GEMINGA, _measure_empty)
    return Row(
        name="empty-start",
        title="Empty start",
        method="A standalone starts on an empty folder. It is ready when it prints its addresses.",
        subjects=[geminga],
        targets=[
            ceiling("Until ready", "ready", geminga, 200, " ms"),
            ceiling("Resident memory", "resident", geminga, 30, " MiB"),
            ceiling("CPU when idle, of one core", "idle_cpu", geminga, 0.1, "%"),
        ],
        columns=["ready", "resident", "anonymous", "idle_cpu"],
    )


def many_topics() -> Row:
    geminga = Subject(GEMINGA.title, GEMINGA, _measure_many)

    def growth(text: str, cost: str) -> Target:
        return Target(
            text, [geminga], lambda ours: ours[f"late_{cost}"] / ours[f"early_{cost}"], TIMES, at_most=SAME_COST
        )

    return Row(
        name="many-topics",
        title="1,000,000 topics",
        method="Each topic is given a subscription and a message over HTTP. The standalone, which has "
        f"`--memory {MANY_TOPICS_MEMORY_MIB}MiB`, is then killed and started again, and the messages are received.",
        subjects=[geminga],
        targets=[
            Target("Topics in this run", [geminga], lambda ours: ours["topics"], "", at_least=MILLION),
            ceiling("Peak resident memory", "peak_memory", geminga, MANY_TOPICS_MEMORY_MIB, " MiB"),
            ceiling("Until ready after a restart", "ready", geminga, 5000, " ms"),
            growth("CPU for a topic of the last tenth, over one of the first", "topic_cpu"),
            growth("Disk for a topic, over that at a tenth of the count", "topic_disk"),
        ],
        columns=[
            "topics",
            "checked_topics",
            "topic_rate",
            "early_topic_cpu",
            "late_topic_cpu",
            "early_topic_disk",
            "late_topic_disk",
            "peak_memory",
            "ready",
        ],
        is_quick=False,
        rounds_max=1,
    )


def _measure_empty(lab: Lab) -> Figures:
    with lab.session(GEMINGA) as session:
        time.sleep(SETTLE_SECONDS)
        before = session.server.total(Process.cpu_seconds)
        time.sleep(lab.effort.seconds)
        return {
            "ready": 1000 * session.start_seconds,
            "idle_cpu": 100 * (session.server.total(Process.cpu_seconds) - before) / lab.effort.seconds,
            "anonymous": session.server.total(Process.anonymous_bytes) / MIB,
            "resident": session.server.total(Process.resident_bytes) / MIB,
        }


def _measure_many(lab: Lab) -> Figures:
    topics = lab.effort.topics
    tenth = topics // 10
    with lab.session(with_memory(MANY_TOPICS_MEMORY_MIB)) as session:
        empty_disk = _disk_bytes(session)
        early = _work_on("fill-topics", session, 0, tenth)
        early_disk = _disk_bytes(session) - empty_disk
        middle = _work_on("fill-topics", session, tenth, topics - tenth)
        late = _work_on("fill-topics", session, topics - tenth, topics)
        late_disk = _disk_bytes(session) - empty_disk
        peak_before_restart = session.peak_memory()["peak_memory"]
        session.restart()
        checked = _work_on("check-topics", session, 0, topics, lab.effort.check_every)
        return {
            "topics": topics,
            "checked_topics": checked["topics"],
            "topic_rate": topics / sum(part["seconds"] for part in (early, middle, late)),
            "early_topic_cpu": early["server_cpu"],
            "late_topic_cpu": late["server_cpu"],
            "early_topic_disk": early_disk / tenth,
            "late_topic_disk": late_disk / topics,
            "peak_memory": max(peak_before_restart, session.peak_memory()["peak_memory"]),
            "ready": 1000 * session.start_seconds,
        }


def _work_on(action: str, session: Session, first: int, end: int, step: int = 1) -> Figures:
    outcome = session.perform(action, 120 + SECONDS_PER_TOPIC_MAX * (end - first), first=first, end=end, step=step)
    say(f"  {action} {first:,} to {end:,}: {outcome.answer['seconds']:.0f} s")
    return outcome.answer | outcome.costs_per(outcome.answer["topics"])


def _disk_bytes(session: Session) -> int:
    # The broker may delete a file while it is being counted, which du reports but survives.
    usage = subprocess.run(["du", "-s", "-B1", session.server.folder / "data"], stdout=subprocess.PIPE, check=False)
    return int(usage.stdout.split()[0])
