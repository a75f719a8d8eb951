"""Tokens and grants, as the client libraries meet them."""

import pytest

from definitions import ID, posted, record
from libraries import LANGUAGES, only, refused
from program import PATIENCE, SHORT_LIVED, token_for, wait_until
from relay import AUTH_RESPONSE, Relay

DENIED = "(?i)authoriz"


def publishers(topic):
    return {it["producerName"] for it in topic.stats()["publishers"]}


@pytest.fixture
def broker(guarded_broker):
    return guarded_broker


@pytest.fixture
def topic(broker, namespace):
    """Exists, in a namespace where "till" may produce and "packer" may consume."""
    topic = broker.topic("orders", namespace)
    broker.write("PUT", topic.path)
    broker.write("POST", f"/namespaces/{namespace}/permissions/till", ["produce"])
    broker.write("POST", f"/namespaces/{namespace}/permissions/packer", ["consume"])
    return topic


@pytest.fixture
def token_file(key, tmp_path):
    """Gives the file of a new token. One that has the same label is replaced."""

    def write(role, *flags, label=None):
        (tmp_path / "fresh").write_text(token_for(key, role, *flags))
        return str((tmp_path / "fresh").replace(tmp_path / (label or role)))

    return write


@pytest.fixture
def acting_as(connect, broker, language, token_file):
    return lambda role: connect(language, broker.pulsar_url, token_file=token_file(role))


@pytest.mark.parametrize("url", ["pulsar_url", "url"], ids=["binary lookup", "HTTP lookup"])
def test_each_role_does_what_it_was_granted(connect, broker, language, topic, token_file, url):
    till, packer = (connect(language, getattr(broker, url), token_file=token_file(it)) for it in ["till", "packer"])
    consumer = packer.consumer(topic)
    till.publish(topic, b"a")
    assert consumer.text(1) == packer.reader(topic).text(1) == "a"


def test_a_role_is_refused_what_it_was_not_granted(topic, acting_as):
    till, packer, stranger = map(acting_as, ["till", "packer", "stranger"])
    for attempt in [till.consumer, till.reader, packer.producer, stranger.producer, stranger.consumer]:
        with refused(DENIED):
            attempt(topic)
    assert (topic.subscriptions(), topic.stats()["publishers"]) == ([], [])


def test_a_subscription_may_be_kept_for_other_roles(broker, topic, acting_as):
    broker.write("POST", f"/namespaces/{topic.namespace}/permissions/subscription/work", ["other"])
    packer = acting_as("packer")
    with refused(DENIED):
        packer.consumer(topic, "work")
    packer.consumer(topic, "mine")
    assert topic.subscriptions() == ["mine"]


@only("java")
def test_a_pattern_needs_a_grant_on_the_namespace(topic, acting_as):
    pattern = f"persistent://{topic.namespace}/.*"
    topic.publish(b"a")
    assert acting_as("packer").consumer(pattern).text(1) == "a"
    with refused(DENIED):
        acting_as("stranger").consumer(pattern)


@pytest.mark.parametrize("token", [None, "not.a.token"], ids=["missing", "wrong"])
def test_a_client_without_a_good_token_cannot_connect(connect, broker, topic, tmp_path, token):
    """Only Java says why. The others see a failed connection, and try again until their time is up."""
    (tmp_path / "token").write_text(token or "")
    options = {"token_file": str(tmp_path / "token")} if token else {}
    clients = {it: connect(it, broker.pulsar_url, timeout=1, **options) for it in LANGUAGES}
    attempts = {name: client.start("producer", topic.name, {}) for name, client in clients.items()}
    for name, attempt in attempts.items():
        with refused("Authentication" if name == "java" else "(?i)connect|authenticat|timeout"):
            attempt.result(PATIENCE)
    assert topic.stats()["publishers"] == []


def test_a_token_that_runs_out_is_refreshed_on_the_same_connection_or_ends_it(connect, broker, topic, token_file):
    """One test for all libraries and both outcomes, so that they share the wait."""
    with Relay(broker.pulsar_address) as relay:
        producers = {}
        for language in LANGUAGES:
            # Starting a driver must not use up the token's life.
            connect(language, broker.pulsar_url)
        renewed, stale = (token_file("till", *SHORT_LIVED, label=it) for it in ["renewed", "stale"])
        for language in LANGUAGES:
            producers[language] = connect(language, relay.url, token_file=renewed).producer(topic, name=language)
            connect(language, broker.pulsar_url, token_file=stale).producer(topic, name=f"stale {language}")
        token_file("till", label="renewed")
        attachments, connections = relay.attachments(), len(relay.connections)

        # The stale token was made last, so by now both have expired.
        wait_until(lambda: publishers(topic) <= set(LANGUAGES), pause=0.05)
        for language, producer in producers.items():
            producer.send(language.encode())
        assert relay.commands.count(AUTH_RESPONSE) >= len(LANGUAGES)
        assert (relay.attachments(), len(relay.connections)) == (attachments, connections)
    assert topic.contents() == [it.encode() for it in LANGUAGES]


def test_a_refresh_cannot_change_the_role(connect, broker, topic, token_file):
    connect("java", broker.pulsar_url)
    path = token_file("till", *SHORT_LIVED, label="changing")
    connect("java", broker.pulsar_url, token_file=path).producer(topic)
    token_file("packer", label="changing")
    wait_until(lambda: not publishers(topic), pause=0.05)


@only("go", "java")
def test_an_admin_client_presents_its_token(connect_admin, broker, language, topic, token_file):
    admin, till = (connect_admin(language, broker.url, token_file=token_file(it)) for it in ["admin", "till"])
    listing = {"go": "list", "java": "get_tenants"}[language]
    assert "public" in getattr(admin.tenants(), listing)()
    with refused("code: 401"):
        getattr(till.tenants(), listing)()


def test_routes_that_publish_show_or_end_messages_need_their_rights(broker, topic, key):
    topic.subscribe()
    topic.publish(b"a")
    rest = ("POST", f"/topics{topic.path}", {"messages": [{"payload": "b"}]})
    examine = ("GET", f"/admin/v2{topic.path}/examinemessage", None)
    upload = ("POST", f"/admin/v2{topic.schema_path}/schema", posted(record(ID)))
    terminate = ("POST", f"/admin/v2{topic.path}/terminate", None)
    schemas = ("GET", f"/admin/v2{topic.schema_path}/schemas", None)

    def allowed(role, requests):
        headers = {"Authorization": f"Bearer {token_for(key, role)}"}
        statuses = [broker.request(*it, headers).status for it in requests]
        assert set(statuses) <= {200, 401, 403}
        return [it for it, status in zip(requests, statuses, strict=True) if status == 200]

    assert allowed("stranger", [rest, examine, upload, terminate, schemas]) == []
    assert allowed("till", [rest, examine, terminate, schemas]) == [rest, schemas]
    assert allowed("packer", [rest, examine, terminate, schemas]) == [examine, schemas]
