"""A broker process, and its topics as a test sees them."""

import json
import os
import sys
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPConnection, HTTPMessage
from itertools import pairwise
from tempfile import TemporaryFile
from urllib.parse import quote, urlencode

from program import PATIENCE, next_line, started, wait_until
from sockets import Socket

ANY_PORT = ("--http", "127.0.0.1:0")


def publish_rate(messages=-1, size=-1):
    return {"publishThrottlingRateInMsg": messages, "publishThrottlingRateInByte": size}


def dispatch_rate(messages=-1, size=-1, period=1):
    return {"dispatchThrottlingRateInMsg": messages, "dispatchThrottlingRateInByte": size, "ratePeriodInSecond": period}


def subscribe_rate(count, period):
    return {"subscribeThrottlingRatePerConsumer": count, "ratePeriodInSecond": period}


def quorums(ensemble, write, ack):
    return {"bookkeeperEnsemble": ensemble, "bookkeeperWriteQuorum": write, "bookkeeperAckQuorum": ack}


def persistence(ensemble, write, ack):
    """As the broker shows it."""
    return quorums(ensemble, write, ack) | {"managedLedgerMaxMarkDeleteRate": 0}


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    body: bytes

    def refusal(self):
        """The status, once the body has proved to be Pulsar's error."""
        assert self.status >= 400, self
        assert self.headers["Content-Type"] == "application/json", self
        assert list(json.loads(self.body)) == ["reason"], self
        return self.status

    def json(self):
        assert self.status == 200, self
        return json.loads(self.body)

    def reason(self):
        self.refusal()
        return json.loads(self.body)["reason"]


@contextmanager
def standalone(*flags, variables=None):
    with TemporaryFile() as log, started("standalone", *flags, variables=variables, stderr=log) as process:
        try:
            banner = next_line(process).decode()
            assert banner, "the broker did not start"
            broker = Broker(process, banner.split()[-1])
            # Unlike `read`, it leaves alone the position that the process writes at.
            broker.log = lambda: os.pread(log.fileno(), 1 << 20, 0).decode()
            with broker.sockets:
                yield broker
        finally:
            log.seek(0)
            text = log.read().decode()
            sys.stderr.write(text)
        assert "panicked" not in text


class Broker:
    def __init__(self, process, url):
        self.process, self.url, self.token = process, url, None
        self.address = url.removeprefix("http://")
        self.sockets, self.listeners = ExitStack(), {}

    def listener(self, scheme):
        """Its URL, from the lines that follow the banner's first."""
        while scheme not in self.listeners:
            url = next_line(self.process).decode().split()[-1]
            self.listeners[url.split("://")[0]] = url
        return self.listeners[scheme]

    def credentials(self):
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def request(self, method, path, body=None, headers=None):
        """Bytes are sent as they are, and any other body as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | self.credentials() | (headers or {})
        with closing(HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def admin(self, method, path, body=None, headers=None):
        return self.request(method, f"/admin/v2{path}", body, headers)

    def read(self, path):
        answer = self.admin("GET", path)
        assert (answer.status, answer.headers["Content-Type"]) == (200, "application/json"), answer
        return json.loads(answer.body)

    def post(self, path, body=None):
        """For the few writes that answer with a body."""
        answer = self.admin("POST", path, body)
        assert answer.status == 200, answer
        return json.loads(answer.body)

    def is_unset(self, path):
        """Pulsar answers 200 for some policies and 204 for others, and its clients look only at the body."""
        answer = self.admin("GET", path)
        assert answer.status in {200, 204}, answer
        return not answer.body

    def write(self, method, path, body=None, headers=None):
        answer = self.admin(method, path, body, headers)
        assert (answer.status, answer.body) == (204, b""), answer

    def refusal(self, method, path, body=None):
        return self.admin(method, path, body).refusal()

    def show(self, path):
        """Reads one of the routes that Pulsar lacks."""
        answer = self.request("GET", f"/api/v1{path}")
        assert answer.status == 200, answer
        return json.loads(answer.body)

    def lookup(self, headers=None):
        answer = self.request("GET", "/lookup/v2/topic/persistent/public/default/any", headers=headers)
        assert answer.status == 200, answer
        return json.loads(answer.body)

    @cached_property
    def pulsar_url(self):
        return self.lookup()["brokerUrl"]

    @property
    def pulsar_address(self):
        return self.pulsar_url.removeprefix("pulsar://")

    def bundles(self, namespace):
        data = self.read(f"/namespaces/{namespace}/bundles")
        assert data["numBundles"] == len(data["boundaries"]) - 1
        return [f"{lower}_{upper}" for lower, upper in pairwise(data["boundaries"])]

    def socket(self, path, headers=None, version="v2"):
        socket = Socket(f"ws://{self.address}/ws/{version}{path}", self.credentials() | (headers or {}))
        return self.sockets.enter_context(closing(socket))

    def topic(self, local, namespace="public/default", domain="persistent"):
        return Topic(self, namespace, local, domain)

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)


class Topic:
    def __init__(self, broker, namespace, local, domain="persistent"):
        self.broker, self.namespace, self.local = broker, namespace, local
        self.name = f"{domain}://{namespace}/{local}"
        self.path = f"/{domain}/{namespace}/{quote(local, safe='')}"
        self.schema_path = self.path.replace(domain, "schemas", 1)
        # What a command needs to reach it.
        self.words = (self.name, "--url", broker.url)

    def partition(self, index):
        return Topic(self.broker, self.namespace, f"{self.local}-partition-{index}")

    def producer(self, **query):
        return self.broker.socket(f"/producer{self.path}?{urlencode(query)}")

    def consumer(self, subscription="work", **query):
        return self.broker.socket(f"/consumer{self.path}/{subscription}?{urlencode(query)}")

    def reader(self, **query):
        return self.broker.socket(f"/reader{self.path}?{urlencode(query)}")

    def call(self, method, route, body=None, headers=None, **query):
        """One of its routes that Pulsar lacks."""
        return self.broker.request(method, f"/api/v1/topics{self.path}/{route}?{urlencode(query)}", body, headers)

    def subscribe(self, subscription="work", place=None):
        """Gives the subscription's admin path."""
        path = f"{self.path}/subscription/{subscription}"
        self.broker.write("PUT", path, place)
        return path

    def publish(self, *payloads):
        with closing(self.producer()) as producer:
            return producer.publish_all(payloads)

    def contents(self):
        """Every payload of a plain topic."""
        with closing(self.reader(messageId="earliest")) as reader:
            return reader.payloads(self.entries(), acknowledge=True)

    def bundle(self):
        answer = self.broker.request("GET", f"/lookup/v2/topic{self.path}/bundle")
        assert answer.status == 200, answer
        return answer.body.decode()

    def stats(self):
        return self.broker.read(f"{self.path}/stats")

    def entries(self):
        """A batch is one, and so is each chunk."""
        return self.broker.read(f"{self.path}/internalStats")["numberOfEntries"]

    def backlog(self, subscription="work"):
        return self.stats()["subscriptions"][subscription]["msgBacklog"]

    def subscriptions(self):
        return sorted(self.broker.read(f"{self.path}/subscriptions"))

    def wait_for_backlog(self, count, subscription="work"):
        wait_until(lambda: self.backlog(subscription) == count)

    def wait_for_consumers(self, count):
        wait_until(lambda: sum(len(it["consumers"]) for it in self.stats()["subscriptions"].values()) == count)
