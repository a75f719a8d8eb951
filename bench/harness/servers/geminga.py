"""Geminga as a standalone and as a cluster, and the server that stores nothing."""

import os
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..processes import Process
from ..programs import locate
from .server import HOST, Endpoint, Server, System

ANY_PORTS = ("--http", f"{HOST}:0", "--pulsar", f"{HOST}:0")


def _await_ports(process: Process) -> Endpoint:
    http, pulsar = (int(process.await_output(rf"{scheme}://{HOST}:(\d+)\s")[1]) for scheme in ("http", "pulsar"))
    return Endpoint("pulsar", pulsar, http)


def _start_standalone(server: Server, flags: tuple[str, ...] = ()) -> Endpoint:
    command = [locate("geminga"), "standalone", "--data-dir", "data", *ANY_PORTS, *flags]
    return _await_ports(server.spawn("geminga", command))


def _start_cluster(server: Server) -> Endpoint:
    # It looks for these on PATH.
    folders = [str(Path(locate(part)).parent) for part in ("postgres", "redis")]
    path = os.pathsep.join([os.environ["PATH"], *folders])
    # A killed Postgres would leave shared memory behind.
    server.stop_signal = signal.SIGTERM
    command = ["env", f"PATH={path}", locate("geminga"), "cluster", "--data-dir", "data", *ANY_PORTS]
    return _await_ports(server.spawn("geminga-cluster", command))


def _start_storage_free(server: Server) -> Endpoint:
    process = server.spawn("storage-free", [locate("geminga"), "perf", "storage-free-server"])
    return Endpoint("websocket", 0, int(process.await_output(rf"http://{HOST}:(\d+)\s")[1]))


def with_memory(mebibytes: int) -> System:
    return replace(GEMINGA, start=partial(_start_standalone, flags=("--memory", f"{mebibytes}MiB")))


GEMINGA = System("Geminga", "geminga", "Syncs before each receipt", _start_standalone)
GEMINGA_CLUSTER = System(
    "Geminga, three copies",
    "geminga",
    "Writes to three storage nodes, and two sync before each receipt",
    _start_cluster,
)
STORAGE_FREE = System("Storage-free server", "geminga", "Stores nothing", _start_storage_free)
