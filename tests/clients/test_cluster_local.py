"""`geminga cluster`"""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from broker import ANY_PORT, Broker
from cluster import eventually, status_of
from program import PATIENCE, complaint_of, next_line, output_of, started, token_for
from servers import Database, path_with_postgres

ROLES = ["controller", "functions", "gateway", *["storage-node"] * 3, *["topic-owner"] * 2]


@pytest.fixture
def folder():
    """Postgres's user can reach it, unlike `tmp_path`."""
    with TemporaryDirectory() as path:
        yield Path(path)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@contextmanager
def local_cluster(folder, *flags):
    """Gives the gateway, and the role, pid and address of each process. Checks that SIGTERM ends them all."""
    words, rows = ["cluster", *ANY_PORT, "--data-dir", folder, *flags], []
    with started(*words, variables={"PATH": path_with_postgres()}, stderr=None) as process:
        try:
            # That takes in initdb, which syncs a thousand files on a disk that other tests keep busy.
            banner = next_line(process, 4 * PATIENCE).decode()
            assert banner, "the cluster did not start"
            broker = Broker(process, banner.split()[-1])
            assert broker.listener("pulsar").startswith("pulsar://127.0.0.1:")
            assert [next_line(process).split() for _ in range(2)] == [[], [b"role", b"pid", b"address"]]
            while row := next_line(process).decode().split():
                rows.append((row[0], int(row[1]), row[2]))
            assert all(is_running(pid) for _, pid, _ in rows)
            with broker.sockets:
                yield broker, rows
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE)
            survivors = [pid for _, pid, _ in rows if is_running(pid)]
            for pid in survivors:
                os.kill(pid, signal.SIGKILL)
        assert (process.returncode, survivors) == (0, [])
    assert not [path for path in folder.glob("*.log") if "panicked" in path.read_text()]


def addresses(rows, role):
    return sorted(address for name, _, address in rows if name == role)


@pytest.mark.parametrize("servers", [["postgres", "redis"], []], ids=["own servers", "given servers"])
def test_it_lists_its_processes_and_keeps_messages_over_a_restart(folder, servers, connect):
    flags = [] if servers else ["--metadata", Database.create().url, "--redis", os.environ["TEST_REDIS_URL"]]
    with local_cluster(folder, *flags) as (broker, rows):
        assert sorted(role for role, _, _ in rows) == sorted(ROLES + servers)
        assert addresses(rows, "gateway") == [broker.url]
        assert addresses(rows, "topic-owner") == sorted(broker.read("/brokers"))
        assert addresses(rows, "storage-node") == sorted(it["address"] for it in broker.show("/storage")["nodes"])
        assert status_of(broker.address, "/readyz") == 200

        topic = broker.topic("orders")
        topic.subscribe()
        topic.publish(b"a", b"b")
        assert output_of("consume", *topic.words, "-s", "work", "-n", 1) == b"a\n"
        # A load comes only through Redis.
        eventually(lambda: any(it["topics"] for owner in broker.show("/owners") for it in owner["bundles"]))
        assert "in use" in complaint_of("cluster", *ANY_PORT, "--data-dir", folder, *flags)
    assert (folder / "postgres").exists() == bool(servers)

    with local_cluster(folder, *flags) as (broker, _):
        topic = broker.topic("orders")
        connect("python", broker.listener("pulsar")).publish(topic, b"c")
        assert topic.consumer().payloads(2) == [b"b", b"c"]
        assert [node["trouble"] for node in broker.show("/storage")["nodes"]] == [None] * 3


def test_it_takes_counts_and_a_token_key(folder, key):
    flags = ["--metadata", Database.create().url, "--owners", 1, "--storage-nodes", 4, "--token-secret-key", key]
    with local_cluster(folder, *flags) as (broker, _):
        assert broker.refusal("GET", "/brokers") == 401
        broker.token = token_for(key, "admin")
        assert (len(broker.read("/brokers")), len(broker.read("/bookies/all")["bookies"])) == (1, 4)


def test_a_role_that_cannot_start_is_explained(folder, broker):
    servers = ["--metadata", Database.create().url, "--redis", os.environ["TEST_REDIS_URL"]]
    complaint = complaint_of("cluster", "--data-dir", folder, "--http", broker.address, *servers)
    assert f"cannot listen on {broker.address}" in complaint


def test_its_own_servers_ask_for_a_password(folder):
    with local_cluster(folder) as (_, rows):
        (postgres,), (redis,) = addresses(rows, "postgres"), addresses(rows, "redis")
        flags = ["--metadata", f"postgres://geminga:wrong@{postgres}/postgres", "--cluster-secret", folder / "secret"]
        with started("controller", *flags, stderr=subprocess.STDOUT) as stranger:
            assert b"password authentication failed" in next_line(stranger)
        with socket.create_connection(redis.split(":"), PATIENCE) as connection:
            connection.sendall(b"PING\r\n")
            assert connection.recv(100).startswith(b"-NOAUTH")
