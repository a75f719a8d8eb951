import os
from contextlib import ExitStack
from itertools import count

import pytest

pytest.register_assert_rewrite("backups", "broker", "cluster", "program", "servers", "sockets")

from broker import ANY_PORT, standalone  # noqa: E402
from cluster import Cluster  # noqa: E402
from program import output_of  # noqa: E402
from servers import Database  # noqa: E402

NUMBERS = count()

# Everything here is on loopback, and some clients would send even that through a proxy.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    with standalone(*ANY_PORT, "--data-dir", tmp_path_factory.mktemp("data")) as broker:
        yield broker


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    path = tmp_path_factory.mktemp("key") / "secret.key"
    output_of("token", "keygen", "--out", path)
    return path


@pytest.fixture(scope="session")
def shared_guarded_broker(tmp_path_factory, key):
    with standalone(*ANY_PORT, "--data-dir", tmp_path_factory.mktemp("data"), "--token-secret-key", key) as broker:
        broker.token = output_of("token", "create", "--secret-key", key, "--subject", "admin").decode().strip()
        yield broker


@pytest.fixture
def broker(shared_broker):
    """Asks for no token. Tests share it, and keep apart by their names."""
    with shared_broker.sockets:
        yield shared_broker


@pytest.fixture
def guarded_broker(shared_guarded_broker):
    """Asks for a token. Its `token` is a superuser's."""
    with shared_guarded_broker.sockets:
        yield shared_guarded_broker


@pytest.fixture
def start_broker(tmp_path):
    """Starts a broker for this test alone. A second call uses the same data folder."""
    with ExitStack() as brokers:
        yield lambda *flags, **options: brokers.enter_context(
            standalone(*ANY_PORT, "--data-dir", tmp_path / "data", *flags, **options)
        )


@pytest.fixture
def cluster(tmp_path):
    """Has an empty database, and no process yet."""
    with Cluster(tmp_path, Database.create()) as cluster:
        yield cluster


@pytest.fixture
def name():
    """No other test has it."""
    return f"name{next(NUMBERS)}"


@pytest.fixture
def topic(broker, name):
    """Does not exist yet."""
    return broker.topic(name)


@pytest.fixture
def partitioned(broker, name):
    """Has three partitions."""
    topic = broker.topic(f"{name}-split")
    broker.write("PUT", f"{topic.path}/partitions", 3)
    return topic


@pytest.fixture
def namespace(broker, name):
    broker.write("PUT", f"/namespaces/public/{name}")
    return f"public/{name}"
