"""The admin routes of clusters and brokers, lookup, and what any route does with a wrong request."""

import json

import pytest

from program import PATIENCE, output_of, started


def test_a_new_broker_has_one_cluster_one_tenant_and_one_namespace(start_broker):
    broker = start_broker("--cluster", "east")
    # The health check makes a topic of its own, which must stay out of sight.
    assert broker.admin("GET", "/brokers/health").status == 200
    assert broker.read("/clusters") == ["east"]
    assert broker.read("/tenants") == ["public"]
    assert broker.read("/tenants/public")["allowedClusters"] == ["east"]
    assert broker.read("/namespaces/public") == ["public/default"]


def test_a_cluster_is_created_and_replaced_with_200_and_deleted_with_204(broker, name):
    path = f"/clusters/{name}"
    for method, data in [("PUT", {"serviceUrl": "http://a.test"}), ("POST", {"brokerServiceUrl": "pulsar://b.test"})]:
        answer = broker.admin(method, path, data | {"unknownField": 1})
        assert (answer.status, answer.body) == (200, b"")
        assert broker.read(path).items() >= data.items()
        assert broker.read(path).keys() & {"serviceUrl", "brokerServiceUrl", "unknownField"} == data.keys()
    assert name in broker.read("/clusters")
    assert broker.refusal("PUT", path, {}) == 409
    broker.write("DELETE", path)
    assert [broker.refusal(method, path, {}) for method in ["GET", "POST", "DELETE"]] == [404] * 3


@pytest.mark.geminga_only("Pulsar deletes a cluster that only a tenant names")
def test_a_cluster_in_use_cannot_be_deleted(broker, name):
    assert broker.admin("PUT", f"/clusters/{name}", {}).status == 200
    broker.write("PUT", f"/tenants/{name}", {"allowedClusters": [name]})
    assert broker.refusal("DELETE", f"/clusters/{name}") == 412
    assert broker.refusal("DELETE", "/clusters/standalone") == 412


@pytest.mark.parametrize(
    "path",
    [
        "/admin/v2/brokers/health?topicVersion=V2",
        "/admin/v2/brokers/ready",
        pytest.param("/readyz", marks=pytest.mark.geminga_only("Pulsar lacks the route")),
    ],
)
def test_health_is_a_bare_ok_even_for_a_client_that_accepts_json(broker, path):
    answer = broker.request("GET", path, headers={"Accept": "application/json"})
    assert (answer.status, answer.body) == (200, b"ok")


@pytest.mark.geminga_only("it runs the program")
def test_the_version_is_bare_text_and_the_programs_own(broker):
    assert broker.admin("GET", "/brokers/version").body == output_of("--version").split()[-1]


@pytest.mark.geminga_only("Pulsar lists itself for any cluster")
def test_the_broker_lists_itself_and_is_the_leader(broker):
    assert broker.read("/brokers") == broker.read("/brokers/standalone") == [broker.address]
    assert broker.read("/brokers/leaderBroker") == {"brokerId": broker.address, "serviceUrl": broker.url}
    assert broker.refusal("GET", "/brokers/elsewhere") == 404


def test_a_lookup_leads_to_this_broker(broker, topic):
    path = f"/lookup/v2/topic{topic.path}"
    assert json.loads(broker.request("GET", path).body)["httpUrl"] == broker.url
    assert topic.bundle() in broker.bundles("public/default")
    assert broker.request("GET", "/lookup/v2/topic/persistent/public/nowhere/orders").refusal() == 404


@pytest.mark.geminga_only("it runs the program")
def test_the_served_description_is_the_one_that_the_program_prints(broker):
    assert json.loads(broker.request("GET", "/openapi.json").body) == json.loads(output_of("openapi"))


def test_the_description_piped_into_a_reader_that_leaves_ends_quietly():
    with started("openapi") as process:
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, b"")


@pytest.mark.geminga_only("Pulsar gives no reason, or has the feature")
@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/nothing", None, 404),
        ("PATCH", "/tenants", None, 405),
        ("PUT", "/tenants/bad-body", b"{", 400),
        ("PUT", "/tenants/bad-body", {"adminRoles": 3}, 400),
        ("PUT", "/clusters/a%20b", {}, 412),
        ("PUT", "/tenants/a%20b", {"allowedClusters": ["standalone"]}, 412),
        ("PUT", "/namespaces/public/a%2Fb", None, 412),
        ("POST", "/namespaces/public/default/deduplicationSnapshotInterval", -1, 412),
        ("POST", "/namespaces/public/default/clusterDispatchRate", {"dispatchThrottlingRateInMsg": 1}, 501),
    ],
    ids=str,
)
def test_a_wrong_request_gets_its_status_and_a_reason(broker, method, path, body, status):
    assert broker.refusal(method, path, body) == status


def test_a_clusters_peers_are_other_registered_clusters(broker, name):
    own, path = broker.read("/clusters")[-1], f"/clusters/{name}/peers"
    assert broker.admin("PUT", f"/clusters/{name}", {"serviceUrl": "http://a.test"}).status == 200
    assert broker.is_unset(path)
    broker.write("POST", path, [own])
    assert [broker.refusal("POST", path, [peer]) for peer in [name, "unknown"]] == [412, 412]
    assert broker.read(path) == [own]
    broker.write("POST", path, [])
    broker.write("DELETE", f"/clusters/{name}")
