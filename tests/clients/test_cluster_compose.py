"""compose.yaml, and what it needs of the Dockerfile. No image is built, and the S3 server is not started."""

import re
import shlex

import pytest

from broker import Broker
from cluster import eventually
from components import SHOUT, deploy_function
from composition import Composition, read_services
from containers import DOCKERFILE
from program import ROOT, complaint_of, output_of

TEXT = (ROOT / "compose.yaml").read_text()


@pytest.fixture(scope="module")
def services():
    return read_services()


@pytest.fixture
def composition(tmp_path, services):
    with Composition(tmp_path, {name: service for name, service in services.items() if name != "s3"}) as composition:
        yield composition


def test_only_the_gateway_is_published_and_only_on_loopback(services):
    ports = [(name, it["host_ip"], it["published"]) for name in services for it in services[name].get("ports", [])]
    assert ports == [("gateway", "127.0.0.1", "8080"), ("gateway", "127.0.0.1", "6650")]


def test_every_server_has_a_health_check_and_comes_back(services):
    assert [name for name, it in services.items() if "healthcheck" not in it or "restart" not in it] == ["secrets"]


def test_every_role_encrypts_and_listens_beyond_its_container(services):
    roles = [it for name, it in services.items() if name != "secrets" and it["image"] == services["secrets"]["image"]]
    assert len(roles) == 8
    for role in roles:
        assert role["environment"]["GEMINGA_CLUSTER_TLS"] == "true"
        assert role["environment"]["GEMINGA_HTTP"].startswith("0.0.0.0:")
        if role["command"][0] in ["topic-owner", "storage-node"]:
            assert "--listen 0.0.0.0:" in " ".join(role["command"])


def test_the_images_user_owns_every_folder_that_gets_a_volume(services):
    owned = re.search(r"install -d -o geminga .*\n(.*)", DOCKERFILE)[1].split()
    ours = [service for service in services.values() if service["image"] == services["secrets"]["image"]]
    assert {volume["target"] for service in ours for volume in service["volumes"]} == set(owned)
    assert f"\nUSER {services['redis']['user']}\n" in DOCKERFILE


def test_secrets_are_private_and_distinct_and_made_only_once(composition):
    def make():
        done = composition.execute("secrets", composition.command("secrets"))
        assert done.returncode == 0, done.stderr
        files = {path: path.read_text() for path in composition.folder.glob("volumes/*/*")}
        assert not any(secret in done.stdout for secret in files.values())
        return files

    first = make()
    assert len(set(first.values())) == len(first) == 8
    assert {path.stat().st_mode & 0o777 for path in first} == {0o600}
    assert make() == first
    for path in first:
        path.unlink()
    assert not set(make().values()) & set(first.values())


def test_its_commands_make_a_cluster_that_takes_the_admin_token_and_outlasts_a_restart(composition):
    composition.up()
    published, binary = composition.services["gateway"]["ports"]
    broker = Broker(None, f"http://127.0.0.1:{composition.port('gateway', published['target'])}")
    topic = broker.topic("orders")
    assert "401" in complaint_of("produce", *topic.words, "-m", "refused")

    name, *words = shlex.split(re.search(r"^# +docker compose exec -T (.*)", TEXT, re.MULTILINE)[1])
    printed = composition.execute(name, words)
    assert (printed.returncode, printed.stderr) == (0, "")
    broker.token = printed.stdout.strip()
    client = (*topic.words, "--token", broker.token)
    topic.subscribe()
    found = broker.request("GET", "/lookup/v2/topic/persistent/public/default/orders").body.decode()
    assert f"pulsar://127.0.0.1:{composition.port('gateway', binary['target'])}" in found
    output_of("produce", *client, "-m", "a", "-m", "b")
    assert output_of("consume", *client, "-s", "work", "-n", 1) == b"a\n"

    assert len(broker.read("/brokers")) == 2
    assert broker.read("/brokers/leaderBroker")["brokerId"]
    nodes = broker.show("/storage")["nodes"]
    assert sorted((it["rack"], it["trouble"]) for it in nodes) == [(f"rack-{number}", None) for number in [1, 2, 3]]
    # A load comes only through Redis.
    eventually(lambda: any(it["topics"] for owner in broker.show("/owners") for it in owner["bundles"]))

    assert deploy_function(broker, "shout", SHOUT, inputs=["quiet"], output="loud").trigger("hi") == "HI"

    assert set(composition.stop().values()) == {0}
    composition.up(but=["postgres"])
    assert output_of("consume", *client, "-s", "work", "-n", 1) == b"b\n"
