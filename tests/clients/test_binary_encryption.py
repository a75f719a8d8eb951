"""Payloads that clients encrypt from end to end."""

import json
import os
import zlib
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.asymmetric.padding import MGF1, OAEP
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from certificates import write_encryption_keys
from libraries import refused
from sockets import RefusedError, encoded

PADDING = OAEP(MGF1(SHA1()), SHA1(), None)
SECRETS = [b"first secret", b"second secret " * 100]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    write_encryption_keys(folder)
    return folder


def decrypted(frame, keys):
    """Needs nothing but the frame and the private key."""
    context, private = frame["encryptionContext"], load_pem_private_key((keys / "private.pem").read_bytes(), None)
    key = private.decrypt(b64decode(context["keys"]["app"]["keyValue"]), PADDING)
    return AESGCM(key).decrypt(b64decode(context["param"]), b64decode(frame["payload"]), None)


@pytest.mark.parametrize("batch", [0, 2], ids=["single", "batched"])
def test_what_one_library_encrypts_every_library_decrypts(clients, language, topic, keys, batch):
    # Go decrypts only if the plain size is given, and Python gives it only when it compresses.
    clients[language].publish(topic, *SECRETS, keys=str(keys), batch=batch, compression="ZSTD")
    for name, client in clients.items():
        assert client.consumer(topic, name, keys=str(keys)).payloads(2) == SECRETS, name


def test_a_websocket_gets_the_ciphertext_and_what_it_needs_to_decrypt(client, topic, keys):
    consumer = topic.consumer(cryptoFailureAction="CONSUME")
    client.publish(topic, SECRETS[0], keys=str(keys))
    assert decrypted(consumer.receive(), keys) == SECRETS[0]


@pytest.mark.geminga_only("Pulsar sends nothing, and the subscription stalls")
def test_a_websocket_gets_ciphertext_by_default_and_an_error_with_the_id_if_it_asks_to_fail(java, topic, keys):
    plain, failing = topic.consumer("plain"), topic.consumer(cryptoFailureAction="FAIL")
    java.publish(topic, SECRETS[0], keys=str(keys))
    frame, error = plain.receive(), failing.receive()
    assert decrypted(frame, keys) == SECRETS[0]
    assert (error["result"].split(":")[0], error["messageId"]) == ("error", frame["messageId"])
    assert "payload" not in error
    failing.send({"messageId": error["messageId"]})
    topic.wait_for_backlog(0)


def test_a_websocket_may_have_what_is_encrypted_discarded(java, topic, keys):
    consumer = topic.consumer(cryptoFailureAction="DISCARD")
    java.publish(topic, SECRETS[0], keys=str(keys))
    java.publish(topic, b"clear")
    assert consumer.payloads(1) == [b"clear"]
    topic.wait_for_backlog(1)


def test_a_websocket_gets_an_encrypted_batch_as_one_message_that_says_how_to_open_it(java, topic, keys):
    consumer = topic.consumer(cryptoFailureAction="CONSUME")
    java.publish(topic, *SECRETS, keys=str(keys), batch=2, compression="ZLIB")
    frame = consumer.receive()
    context, batch = frame["encryptionContext"], zlib.decompressobj().decompress(decrypted(frame, keys))
    assert (context["compressionType"], context["batchSize"]) == ("ZLIB", 2)
    assert context["uncompressedMessageSize"] == len(batch)
    assert all(secret in batch for secret in SECRETS)
    consumer.send({"messageId": frame["messageId"]})
    topic.wait_for_backlog(0)


def test_a_websocket_publishes_what_it_has_encrypted_itself(client, topic, keys):
    key, nonce = AESGCM.generate_key(256), os.urandom(12)
    sealed = load_pem_public_key((keys / "public.pem").read_bytes()).encrypt(key, PADDING)
    described = json.dumps({"app": {"keyValue": encoded(sealed), "metadata": {}}})
    consumer, producer = (
        client.consumer(topic, keys=str(keys)),
        topic.producer(encryptionKeys=encoded(described.encode())),
    )
    ciphertext = AESGCM(key).encrypt(nonce, SECRETS[0], None)
    plain = {"compressionType": "NONE", "uncompressedMessageSize": len(SECRETS[0])}
    producer.publish(ciphertext, encryptionParam=encoded(nonce), **plain)
    assert consumer.payloads(1) == SECRETS[:1]


@pytest.fixture
def secret_topic(broker, namespace):
    broker.write("POST", f"/namespaces/{namespace}/encryptionRequired", True)
    return broker.topic("orders", namespace)


def test_a_namespace_may_require_encryption(clients, secret_topic, keys):
    """Only Go gives up at once when it is refused. It also never says that it encrypts, and so is always refused."""
    with refused("(?i)encrypt"):
        clients["go"].producer(secret_topic)
    for language, secret in zip(["python", "java"], SECRETS, strict=True):
        clients[language].publish(secret_topic, secret, keys=str(keys))
    assert clients["java"].consumer(secret_topic, keys=str(keys)).payloads(2) == SECRETS


@pytest.mark.geminga_only("Pulsar lets REST publish in the clear")
def test_encryption_is_required_of_websockets_and_rest_too(broker, secret_topic):
    broker.write("PUT", secret_topic.path)
    with pytest.raises(RefusedError, match=r"(?i)encrypt"):
        secret_topic.producer()
    answer = broker.request("POST", f"/topics{secret_topic.path}", {"messages": [{"payload": "clear"}]})
    assert "encrypt" in answer.reason().lower()
    assert secret_topic.entries() == 0
