"""What a row of the table is made of."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..figures import Figures
from ..lab import Lab
from ..servers.server import System
from ..session import Session
from ..workload import Workload

TIMES = "\N{MULTIPLICATION SIGN}"
COSTS = ("server_cpu", "generator_cpu", "peak_memory", "memory_growth")


@dataclass(frozen=True)
class Subject:
    """One thing that is measured in each round: a system, or a limit of the machine if `system` is None."""

    title: str
    system: System | None
    measure: Callable[[Lab], Figures]


@dataclass(frozen=True)
class Target:
    text: str
    subjects: Sequence[Subject]
    # Is given the subjects' figures from one round, in their order.
    value: Callable[..., float]
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    def values(self, rounds: Sequence[dict[str, Figures]]) -> list[float]:
        titles = [subject.title for subject in self.subjects]
        whole = [figures for figures in rounds if all(title in figures for title in titles)]
        return [self.value(*(figures[title] for title in titles)) for figures in whole]

    def is_met(self, values: Sequence[float]) -> bool:
        median = statistics.median(values)
        return (self.at_least is None or median >= self.at_least) and (self.at_most is None or median <= self.at_most)

    @property
    def bound(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {bound:,.10g}{self.unit}" for sign, bound in bounds if bound is not None)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    # Printed above the row's figures.
    method: str
    subjects: Sequence[Subject]
    targets: Sequence[Target]
    columns: Sequence[str]
    # The figure to draw, if the subjects can be compared.
    chart: str | None = None
    # Whether --scale changes its size.
    is_scaled: bool = False
    # Whether --quick has time for it.
    is_quick: bool = True
    rounds_max: int | None = None


def ratio(
    text: str, figure: str, ours: Subject, theirs: Subject, at_least: float | None = None, at_most: float | None = None
) -> Target:
    return Target(text, (ours, theirs), lambda one, other: one[figure] / other[figure], TIMES, at_least, at_most)


def ceiling(text: str, figure: str, subject: Subject, at_most: float, unit: str) -> Target:
    return Target(text, (subject,), lambda figures: figures[figure], unit, at_most=at_most)


def flowing(system: System, workload: Workload) -> Subject:
    """The system under the workload, through its official client."""

    def measure(lab: Lab) -> Figures:
        shape = (workload.keys, workload.batch_messages, workload.packs_batches, workload.in_flight)
        return lab.measure(system, shape, lambda session, seconds: session.flow(workload.on_new_topics(seconds)))

    return Subject(f"{system.title}, packed batches" if workload.packs_batches else system.title, system, measure)


def over_websocket(system: System, workload: Workload, *parameters: str) -> Subject:
    """Each parameter is a NAME=VALUE for the socket's query."""

    def exercise(session: Session, seconds: float) -> Figures:
        return session.flow_over_websocket(workload.on_new_topics(seconds), parameters)

    def measure(lab: Lab) -> Figures:
        # The client is no JVM, so only such a server needs warming.
        return lab.measure(system, "websocket" if system.is_jvm else None, exercise)

    return Subject(f"{system.title}, WebSocket", system, measure)
