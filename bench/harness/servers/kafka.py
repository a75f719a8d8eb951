"""Apache Kafka, as one process that is its own controller."""

import secrets

from ..errors import BenchError
from ..processes import START_SECONDS_MAX, free_port
from ..programs import locate
from .jvm import java
from .server import Endpoint, Server, System

JVM_FLAGS = (
    "-Xms1g",
    "-Xmx1g",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    # This class logs the end of the start.
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)


def _start(server: Server) -> Endpoint:
    port = free_port()
    settings = str(server.configure("kafka/server.properties", port=port, controller_port=free_port()))
    jvm = java(locate("kafka"), *JVM_FLAGS)
    cluster_id = f"--cluster-id={secrets.token_urlsafe(16)}"
    formatter = server.spawn("format", [*jvm, "kafka.tools.StorageTool", "format", cluster_id, "--config", settings])
    if formatter.child.wait(START_SECONDS_MAX) != 0:
        raise BenchError(f"Kafka's storage was not formatted\n{formatter.log_tail()}")
    server.stop()
    server.spawn("kafka", [*jvm, "kafka.Kafka", settings]).await_output("Kafka Server started")
    return Endpoint("kafka", port)


KAFKA = System("Kafka", "kafka", "Does not sync, which is its default", _start, is_jvm=True)
