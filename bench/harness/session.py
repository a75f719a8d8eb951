"""One system's turn: puts load on it, and works out what that cost."""

import re
import resource
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .errors import BenchError
from .figures import Figures
from .generator import TASK_SECONDS_MAX, Generator
from .processes import Process
from .programs import locate
from .servers.server import Endpoint, Server, System
from .workload import MIB, Workload

PERF_REPORT = re.compile(
    r"published +(?P<total>\d+) messages .*: (?P<rate>\d+) messages/s.*\n"
    r"latency +p50 (?P<publish_p50>\d+) µs, p99 (?P<publish_p99>\d+) µs"
)


@dataclass(frozen=True)
class Usage:
    server_seconds: float
    generator_seconds: float
    resident_bytes: float


@dataclass(frozen=True)
class Outcome:
    """The generator's answer to a task, and the usage at each end of its measured part."""

    answer: Figures
    before: Usage
    after: Usage

    def costs_per(self, count: float) -> Figures:
        if count == 0:
            raise BenchError("no message got through while measuring")
        return {
            "server_cpu": 1e6 * (self.after.server_seconds - self.before.server_seconds) / count,
            "generator_cpu": 1e6 * (self.after.generator_seconds - self.before.generator_seconds) / count,
            "memory_growth": (self.after.resident_bytes - self.before.resident_bytes) / count,
        }


class Session:
    def __init__(self, system: System, server: Server, generator_for: Callable[[str], Generator]) -> None:
        """Starts the system. `generator_for` is given a protocol, and only when a generator is needed."""
        self.system = system
        self.server = server
        self._generator_for = generator_for
        self.endpoint, self.start_seconds = self._start()

    def restart(self) -> None:
        self.server.stop()
        self.endpoint, self.start_seconds = self._start()

    def flow(self, workload: Workload) -> Figures:
        """Publishes, and checks that every message arrives: live, or by reading them all back afterwards."""
        figures = self.publish(workload)
        if not workload.consumes_live:
            self.perform("read", workload=replace(workload, messages=int(figures["total"])))
        self._remove(workload)
        return figures

    def publish(self, workload: Workload) -> Figures:
        outcome = self.perform("publish", workload=workload)
        answer = outcome.answer
        through, seconds = answer["through"], answer["seconds"]
        figures = answer | outcome.costs_per(through) | self.peak_memory()
        figures |= {"rate": through / seconds, "bandwidth": through * workload.payload_bytes / seconds / 1e6}
        if workload.consumes_live:
            figures["kept_up"] = 100 * answer["delivered_under_load"] / max(1, answer["published_under_load"])
        return figures

    def flow_over_websocket(self, workload: Workload, parameters: Sequence[str]) -> Figures:
        """Publishes standard frames with Geminga's own client, which costs little, and reads back what is stored."""
        is_stored = self.endpoint.protocol == "pulsar"
        kept = replace(workload, consumes_live=False)
        if is_stored:
            self.perform("create", workload=kept)
        command = [locate("geminga"), "perf", "produce", f"{workload.name}-0", f"--url={self.endpoint.http_url}"]
        command += [f"--size={workload.payload_bytes}", f"--in-flight={workload.in_flight}"]
        command += [f"--duration={round(workload.seconds * 1000)}ms"]
        command += [f"--parameter={parameter}" for parameter in parameters]

        before = self._usage(_children_seconds())
        client = subprocess.run(command, capture_output=True, text=True, timeout=workload.seconds + 60, check=False)
        after = self._usage(_children_seconds())
        report = PERF_REPORT.search(client.stdout)
        if client.returncode != 0 or report is None:
            raise BenchError(f"geminga perf produce gave: {client.stdout}{client.stderr}")
        answer = {name: float(value) for name, value in report.groupdict().items()}
        figures = answer | Outcome(answer, before, after).costs_per(answer["total"]) | self.peak_memory()
        if is_stored:
            self.perform("read", workload=replace(kept, messages=int(answer["total"])))
            self._remove(kept)
        return figures

    def perform(self, action: str, seconds_max: float = TASK_SECONDS_MAX, **details: object) -> Outcome:
        generator = self._generator_for(self.endpoint.protocol)
        usages: list[Usage] = []

        def note_usage() -> None:
            usages.append(self._usage(generator.process.cpu_seconds()))

        answer = generator.perform({"action": action, "endpoint": self.endpoint, **details}, note_usage, seconds_max)
        if not usages:
            note_usage()
        return Outcome(answer, usages[0], usages[-1])

    def peak_memory(self) -> Figures:
        return {"peak_memory": self.server.total(Process.peak_resident_bytes) / MIB}

    def _start(self) -> tuple[Endpoint, float]:
        endpoint = self.system.start(self.server)
        seconds = time.monotonic() - self.server.processes[0].started
        for process in self.server.processes:
            process.check_loopback_only()
        return endpoint, seconds

    def _usage(self, generator_seconds: float) -> Usage:
        total = self.server.total
        return Usage(total(Process.cpu_seconds), generator_seconds, total(Process.resident_bytes))

    def _remove(self, workload: Workload) -> None:
        if self.system.is_jvm:
            self.perform("remove", workload=workload)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
