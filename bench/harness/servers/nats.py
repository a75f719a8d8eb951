"""NATS JetStream: one server with or without syncs, and a cluster of three."""

from functools import partial

from ..processes import Process, free_port
from ..programs import locate
from .server import HOST, Endpoint, Server, System

DEFAULT_SYNC_INTERVAL = "2m"


def _spawn(server: Server, name: str, port: int, sync_interval: str, *flags: str) -> Process:
    settings = server.configure("nats/server.conf", name=name, port=port, sync_interval=sync_interval)
    process = server.spawn(name, [locate("nats"), "--config", settings, *flags])
    process.await_output("Server is ready")
    return process


def _start_one(server: Server, sync_interval: str) -> Endpoint:
    port = free_port()
    _spawn(server, "nats", port, sync_interval)
    return Endpoint("nats", port)


def _start_three(server: Server) -> Endpoint:
    ports = [free_port() for _ in range(3)]
    routes = [f"nats://{HOST}:{free_port()}" for _ in ports]
    for index, (port, route) in enumerate(zip(ports, routes, strict=True)):
        flags = ("--cluster_name", "bench", "--cluster", route, "--routes", ",".join(routes))
        _spawn(server, f"nats-{index}", port, "always", *flags)
    for process in server.processes:
        process.await_output("new (JetStream cluster )?metadata leader")
    return Endpoint("nats", ports[0], copies=len(ports))


NATS = System(
    "NATS, no sync",
    "nats",
    "Syncs every two minutes, which is its default",
    partial(_start_one, sync_interval=DEFAULT_SYNC_INTERVAL),
)
NATS_SYNCING = System(
    "NATS, sync always", "nats", "Syncs before each receipt", partial(_start_one, sync_interval="always")
)
NATS_CLUSTER = System("NATS, three replicas", "nats", "Raft over three servers, each with sync always", _start_three)
