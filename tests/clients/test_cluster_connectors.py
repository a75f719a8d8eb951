"""Connectors against real Postgres, S3 and HTTP servers, and workers that die."""

import hmac
import json
import os
import re
import secrets
import signal
from base64 import b64encode
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from cluster import eventually
from components import (
    ONCE,
    QUICK_RETRIES,
    Component,
    allow,
    deploy_function,
    publish_texts,
    read_texts,
    wait_while_falling,
    webhook_server,
)
from relay import Link
from servers import Database, new_bucket, objects_in

pytestmark = pytest.mark.long

MIRROR = {"table": "copy", "format": "change", "sourceTable": "public.orders"}
SIGNING_KEY = b"a key for the tests"
# Too random to be compressed into its row.
LARGE_TEXT = "(SELECT string_agg(md5(n::text || id), '') FROM generate_series(1, 300) n)"
ORDERS = "(id int8 PRIMARY KEY, total numeric, note text NOT NULL, paid bool, tags int[], more jsonb, at timestamptz)"


class Postgres(Database):
    """Gives what its connectors need."""

    def __init__(self, url):
        super().__init__(url)
        parts = urlsplit(url)
        self.address, self.slot = f"{parts.hostname}:{parts.port}", f"slot_{secrets.token_hex(8)}"
        self.plain_url, self.secrets = url.replace(f":{parts.password}", ""), {"password": parts.password}

    def source(self, broker, topic):
        configs = {"url": self.plain_url, "slot": self.slot, "publication": "All Orders"}
        source = Component(broker, "source", "changes")
        return source.create(sourceType="postgres", configs=configs, secrets=self.secrets, topicName=topic.name)

    def sink(self, broker, topic, configs, **config):
        configs = {"url": self.plain_url} | configs
        sink = Component(broker, "sink", "table")
        return sink.create(sinkType="postgres", configs=configs, secrets=self.secrets, inputs=[topic.name], **config)

    def rows(self, table):
        return self.psql(f"SELECT md5(t::text), id FROM {table} t ORDER BY id")

    def drop_slot(self):
        """Waits until no source is looking into it."""
        self.psql(f"""DO $$ BEGIN LOOP BEGIN
            PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{self.slot}';
            RETURN; EXCEPTION WHEN object_in_use THEN PERFORM pg_sleep(0.05); END; END LOOP; END $$""")


@pytest.fixture
def shop():
    """Has the published table orders, and an empty one like it."""
    shop = Postgres.create()
    shop.psql(f"CREATE TABLE orders {ORDERS}; CREATE TABLE copy {ORDERS}")
    shop.psql('CREATE PUBLICATION "All Orders" FOR TABLE orders')
    yield shop
    shop.drop_slot()


@pytest.fixture
def broker(start_broker, shop):
    broker = start_broker()
    allow(broker, shop.address)
    return broker


def s3_address():
    return urlsplit(os.environ["TEST_S3_URL"]).netloc


def s3_sink(broker, topic, bucket, address, configs, **config):
    keys = {"accessKeyId": "geminga", "secretAccessKey": os.environ["TEST_S3_SECRET"]}
    configs = {"endpoint": f"http://{address}", "bucket": bucket, "prefix": "orders/"} | configs
    sink = Component(broker, "sink", "archive")
    return sink.create(sinkType="s3", configs=configs, secrets=keys, inputs=[topic.name], **config)


def lines_in(bucket):
    return [json.loads(line) for text in objects_in(bucket).values() for line in text.splitlines()]


def webhook_sink(broker, topic, server, **config):
    keys = {"signingKey": f"whsec_{b64encode(SIGNING_KEY).decode()}", "authorization": "Bearer hush"}
    sink, configs = Component(broker, "sink", "hook"), {"url": f"http://{server.address}/orders"}
    return sink.create(sinkType="webhook", configs=configs, secrets=keys, inputs=[topic.name], **config)


def is_signed(headers, body):
    text = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    return headers["webhook-signature"] == f"v1,{b64encode(hmac.digest(SIGNING_KEY, text, 'sha256')).decode()}"


# Its number shows a change that is lost or repeated, and its luck one that is processed twice.
NUMBERING = """export default (change, context) => {
  context.incrCounter("all");
  context.incrCounter(context.key);
  if (change.after) change.after.paid = true;
  return { ...change, number: context.getCounter(context.key), luck: Math.random() };
}"""


def test_changes_reach_a_table_s3_and_a_webhook_exactly_through_workers_that_are_killed(cluster, shop):
    broker, bucket, rows = cluster.start(), new_bucket(), 150
    changes, numbered = broker.topic("changes"), broker.topic("numbered")
    workers = {it.banner[-1]: it for it in [cluster.launch("functions", "--memory=1GiB") for _ in range(2)]}
    # A trigger shows a batch that is written twice, which upserts would hide.
    shop.psql("""CREATE TABLE writes (id bigint);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
            INSERT INTO writes VALUES (NEW.id); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON copy FOR EACH ROW EXECUTE FUNCTION note()""")
    with webhook_server() as hook:
        allow(broker, shop.address, s3_address(), hook.address)
        config = {"inputs": [changes.name], "output": numbered.name, "inputType": "json", "parallelism": 2}
        function = deploy_function(broker, "number", NUMBERING, **config, **ONCE)
        sinks = [
            shop.sink(broker, numbered, MIRROR, **ONCE),
            s3_sink(broker, numbered, bucket, s3_address(), {"maxBytes": 100_000, "maxSeconds": 1}, **ONCE),
            webhook_sink(broker, numbered, hook, retainKeyOrdering=True),
        ]
        numbered.subscribe("check")
        everything = [shop.source(broker, changes), function, *sinks]
        assert all(it.wait_until_running() for it in everything)
        assert {it["workerId"] for it in function.instances()} == set(workers)

        shop.psql(f"INSERT INTO orders SELECT id, 0, {LARGE_TEXT}, true FROM generate_series(1, {rows}) id")
        # Each in turn loses its worker, while changes flow. The first is frozen, and wakes at the end.
        frozen, total = None, rows
        for component in [function, *everything]:
            victim = workers.pop(component.wait_until_running().instances()[0]["workerId"])
            spare = cluster.launch("functions", "--memory=1GiB")
            published = numbered.entries()
            shop.psql("UPDATE orders SET total = total + 0.01 WHERE id % 2 = 0;" * 4)
            total += 2 * rows
            if component.kind != "source":
                eventually(lambda published=published: numbered.entries() > published)
            victim.process.send_signal(signal.SIGKILL if frozen else signal.SIGSTOP)
            frozen, workers[spare.banner[-1]] = frozen or victim, spare
            eventually(lambda: all(it["workerId"] in workers for one in everything for it in one.instances()))
        frozen.process.send_signal(signal.SIGCONT)
        shop.psql("DELETE FROM orders WHERE id <= 10")
        total += 10

        wait_while_falling(lambda: total - numbered.entries())
        assert all(it.drain(topic) is None for it, topic in [(function, changes), *((it, numbered) for it in sinks)])
    results = [json.loads(it["payload"]) for it in read_texts(numbered)]
    assert (changes.entries(), len(results), function.state("all")) == (total, total, (None, total))
    histories = {}
    for result in results:
        histories.setdefault(result["key"]["id"], []).append(result)
    for history in histories.values():
        assert [it["number"] for it in history] == list(range(1, len(history) + 1))
        assert all(it["unchanged"] == ["note"] for it in history if it["op"] == "update")

    assert shop.rows("copy") == shop.rows("orders")
    assert shop.psql("SELECT count(*) FROM writes") == f"{total}\n"
    assert Counter(it["value"]["luck"] for it in lines_in(bucket)) == Counter(it["luck"] for it in results)
    assert all(is_signed(headers, body) for headers, body, _ in hook.calls)
    distinct = {headers["webhook-id"]: json.loads(body) for headers, body, _ in hook.calls}
    assert Counter(it["luck"] for it in distinct.values()) == Counter(it["luck"] for it in results)


@pytest.mark.parametrize("has_written", [True, False], ids=["after the write", "before it"])
def test_a_sink_s_successor_learns_whether_the_last_write_has_happened(cluster, shop, has_written):
    broker, bucket = cluster.start(), new_bucket()
    rows = broker.topic("rows")
    shop.psql("""CREATE TABLE writes (id bigint); CREATE TABLE gate ();
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
            WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP;
            INSERT INTO writes VALUES (NEW.id); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT OR UPDATE ON copy FOR EACH ROW EXECUTE FUNCTION note()""")
    with Link(broker.address) as to_gateway, Link(s3_address()) as to_s3:
        allow(broker, shop.address, to_s3.address)
        worker = cluster.launch("functions", "--gateway", f"http://{to_gateway.address}")
        sinks = [
            shop.sink(broker, rows, {"table": "copy"}, **ONCE),
            s3_sink(broker, rows, bucket, to_s3.address, {"maxBytes": 1}, **ONCE),
        ]
        assert all(it.wait_until_running() for it in sinks)
        to_s3.hang()
        rows.publish(b'{"id": 1, "note": ""}')
        assert all(it.wait_for(lambda status: status["numReadFromPulsar"]) for it in sinks)
        eventually(lambda: to_s3.connections)
        # From here on, no acknowledgement gets through.
        to_gateway.hang()
        if has_written:
            shop.psql("INSERT INTO gate DEFAULT VALUES")
            to_s3.mend()
            eventually(lambda: shop.rows("copy") and lines_in(bucket))
        worker.process.kill()
        assert [rows.backlog(it.subscription) for it in sinks] == [1, 1]
        to_s3.cut()
        to_s3.mend()
        shop.psql("INSERT INTO gate DEFAULT VALUES")
        cluster.launch("functions")
        assert all(it.drain(rows) is None for it in sinks)
    assert (shop.psql("SELECT count(*) FROM writes"), len(lines_in(bucket))) == ("1\n", 1)


def test_a_function_waits_for_a_worker_with_room_and_moves_when_that_stops(cluster):
    broker = cluster.start()
    function = deploy_function(broker, "f", "export default (it) => it", inputs=["in"], output="out", parallelism=2)
    assert "`geminga functions`" in function.instances()[0]["error"]
    small = cluster.launch("functions", "--memory=64MiB")
    function.wait_for(lambda it: it["running"])
    assert "enough free --memory" in function.instances()[1]["error"]
    large = cluster.launch("functions", "--gateway", broker.url)
    function.wait_until_running()
    small.stop()
    eventually(
        lambda: [(it["workerId"], it["running"]) for it in function.instances()] == [(large.banner[-1], True)] * 2
    )
    assert function.trigger("hi") == "hi"


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_table_is_mirrored_with_every_type_large_unchanged_columns_new_keys_and_truncation(broker, shop, identity):
    shop.psql(f"ALTER TABLE orders REPLICA IDENTITY {identity}")
    changes = broker.topic("changes")
    sink = shop.sink(broker, changes, MIRROR)
    shop.source(broker, changes).wait_until_running()
    shop.psql(f"""INSERT INTO orders (id, note) VALUES (1, 'gone'); TRUNCATE orders;
        INSERT INTO orders SELECT id, 12345678901234567890.123456789, {LARGE_TEXT}, true, '{{1,NULL}}',
            '{{"n": 1.10, "s": "é''\\n"}}', '2026-01-31 09:30+02' FROM (VALUES (9007199254740993), (2), (3)) t (id);
        UPDATE orders SET paid = false WHERE id = 2;
        BEGIN; DELETE FROM orders WHERE id = 3; UPDATE orders SET id = 3 WHERE id = 2; COMMIT;
        BEGIN; DELETE FROM orders; ROLLBACK;
        ALTER TABLE orders ADD ratio real; ALTER TABLE copy ADD ratio real;
        UPDATE orders SET ratio = CASE id WHEN 3 THEN 'NaN' ELSE 0.5::real END""")
    messages = read_texts(changes, 10)
    sink.drain(changes)
    assert (shop.rows("copy"), sink.failures()) == (shop.rows("orders"), [])
    events = [json.loads(it["payload"]) for it in messages]
    assert (
        " ".join(it["op"] for it in events) == "insert truncate insert insert insert update delete update update update"
    )
    assert (messages[5]["key"], events[2]["key"]) == ('public.orders{"id":"2"}', {"id": "9007199254740993"})
    assert (events[5]["unchanged"], "note" in events[5]["after"]) == (
        ([], True) if identity == "FULL" else (["note"], False)
    )


def test_what_a_slot_gives_again_is_not_published_again_and_a_lost_slot_is_reported(broker, shop):
    changes, earlier = broker.topic("changes"), f"{shop.slot}_earlier"
    source = shop.source(broker, changes).wait_until_running()
    source.order("stop")
    shop.psql(f"SELECT pg_create_logical_replication_slot('{earlier}', 'pgoutput')")
    shop.psql("INSERT INTO orders (id, note) SELECT id, '' FROM generate_series(1, 12000) id")
    shop.psql("INSERT INTO orders (id, note) VALUES (0, '')")
    end = shop.psql("SELECT pg_current_wal_insert_lsn()").strip()
    source.order("start")
    confirmed = f"SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE slot_name = '{shop.slot}'"
    eventually(lambda: shop.psql(confirmed) == "t\n")
    assert changes.entries() == 12001

    shop.drop_slot()
    source.order("restart")
    source.wait_for(lambda it: "is gone" in it["error"])
    # As after a crash of Postgres, which saves a slot's place only now and then.
    shop.psql(f"SELECT pg_copy_logical_replication_slot('{earlier}', '{shop.slot}')")
    shop.psql(f"SELECT pg_drop_replication_slot('{earlier}')")
    shop.psql("DELETE FROM orders WHERE id = 0")
    source.wait_for(lambda it: it["numWritten"] == 1)
    assert changes.entries() == 12002


def test_rows_are_upserted_and_only_the_bad_ones_become_dead_letters(broker, shop):
    shop.psql("""CREATE TABLE "Odd #table" (
        id int, "a ""b" text NOT NULL, n int CHECK (n > 0), twice int GENERATED ALWAYS AS (2 * n) STORED)""")
    rows, letters = broker.topic("rows"), broker.topic("table-DLQ")
    sink = shop.sink(broker, rows, {"table": '"Odd #table"', "keys": ["id"]}, maxMessageRetries=0)
    good = [
        {"id": 1, 'a "b': "'); DROP TABLE orders; --", "n": 1},
        {"id": 2, 'a "b': "x"},
        {"id": 1, "n": 5, "twice": 0},
    ]
    bad = [{"id": 3, 'a "b': "", "n": -1}, {"id": 4, "n": 1}, {"id": 5, "other": 1}, {"n": 1}, {"id": "x"}, "text"]
    publish_texts(rows, [("", json.dumps(it)) for it in [*good[:2], *bad, good[2]]])
    sink.drain(rows)
    assert shop.psql('SELECT * FROM "Odd #table" ORDER BY id') == "1|'); DROP TABLE orders; --|5|10\n2|x||\n"
    assert [json.loads(it["payload"]) for it in read_texts(letters)] == bad
    assert "check constraint" in read_texts(letters, 1)[0]["properties"]["geminga.error"]


def test_partial_rows_fit_domains_identities_and_included_columns_and_another_table_s_change_is_kept_out(broker, shop):
    shop.psql("""CREATE DOMAIN word AS text NOT NULL; CREATE TABLE words (
        id int, n int, word word, serial int GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (id) INCLUDE (n))""")
    changes, configs = broker.topic("changes"), {"table": "words", "format": "change"}
    sink = shop.sink(broker, changes, configs, maxMessageRetries=0)
    own = [{"op": "insert", "after": {"id": id, "n": 1, "word": "w", "serial": id}} for id in [1, 2]]
    own += [{"op": "update", "after": {"id": 1, "n": 2, "serial": 1}}, {"op": "delete", "key": {"id": 2}}]
    stray = json.dumps({"op": "truncate", "schema": "public", "table": "other"})
    publish_texts(changes, [*(("", json.dumps(it | {"table": "words"})) for it in own), ("", stray)])
    sink.drain(changes)
    assert broker.topic("table-DLQ").contents() == [stray.encode()]
    sink.update(configs=sink.get()["configs"] | {"sourceTable": "words"})
    sink.wait_until_running()
    changes.publish(stray.encode())
    sink.drain(changes)
    assert (shop.psql("SELECT * FROM words"), broker.topic("table-DLQ").entries()) == ("1|2|w|1\n", 1)


def test_objects_roll_by_size_and_by_time_and_wait_for_a_store_that_is_away(broker):
    topic, bucket = broker.topic("events"), new_bucket()
    with Link(s3_address()) as link:
        allow(broker, link.address)
        sink = s3_sink(broker, topic, bucket, link.address, {"maxBytes": 10_000, "maxSeconds": 3600}, **ONCE)
        topic.publish(*[b"x" * 6000] * 5)
        topic.wait_for_backlog(1, sink.subscription)
        assert [text.count("\n") for text in objects_in(bucket).values()] == [2, 2]
        link.cut()
        topic.publish(b'{\n"n": 1.10}', b"\xff")
        sink.update(configs=sink.get()["configs"] | {"maxSeconds": 1})
        sink.wait_for(lambda it: it["numSystemExceptions"])
        link.mend()
        sink.drain(topic)
    assert all(re.fullmatch(r"orders/\d{4}-\d\d-\d\d/[\d.]{10}-0-\w{8}\.jsonl", key) for key in objects_in(bucket))
    values = [{name: it[name] for name in ["text", "value", "base64"] if name in it} for it in lines_in(bucket)]
    assert values == [{"text": "x" * 6000}] * 5 + [{"value": {"n": 1.1}}, {"base64": "/w=="}]


def test_a_webhook_is_signed_is_tried_again_under_one_id_and_follows_no_redirect(broker):
    topic, statuses = broker.topic("events"), {b"shaky": [500, 429, 200], b"moved": [307] * 3}
    with webhook_server(lambda body: statuses[body].pop(0)) as hook:
        allow(broker, hook.address)
        sink = webhook_sink(broker, topic, hook, retainOrdering=True, maxMessageRetries=2, **QUICK_RETRIES)
        producer = topic.producer()
        producer.publish(b"shaky", key="line\r\nX-Forged: é", properties={"region": "eu"})
        producer.publish(b"moved")
        sink.drain(topic)
    assert [status for *_, status in hook.calls] == [500, 429, 200, 307, 307, 307]
    assert list(Counter(headers["webhook-id"] for headers, *_ in hook.calls).values()) == [3, 3]
    assert all(
        is_signed(headers, body) and headers["Authorization"] == "Bearer hush" for headers, body, _ in hook.calls
    )
    shown = [unquote(hook.calls[0][0][f"geminga-{it}"]) for it in ["topic", "key", "properties"]]
    assert shown == [topic.name, "line\r\nX-Forged: é", '{"region":"eu"}']
    assert broker.topic("hook-DLQ").contents() == [b"moved"]


def test_a_connector_reaches_only_what_is_allowed_and_never_shows_or_passes_on_its_secrets(broker, shop):
    topic = broker.topic("events")
    with webhook_server() as hook, webhook_server() as other:
        sink, elsewhere = Component(broker, "sink", "hook"), {"url": f"http://{other.address}/"}
        config = {"sinkType": "webhook", "configs": elsewhere, "inputs": [topic.name]}
        assert "connectorDestinations" in sink.upload("POST", secrets={"signingKey": "k"}, **config).reason()
        allow(broker, hook.address, other.address, shop.address)
        sink = webhook_sink(broker, topic, hook).wait_until_running()
        assert sink.get()["secrets"] == {"authorization": "(hidden)", "signingKey": "(hidden)"}
        sink.update(**sink.get() | {"retainOrdering": True})
        for change in [{}, {"secrets": sink.get()["secrets"]}]:
            assert "give them again" in sink.upload("PUT", configs=elsewhere, **change).reason()
        refusal = sink.upload("PUT", sinkType="postgres", configs={"url": shop.url, "table": "copy"}).reason()
        assert "put its password in secrets" in refusal

        allow(broker, "none")
        sink.wait_for(lambda it: "may not reach" in it["error"])
        topic.publish(b"a")
        restarts = sink.instances()[0]["numRestarts"]
        sink.wait_for(lambda it: it["numRestarts"] > restarts)
        assert hook.calls == []
        allow(broker, hook.address)
        sink.drain(topic)
    assert [(is_signed(headers, body), body) for headers, body, _ in hook.calls] == [(True, b"a")]
    shown = json.dumps([sink.get(), sink.instances(), broker.show("/audit"), refusal]) + broker.log()
    assert not [it for it in ["hush", "whsec_", shop.secrets["password"]] if it in shown]
