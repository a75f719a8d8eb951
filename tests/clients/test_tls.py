"""TLS on both ports, client certificates as roles, and new certificates without a restart."""

import json
import shutil
import socket
import ssl
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import websocket

from broker import ANY_PORT, standalone
from certificates import Authority
from libraries import only, refused
from program import PATIENCE, complaint_of, token_for, wait_until
from sockets import encoded

SCHEMES = ["https", "pulsar+ssl"]


def tls_flags(files):
    listeners = ["--https", "127.0.0.1:0", "--pulsar-tls", "127.0.0.1:0"]
    return [*listeners, "--tls-cert", files["certificate"], "--tls-key", files["key"]]


def context_of(authority, files=None):
    context = ssl.create_default_context(cafile=authority.file)
    if files:
        context.load_cert_chain(files["certificate"], files["key"])
    return context


def get(broker, context, path, headers=None):
    """Gives the status and the body."""
    address = urlsplit(broker.listener("https")).netloc
    with closing(HTTPSConnection(address, timeout=PATIENCE, context=context)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def served_names(broker, authority):
    """The common name in each port's certificate."""

    def name_at(url):
        with (
            socket.create_connection((url.hostname, url.port), PATIENCE) as plain,
            context_of(authority).wrap_socket(plain, server_hostname=url.hostname) as connection,
        ):
            return connection.getpeercert()["subject"][0][0][1]

    return [name_at(urlsplit(broker.listener(scheme))) for scheme in SCHEMES]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    """An authority that nobody trusts."""
    return Authority(tmp_path_factory.mktemp("stranger"))


@pytest.fixture(scope="module")
def trust(authority):
    return str(authority.file)


@pytest.fixture(scope="module")
def broker(tmp_path_factory, authority):
    with standalone(
        *ANY_PORT, "--data-dir", tmp_path_factory.mktemp("data"), *tls_flags(authority.issue("open"))
    ) as it:
        yield it


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_library_publishes_and_consumes_over_tls(connect, broker, language, partitioned, trust, scheme):
    client, payload = connect(language, broker.listener(scheme), trust=trust), bytes(range(256)) * 4096
    consumer = client.consumer(partitioned)
    client.publish(partitioned, payload)
    assert consumer.payloads(1) == [payload]


@only("go", "java")
def test_an_admin_client_works_over_tls(connect_admin, broker, language, topic, trust):
    topic.subscribe()
    stats = connect_admin(language, broker.listener("https"), trust=trust).topics().get_stats(topic.name)
    assert list(stats["subscriptions"]) == ["work"]


def test_a_websocket_works_over_tls(broker, authority, topic):
    url = f"{broker.listener('https').replace('https', 'wss')}/ws/v2/producer{topic.path}"
    options = {"sslopt": {"context": context_of(authority)}, "suppress_origin": True}
    with closing(websocket.create_connection(url, PATIENCE, **options)) as wire:
        wire.send(json.dumps({"payload": encoded(b"a")}))
        assert json.loads(wire.recv())["result"] == "ok"
    assert topic.contents() == [b"a"]


def test_a_lookup_gives_the_addresses_for_tls(broker, authority):
    _, body = get(broker, context_of(authority), "/lookup/v2/topic/persistent/public/default/any")
    found = json.loads(body)
    assert [found["httpUrlTls"], found["brokerUrlTls"]] == [broker.listener(it) for it in SCHEMES]


def test_the_address_for_tls_may_be_advertised(start_broker, authority):
    broker = start_broker(*tls_flags(authority.issue("mapped")), "--advertise-pulsar-tls", "localhost:16651")
    assert broker.lookup()["brokerUrlTls"] == "pulsar+ssl://localhost:16651"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_silent_or_plain_connection_holds_up_no_other(broker, authority, scheme):
    url = urlsplit(broker.listener(scheme))
    address = (url.hostname, url.port)
    with socket.create_connection(address), socket.create_connection(address, PATIENCE) as plain:
        plain.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        with suppress(ConnectionResetError), plain.makefile("rb") as answer:
            assert b"HTTP" not in answer.read()
        assert served_names(broker, authority) == ["open"] * 2


def install(files, served):
    for name, path in files.items():
        shutil.copy(path, served[name])


def test_new_files_are_served_without_a_restart_and_broken_ones_are_not(connect, start_broker, authority, trust):
    served = authority.issue("first")
    broker = start_broker(*tls_flags(served))
    topic = broker.topic("orders")
    producer = connect("go", broker.listener("pulsar+ssl"), trust=trust).producer(topic)
    assert served_names(broker, authority) == ["first"] * 2

    logged = len(broker.log())
    Path(served["certificate"]).write_text("half a certificate")
    wait_until(lambda: served["certificate"] in broker.log()[logged:], pause=0.05)
    assert served_names(broker, authority) == ["first"] * 2

    install(authority.issue("second"), served)
    wait_until(lambda: served_names(broker, authority) == ["second"] * 2, pause=0.05)
    producer.send(b"a")
    assert topic.contents() == [b"a"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_were_saved_on_windows_serve(start_broker, authority, encoding):
    served = authority.issue("saved")
    for path in (Path(served["certificate"]), Path(served["key"])):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert served_names(start_broker(*tls_flags(served)), authority) == ["saved"] * 2


def test_files_that_cannot_serve_are_named_at_the_start(authority, tmp_path):
    def complaint(*flags):
        return complaint_of("standalone", *ANY_PORT, "--data-dir", tmp_path / "data", *flags)

    files, other = authority.issue("one"), authority.issue("other")
    assert "--tls-cert" in complaint("--https", "127.0.0.1:0")
    assert "absent.pem" in complaint(*tls_flags(files | {"certificate": tmp_path / "absent.pem"}))
    assert "other.key" in complaint(*tls_flags(files | {"key": other["key"]}))


class TestClientCertificates:
    @pytest.fixture(scope="class")
    @classmethod
    def broker(cls, tmp_path_factory, authority, key):
        flags = [*tls_flags(authority.issue("guarded")), "--tls-client-ca", authority.file, "--token-secret-key", key]
        with standalone(*ANY_PORT, "--data-dir", tmp_path_factory.mktemp("data"), *flags) as broker:
            broker.token = token_for(key, "admin")
            broker.write("POST", "/namespaces/public/default/permissions/till", ["produce"])
            yield broker

    @pytest.mark.parametrize("scheme", SCHEMES)
    def test_the_common_name_is_the_role(self, connect, broker, language, topic, authority, trust, scheme):
        client = connect(language, broker.listener(scheme), trust=trust, **authority.issue("till"))
        client.publish(topic, b"a")
        with refused("(?i)authoriz"):
            client.consumer(topic)
        assert topic.contents() == [b"a"]

    def test_a_token_still_works(self, connect, broker, language, topic, trust, key, tmp_path):
        (tmp_path / "token").write_text(token_for(key, "till"))
        client = connect(language, broker.listener("pulsar+ssl"), trust=trust, token_file=str(tmp_path / "token"))
        client.publish(topic, b"a")
        assert topic.contents() == [b"a"]

    @only("go", "java")
    def test_an_admin_client_presents_one(self, connect_admin, broker, language, authority, trust):
        def bundles_as(role):
            admin = connect_admin(language, broker.listener("https"), trust=trust, **authority.issue(role))
            return admin.namespaces().get_policies("public/default")["bundles"]["numBundles"]

        assert bundles_as("admin") == 16
        with refused("code: 40[13]"):
            bundles_as("till")

    def test_a_client_without_one_has_no_role(self, broker, authority):
        assert get(broker, context_of(authority), "/admin/v2/tenants")[0] == 401

    def test_one_from_another_authority_gives_no_role(self, connect, broker, topic, authority, stranger, trust):
        files = stranger.issue("admin")
        with pytest.raises((ssl.SSLError, ConnectionError)):
            get(broker, context_of(authority, files), "/admin/v2/tenants")
        with refused("(?i)authenticat|ssl|connect"):
            connect("java", broker.listener("pulsar+ssl"), trust=trust, timeout=1, **files).producer(topic)
        assert broker.refusal("GET", f"{topic.path}/stats") == 404


def test_an_authority_for_clients_turns_authentication_on_and_may_be_replaced(
    start_broker, authority, stranger, tmp_path
):
    trusted = shutil.copy(authority.file, tmp_path / "clients.pem")
    broker = start_broker(*tls_flags(authority.issue("alone")), "--tls-client-ca", trusted)
    old, new = (context_of(authority, it.issue("admin")) for it in [authority, stranger])

    def is_let_in(context):
        with suppress(ssl.SSLError, ConnectionError):
            return get(broker, context, "/admin/v2/tenants") == (200, b'["public"]')
        return False

    assert broker.refusal("GET", "/tenants") == 401
    assert (is_let_in(old), is_let_in(new)) == (True, False)
    shutil.copy(stranger.file, trusted)
    wait_until(lambda: is_let_in(new), pause=0.05)
    assert not is_let_in(old)
