"""What the harness knows of any system, and of a running one."""

import signal
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..options import BENCH_FOLDER
from ..processes import Process

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Endpoint:
    protocol: str
    port: int
    http_port: int = 0
    copies: int = 1
    host: str = HOST

    @property
    def http_url(self) -> str:
        return f"http://{self.host}:{self.http_port}"


@dataclass
class Server:
    """The folder and the processes of one system. Whoever makes it stops it, even if the start fails."""

    folder: Path
    processes: list[Process] = field(default_factory=list)
    stop_signal: signal.Signals = signal.SIGKILL

    def spawn(self, name: str, command: Sequence[str | Path]) -> Process:
        self.processes.append(Process(command, self.folder / f"{name}.log"))
        return self.processes[-1]

    def configure(self, template: str, **variables: object) -> Path:
        """Writes a file of bench/peers to the folder, with its variables filled in."""
        source = BENCH_FOLDER / "peers" / template
        settings = self.folder / source.name
        settings.write_text(string.Template(source.read_text()).substitute(variables, folder=self.folder))
        return settings

    def total(self, figure: Callable[[Process], float]) -> float:
        return sum(map(figure, self.processes))

    def stop(self) -> None:
        while self.processes:
            self.processes.pop().stop(self.stop_signal)


@dataclass(frozen=True)
class System:
    title: str
    # As in --systems and bench/install.
    product: str
    durability: str
    # Returns once it is ready.
    start: Callable[[Server], Endpoint]
    # A JVM is kept for the whole run, and paused between its turns. Others start anew for each measurement.
    is_jvm: bool = False
