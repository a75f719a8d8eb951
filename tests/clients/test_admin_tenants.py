"""The admin routes of tenants, namespaces and permissions."""

import pytest

HERE = {"allowedClusters": ["standalone"]}


@pytest.mark.geminga_only("Pulsar leaves out roles that were null")
def test_a_tenant_is_created_replaced_and_deleted(broker, name):
    path = f"/tenants/{name}"
    broker.write("PUT", path, HERE | {"adminRoles": ["ada"]})
    assert broker.read(path) == HERE | {"adminRoles": ["ada"]}
    assert broker.refusal("PUT", path, HERE) == 409
    broker.write("POST", path, HERE | {"adminRoles": None})
    assert broker.read(path) == HERE | {"adminRoles": []}
    broker.write("DELETE", path)
    assert [broker.refusal(method, path, HERE) for method in ["GET", "POST", "DELETE"]] == [404] * 3


def test_tenants_are_listed_in_order(broker, name):
    for tenant in [f"z{name}", f"a_-=:.{name}"]:
        broker.write("PUT", f"/tenants/{tenant}", HERE)
    tenants = broker.read("/tenants")
    assert {f"z{name}", f"a_-=:.{name}", "public"} <= set(tenants)
    assert tenants == sorted(tenants)


@pytest.mark.parametrize("clusters", [[], ["unknown"]], ids=str)
def test_a_tenant_needs_clusters_that_exist(broker, name, clusters):
    assert broker.refusal("PUT", f"/tenants/{name}", {"allowedClusters": clusters}) == 412
    assert name not in broker.read("/tenants")


@pytest.mark.geminga_only("Pulsar must be set to allow force")
def test_only_force_deletes_a_tenant_with_namespaces_and_its_messages_go_too(broker, name):
    topic = broker.topic("orders", f"{name}/shop")

    def create():
        broker.write("PUT", f"/tenants/{name}", HERE)
        broker.write("PUT", f"/namespaces/{name}/shop")

    create()
    topic.publish(b"old")
    assert broker.refusal("DELETE", f"/tenants/{name}") == 409
    broker.write("DELETE", f"/tenants/{name}?force=true")
    assert broker.refusal("GET", f"/namespaces/{name}") == 404
    create()
    assert topic.contents() == []


def test_a_namespace_is_created_listed_and_deleted(broker, namespace):
    path = f"/namespaces/{namespace}"
    assert namespace in broker.read("/namespaces/public")
    assert broker.read(path)["replication_clusters"] == ["standalone"]
    assert broker.refusal("PUT", path) == 409
    broker.write("DELETE", path)
    assert [broker.refusal(method, path) for method in ["GET", "DELETE"]] == [404, 404]


def test_a_namespace_needs_its_tenant(broker):
    assert broker.refusal("PUT", "/namespaces/nobody/shop") == 404


ZEROED = {"bundles": {"numBundles": 0}, "retention_policies": None, "subscription_auth_mode": "", "deleted": False}


@pytest.mark.parametrize("body", [b"", b"null", {}, ZEROED], ids=["empty", "null", "object", "zeroed"])
def test_the_bodies_that_admin_clients_send_for_nothing_create_a_namespace(broker, name, body):
    broker.write("PUT", f"/namespaces/public/{name}", body)
    assert f"public/{name}" in broker.read("/namespaces/public")


@pytest.mark.geminga_only("Pulsar has the feature")
def test_a_policy_that_would_not_be_enforced_is_refused(broker, name):
    assert broker.refusal("PUT", f"/namespaces/public/{name}", {"entryFilters": {"entryFilterNames": "a"}}) == 501
    assert f"public/{name}" not in broker.read("/namespaces/public")


@pytest.mark.geminga_only("Pulsar must be set to allow force")
def test_only_force_deletes_a_namespace_with_topics(broker, namespace):
    broker.write("PUT", f"/persistent/{namespace}/split/partitions", 2)
    consumer = broker.topic("plain", namespace).consumer()
    assert broker.refusal("DELETE", f"/namespaces/{namespace}") == 409
    broker.write("DELETE", f"/namespaces/{namespace}?force=true")
    assert namespace not in broker.read("/namespaces/public")
    assert consumer.closing_code() >= 1000


@pytest.mark.geminga_only("Pulsar stores grants that it does not enforce")
def test_a_broker_with_no_key_refuses_grants_with_501(broker, topic):
    broker.write("PUT", topic.path)
    for path in ["/namespaces/public/default/permissions/ada", f"{topic.path}/permissions/ada"]:
        assert broker.refusal("POST", path, ["produce"]) == broker.refusal("DELETE", path) == 501
    assert broker.refusal("POST", "/namespaces/public/default/permissions/subscription/work", ["ada"]) == 501


def test_a_topics_grants_are_listed_with_its_namespaces(guarded_broker, name):
    broker, topic = guarded_broker, guarded_broker.topic("orders", f"public/{name}")
    on_namespace, on_topic = f"/namespaces/public/{name}/permissions", f"{topic.path}/permissions"
    broker.write("PUT", f"/namespaces/public/{name}")
    assert broker.refusal("POST", f"{on_topic}/bo", ["consume"]) == 404
    broker.write("PUT", topic.path)
    broker.write("POST", f"{on_namespace}/ada", ["produce"])
    broker.write("POST", f"{on_topic}/bo", ["consume"])

    assert broker.read(on_namespace) == {"ada": ["produce"]}
    assert broker.read(on_topic) == {"ada": ["produce"], "bo": ["consume"]}
    assert broker.read(f"/namespaces/public/{name}")["auth_policies"] == {
        "namespace_auth": {"ada": ["produce"]},
        "destination_auth": {topic.name: {"bo": ["consume"]}},
        "subscription_auth_roles": {},
    }

    assert broker.refusal("DELETE", f"{on_topic}/ada") == 412
    broker.write("DELETE", f"{on_topic}/bo")
    broker.write("DELETE", f"{on_namespace}/ada")
    assert broker.read(on_topic) == {}


def test_a_subscriptions_roles_are_set_listed_and_taken_off(guarded_broker, name):
    broker, path = guarded_broker, f"/namespaces/public/{name}/permissions"
    broker.write("PUT", f"/namespaces/public/{name}")
    broker.write("POST", f"{path}/subscription/work", ["ada", "bo"])
    assert broker.read(f"{path}/subscription") == {"work": ["ada", "bo"]}
    broker.write("DELETE", f"{path}/work/ada")
    assert broker.read(f"{path}/subscription") == {"work": ["bo"]}
