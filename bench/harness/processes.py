"""Runs a program with all that it starts, and reads what they use."""

import contextlib
import ipaddress
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from .errors import BenchError

START_SECONDS_MAX = 180
STOP_SECONDS_MAX = 30
LOG_TAIL_LINES = 15


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Process:
    """Its output goes to the log; if it converses, standard input and output are pipes instead."""

    def __init__(self, command: Sequence[str | Path], log: Path, *, converses: bool = False) -> None:
        self.log = log
        self.started = time.monotonic()
        with log.open("w") as output:
            self.child = subprocess.Popen(
                command,
                cwd=log.parent,
                stdin=subprocess.PIPE if converses else subprocess.DEVNULL,
                stdout=subprocess.PIPE if converses else output,
                stderr=output,
                text=True,
                process_group=0,
            )
        self._root = psutil.Process(self.child.pid)

    def await_output(self, pattern: str) -> re.Match[str]:
        # A start is timed by this, so the looks are close together at first.
        while (waited := time.monotonic() - self.started) < START_SECONDS_MAX:
            if match := re.search(pattern, self.log.read_text(errors="replace")):
                return match
            self.check_running()
            time.sleep(max(0.001, waited / 100))
        raise BenchError(f"no {pattern!r} within {START_SECONDS_MAX} s\n{self.log_tail()}")

    def check_running(self) -> None:
        if self.child.poll() is not None:
            raise BenchError(f"{self.log.stem} ended with status {self.child.returncode}\n{self.log_tail()}")

    def check_loopback_only(self) -> None:
        for member in self._family():
            # Postgres's short-lived processes listen on nothing.
            with contextlib.suppress(psutil.NoSuchProcess):
                for port in member.net_connections("tcp"):
                    if port.status == psutil.CONN_LISTEN and port.laddr and not _is_loopback(port.laddr.ip):
                        raise BenchError(f"{self.log.stem} listens beyond loopback, on {port.laddr}")

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:])

    def cpu_seconds(self) -> float:
        return self._sum(lambda member: time.clock_gettime(_cpu_clock(member.pid)) + _reaped_seconds(member))

    def compiler_seconds(self) -> float:
        """The CPU time of a JVM's just-in-time compilers."""
        threads = Path(f"/proc/{self.child.pid}/task")
        total = 0.0
        for thread in self._root.threads():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if "CompilerThre" in (threads / str(thread.id) / "comm").read_text():
                    total += thread.user_time + thread.system_time
        return total

    def resident_bytes(self) -> float:
        return self._sum(lambda member: member.memory_info().rss)

    def anonymous_bytes(self) -> float:
        return self._sum(lambda member: member.memory_info().rss - member.memory_info().shared)

    def peak_resident_bytes(self) -> float:
        return self._sum(_peak_resident_bytes)

    def forget_peak(self) -> None:
        self._sum(lambda member: Path(f"/proc/{member.pid}/clear_refs").write_text("5"))

    def disk_read_bytes(self) -> float:
        return self._sum(lambda member: member.io_counters().read_bytes)

    def file_read_bytes(self) -> float:
        """What was read from files, whether from the disk or from the page cache."""
        return self._sum(lambda member: member.io_counters().read_chars)

    def pause(self) -> None:
        os.killpg(self.child.pid, signal.SIGSTOP)

    def resume(self) -> None:
        os.killpg(self.child.pid, signal.SIGCONT)

    def stop(self, first_signal: signal.Signals = signal.SIGKILL) -> None:
        family = self._family()
        self.child.send_signal(first_signal)
        # One that is too slow is killed with the rest.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(STOP_SECONDS_MAX)
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        self.child.wait()

    def _family(self) -> list[psutil.Process]:
        return [self._root, *self._root.children(recursive=True)] if self.child.poll() is None else []

    def _sum(self, figure: Callable[[psutil.Process], float]) -> float:
        self.check_running()
        total = 0.0
        for member in self._family():
            try:
                total += figure(member)
            except (OSError, psutil.NoSuchProcess):
                # Postgres's workers come and go.
                if member.is_running() and member.status() != psutil.STATUS_ZOMBIE:
                    raise
        return total


def _is_loopback(text: str) -> bool:
    return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback


def _cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) returns. It counts nanoseconds, where /proc counts hundredths of a second."""
    return (~pid << 3) | 2


def _reaped_seconds(member: psutil.Process) -> float:
    times = member.cpu_times()
    return times.children_user + times.children_system


def _peak_resident_bytes(member: psutil.Process) -> float:
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{member.pid}/status").read_text())
    if peak is None:
        raise psutil.ZombieProcess(member.pid)
    return int(peak[1]) * 1024
