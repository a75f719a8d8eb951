"""Functions and connectors as a test sees them, and a server for webhooks."""

import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from program import wait_until

SHOUT = "export default (input) => input.toUpperCase()"
ONCE = {"processingGuarantees": "EFFECTIVELY_ONCE"}
QUICK_RETRIES = {"negativeAckRedeliveryDelayMs": 10}


def form(parts):
    """A body and its headers. A part is bytes, text, a value for JSON, or a file's name and bytes."""
    body = b""
    for name, part in parts.items():
        file, content = part if isinstance(part, tuple) else ("", part)
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        head = f'--cut\r\nContent-Disposition: form-data; name="{name}"; filename="{file}"\r\n\r\n'
        body += head.encode() + content + b"\r\n"
    return body + b"--cut--\r\n", {"Content-Type": "multipart/form-data; boundary=cut"}


class Component:
    def __init__(self, broker, kind, name, namespace="public/default"):
        self.broker, self.kind, self.path = broker, kind, f"/admin/v3/{kind}s/{namespace}/{name}"
        self.subscription = f"{namespace}/{name}{':sink' if kind == 'sink' else ''}"

    def upload(self, method, code=None, **config):
        parts = {f"{self.kind}Config": config} | ({} if code is None else {"data": code})
        return self.broker.request(method, self.path, *form(parts))

    def create(self, code=None, **config):
        answer = self.upload("POST", code, **config)
        assert answer.status == 204, answer
        return self

    def update(self, code=None, **config):
        answer = self.upload("PUT", code, **config)
        assert answer.status == 204, answer

    def get(self, route=""):
        return self.broker.request("GET", f"{self.path}{route}").json()

    def order(self, verb):
        assert self.broker.request("POST", f"{self.path}/{verb}").status == 204

    def delete(self):
        assert self.broker.request("DELETE", self.path).status == 204

    def instances(self):
        return [it["status"] for it in self.get("/status")["instances"]]

    def wait_for(self, condition):
        """Until it holds for the first instance's status, which it gives."""
        return wait_until(lambda: condition(status := self.instances()[0]) and status, pause=0.05)

    def wait_until_running(self):
        wait_until(lambda: all(it["running"] for it in self.instances()), pause=0.05)
        return self

    def failures(self):
        """Of messages."""
        field = "latestUserExceptions" if self.kind == "function" else "latestSinkExceptions"
        return [it["exceptionString"] for status in self.instances() for it in status[field]]

    def state(self, key):
        """Its text and its counter."""
        answer = self.broker.request("GET", f"{self.path}/state/{quote(key, safe='')}")
        value = {} if answer.status == 404 else answer.json()
        return value.get("stringValue"), value.get("numberValue")

    def trigger(self, payload, **parts):
        answer = self.broker.request("POST", f"{self.path}/trigger", *form({"data": payload} | parts))
        assert answer.status == 200, answer
        return answer.body.decode()

    def drain(self, topic):
        """Waits until it has acknowledged all of a topic."""
        wait_while_falling(lambda: topic.backlog(self.subscription))


def wait_while_falling(remaining):
    """Until nothing remains. A function yields to all else on a busy machine, so only a standstill is a failure."""
    least = remaining()
    while least > 0:
        (least,) = wait_until(lambda least=least: [it for it in [remaining()] if it < least], pause=0.05)


def deploy_function(broker, name, code, namespace="public/default", **config):
    return Component(broker, "function", name, namespace).create(code, **config)


def publish_texts(topic, messages):
    """Each is a key and a text."""
    with closing(topic.producer(payloadEncoding="text")) as producer:
        for start in range(0, len(messages), 500):
            frames = [{"key": key, "payload": text} for key, text in messages[start : start + 500]]
            producer.send(frames)
            assert {producer.receive()["result"] for _ in frames} == {"ok"}


def read_texts(topic, count=None):
    """The first messages of a topic, or all that a plain one has, as they arrive."""
    messages = []
    with closing(topic.reader(messageId="earliest", payloadEncoding="text")) as reader:
        for _ in range(topic.entries() if count is None else count):
            messages.append(reader.receive())
            reader.send({})
    return messages


def allow(broker, *addresses):
    assert broker.admin("POST", f"/brokers/configuration/connectorDestinations/{','.join(addresses)}").status == 200


@contextmanager
def webhook_server(answer=lambda body: 200):
    """Its `calls` are the headers, the body and the status of each request."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            length = int(self.headers["Content-Length"])
            if len(body := self.rfile.read(length)) == length:
                server.calls.append((self.headers, body, status := answer(body)))
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.send_header("Content-Length", "0")
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
