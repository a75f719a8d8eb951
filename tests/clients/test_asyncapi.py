"""openapi/websocket.yaml, against AsyncAPI's own schema, the broker's routes, and the frames of real sockets."""

import json
import os
from functools import reduce
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from jsonschema import Draft7Validator

from program import ROOT, output_of, wait_until
from sockets import encoded

SOURCE = yaml.safe_load((ROOT / "openapi/websocket.yaml").read_text())
# A gap needs a ledger to have been deleted, which takes too long here. So does a second cluster.
NOT_PROVOKED = {("Delivery", "gap"), ("Undeliverable", "gap"), ("Delivery", "replicatedFrom")}


def resolved(node):
    match node:
        case {"$ref": reference}:
            return resolved(reduce(dict.__getitem__, reference.split("/")[1:], SOURCE))
        case dict():
            return {key: resolved(it) for key, it in node.items()}
        case list():
            return list(map(resolved, node))
    return node


DOCUMENT = resolved(SOURCE)
FRAMES = {name: it["payload"] for name, it in DOCUMENT["components"]["messages"].items()}


def query_of(channel):
    return DOCUMENT["channels"][channel]["bindings"]["ws"]["query"]


def properties_of(schema):
    return reduce(dict.__or__, map(properties_of, schema.get("allOf", [])), schema["properties"])


def messages_of(channel, action):
    (names,) = (
        [message["$ref"].rpartition("/")[2] for message in it["messages"]]
        for it in SOURCE["operations"].values()
        if (it["channel"]["$ref"], it["action"]) == (f"#/channels/{channel}", action)
    )
    return names


class CheckedSocket:
    """Each frame must fit exactly one of its channel's messages, and have no field that the message lacks."""

    def __init__(self, topic, seen, channel, **query):
        Draft7Validator(query_of(channel)).validate(query)
        tenant, namespace = topic.namespace.split("/")
        names = {"domain": "persistent", "tenant": tenant, "namespace": namespace, "topic": topic.local}
        address = DOCUMENT["channels"][channel]["address"].format(**names, subscription=channel)
        _, _, version, path = address.split("/", 3)
        texts = {name: it if isinstance(it, str) else json.dumps(it) for name, it in query.items()}
        self.socket = topic.broker.socket(f"/{path}?{urlencode(texts)}", version=version)
        self.channel, self.seen = channel, seen

    def check(self, action, frame):
        fitting = [it for it in messages_of(self.channel, action) if Draft7Validator(FRAMES[it]).is_valid(frame)]
        assert len(fitting) == 1, f"{frame} fits {fitting}"
        assert frame.keys() <= FRAMES[fitting[0]]["properties"].keys()
        self.seen |= {(fitting[0], field) for field in frame}
        return fitting[0]

    def send(self, **frame):
        self.check("receive", frame)
        self.socket.send(frame)

    def expect(self, message):
        frame = self.socket.receive()
        assert self.check("send", frame) == message, frame
        return frame

    def ask(self, answer, **frame):
        self.send(**frame)
        return self.expect(answer)


def test_it_is_asyncapi_3():
    path = os.environ.get("TEST_ASYNCAPI_SCHEMA") or pytest.skip("tests/run installed no AsyncAPI schema")
    Draft7Validator(json.loads(Path(path).read_text())).validate(SOURCE)
    assert SOURCE["info"]["version"] == output_of("--version").decode().split()[1]


def test_it_has_the_sockets_and_parameters_of_the_openapi_document(broker):
    paths = broker.request("GET", "/openapi.json").json()["paths"]
    served = {
        (path, it["name"])
        for path, routes in paths.items()
        if path.startswith("/ws/")
        for it in routes["get"]["parameters"]
        if it["in"] == "query"
    }
    channels = {name: it["address"].replace("{domain}", "persistent") for name, it in DOCUMENT["channels"].items()}
    assert {(path, it) for name, path in channels.items() for it in properties_of(query_of(name))} == served


@pytest.mark.parametrize("channel", ["producer", "consumer", "reader"])
def test_the_broker_takes_each_value_that_it_lists(topic, channel):
    for name, schema in properties_of(query_of(channel)).items():
        for index, value in enumerate(schema.get("enum", [schema["default"]] if "default" in schema else [])):
            CheckedSocket(topic.broker.topic(f"{topic.local}-{name}-{index}"), set(), channel, **{name: value})


def publish_every_kind(open_socket, token):
    producer = open_socket("producer", producerName="shop", deduplicate=True)
    about = {"key": "a", "orderingKey": "b", "properties": {"c": "d"}, "eventTime": "2026-01-31T09:30:00Z"}
    producer.ask("Receipt", payload=encoded(b"text"), context="1", sequenceId=7, deliverAt=1, **about)
    producer.ask("Receipt", payload=encoded(b"text"), sequenceId=7)
    producer.ask("Receipt", payload=encoded(b"\xff"), deliverAfterMs=0, replicationClusters=[], disableReplication=True)
    producer.ask("Error", payload="", partition=9, context="2")
    producer.ask("Confirmation", type="refreshToken", token=token, context="3")
    keys = encoded(json.dumps({"one": {"keyValue": encoded(b"sealed")}}).encode())
    sealed = {"encryptionParam": encoded(b"nonce"), "compressionType": "LZ4", "uncompressedMessageSize": 9}
    open_socket("producer", encryptionKeys=keys).ask("Receipt", payload=encoded(b"cipher"), **sealed)


def receive_every_kind(socket):
    return [socket.expect(message)["messageId"] for message in ["Delivery", "Undeliverable", "Delivery"]]


def consume(consumer):
    consumer.ask("Confirmation", type="permit", permitMessages=3, context="1")
    first, second, third = receive_every_kind(consumer)
    consumer.ask("Confirmation", messageId=first, context="2")
    consumer.ask("Confirmation", type="cumulativeAcknowledge", messageId=second, context="3")
    consumer.ask("Confirmation", type="negativeAcknowledge", messageId=third, context="4")
    consumer.ask("EndOfTopic", type="isEndOfTopic", context="5")
    consumer.ask("Error", type="refreshToken", token="forged")
    consumer.ask("Confirmation", type="unsubscribe", context="6")


def read(reader):
    reader.send(messageId=receive_every_kind(reader)[0])
    reader.ask("EndOfTopic", type="isEndOfTopic")
    reader.ask("Confirmation", type="seek", timestamp=0, context="1")
    receive_every_kind(reader)
    reader.ask("Confirmation", type="seek", messageId="latest", context="2")


def greet(open_socket, topic):
    open_socket("producer", producerName="shop", deduplicate=True, greeting=True).expect("Refusal")
    till = open_socket("producer", producerName="till", deduplicate=True)
    till.ask("Receipt", payload="")
    till.socket.close()
    wait_until(lambda: "till" not in [it["producerName"] for it in topic.stats()["publishers"]])
    open_socket("producer", producerName="till", deduplicate=True, greeting=True).expect("Greeting")
    reader = open_socket("reader", payloadEncoding="text", messageId="earliest", greeting=True, bookmarks=True)
    start = reader.expect("Greeting")["bookmark"]
    receive_every_kind(reader)
    again = open_socket("reader", payloadEncoding="text", bookmark=start, pullMode=True)
    again.ask("Confirmation", type="permit", permitMessages=3, context="1")
    receive_every_kind(again)


def test_real_frames_fit_it_and_between_them_have_every_field(guarded_broker, name):
    topic, seen = guarded_broker.topic(name), set()

    def open_socket(channel, **query):
        return CheckedSocket(topic, seen, channel, **query)

    pulling = {"payloadEncoding": "text", "pullMode": True}
    consumers = [open_socket("consumer", **pulling), open_socket("consumerOfSeveralTopics", topics=name, **pulling)]
    publish_every_kind(open_socket, guarded_broker.token)
    read(open_socket("reader", payloadEncoding="text", messageId="earliest"))
    for consumer in consumers:
        consume(consumer)
    greet(open_socket, topic)
    assert {(message, field) for message, it in FRAMES.items() for field in it["properties"]} - seen == NOT_PROVOKED
