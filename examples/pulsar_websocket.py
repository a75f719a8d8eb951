"""Sends each line of a file to a topic, and prints the lines as they come back.

It uses only what Apache Pulsar's WebSocket API has.

    pip install websocket-client
    python3 pulsar_websocket.py app.log > copy.log
"""

import argparse
import json
import re
import sys
from base64 import b64decode, b64encode
from contextlib import closing
from itertools import islice
from pathlib import Path
from urllib.parse import quote

import websocket

# Waiting for each receipt in turn would cost one disk sync a line.
LINES_IN_FLIGHT = 500


def connect(url: str, role: str, topic: str, token: str | None) -> websocket.WebSocket:
    headers = [f"Authorization: Bearer {token}"] if token else []
    address = f"{re.sub('^http', 'ws', url).rstrip('/')}/ws/v2/{role}/persistent/{quote(topic)}"
    return websocket.create_connection(address, header=headers, timeout=60)


def send(producer: websocket.WebSocket, lines: list[bytes]) -> None:
    for line in lines:
        producer.send(json.dumps({"payload": b64encode(line.removesuffix(b"\n")).decode()}))
    for _ in lines:
        receipt = json.loads(producer.recv())
        if receipt["result"] != "ok":
            sys.exit(f"a line was not stored: {receipt['errorMsg']}")


def receive(reader: websocket.WebSocket) -> bytes:
    message = json.loads(reader.recv())
    # The broker stops sending to a reader that does not acknowledge.
    reader.send(json.dumps({"messageId": message["messageId"]}))
    return b64decode(message["payload"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Send a file through a topic, line by line.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--url", default="ws://127.0.0.1:8080", help="default: %(default)s")
    parser.add_argument("--topic", default="public/default/lines", help="default: %(default)s")
    parser.add_argument("--token")
    options = parser.parse_args()

    with (
        options.file.open("rb") as file,
        # A reader starts at the end of the topic, so it must be there before the first line.
        closing(connect(options.url, "reader", options.topic, options.token)) as reader,
        closing(connect(options.url, "producer", options.topic, options.token)) as producer,
    ):
        while lines := list(islice(file, LINES_IN_FLIGHT)):
            send(producer, lines)
            sys.stdout.buffer.writelines(receive(reader) + b"\n" for _ in lines)


if __name__ == "__main__":
    try:
        main()
    except websocket.WebSocketBadStatusException as refusal:
        sys.exit(f"the broker refused with status {refusal.status_code}: {(refusal.resp_body or b'').decode()}")
    except (OSError, websocket.WebSocketException) as error:
        sys.exit(str(error))
