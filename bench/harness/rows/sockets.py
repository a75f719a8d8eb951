"""The rows that hold thousands of WebSockets open."""

import asyncio
import json
import secrets
import statistics
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from websockets.asyncio.client import ClientConnection, connect

from ..errors import BenchError
from ..figures import Figures
from ..lab import Lab
from ..processes import Process
from ..servers.geminga import GEMINGA, with_memory
from ..session import Session
from ..workload import KIB
from .row import TIMES, Row, Subject, Target, ceiling

IDLE_SOCKETS = 15_000
IDLE_TOPICS = 50
FAN_OUT_SOCKETS = 10_000
# A gateway takes one socket for each 64 KiB of this.
MEMORY_MIB = 2048
LARGE_BYTES = 64 * KIB
FAN_OUT_FRAME_BYTES = 16 * KIB
FAN_OUT_MESSAGES = 3
SOCKETS_AT_ONCE = 100
# Time for the allocator to hand back what was freed.
SETTLE_SECONDS = 2
ROW_SECONDS_MAX = 280

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def idle_sockets() -> Row:
    geminga = Subject(GEMINGA.title, GEMINGA, lambda lab: _run(lab, _measure_idle, IDLE_SOCKETS))
    return Row(
        name="idle-sockets",
        is_scaled=True,
        title="15,000 idle WebSockets",
        method="A third each are producers, consumers and readers, on 100 topics. Then each sends or receives 64 KiB. "
        "The figure is the growth of the broker's resident memory, without the kernel's buffers.",
        subjects=[geminga],
        targets=[
            ceiling("Memory for each", "socket_memory", geminga, 16, " KiB"),
            ceiling("The same after a large message", "used_socket_memory", geminga, 16, " KiB"),
        ],
        columns=["sockets", "socket_memory", "used_socket_memory", "peak_memory"],
    )


def fan_out() -> Row:
    geminga = Subject(GEMINGA.title, GEMINGA, lambda lab: _run(lab, _measure_fan_out, FAN_OUT_SOCKETS))
    return Row(
        name="fan-out",
        is_scaled=True,
        title="One topic to 10,000 WebSockets",
        method="Each socket is a reader. Reads are the bytes that the broker read from files, over those published. "
        "To see whether a message is encoded once, text that needs no escapes alternates with text that is all "
        "escapes, in frames of the same 16 KiB: the second costs more only if it is encoded for each socket.",
        subjects=[geminga],
        targets=[
            ceiling("Reads of each message", "reads", geminga, 1, ""),
            Target(
                "CPU for a message that is costly to encode, over a plain one",
                [geminga],
                lambda ours: ours["escaped_delivery_cpu"] / ours["delivery_cpu"],
                TIMES,
                at_most=1.25,
            ),
        ],
        columns=["sockets", "reads", "delivery_cpu", "escaped_delivery_cpu", "peak_memory"],
    )


class Sockets:
    """Opens sockets to one broker, and remembers them."""

    def __init__(self, session: Session) -> None:
        self._base = f"ws://{session.endpoint.host}:{session.endpoint.http_port}/ws/v2"
        self._opened: list[ClientConnection] = []

    async def open(self, role: str, path: str) -> ClientConnection:
        url = f"{self._base}/{role}/persistent/public/default/{path}?payloadEncoding=text"
        socket = await connect(url, proxy=None, compression=None, ping_interval=None, open_timeout=60)
        self._opened.append(socket)
        return socket

    def drop_all(self) -> None:
        for socket in self._opened:
            socket.transport.abort()


def _run(lab: Lab, measure: Callable[[Session, Sockets, int], Awaitable[Figures]], count: int) -> Figures:
    async def measure_and_close(session: Session) -> Figures:
        sockets = Sockets(session)
        try:
            return await asyncio.wait_for(measure(session, sockets, lab.effort.scaled(count)), ROW_SECONDS_MAX)
        finally:
            sockets.drop_all()

    with lab.session(with_memory(MEMORY_MIB)) as session:
        return asyncio.run(measure_and_close(session)) | session.peak_memory()


async def _measure_idle(session: Session, sockets: Sockets, count: int) -> Figures:
    async def resident_bytes() -> float:
        await asyncio.sleep(SETTLE_SECONDS)
        return session.server.total(Process.resident_bytes)

    # The topics are loaded and have carried a large message before the first look, so that only sockets count.
    large = secrets.token_hex(LARGE_BYTES // 2)
    feeders = await _each(range(IDLE_TOPICS), lambda topic: sockets.open("producer", f"out-{topic}"))
    others = await _each(range(IDLE_TOPICS), lambda topic: sockets.open("producer", f"in-{topic}"))
    await _each([*feeders, *others], lambda socket: _publish(socket, {"payload": large}))
    empty = await resident_bytes()

    third = range(max(1, count // 3))
    producers = await _each(third, lambda index: sockets.open("producer", f"in-{index % IDLE_TOPICS}"))
    receivers = await _each(third, lambda index: sockets.open("consumer", f"out-{index % IDLE_TOPICS}/own-{index}"))
    receivers += await _each(third, lambda index: sockets.open("reader", f"out-{index % IDLE_TOPICS}"))
    idle = await resident_bytes()

    # The bulk is in a field that is not stored, or the broker's cache of messages would count as the sockets' memory.
    await _each(producers, lambda socket: _publish(socket, {"payload": "small", "padding": large}))
    for topic, feeder in enumerate(feeders):
        await _publish(feeder, {"payload": large})
        listeners = [*receivers[: len(third)][topic::IDLE_TOPICS], *receivers[len(third) :][topic::IDLE_TOPICS]]
        await _each(listeners, lambda socket: _receive(socket, large))
    used = await resident_bytes()

    opened = len(producers) + len(receivers)
    return {
        "sockets": opened,
        "socket_memory": (idle - empty) / opened / KIB,
        "used_socket_memory": (used - empty) / opened / KIB,
    }


async def _measure_fan_out(session: Session, sockets: Sockets, count: int) -> Figures:
    producer = await sockets.open("producer", "news")
    readers = await _each(range(count), lambda _: sockets.open("reader", "news"))

    async def deliver(payload: str) -> float:
        """Returns the broker's CPU time for each socket, in microseconds."""
        before = session.server.total(Process.cpu_seconds)
        await _publish(producer, {"payload": payload})
        await _each(readers, lambda socket: _receive(socket, payload))
        return 1e6 * (session.server.total(Process.cpu_seconds) - before) / count

    plain, escaped = "a" * FAN_OUT_FRAME_BYTES, '"' * (FAN_OUT_FRAME_BYTES // 2)
    # The first message pays for each socket's buffers.
    await deliver(plain)
    read_before = session.server.total(Process.file_read_bytes)
    costs = [(await deliver(plain), await deliver(escaped)) for _ in range(FAN_OUT_MESSAGES)]
    read = session.server.total(Process.file_read_bytes) - read_before
    return {
        "sockets": count,
        "reads": read / (FAN_OUT_MESSAGES * (len(plain) + len(escaped))),
        "delivery_cpu": statistics.median(cost for cost, _ in costs),
        "escaped_delivery_cpu": statistics.median(cost for _, cost in costs),
    }


async def _each(items: Sequence[Item], work: Callable[[Item], Awaitable[Answer]]) -> list[Answer]:
    answers: list[Answer] = []
    for first in range(0, len(items), SOCKETS_AT_ONCE):
        answers += await asyncio.gather(*map(work, items[first : first + SOCKETS_AT_ONCE]))
    return answers


async def _publish(socket: ClientConnection, frame: dict[str, str]) -> None:
    await socket.send(json.dumps(frame))
    receipt = json.loads(await socket.recv())
    if receipt["result"] != "ok":
        raise BenchError(f"a publish was answered with {receipt}")


async def _receive(socket: ClientConnection, payload: str) -> None:
    message = json.loads(await socket.recv())
    if message.get("payload") != payload:
        raise BenchError(f"a socket was sent something else than was published: {str(message)[:200]}")
    await socket.send(json.dumps({"messageId": message["messageId"]}))
