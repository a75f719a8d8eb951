"""Finds the programs that a run needs, and installs those that are missing."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

from .errors import BenchError
from .options import BENCH_FOLDER

OVERRIDES = {"geminga": "BENCH_GEMINGA_BINARY", "java": "BENCH_JAVA"}
VERSIONED_JARS = {"pulsar": "pulsar-broker-[0-9]*.jar", "kafka": "kafka-server-[0-9]*.jar"}


@cache
def locate(part: str) -> str:
    """Returns the path or the class path of one of the parts that bench/install knows."""
    if part in OVERRIDES and (given := os.environ.get(OVERRIDES[part])):
        return str(Path(given).absolute())
    installer = subprocess.run([BENCH_FOLDER / "install", part], stdout=subprocess.PIPE, text=True, check=False)
    if installer.returncode != 0:
        raise BenchError(f"{part} could not be installed")
    return installer.stdout.splitlines()[-1]


@cache
def version_of(part: str) -> str:
    if part in VERSIONED_JARS:
        text = " ".join(jar.name for jar in Path(locate(part)).parent.glob(VERSIONED_JARS[part]))
    else:
        text = subprocess.check_output([locate(part), "--version"], text=True)
    version = re.search(r"\d+(\.\d+)*", text)
    if version is None:
        raise BenchError(f"{part} gives no version in {text!r}")
    return version[0]
