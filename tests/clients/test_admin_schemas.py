"""The admin routes of schemas, and the strategies that decide which may follow which."""

import json
import time

import pytest

from definitions import ID, NOTE, NUMERIC_ID, OPTIONAL_NOTE, field_names, posted, record, versions
from program import wait_until

STRATEGIES = ["BACKWARD", "FORWARD", "FULL"]


@pytest.fixture
def topic(broker, namespace):
    """Exists, in a namespace of its own."""
    topic = broker.topic("orders", namespace)
    broker.write("PUT", topic.path)
    return topic


def upload(topic, schema):
    """Gives the status."""
    return topic.broker.admin("POST", f"{topic.schema_path}/schema", posted(schema)).status


def set_strategy(topic, strategy):
    topic.broker.write("PUT", f"/namespaces/{topic.namespace}/schemaCompatibilityStrategy", strategy)


def test_a_topic_starts_without_a_schema(broker, topic):
    assert broker.refusal("GET", f"{topic.schema_path}/schema") == 404
    assert broker.refusal("GET", f"{topic.schema_path}/schema/0") == 404
    assert versions(topic) == []


def test_a_schema_is_shown_as_it_was_uploaded(broker, topic):
    body, before = posted(record(ID)) | {"properties": {"team": "shop"}}, time.time()
    assert broker.post(f"{topic.schema_path}/schema", body) == {"version": {"version": 0}}
    shown = broker.read(f"{topic.schema_path}/schema")
    assert before - 0.002 <= shown.pop("timestamp") / 1000 <= time.time()
    assert shown == {"version": 0, "type": "AVRO", "data": body["schema"], "properties": {"team": "shop"}}


def test_versions_count_up_and_a_known_schema_keeps_its_own(broker, topic):
    first, second = record(ID), record(ID, OPTIONAL_NOTE)
    respaced = first | {"definition": json.dumps(json.loads(first["definition"]), indent=2)}
    uploads = [broker.post(f"{topic.schema_path}/schema", posted(it)) for it in [first, second, first, respaced]]
    assert [it["version"]["version"] for it in uploads] == [0, 1, 0, 0]
    assert field_names(broker.read(f"{topic.schema_path}/schema")["data"]) == ["id", "note"]
    assert field_names(broker.read(f"{topic.schema_path}/schema/0")["data"]) == ["id"]
    assert broker.refusal("GET", f"{topic.schema_path}/schema/2") == 404


def test_a_schemas_version_can_be_looked_up(broker, topic):
    schemas = [record(ID), record(ID, OPTIONAL_NOTE)]
    assert [upload(topic, it) for it in schemas] == [200, 200]
    answers = [broker.admin("POST", f"{topic.schema_path}/version", posted(it)) for it in [*schemas, record(NOTE)]]
    assert [json.loads(it.body) for it in answers] == [{"version": version} for version in [0, 1, -1]]


def test_a_check_of_compatibility_names_the_strategy_and_stores_nothing(broker, topic):
    upload(topic, record(ID))
    answer = broker.admin("POST", f"{topic.schema_path}/compatibility", posted(record(ID, OPTIONAL_NOTE)))
    assert json.loads(answer.body) == {"compatibility": True, "schemaCompatibilityStrategy": "FULL"}
    assert versions(topic) == [(0, "AVRO")]


@pytest.mark.geminga_only("Pulsar answers 500")
def test_a_check_of_compatibility_may_say_no(broker, topic):
    upload(topic, record(ID))
    answer = broker.admin("POST", f"{topic.schema_path}/compatibility", posted(record(NUMERIC_ID)))
    assert (answer.status, json.loads(answer.body)["compatibility"]) == (202, False)


@pytest.mark.parametrize("definition", ["{", '{"type": "record"}', '{"type": "nothing"}'])
def test_an_invalid_definition_gets_422(topic, definition):
    assert upload(topic, {"type": "AVRO", "definition": definition}) == 422
    assert versions(topic) == []


@pytest.mark.parametrize("kind", ["AVRO", "JSON"])
@pytest.mark.parametrize(
    ("new", "allowed"),
    [
        ([ID, NOTE, OPTIONAL_NOTE | {"name": "gift"}], STRATEGIES),
        ([ID], ["BACKWARD"]),
        ([ID, NOTE, NOTE | {"name": "gift"}], ["FORWARD"]),
        ([NUMERIC_ID, NOTE], []),
    ],
    ids=["adds an optional field", "drops a required field", "adds a required field", "changes a type"],
)
def test_a_strategy_decides_which_change_is_allowed(broker, topic, kind, new, allowed):
    outcomes = {}
    for strategy in [*STRATEGIES, "ALWAYS_COMPATIBLE", "ALWAYS_INCOMPATIBLE"]:
        set_strategy(topic, strategy)
        fresh = broker.topic(strategy, topic.namespace)
        assert upload(fresh, record(ID, NOTE, kind=kind)) == 200
        outcomes[strategy] = upload(fresh, record(*new, kind=kind))
    assert outcomes == {it: 200 if it in [*allowed, "ALWAYS_COMPATIBLE"] else 409 for it in outcomes}


def test_a_protobuf_may_gain_a_field_that_has_no_default(topic):
    assert [upload(topic, record(*fields, kind="PROTOBUF")) for fields in [[ID], [ID, NOTE]]] == [200, 200]
    assert versions(topic) == [(0, "PROTOBUF"), (1, "PROTOBUF")]


def test_only_the_loosest_strategy_lets_the_type_change(topic):
    assert [upload(topic, {"type": it}) for it in ["STRING", "INT32"]] == [200, 409]
    set_strategy(topic, "ALWAYS_COMPATIBLE")
    assert upload(topic, {"type": "INT32"}) == 200


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_transitive_strategy_also_looks_at_earlier_versions(topic, strategy):
    set_strategy(topic, f"{strategy}_TRANSITIVE")
    assert [upload(topic, it) for it in [record(ID, OPTIONAL_NOTE), record(ID)]] == [200, 200]
    retyped = record(ID, {"name": "note", "type": "int", "default": 0})
    assert upload(topic, retyped) == 409
    set_strategy(topic, strategy)
    assert upload(topic, retyped) == 200


def test_a_topics_strategy_beats_its_namespaces(broker, topic):
    path = f"{topic.path}/schemaCompatibilityStrategy"
    assert broker.is_unset(path)
    set_strategy(topic, "ALWAYS_INCOMPATIBLE")
    assert broker.read(f"{path}?applied=true") == "ALWAYS_INCOMPATIBLE"
    broker.write("PUT", path, "BACKWARD")
    assert wait_until(lambda: broker.admin("GET", path).body) == b'"BACKWARD"'
    assert [upload(topic, it) for it in [record(ID, NOTE), record(ID)]] == [200, 200]
    broker.write("DELETE", path)
    wait_until(lambda: broker.is_unset(path))
    assert upload(topic, record(ID, OPTIONAL_NOTE)) == 409


def test_a_namespaces_schema_policies_have_defaults_and_are_listed(broker, namespace):
    path = f"/namespaces/{namespace}"
    suffixes = ["schemaCompatibilityStrategy", "schemaValidationEnforced", "isAllowAutoUpdateSchema"]
    assert [broker.read(f"{path}/{it}") for it in suffixes] == ["UNDEFINED", False, True]
    for method, suffix, value in zip(["PUT", "POST", "POST"], suffixes, ["FORWARD", True, False], strict=True):
        broker.write(method, f"{path}/{suffix}", value)
        assert broker.read(f"{path}/{suffix}") == value
    names = ["schema_compatibility_strategy", "schema_validation_enforced", "is_allow_auto_update_schema"]
    assert [broker.read(path)[it] for it in names] == ["FORWARD", True, False]


def test_a_deleted_schema_makes_way_for_any_other_under_a_new_version(broker, topic):
    upload(topic, record(ID))
    assert json.loads(broker.admin("DELETE", f"{topic.schema_path}/schema").body) == {"version": 1}
    assert broker.refusal("GET", f"{topic.schema_path}/schema") == 404
    assert upload(topic, {"type": "STRING"}) == 200
    assert versions(topic) == [(2, "STRING")]


def test_a_deletion_by_force_starts_the_count_again(broker, topic):
    upload(topic, record(ID))
    assert broker.admin("DELETE", f"{topic.schema_path}/schema?force=true").status == 200
    assert upload(topic, {"type": "STRING"}) == 200
    assert versions(topic) == [(0, "STRING")]


def test_a_schema_goes_with_its_topic(broker, topic):
    upload(topic, record(ID))
    broker.write("DELETE", topic.path)
    broker.write("PUT", topic.path)
    assert versions(topic) == []


def test_a_schema_goes_with_its_partitioned_topic_and_not_with_one_partition(broker, partitioned):
    upload(partitioned, record(ID))
    broker.write("DELETE", partitioned.partition(0).path)
    assert versions(partitioned) == [(0, "AVRO")]
    broker.write("DELETE", f"{partitioned.path}/partitions")
    broker.write("PUT", f"{partitioned.path}/partitions", 1)
    assert versions(partitioned) == []
