"""Oddities of Pulsar's admin API that its clients depend on."""

import json

import pytest

from definitions import ID, NOTE, posted, record


def test_an_unset_policy_has_no_body(broker, namespace):
    topic = broker.topic("orders", namespace)
    broker.write("PUT", topic.path)
    for path in [f"/namespaces/{namespace}", topic.path]:
        for policy in ["persistence", "messageTTL", "retention", "dispatchRate"]:
            assert broker.is_unset(f"{path}/{policy}"), (path, policy)


@pytest.mark.parametrize("body", [True, "true"], ids=repr)
def test_a_boolean_may_be_a_string(broker, namespace, body):
    path = f"/namespaces/{namespace}/encryptionRequired"
    assert broker.read(path) is False
    broker.write("POST", path, body)
    assert broker.read(path) is True
    assert broker.read(f"/namespaces/{namespace}")["encryption_required"] is True


def test_unknown_fields_and_unknown_enum_values_are_ignored(broker, name):
    broker.write("PUT", f"/namespaces/public/{name}", {"colour": "red", "subscription_auth_mode": "Sideways"})
    assert f"public/{name}" in broker.read("/namespaces/public")


def test_the_older_route_sets_the_schema_strategy_too(broker, namespace):
    path, topic = f"/namespaces/{namespace}/schemaAutoUpdateCompatibilityStrategy", broker.topic("orders", namespace)
    broker.write("PUT", path, "Backward")
    assert broker.read(path) == "Backward"
    for schema in [record(ID, NOTE), record(ID)]:
        broker.post(f"{topic.schema_path}/schema", posted(schema))
    assert (
        broker.admin("POST", f"{topic.schema_path}/schema", posted(record(ID, NOTE | {"name": "gift"}))).status == 409
    )


def test_a_lookup_has_an_address_for_tls_even_if_it_is_empty(broker):
    """The C++ client rejects an answer without one."""
    assert broker.lookup().keys() & {"brokerUrlTls", "brokerUrlSsl"}


def test_a_literal_in_a_path_beats_a_name(broker, namespace):
    broker.write("PUT", f"/persistent/{namespace}/orders/partitions", 1)
    assert broker.read(f"/persistent/{namespace}/partitioned") == [f"persistent://{namespace}/orders"]
    broker.write("PUT", f"/persistent/{namespace}/orders/subscription/clearBacklog")
    broker.write("POST", f"/namespaces/{namespace}/clearBacklog/clearBacklog")


@pytest.mark.geminga_only("in Pulsar, such a name belongs to a namespace of its own")
def test_paths_that_hold_this_clusters_name_lead_to_the_same_topics(broker, namespace):
    topic, older = broker.topic("orders", namespace), namespace.replace("/", "/standalone/")
    topic.publish(b"a")

    def read(path):
        answer = broker.request("GET", path)
        assert answer.status == 200, answer
        return json.loads(answer.body)

    assert read(f"/lookup/v2/destination/persistent/{older}/orders")["brokerUrl"] == broker.pulsar_url
    assert read(f"/admin/persistent/{older}/orders/partitions")["partitions"] == 0
    assert [it.rsplit("/", 1)[1] for it in read(f"/admin/namespaces/{older}/destinations")] == ["orders"]
