import os
import secrets
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

import pytest

# So that the asserts of every helper module say what they found.
MODULES = {path.stem for path in Path(__file__).parent.glob("*.py")}
pytest.register_assert_rewrite(*(it for it in MODULES if it != "conftest" and not it.startswith("test_")))

from broker import ANY_PORT, Broker, standalone  # noqa: E402
from browsers import browser, page  # noqa: E402, F401
from cluster import Cluster  # noqa: E402
from libraries import LANGUAGES, TIMEOUT, Client, driver_command  # noqa: E402
from program import output_of, token_for  # noqa: E402
from regions import StandaloneRegion, World  # noqa: E402
from relay import Relay  # noqa: E402
from remote import driver_root  # noqa: E402
from servers import Database  # noqa: E402

NUMBERS = count()
PULSAR_URL = os.environ.get("TEST_PULSAR_URL")
# A broker that outlives the run still has the names of earlier runs.
RUN = secrets.token_hex(3) if PULSAR_URL else ""

# Everything here is on loopback, and some clients would send even that through a proxy.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"


def suits_any_broker(item):
    """Another broker can stand in only for the shared one, and only in tests of Pulsar's protocols."""
    own = {"start_broker", "shared_guarded_broker", "cluster"}
    is_shared = "shared_broker" in item.fixturenames and own.isdisjoint(item.fixturenames)
    is_protocol = item.path.name.split("_")[1] in {"admin", "binary", "rest", "websocket"}
    return is_shared and is_protocol and not item.get_closest_marker("geminga_only")


def pytest_collection_modifyitems(config, items):
    # Workers take files in this order, and a long one at the end would leave the others idle.
    long_files = {item.path for item in items if item.get_closest_marker("long")}
    items.sort(key=lambda item: item.path not in long_files)
    for item in items:
        if "browser" in item.fixturenames and os.environ.get("TEST_CHROMIUM") == "":
            item.add_marker(pytest.mark.skip("tests/run found no Chromium"))
    if PULSAR_URL:
        config.hook.pytest_deselected(items=[item for item in items if not suits_any_broker(item)])
        items[:] = filter(suits_any_broker, items)


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    if PULSAR_URL:
        yield Broker(None, PULSAR_URL)
        return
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
        broker.token = token_for(key, "admin")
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
    """No other test has it on the same broker: each worker has its own, or else its own `RUN`."""
    return f"name{RUN}{next(NUMBERS)}"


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


@pytest.fixture(scope="session")
def driver():
    """Gives a language's driver, which starts when first asked for."""
    with ExitStack() as drivers:
        yield cache(lambda language: drivers.enter_context(driver_root(driver_command(language))))


@pytest.fixture
def open_remote(driver):
    opened = []

    def open_one(language, kind, url, options):
        opened.append((language, kind, getattr(driver(language), kind)(url, {"timeout": TIMEOUT} | options)))
        return opened[-1][-1]

    yield open_one
    # Closing takes a while, and longer if the broker has gone, so nothing waits for it.
    for language, kind, remote in opened:
        if (language, kind) != ("go", "admin"):
            remote.start("close")


@pytest.fixture
def connect(open_remote):
    """Gives a new client."""
    return lambda language, url, **options: Client(open_remote(language, "connect", url, options))


@pytest.fixture
def connect_admin(open_remote):
    """Gives a new admin client, of Go or Java."""
    return lambda language, url, **options: open_remote(language, "admin", url, options)


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture
def client(connect, broker, language):
    """Runs the test once for each language."""
    return connect(language, broker.pulsar_url)


@pytest.fixture
def java(connect, broker):
    return connect("java", broker.pulsar_url)


@pytest.fixture
def clients(connect, broker):
    return {language: connect(language, broker.pulsar_url) for language in LANGUAGES}


@pytest.fixture
def relay():
    """Has no target yet."""
    with Relay() as relay:
        yield relay


@pytest.fixture
def world():
    with World() as world:
        yield world


@pytest.fixture
def regions(world, tmp_path):
    """Starts standalones of these names that replicate a namespace."""
    return lambda *names, flags=(), **options: world.join(
        *(StandaloneRegion(tmp_path, it, *flags) for it in names), **options
    )
