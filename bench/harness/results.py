"""One row's measurements, kept as a JSON file."""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from pathlib import Path

import psutil

from .figures import Figures


@dataclass
class Result:
    scale: float
    machine: str = field(default_factory=lambda: _describe_machine())
    date: str = field(default_factory=lambda: datetime.now(timezone.utc).date().isoformat())
    # By product, and for Java.
    versions: dict[str, str] = field(default_factory=dict)
    # Each by the subject's title.
    rounds: list[dict[str, Figures]] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def values(self, subject: str, figure: str) -> list[float]:
        return [figures[subject][figure] for figures in self.rounds if figure in figures.get(subject, {})]

    def save(self, folder: Path, row: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f"{row}.unfinished"
        unfinished.write_text(json.dumps(asdict(self), indent=1))
        unfinished.replace(folder / f"{row}.json")


def load_results(folder: Path) -> dict[str, Result]:
    return {path.stem: Result(**json.loads(path.read_text())) for path in folder.glob("*.json")}


def _describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores ({processor}) and {psutil.virtual_memory().total / 2**30:.0f} GiB"
