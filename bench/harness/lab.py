"""Owns every process of a run, and sees to it that one system runs at a time, warm and on a quiet disk."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .figures import Figures
from .generator import Generator
from .options import Effort
from .processes import Process
from .servers.server import Server, System
from .session import Session

WARM_UP_STEP_SECONDS = 3
WARM_COMPILER_SHARE_MAX = 0.08
# Of one core.
IDLE_LOAD_MAX = 0.1
IDLE_LOOK_SECONDS = 0.25
IDLE_LOOKS_MAX = 20

# Is given the number of seconds to measure for.
Exercise = Callable[[Session, float], Figures]


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


class Lab:
    def __init__(self, scratch: Path, effort: Effort) -> None:
        self.effort = effort
        scratch.mkdir(parents=True, exist_ok=True)
        self.folder = _new_folder(scratch)
        self._kept: dict[System, Session] = {}
        self._generators: dict[str, Generator] = {}
        self._warm: set[Hashable] = set()

    def measure(self, system: System, shape: Hashable, exercise: Exercise) -> Figures:
        self.warm_up(system, shape, exercise)
        with self.session(system) as session:
            return exercise(session, self.effort.seconds)

    def warm_up(self, system: System, shape: Hashable, exercise: Exercise) -> None:
        """Warms the JVMs, once for each shape: exercises of one shape run the same code. None needs no warm-up."""
        if shape is not None and (system.product, shape) not in self._warm and self.effort.warm_up > 0:
            with self.session(system) as session:
                self._repeat_until_compiled(session, exercise)
            self._warm.add((system.product, shape))

    @contextmanager
    def session(self, system: System) -> Iterator[Session]:
        kept = self._kept.pop(system, None)
        server = kept.server if kept else Server(_new_folder(self.folder))
        try:
            session = kept or Session(system, server, self._generator_for)
            for process in server.processes:
                process.resume()
                process.forget_peak()
            say(f"  process {', '.join(str(process.child.pid) for process in server.processes)}")
            yield session
            if system.is_jvm:
                _pause_when_idle(server)
                self._kept[system] = session
        except BaseException:
            for process in server.processes:
                say(f"The end of {process.log.name}:\n{process.log_tail()}")
            # A generator may be in the middle of a task, and what replaces a JVM is cold.
            self._stop_generators()
            self._warm.clear()
            raise
        finally:
            if system not in self._kept:
                server.stop()
                shutil.rmtree(server.folder)
            # What one system left unwritten must not be written in the next one's time.
            os.sync()

    def close(self) -> None:
        self._stop_generators()
        for session in self._kept.values():
            session.server.stop()
        shutil.rmtree(self.folder)

    def _repeat_until_compiled(self, session: Session, exercise: Exercise) -> None:
        began = time.monotonic()
        share = 1.0
        while share > WARM_COMPILER_SHARE_MAX and time.monotonic() - began < self.effort.warm_up:
            compiling, working = self._sum(session, Process.compiler_seconds), self._sum(session, Process.cpu_seconds)
            exercise(session, min(WARM_UP_STEP_SECONDS, self.effort.seconds))
            compiling = self._sum(session, Process.compiler_seconds) - compiling
            share = compiling / (self._sum(session, Process.cpu_seconds) - working)
        say(f"  warmed up for {time.monotonic() - began:.0f} s; the compilers last took {share:.0%} of the CPU time")

    def _sum(self, session: Session, figure: Callable[[Process], float]) -> float:
        return session.server.total(figure) + sum(figure(each.process) for each in self._generators.values())

    def _generator_for(self, protocol: str) -> Generator:
        # One for each client, so that its compiled code is specialised for that client alone.
        if protocol not in self._generators:
            self._generators[protocol] = Generator(self.folder / f"generator-{protocol}.log")
        return self._generators[protocol]

    def _stop_generators(self) -> None:
        while self._generators:
            self._generators.popitem()[1].process.stop()


def _new_folder(parent: Path) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=parent))
    # For root, Postgres runs as another user, who must get through.
    folder.chmod(0o711)
    return folder


def _pause_when_idle(server: Server) -> None:
    """Lets it finish its background work first, which would otherwise fall into its next turn."""
    for _ in range(IDLE_LOOKS_MAX):
        before = server.total(Process.cpu_seconds)
        time.sleep(IDLE_LOOK_SECONDS)
        if server.total(Process.cpu_seconds) - before < IDLE_LOAD_MAX * IDLE_LOOK_SECONDS:
            break
    for process in server.processes:
        process.pause()
