"""Starting a cluster's roles, one process each."""

import secrets
import shutil

import pytest

from broker import ANY_PORT
from cluster import NODES, STOPPING_ORDER, Cluster, eventually, status_of
from servers import Database, own_postgres, reserved_port


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


@pytest.fixture
def password():
    return secrets.token_hex(16)


@pytest.fixture
def early_cluster(tmp_path, port, password):
    """Its Postgres does not run yet."""
    with Cluster(tmp_path, Database(f"postgres://early:{password}@127.0.0.1:{port}/postgres")) as cluster:
        yield cluster


def launch(cluster, name, *flags):
    return cluster.launch_node("node-1", *flags) if name == "storage-node" else cluster.launch(name, *flags)


def test_roles_that_start_before_postgres_wait_for_it_and_then_work(early_cluster, port, password):
    cluster = early_cluster
    gateway = cluster.launch("gateway", *ANY_PORT)
    for name in ["topic-owner", "controller"]:
        cluster.launch(name, "--http", cluster.address(f"health of {name}"))
    for label in NODES:
        cluster.launch_node(label, "--http", cluster.address(f"health of {label}"))
    checks = [address for label, address in cluster.addresses.items() if label.startswith("health")]
    eventually(lambda: all("waiting for the catalogue" in role.log() for role in cluster.roles))
    assert [(status_of(it, "/healthz"), status_of(it, "/readyz")) for it in checks] == [(200, 503)] * 5

    with own_postgres(port, "early", password):
        broker = cluster.connect(gateway)
        eventually(lambda: all(status_of(address, "/readyz") == 200 for address in [broker.address, *checks]))
        topic = broker.topic("orders")
        topic.subscribe()
        topic.publish(b"a")
        assert topic.contents() == [b"a"]
        cluster.stop()
    assert not any(password in role.log() for role in cluster.roles)


@pytest.mark.parametrize(
    "order", [STOPPING_ORDER, ["topic-owner", "storage-node", "gateway", "controller"]], ids=" ".join
)
def test_roles_start_in_any_order(cluster, order):
    for name in order:
        roles = cluster.launch_nodes() if name == "storage-node" else [cluster.launch(name, *ANY_PORT)]
        assert all(role.banner for role in roles)
        if name == "gateway":
            broker = cluster.connect(roles[0])
            assert status_of(broker.address, "/readyz") == (200 if cluster.running("topic-owner") else 503)
    eventually(lambda: status_of(broker.address, "/readyz") == 200)
    topic = broker.topic("orders")
    topic.subscribe()
    topic.publish(b"a")
    assert topic.contents() == [b"a"]
    cluster.stop()


@pytest.mark.parametrize("name", STOPPING_ORDER)
def test_a_role_that_waits_for_postgres_stops_on_sigterm(early_cluster, name):
    role = launch(early_cluster, name, *ANY_PORT)
    eventually(lambda: "waiting for the catalogue" in role.log())
    role.process.terminate()
    assert eventually(lambda: role.process.poll() is not None)
    assert role.process.returncode == 0


@pytest.mark.parametrize("name", STOPPING_ORDER)
def test_a_short_secret_is_refused_before_any_waiting(early_cluster, name):
    early_cluster.secret.write_bytes(b"x" * 31)
    complaint = launch(early_cluster, name, *ANY_PORT).complaint()
    assert "has 31 bytes and needs at least 32" in complaint
    assert str(early_cluster.secret) in complaint


@pytest.mark.parametrize("name", ["topic-owner", "storage-node"])
def test_listening_everywhere_needs_an_address_to_advertise(early_cluster, name):
    flags = ["--data-dir", early_cluster.folder / "node"] if name == "storage-node" else []
    assert "--advertise" in early_cluster.launch(name, "--listen", "0.0.0.0:0", *flags).complaint()


@pytest.mark.parametrize(
    ("name", "flags", "hint"),
    [
        ("controller", ["--cluster-secret", "no-such-secret"], "cannot read the key no-such-secret"),
        ("controller", ["--metadata", "catalogue.db"], "postgres://"),
        ("controller", ["--redis", "not a URL"], "Redis"),
        ("gateway", ["--http", "0.0.0.0:0"], "--token-secret-key"),
    ],
    ids=str,
)
def test_a_bad_flag_is_explained_before_any_waiting(early_cluster, name, flags, hint):
    assert hint in early_cluster.launch(name, *flags).complaint()


def test_a_catalogue_keeps_its_clusters_name(cluster):
    assert cluster.launch("controller").banner
    assert cluster.name in cluster.launch("controller", "--cluster", "other").complaint()


def launch_with_journal(cluster, label):
    return cluster.launch_node(label, "--journal-dir", cluster.folder / f"journal-of-{label}")


def holds(folder, payload):
    return any(payload in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_the_journal_goes_to_its_own_folder_and_messages_outlast_a_restart(cluster):
    payload = secrets.token_bytes(64)
    assert all(node.banner for node in [launch_with_journal(cluster, label) for label in NODES])
    topic = cluster.start_beside_nodes().topic("orders")
    topic.subscribe()
    topic.publish(payload)
    eventually(lambda: all(holds(cluster.folder / f"journal-of-{label}", payload) for label in NODES))
    assert not list(cluster.folder.glob("node-*/**/journal-*"))
    cluster.stop()

    assert all(node.banner for node in [launch_with_journal(cluster, label) for label in NODES])
    assert cluster.start_beside_nodes().topic("orders").consumer().payloads(1) == [payload]


def test_a_node_without_its_journal_refuses_to_start_until_that_is_back(cluster):
    first = launch_with_journal(cluster, "node-1")
    assert first.banner
    first.stop()
    journal, kept = cluster.folder / "journal-of-node-1", cluster.folder / "kept"
    journal.rename(kept)
    journal.mkdir()
    assert "its folder was emptied" in launch_with_journal(cluster, "node-1").complaint()
    assert "--journal-dir" in cluster.launch_node("node-1").complaint()

    shutil.rmtree(journal)
    kept.rename(journal)
    assert launch_with_journal(cluster, "node-1").banner == first.banner
