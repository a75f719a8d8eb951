"""The official client libraries, behind one interface. drivers/ has each one's options."""

import os
import sys
from pathlib import Path

import pytest

from messages import Id, Message, text_of
from program import PATIENCE, wait_until
from remote import RemoteError

LANGUAGES = ["python", "go", "java"]
# Seconds. A library gives up before the test does, so that the failure shows its error.
TIMEOUT = PATIENCE * 2 // 3


def only(*languages):
    """Marks a test of what the other libraries lack."""
    return pytest.mark.parametrize("language", languages)


def driver_command(language):
    if language == "python":
        return [sys.executable, Path(__file__).parent / "drivers/python/main.py"]
    built = os.environ.get(f"TEST_{language.upper()}_DRIVER") or pytest.skip(f"tests/run built no {language} driver")
    if language == "go":
        return [built]
    flags = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return ["java", *flags, "-cp", built, "driver.Main"]


class Wrapper:
    """What it does not define goes straight to the driver."""

    def __init__(self, remote):
        self.remote = remote

    def __getattr__(self, method):
        return getattr(self.remote, method)


class Client(Wrapper):
    def producer(self, topic, **options):
        return Producer(self.remote.producer(topic.name, options))

    def consumer(self, topic, subscription="work", start="earliest", **options):
        """A topic that is a string is a pattern."""
        options |= {"subscription": subscription, "start": start, "is_pattern": isinstance(topic, str)}
        return Consumer(self.remote.consumer(getattr(topic, "name", topic), options))

    def reader(self, topic, start="earliest", **options):
        return Source(self.remote.reader(topic.name, options | {"start": getattr(start, "text", start)}))

    def publish(self, topic, *messages, **options):
        producer = self.producer(topic, **options)
        ids = producer.send(*messages)
        producer.close()
        return ids


class Producer(Wrapper):
    def send(self, *messages):
        """Sends all before it waits for any. With `batch`, the last batch goes even if it is not full."""
        return [Id(**it) for it in self.start_sending(*messages).result(PATIENCE)]

    def start_sending(self, *messages):
        """Gives a future."""
        messages = [Message(it) if isinstance(it, bytes) else it for it in messages]
        return self.remote.start("send", [it.for_driver() for it in messages])


class Source(Wrapper):
    def poll(self, millis):
        fields = self.remote.receive(millis)
        return fields and Message.from_driver(fields)

    def receive(self):
        message = self.poll(TIMEOUT * 1000)
        assert message, "no message came"
        return message

    def take(self, count):
        return [self.receive() for _ in range(count)]

    def payloads(self, count):
        return [message.payload for message in self.take(count)]

    def text(self, count):
        return text_of(self.take(count))

    def rest(self):
        """The text of all that a reader says it has."""
        return text_of(iter(lambda: self.has_next() and self.receive(), False))

    def seek(self, target):
        """To an id, to "earliest" or "latest", or to a time in milliseconds."""
        if isinstance(target, int):
            self.remote.seek_time(target)
        else:
            self.remote.seek_id(getattr(target, "text", target))


class Consumer(Source):
    def ack(self, *messages):
        for message in messages:
            self.remote.ack(message.number)

    def ack_cumulative(self, message):
        self.remote.ack_cumulative(message.number)

    def nack(self, message):
        self.remote.nack(message.number)

    def retry(self, message, millis):
        self.remote.retry(message.number, millis)

    def last_id(self):
        return Id(**self.remote.last_id())


def collect(consumers, count):
    """What each of them receives, until that makes `count` in all. Acknowledges nothing."""
    shares = [[] for _ in consumers]

    def is_complete():
        for consumer, share in zip(consumers, shares, strict=True):
            while message := consumer.poll(1):
                share.append(message)
        return sum(map(len, shares)) >= count

    wait_until(is_complete)
    return shares


def refused(pattern):
    return pytest.raises(RemoteError, match=pattern)
