"""Redis, with an append-only file that is synced before each reply."""

from ..processes import free_port
from ..programs import locate
from .server import HOST, Endpoint, Server, System

SETTINGS = {"bind": HOST, "appendonly": "yes", "appendfsync": "always", "auto-aof-rewrite-percentage": "0", "save": ""}


def _start(server: Server) -> Endpoint:
    port = free_port()
    flags = [word for name, value in SETTINGS.items() for word in (f"--{name}", value)]
    server.spawn("redis", [locate("redis"), "--port", str(port), *flags]).await_output("Ready to accept connections")
    return Endpoint("redis", port)


REDIS = System("Redis Streams", "redis", "Syncs before each reply (`appendfsync always`)", _start)
