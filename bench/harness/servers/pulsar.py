"""Apache Pulsar's standalone: a broker, a bookie and the WebSocket service in one JVM."""

from ..processes import free_port
from ..programs import locate
from .jvm import java
from .server import Endpoint, Server, System

JVM_FLAGS = (
    "-Xms2g",
    "-Xmx2g",
    "-XX:MaxDirectMemorySize=4g",
    "-XX:+UseZGC",
    "-Dpulsar.allocator.exit_on_oom=true",
    "-Dio.netty.recycler.maxCapacityPerThread=4096",
    "-Dio.netty.allocator.maxOrder=10",
    # This class logs the end of the start.
    "-Dorg.slf4j.simpleLogger.log.org.apache.pulsar.PulsarStandalone=debug",
)


def _start(server: Server) -> Endpoint:
    endpoint = Endpoint("pulsar", free_port(), free_port())
    settings = server.configure("pulsar/standalone.properties", port=endpoint.port, http_port=endpoint.http_port)
    command = [
        *java(locate("pulsar"), *JVM_FLAGS),
        "org.apache.pulsar.PulsarStandaloneStarter",
        f"--config={settings}",
        f"--bookkeeper-port={free_port()}",
        "--no-functions-worker",
        "--no-stream-storage",
    ]
    server.spawn("pulsar", command).await_output("setup completed")
    return endpoint


PULSAR = System("Pulsar", "pulsar", "Syncs its journal before each receipt", _start, is_jvm=True)
