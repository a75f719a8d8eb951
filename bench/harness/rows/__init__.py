"""The table's rows, in its order."""

from . import catch_up, footprint, latency, sockets, throughput

ROWS = [
    throughput.batched(),
    throughput.publish(),
    throughput.keyed(),
    throughput.websocket(),
    latency.single(),
    latency.half_load(),
    throughput.replicated(),
    catch_up.catch_up(),
    throughput.active_topics(),
    sockets.idle_sockets(),
    sockets.fan_out(),
    footprint.empty_start(),
    footprint.many_topics(),
]
