"""Backup and restore of a cluster, as docs/operations.md describes them, and restoring the wrong catalogue."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from backups import check_orders, fill_orders
from cluster import NODES, Cluster, eventually, status_of
from servers import Database
from sockets import place

ACCEPT_OLDER = "UPDATE ledger_ids SET next_ledger = next_ledger + 1000000000; UPDATE catalogue SET halted = NULL;"


@dataclass
class Backup:
    name: str
    folders: Path
    dump: str
    older_dump: str


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    folders = tmp_path_factory.mktemp("backup")
    with Cluster(tmp_path_factory.mktemp("original"), Database.create()) as cluster:
        fill_orders(cluster.start())
        cluster.stop()
        older_dump = cluster.database.dump()

        broker = cluster.start()
        broker.topic("later").subscribe()
        broker.topic("later").publish(b"x", b"y")
        broker.topic("orders").publish(b"e")
        cluster.stop()
        for label in NODES:
            shutil.copytree(cluster.folder / label, folders / label)
        return Backup(cluster.name, folders, cluster.database.dump(), older_dump)


@pytest.fixture
def cluster(cluster, backup):
    """Has the backup's storage folders, at other addresses, and an empty database."""
    cluster.name = backup.name
    shutil.copytree(backup.folders, cluster.folder, dirs_exist_ok=True)
    return cluster


def check_everything(broker):
    check_orders(broker, added=[b"e"])
    assert broker.topic("later").consumer().payloads(2) == [b"x", b"y"]
    storage = broker.show("/storage")
    assert (storage["halted"], [node["trouble"] for node in storage["nodes"]]) == (None, [None] * 3)


def start_and_find_halted(cluster, hint):
    for node in cluster.launch_nodes():
        assert hint in node.complaint()
    broker = cluster.start_beside_nodes()
    assert hint in (broker.show("/storage")["halted"] or "it is not halted")
    assert status_of(broker.address, "/readyz") == 503
    return broker


def test_a_dump_and_the_folders_bring_back_messages_and_positions(cluster, backup):
    cluster.database.psql(backup.dump)
    check_everything(cluster.start())


def test_an_older_catalogue_halts_the_cluster_and_deletes_nothing(cluster, backup):
    cluster.database.psql(backup.older_dump)
    start_and_find_halted(cluster, "the catalogue is older")
    cluster.stop()

    cluster.database = Database.create()
    cluster.database.psql(backup.dump)
    check_everything(cluster.start())


def test_an_empty_catalogue_halts_the_cluster(cluster):
    broker = start_and_find_halted(cluster, "catalogue")
    assert broker.show("/storage")["nodes"] == []


def test_an_empty_catalogue_is_refused_by_every_node_and_deletes_nothing(cluster, backup):
    cluster.start_beside_nodes()
    for node in cluster.launch_nodes():
        assert "the catalogue was lost or replaced" in node.complaint()
    cluster.stop()

    cluster.database = Database.create()
    cluster.database.psql(backup.dump)
    check_everything(cluster.start())


def test_an_operator_accepts_an_older_catalogue_and_has_what_that_knew(cluster, backup):
    cluster.database.psql(backup.older_dump)
    broker = start_and_find_halted(cluster, "the catalogue is older")

    cluster.database.psql(ACCEPT_OLDER)
    assert all(node.banner for node in cluster.launch_nodes())
    eventually(lambda: status_of(broker.address, "/readyz") == 200)
    assert broker.show("/storage")["halted"] is None
    assert place(check_orders(broker))["ledgerId"] >= 1_000_000_000
    assert broker.read("/persistent/public/default") == [broker.topic("orders").name]
