"""Talks to the load generator's JVM."""

import json
import threading
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from .errors import BenchError
from .processes import Process
from .programs import locate
from .servers.jvm import java

JVM_FLAGS = (
    "-Xms2g",
    "-Xmx3g",
    # Room for the garbage of a whole measurement at a fixed rate.
    "-Xmn1500m",
    "-XX:MetaspaceSize=256m",
    "-XX:MaxDirectMemorySize=4g",
    # The collector that costs least. Little outlives a young collection, so its pauses are short.
    "-XX:+UseParallelGC",
    # A new object is cheaper than one that another thread gave back.
    "-Dio.netty.recycler.maxCapacityPerThread=0",
)
TASK_SECONDS_MAX = 600


class Generator:
    def __init__(self, log: Path) -> None:
        self.process = Process([*java(locate("generator"), *JVM_FLAGS), "Generator"], log, converses=True)

    def perform(
        self, task: dict[str, object], on_window_edge: Callable[[], None], seconds_max: float = TASK_SECONDS_MAX
    ) -> dict[str, float]:
        """Calls `on_window_edge` when the measured part of the task begins, and when it ends."""
        child = self.process.child
        assert child.stdin is not None
        assert child.stdout is not None
        watchdog = threading.Timer(seconds_max, child.kill)
        watchdog.start()
        try:
            print(json.dumps(task, default=asdict), file=child.stdin, flush=True)
            while (line := child.stdout.readline()) in ("opened\n", "closed\n"):
                on_window_edge()
        finally:
            watchdog.cancel()
        if not line.startswith("{"):
            raise BenchError(f"the load generator died or ran out of time: {line}\n{self.process.log_tail()}")
        answer = json.loads(line)
        if "error" in answer:
            raise BenchError(f"{answer['error']}\n{self.process.log_tail()}")
        return dict(answer)
