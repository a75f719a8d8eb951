"""What the disk and the loopback interface can do at best."""

import mmap
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .errors import BenchError
from .figures import Figures
from .lab import Lab
from .workload import KIB, MIB

BLOCK_BYTES = 4 * KIB
GROUP_SIZES = (MIB, 4 * MIB)
FILE_BYTES = 1024 * MIB
FILE_BYTES_MIN = 256 * MIB
SAMPLES = 2000


def sync_latency(lab: Lab) -> Figures:
    """Overwrites blocks that are already on the disk, so that a sync has no metadata to write."""
    block = _random_buffer(BLOCK_BYTES)
    with _direct_file(lab) as file:
        _write_synced(file, _random_buffer(SAMPLES * BLOCK_BYTES), 0)
        return _time_each(lambda index: _write_synced(file, block, index * BLOCK_BYTES))


def synced_bandwidth(lab: Lab) -> Figures:
    """The best of each size of group, on new space and over old data."""
    speeds = []
    for group in map(_random_buffer, GROUP_SIZES):
        with _direct_file(lab) as file:
            size = _file_bytes(lab) // 2
            os.posix_fallocate(file, 0, size)
            speeds += [_speed(_write_synced, file, group, size) for _ in ("new", "old")]
    return {"bandwidth": max(speeds)}


def read_bandwidth(lab: Lab) -> Figures:
    group = _random_buffer(max(GROUP_SIZES))
    with _direct_file(lab) as file:
        _speed(_write_synced, file, group, _file_bytes(lab))
        return {"bandwidth": _speed(_read, file, group, _file_bytes(lab))}


def loopback_round_trip(_: Lab) -> Figures:
    """One byte each way, between two processes."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as near:
        with listener.accept()[0] as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            echo = subprocess.Popen(["cat"], stdin=far.fileno(), stdout=far.fileno())
        with echo:
            try:
                return _time_each(lambda _: _exchange(near))
            finally:
                echo.kill()


def _exchange(connection: socket.socket) -> None:
    connection.sendall(b"?")
    if connection.recv(1) != b"?":
        raise BenchError("the echo ended early")


def _file_bytes(lab: Lab) -> int:
    largest = 2 * max(GROUP_SIZES)
    return max(lab.effort.scaled(FILE_BYTES), FILE_BYTES_MIN) // largest * largest


@contextmanager
def _direct_file(lab: Lab) -> Iterator[int]:
    path = lab.folder / "limit"
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT, 0o600)
    try:
        yield file
    finally:
        os.close(file)
        path.unlink()
        os.sync()


def _random_buffer(size: int) -> mmap.mmap:
    """Aligned, as O_DIRECT demands."""
    buffer = mmap.mmap(-1, size)
    buffer.write(os.urandom(size))
    return buffer


def _write_synced(file: int, buffer: mmap.mmap, offset: int) -> None:
    if os.pwrite(file, buffer, offset) != len(buffer):
        raise BenchError("a write was cut short; is the disk full?")
    os.fdatasync(file)


def _read(file: int, buffer: mmap.mmap, offset: int) -> None:
    if os.preadv(file, [buffer], offset) != len(buffer):
        raise BenchError("a read was cut short")


def _speed(transfer: Callable[[int, mmap.mmap, int], None], file: int, buffer: mmap.mmap, size: int) -> float:
    """In MB/s."""
    began = time.perf_counter()
    for offset in range(0, size, len(buffer)):
        transfer(file, buffer, offset)
    return size / (time.perf_counter() - began) / 1e6


def _time_each(step: Callable[[int], None]) -> Figures:
    """Named as a publish's latencies, since they are its floor."""
    micros = []
    for index in range(SAMPLES):
        began = time.perf_counter()
        step(index)
        micros.append(1e6 * (time.perf_counter() - began))
    return {"publish_p50": statistics.median(micros), "publish_p99": statistics.quantiles(micros, n=100)[-1]}
