"""Messages and their ids, the same whichever client handles them."""

from base64 import b64decode
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from typing import Any

from sockets import encoded


@dataclass(frozen=True, order=True)
class Id:
    partition: int
    ledger: int
    entry: int
    # Libraries differ on whether a message that is in no batch has 0 or -1.
    index: int
    # The protobuf in base64, which every client takes.
    text: str = field(compare=False)

    @property
    def position(self):
        return (self.ledger, self.entry)

    @property
    def place(self):
        """As the admin API takes it."""
        return {"ledgerId": self.ledger, "entryId": self.entry}


@dataclass
class Message:
    """Equal to another if all that its sender chose is."""

    payload: bytes = b""
    key: str | None = None
    ordering_key: str | None = None
    properties: dict = field(default_factory=dict)
    event_time: int | None = None
    value: Any = None
    delay: int | None = None

    def for_driver(self):
        return {name: it for name, it in asdict(self).items() if it} | {"payload": encoded(self.payload)}

    def for_socket(self):
        time = self.event_time and datetime.fromtimestamp(self.event_time / 1000, timezone.utc)
        fields = {"key": self.key, "properties": self.properties, "eventTime": time and time.isoformat()}
        return {name: it for name, it in fields.items() if it}

    @classmethod
    def from_driver(cls, fields):
        chosen = {name: fields.get(name) or None for name in ["key", "ordering_key", "event_time", "value"]}
        message = cls(b64decode(fields["payload"] or ""), properties=fields["properties"] or {}, **chosen)
        message.id = Id(**fields["id"])
        for name in ["number", "topic", "publish_time", "redeliveries", "schema_version"]:
            setattr(message, name, fields.get(name))
        return message

    @classmethod
    def from_socket(cls, frame):
        time = frame.get("eventTime") and datetime.strptime(frame["eventTime"], "%Y-%m-%dT%H:%M:%S.%f%z")
        millis = time and round(time.timestamp() * 1000)
        return cls(b64decode(frame["payload"]), frame.get("key"), properties=frame["properties"], event_time=millis)


def numbered(count, start=0):
    return [b"%d" % number for number in range(start, start + count)]


def letters(text):
    """A payload for each."""
    return [letter.encode() for letter in text]


def text_of(messages):
    return b"".join(message.payload for message in messages).decode()
