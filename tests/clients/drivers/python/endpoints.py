"""The client, and its producers, consumers and readers."""

import re
from concurrent.futures import Future
from pathlib import Path

import pulsar
from schemas import schema_of

from messages import id_of, send_arguments, show_id, show_message

CODECS = {"NONE": "NONE", "LZ4": "LZ4", "ZLIB": "ZLib", "ZSTD": "ZSTD", "SNAPPY": "SNAPPY"}
HOUR = 3_600_000


class Handle:
    """Stays in the driver, for later calls."""

    def close(self):
        self.inner.close()


def key_reader(folder):
    return folder and pulsar.CryptoKeyReader(f"{folder}/public.pem", f"{folder}/private.pem")


class Client(Handle):
    def __init__(self, url, timeout, token_file=None, trust=None, certificate=None, key=None):
        authentication = None
        if token_file:
            authentication = pulsar.AuthenticationToken(lambda: Path(token_file).read_text())
        elif certificate:
            authentication = pulsar.AuthenticationTLS(certificate, key)
        self.inner = pulsar.Client(
            url,
            authentication,
            operation_timeout_seconds=timeout,
            tls_trust_certs_file_path=trust,
            tls_validate_hostname=True,
            logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Warn),
        )

    def partitions(self, topic):
        return self.inner.get_topic_partitions(topic)

    def producer(self, topic, options):
        return Producer(self.inner, topic, **options)

    def consumer(self, topic, options):
        return Consumer(self.inner, topic, **options)

    def reader(self, topic, options):
        return Reader(self.inner, topic, **options)


class Producer(Handle):
    def __init__(
        self,
        client,
        topic,
        name=None,
        compression="NONE",
        batch=0,
        chunk=0,
        access="Shared",
        schema=None,
        keys=None,
        patient=False,
    ):
        """The library's chunks are always as large as the broker allows."""
        self.inner = client.create_producer(
            topic,
            producer_name=name,
            compression_type=getattr(pulsar.CompressionType, CODECS[compression]),
            batching_enabled=batch > 0,
            batching_max_messages=batch or 1000,
            batching_max_publish_delay_ms=HOUR,
            block_if_queue_full=True,
            send_timeout_millis=0 if patient else 30_000,
            chunking_enabled=chunk > 0,
            access_mode=getattr(pulsar.ProducerAccessMode, access),
            schema=schema_of(schema),
            encryption_key=keys and "app",
            crypto_key_reader=key_reader(keys),
        )

    def name(self):
        return self.inner.producer_name()

    def start_sending(self, message):
        receipt = Future()

        def settle(result, message_id):
            if result == pulsar.Result.Ok:
                receipt.set_result(show_id(message_id))
            else:
                receipt.set_exception(RuntimeError(str(result)))

        self.inner.send_async(callback=settle, **send_arguments(**message))
        return receipt

    def send(self, messages):
        receipts = [self.start_sending(message) for message in messages]
        self.inner.flush()
        return [receipt.result() for receipt in receipts]


class Source(Handle):
    def __init__(self, schema):
        self.has_schema, self.received = schema is not None, []

    def receive(self, millis):
        try:
            message = self.next(millis)
        except pulsar.Timeout:
            return None
        self.received.append(message)
        return show_message(message, self.has_schema) | {"number": len(self.received) - 1}

    def seek_id(self, text):
        self.inner.seek(id_of(text))

    def seek_time(self, millis):
        self.inner.seek(millis)


class Consumer(Source):
    def __init__(
        self,
        client,
        topic,
        subscription,
        start,
        type="Exclusive",
        name=None,
        queue=1000,
        is_pattern=False,
        ranges=None,
        index_acks=False,
        dead_letters=None,
        schema=None,
        keys=None,
        compacted=False,
    ):
        super().__init__(schema)
        self.inner = client.subscribe(
            re.compile(topic) if is_pattern else topic,
            subscription,
            getattr(pulsar.ConsumerType, type.replace("_", "")),
            consumer_name=name,
            initial_position=getattr(pulsar.InitialPosition, start.title()),
            receiver_queue_size=queue,
            key_shared_policy=ranges
            and pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, sticky_ranges=[tuple(it) for it in ranges]),
            batch_index_ack_enabled=index_acks,
            is_read_compacted=compacted,
            negative_ack_redelivery_delay_ms=10,
            dead_letter_policy=dead_letters and pulsar.ConsumerDeadLetterPolicy(1, dead_letters),
            schema=schema_of(schema),
            crypto_key_reader=key_reader(keys),
        )
        self.next = self.inner.receive

    def ack(self, number):
        self.inner.acknowledge(self.received[number])

    def ack_cumulative(self, number):
        self.inner.acknowledge_cumulative(self.received[number])

    def nack(self, number):
        self.inner.negative_acknowledge(self.received[number])

    def redeliver(self):
        self.inner.redeliver_unacknowledged_messages()

    def last_id(self):
        return show_id(self.inner.get_last_message_id())

    def unsubscribe(self):
        self.inner.unsubscribe()


class Reader(Source):
    def __init__(self, client, topic, start, inclusive=False, compacted=False):
        super().__init__(None)
        self.inner = client.create_reader(
            topic, id_of(start), start_message_id_inclusive=inclusive, is_read_compacted=compacted
        )
        self.next = self.inner.read_next

    def has_next(self):
        return self.inner.has_message_available()
