"""A WebSocket client that speaks JSON frames, and Pulsar's message ids."""

import json
import time
from base64 import b64decode, b64encode

import websocket

from program import PATIENCE

LEDGER, ENTRY, PARTITION, BATCH_SIZE = 1, 2, 3, 6
HEARTBEATS = {websocket.ABNF.OPCODE_PING, websocket.ABNF.OPCODE_PONG}


class RefusedError(Exception):
    def __init__(self, status, body):
        """Pulsar's body is a page of HTML."""
        is_json = (body or b"").startswith(b"{")
        super().__init__(f"{status} {json.loads(body)['reason'] if is_json else ' '.join(str(body).split())}")


def encoded(payload):
    return b64encode(payload).decode()


def id_fields(message_id):
    """Decodes the protobuf of an id, all of whose fields are varints."""
    numbers, number, shift = [], 0, 0
    for byte in b64decode(message_id, validate=True):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return {tag >> 3: value for tag, value in zip(numbers[::2], numbers[1::2], strict=True)}


def place(message_id):
    """An id as the admin API takes it."""
    fields = id_fields(message_id)
    return {"ledgerId": fields[LEDGER], "entryId": fields[ENTRY], "partitionIndex": fields.get(PARTITION, -1)}


class Socket:
    def __init__(self, url, headers):
        headers = dict(headers)
        options = {"host": headers.pop("Host", None), "suppress_origin": True, "skip_utf8_validation": True}
        try:
            self.wire = websocket.create_connection(url, PATIENCE, header=headers, **options)
        except websocket.WebSocketBadStatusException as error:
            raise RefusedError(error.status_code, error.resp_body) from None

    def close(self):
        self.wire.close(timeout=PATIENCE)
        self.wire.shutdown()

    def send(self, frame):
        self.wire.send(json.dumps(frame))

    def next_frame(self):
        """Each of the broker's pings starts the socket's own timeout again, so that alone would never end a wait."""
        deadline = time.monotonic() + 2 * self.wire.gettimeout()
        while (frame := self.wire.recv_data(control_frame=True))[0] in HEARTBEATS:
            assert time.monotonic() < deadline, "only pings came"
        return frame

    def receive_text(self):
        opcode, data = self.next_frame()
        assert opcode == websocket.ABNF.OPCODE_TEXT, (opcode, data)
        return data.decode()

    def receive(self):
        return json.loads(self.receive_text())

    def ask(self, frame):
        self.send(frame)
        return self.receive()

    def closing_code(self):
        opcode, data = self.next_frame()
        assert opcode == websocket.ABNF.OPCODE_CLOSE, data
        return int.from_bytes(data[:2], "big")

    def publish(self, payload=b"", **fields):
        receipt = self.ask({"payload": encoded(payload), **fields})
        assert receipt["result"] == "ok", receipt
        return receipt["messageId"]

    def publish_all(self, payloads):
        for payload in payloads:
            self.send({"payload": encoded(payload)})
        return [self.receive()["messageId"] for _ in payloads]

    def payloads(self, count, acknowledge=False):
        payloads = []
        for _ in range(count):
            message = self.receive()
            payloads.append(b64decode(message["payload"], validate=True))
            if acknowledge:
                self.send({"messageId": message["messageId"]})
        return payloads

    def is_quiet(self):
        """Whether a question is answered with no other frame before it, which stands in for waiting a while."""
        return self.ask({"type": "isEndOfTopic"}) == {"endOfTopic": False}
