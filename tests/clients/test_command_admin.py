"""`geminga admin`"""

import json
import re
import subprocess

import pulsar
import pytest

from commands import AdminCommands
from program import ROOT, output_of, run, token_for
from servers import reserved_port

# They carry messages or are scraped, or a verb has the same answer from another route.
NO_VERB = re.compile(
    r"/ws/|/replication/|^POST /topics/|/(events|messages|ack|nack|receive|metrics)$|^GET /admin/v2/tenants$"
)
POLICIES = [
    ("retention", "-t 2d -s 1G", {"retentionTimeInMinutes": 2880, "retentionSizeInMB": 1024}),
    ("retention", "-t -1 -s -1", {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}),
    ("message-ttl", "-t 30m", 1800),
    ("subscription-expiration-time", "-t 2h", 120),
    ("compaction-threshold", "-t 1MB", 1_000_000),
    ("deduplication", "--disable", False),
    ("delayed-delivery", "-e --max-delay 1h", {"active": True, "maxDeliveryDelayInMillis": 3_600_000}),
    ("inactive-topic-policies", "-d -t 1h -m delete_when_no_subscriptions", {"maxInactiveDurationSeconds": 3600}),
    ("offload-policies", "-t 1K", {"managedLedgerOffloadThresholdInBytes": 1024}),
    ("persistence", "-e 1 -w 1 -a 1", {"bookkeeperAckQuorum": 1}),
    ("publish-rate", "-m 5", {"publishThrottlingRateInMsg": 5}),
    ("dispatch-rate", "-b 2K", {"dispatchThrottlingRateInByte": 2048, "ratePeriodInSecond": 1}),
    ("subscribe-rate", "--subscribe-rate 3", {"subscribeThrottlingRatePerConsumer": 3, "ratePeriodInSecond": 30}),
    ("max-consumers-per-subscription", "-m 4", 4),
    ("subscription-types-enabled", "-t Shared", ["Shared"]),
]


@pytest.fixture
def admin(broker):
    return AdminCommands(broker)


def shape(route):
    route = route.replace("{schema_topic}", "{}/{}/{}").replace("{namespace}/{topic}", "{}/{}")
    route = route.replace("{tenant}/{namespace}", "{}/{}").replace("{topic}", "persistent/{}/{}/{}")
    return re.sub(r"\{[^}]+\}", "{}", route.replace("{namespace}", "{}/{}"))


def test_each_admin_route_has_a_verb_and_each_flag_sets_something_that_its_route_takes():
    document = json.loads((ROOT / "openapi/geminga.json").read_text())
    routes = {
        shape(f"{method.upper()} {path}"): operation
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    verbs = json.loads(output_of("admin", "routes", "--json"))
    assert {shape(verb["route"]) for verb in verbs} == {route for route in routes if not NO_VERB.search(route)}

    def expanded(value):
        text = json.dumps(value)
        return text + "".join(
            expanded(document["components"]["schemas"][it]) for it in re.findall(r'schemas/(\w+)"', text)
        )

    for verb in verbs:
        operations = [routes[shape(other["route"])] for other in verbs if other["command"] == verb["command"]]
        parameters = {it["name"] for operation in operations for it in operation.get("parameters", [])}
        bodies = expanded([operation.get("requestBody") for operation in operations])
        for target in verb["sets"]:
            field = target.split("/")[1] if target[0] == "/" else None
            assert target[1:] in parameters if field is None else f'"{field or "schema"}"' in bodies, (verb, target)


@pytest.mark.parametrize("noun", ["namespaces", "topicPolicies"])
def test_policies_are_set_in_units_shown_and_removed(admin, broker, namespace, noun):
    admin.do(f"topics create {namespace}/orders")
    place = namespace if noun == "namespaces" else f"{namespace}/orders"
    for policy, flags, expected in POLICIES:
        admin.do(f"{noun} set-{policy} {place} {flags}")
        shown = admin.json(f"{noun} get-{policy} {place}")
        assert shown == (shown | expected if isinstance(expected, dict) else expected), policy
        admin.do(f"{noun} remove-{policy} {place}")
        assert admin.json(f"{noun} get-{policy} {place}") in (None, []), policy
    assert admin.text(f"{noun} get-retention {place}") == "not set\n"


def test_a_tenant_is_set_up_changed_and_deleted(guarded_broker, name):
    admin = AdminCommands(guarded_broker)
    admin.do(
        f"tenants create {name} -r first",
        f"tenants update {name} -r second,third",
        f"namespaces create {name}/live -b 2",
        f"namespaces grant-permission {name}/live --role 'shop-*' --actions produce,consume",
        f"tenants set-quota {name} --topics 5 --storage 1GiB",
        f"tenants set-quota {name} --topics none --connections 9",
        f"topics create-partitioned-topic {name}/live/orders -p 2",
    )
    assert admin.json(f"tenants get {name}") == {"adminRoles": ["second", "third"], "allowedClusters": ["standalone"]}
    assert admin.rows(f"tenants get-quota {name}") == [["connections", "9"], ["storageBytes", "1.0", "GiB"]]
    assert admin.json(f"namespaces bundles {name}/live")["numBundles"] == 2
    assert admin.rows(f"namespaces permissions {name}/live") == [["shop-*", "produce,", "consume"]]
    assert [f"persistent://{name}/live/orders", "2"] in admin.rows(f"topics search {name} -t ORD")
    assert name in admin.text("tenants list").splitlines()
    status, reason = admin.failure(f"tenants delete {name}")
    assert (status, "namespace" in reason) == (5, True)
    admin.variables["GEMINGA_FORCE"] = "true"
    assert admin.failure(f"tenants delete {name}")[0] == 5
    admin.do(f"tenants delete {name} --force")
    assert admin.failure(f"tenants get {name}")[0] == 3


def test_a_subscription_is_peeked_at_skipped_and_reset(admin, topic):
    place = f"{topic.name} -s 'a b+c%/d'"
    admin.do(f"topics create-subscription {place}")
    assert topic.subscriptions() == ["a b+c%/d"]
    ids = topic.publish(b"one", b"\x1b[2Jtwo\n", b"\xff")

    def backlog():
        return [it.get("payload") or it["payloadBase64"] for it in admin.json(f"topics peek-messages {place} -n 9")]

    assert backlog() == ["one", "\x1b[2Jtwo\n", "/w=="]
    table = admin.text(f"topics peek-messages {place} -n 2")
    assert (len(table.splitlines()), table.split()[-1]) == (3, "\\u{1b}[2Jtwo\\n")
    admin.do(f"topics skip {place} -n 2")
    assert backlog() == ["/w=="]
    assert ["a", "b+c%/d"] in [row[:2] for row in admin.rows(f"topics stats {topic.name}")]
    admin.do(f"topics clear-backlog {place}")
    assert backlog() == []
    admin.do(f"topics reset-cursor {place} -m {ids[1]} -e")
    assert backlog() == ["/w=="]
    admin.do(f"topics reset-cursor {place} --time 1h")
    assert len(backlog()) == 3
    assert admin.failure(f"topics peek-messages {topic.name} -s misspelt")[0] == 3
    admin.do(f"topics unsubscribe {place}")
    assert topic.subscriptions() == []


def test_a_peek_opens_a_compressed_batch(admin, topic):
    topic.subscribe()
    client = pulsar.Client(topic.broker.pulsar_url)
    options = {"batching_enabled": True, "batching_max_publish_delay_ms": 60_000}
    producer = client.create_producer(topic.name, compression_type=pulsar.CompressionType.ZSTD, **options)
    for key in "ab":
        producer.send_async(key.encode() * 2, lambda *_: None, partition_key=key, properties={"of": key})
    producer.flush()
    client.close()
    messages = admin.json(f"topics peek-messages {topic.name} -s work -n 5")
    assert [(it["key"], it["properties"], it["payload"]) for it in messages] == [
        (it, {"of": it}, it * 2) for it in "ab"
    ]
    admin.do(f"topics reset-cursor {topic.name} -s work -m {messages[1]['id']}")


def test_every_verb_that_only_shows_something_of_a_namespace_or_a_topic_answers(admin, broker, namespace):
    topic = broker.topic("orders", namespace)
    topic.publish(b"a")
    for verb in json.loads(output_of("admin", "routes", "--json")):
        holes, command = re.findall(r"\{(.+?)\}", verb["route"]), verb["command"]
        if (
            verb["route"].startswith("GET")
            and holes in ([], ["namespace"], ["topic"])
            and "partitioned-" not in command
        ):
            place = {"namespace": namespace, "topic": topic.name}.get("".join(holes), "")
            done = run("admin", *f"{command} {place}".split(), variables=admin.variables)
            assert done.returncode == 0 or re.search("no token key|affinity|no controller", done.stderr), (
                command,
                done.stderr,
            )


def test_a_schema_is_uploaded_from_a_file_that_windows_saved(admin, topic, tmp_path):
    topic.publish(b"a")
    (tmp_path / "schema.json").write_text('{\r\n"type": "STRING"\r\n}\r\n', encoding="utf-16")
    admin.text(f"schemas upload {topic.name} -f {tmp_path}/schema.json")
    assert admin.json(f"schemas get {topic.name}")["type"] == "STRING"
    (tmp_path / "schema.json").write_text('{\n"type": STRING}')
    status, reason = admin.failure(f"schemas upload {topic.name} -f {tmp_path}/schema.json")
    assert (status, "line 2" in reason) == (2, True)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("namespaces set-retention public/default -t 90 -s 1G", 2, "with its unit"),
        ("namespaces set-retention public/default -t 90s -s 1G", 2, "whole minutes"),
        ("namespaces set-deduplication public/default", 2, "--enable"),
        ("topics reset-cursor a -s b -t 1h -m latest", 2, "cannot be used with"),
        ("topics stat a", 2, "stats"),
        ("namespaces revoke-permission public/default --role ..", 2, "cannot be a name"),
        ("topics stats absent", 3, "does not exist"),
        ("namespaces create public/default", 5, "already exists"),
    ],
)
def test_the_exit_status_and_the_error_say_what_is_wrong(admin, line, status, cause):
    found, reason = admin.failure(line)
    assert (found, cause in reason) == (status, True), reason


def test_a_missing_right_and_a_missing_broker_have_their_own_status(guarded_broker, key):
    for flags in [[], ["--token", token_for(key, "nobody")]]:
        assert run("admin", "tenants", "get", "public", "--url", guarded_broker.url, *flags).returncode == 4
    with reserved_port() as port:
        assert run("admin", "--url", f"http://127.0.0.1:{port}", "tenants", "list").returncode == 6
    assert (
        run("admin", "tenants", "get", "..").returncode == run("admin", "--url", "x", "tenants", "list").returncode == 2
    )


def test_bash_completes_verbs_and_their_flags():
    script = output_of("completions", "bash").decode()
    for words, completed in [("admin topics reset-c", "reset-cursor"), ("admin topics skip --sub", "--subscription")]:
        *_, before, last = words.split()
        ask = f"COMP_WORDS=(geminga {words}); COMP_CWORD={len(words.split())}; _geminga geminga {last} {before}"
        done = subprocess.run(["bash"], input=f"{script}\n{ask}\necho $COMPREPLY", capture_output=True, text=True)
        assert done.stdout.split() == [completed], done.stderr
