"""The figures that measurements give, and how each is shown."""

import math
import statistics
from collections.abc import Sequence

Figures = dict[str, float]

HEADINGS = {
    "rate": "Messages/s",
    "offered_rate": "Offered/s",
    "bandwidth": "MB/s",
    "kept_up": "Delivered, % of published",
    "publish_p50": "Publish p50, µs",
    "publish_p99": "Publish p99, µs",
    "quiet_publish_p99": "Publish p99 with no reader, µs",
    "end_to_end_p50": "End-to-end p50, µs",
    "end_to_end_p99": "End-to-end p99, µs",
    "server_cpu": "Server CPU, µs/message",
    "generator_cpu": "Generator CPU, µs/message",
    "peak_memory": "Peak memory, MiB",
    "memory_growth": "Memory growth, B/message",
    "backlog": "Backlog, MiB",
    "topics": "Topics",
    "checked_topics": "Received from",
    "topic_rate": "Topics made/s",
    "early_topic_cpu": "CPU, µs/topic, first tenth",
    "late_topic_cpu": "CPU, µs/topic, last tenth",
    "early_topic_disk": "Disk, B/topic, at a tenth",
    "late_topic_disk": "Disk, B/topic, at the end",
    "ready": "Ready, ms",
    "resident": "Resident, MiB",
    "anonymous": "Of that, not the program's file",
    "idle_cpu": "Idle CPU, % of a core",
    "sockets": "Sockets",
    "socket_memory": "KiB/socket",
    "used_socket_memory": "KiB/socket after a large message",
    "reads": "Reads of each message",
    "delivery_cpu": "Server CPU, µs/delivery",
    "escaped_delivery_cpu": "The same, costly to encode",
}


def show(value: float) -> str:
    """To three significant digits, which is more than the noise allows."""
    if value == 0:
        return "0"
    decimals = min(2 - math.floor(math.log10(abs(value))), 2)
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def show_spread(values: Sequence[float], unit: str = "") -> str:
    median = show(statistics.median(values)) + unit
    low, high = show(min(values)), show(max(values))
    return median if low == high else f"{median} ({low} to {high})"
