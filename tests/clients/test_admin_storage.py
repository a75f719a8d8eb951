"""The policies and routes of retention, quotas, compaction and the tier, through the admin clients and the CLI."""

import re

import pytest

from program import complaint_of, output_of, wait_until

HOLD = "producer_request_hold"
INACTIVE = {
    "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
    "maxInactiveDurationSeconds": 600,
    "deleteWhileInactive": True,
}


def retention(minutes, mebibytes):
    return {"retentionTimeInMinutes": minutes, "retentionSizeInMB": mebibytes}


def test_the_java_client_sets_and_reads_each_policy(connect_admin, broker, namespace):
    admin, topic = connect_admin("java", broker.url), broker.topic("orders", namespace)
    broker.write("PUT", topic.path)
    on_both = [
        ("retention", retention(60, -1)),
        ("inactive_topic_policies", INACTIVE),
        ("compaction_threshold", 1000),
    ]
    on_namespaces = [
        ("namespace_message_t_t_l", 60),
        ("subscription_expiration_time", 5),
        ("offload_threshold", 9),
        ("offload_threshold_in_seconds", 8),
    ]
    for routes, place, policies in [
        (admin.namespaces(), namespace, on_both + on_namespaces),
        (admin.topic_policies(), topic.name, [*on_both, ("message_t_t_l", 30)]),
    ]:
        for policy, value in policies:
            getattr(routes, f"set_{policy}")(place, value)
            assert getattr(routes, f"get_{policy}")(place) == value, policy
        routes.set_backlog_quota(place, {"limitSize": 5, "limitTime": -1, "policy": HOLD})
        assert routes.get_backlog_quota_map(place)["destination_storage"]["limitSize"] == 5
        routes.remove_retention(place)
        assert routes.get_retention(place) is None
    assert admin.namespaces().get_policies(namespace)["message_ttl_in_seconds"] == 60


def test_the_java_client_compacts_offloads_and_truncates(connect_admin, broker, topic):
    topics = connect_admin("java", broker.url).topics()
    topic.publish(b"a")
    topics.trigger_compaction(topic.name)
    wait_until(lambda: topics.compaction_status(topic.name)["status"] == "SUCCESS")
    broker.write("PUT", f"{topic.path}/offload")
    wait_until(lambda: topics.offload_status(topic.name).get_status() == "SUCCESS")
    assert topics.get_internal_stats(topic.name)["ledgers"][0]["offloaded"]
    topics.truncate(topic.name)
    assert topic.entries() == 0


def test_the_go_client_sets_and_reads_policies_and_compacts(connect_admin, broker, namespace, topic):
    admin = connect_admin("go", broker.url)
    namespaces, topics = admin.namespaces(), admin.topics()
    for policy, value in [
        ("retention", retention(60, 100)),
        ("namespace_message_ttl", 60),
        ("offload_threshold", 9),
        ("offload_delete_lag", 8),
        ("compaction_threshold", 7),
    ]:
        getattr(namespaces, f"set_{policy}")(namespace, value)
        assert getattr(namespaces, f"get_{policy}")(namespace) == value, policy
    namespaces.set_backlog_quota(namespace, {"limitSize": 5, "limitTime": 6, "policy": HOLD}, "message_age")
    assert namespaces.get_backlog_quota_map(namespace)["message_age"]["limitTime"] == 6
    assert namespaces.get_policies(namespace)["retention_policies"] == retention(60, 100)

    topic.publish(b"a")
    topics.set_message_ttl(topic.name, 30)
    assert topics.get_message_ttl(topic.name) == 30
    assert topics.offload_status(topic.name)["status"] == "NOT_RUN"
    topics.compact(topic.name)
    wait_until(lambda: topics.compact_status(topic.name)["status"] == "SUCCESS")


@pytest.mark.parametrize(
    ("policy", "body", "status"),
    [
        ("retention", retention(0, 5), 400),
        ("retention", retention(-2, -1), 400),
        ("retention", retention(-1, 1), 412),
        ("messageTTL", -1, 412),
        ("backlogQuota", {"limitSize": 1, "policy": "shrug"}, 400),
        ("backlogQuota?backlogQuotaType=height", {"limitSize": 1, "policy": HOLD}, 400),
        ("backlogQuota", {"limitSize": 10 << 20, "policy": HOLD}, 412),
        ("offloadPolicies", {"managedLedgerOffloadDriver": "aws-s3", "s3ManagedLedgerOffloadBucket": "b"}, 501),
    ],
    ids=str,
)
def test_a_policy_that_cannot_hold_is_refused(broker, namespace, policy, body, status):
    path = f"/namespaces/{namespace}"
    broker.write("POST", f"{path}/retention", retention(-1, 10))
    broker.write("POST", f"{path}/backlogQuota", {"limitSize": 2 << 20, "policy": HOLD})
    assert broker.refusal("POST", f"{path}/{policy}", body) == status


def test_a_namespace_is_made_with_policies_that_its_topics_fall_back_on(broker, name):
    quotas = {"message_age": {"limitSize": -1, "limitTime": 60, "policy": HOLD}}
    given = {"retention_policies": retention(5, 5), "backlog_quota_map": quotas, "offload_threshold": 9}
    broker.write("PUT", f"/namespaces/public/{name}", given)
    assert broker.read(f"/namespaces/public/{name}").items() >= given.items()
    topic = broker.topic("orders", f"public/{name}")
    broker.write("PUT", topic.path)
    assert broker.read(f"{topic.path}/backlogQuotaMap") == {}
    assert broker.read(f"{topic.path}/backlogQuotaMap?applied=true") == quotas
    assert broker.read(f"{topic.path}/retention?applied=true") == retention(5, 5)
    assert broker.read(f"{topic.path}/offloadPolicies?applied=true") == {"managedLedgerOffloadThresholdInBytes": 9}


@pytest.mark.geminga_only("it has its own command line")
def test_the_command_line_starts_jobs_and_shows_how_they_stand(broker, topic, partitioned):
    def topics(*words):
        return output_of("admin", "topics", *words).decode()

    for _ in range(2):
        topic.publish(b"x" * 3000)
        broker.write("PUT", f"{topic.path}/unload")
    assert "has not run" in topics("offload-status", *topic.words)
    assert re.search(r"has succeeded: 3\.\d KiB", topics("offload", *topic.words, "--size-threshold", "1KiB", "-w"))
    assert [it["offloaded"] for it in broker.read(f"{topic.path}/internalStats")["ledgers"]][:2] == [True, False]
    assert "has succeeded" in topics("compact", *partitioned.words, "-w")
    assert "does not exist" in complaint_of("admin", "topics", "compact", *broker.topic("absent").words)


@pytest.mark.geminga_only("it has its own flags")
def test_a_tier_that_cannot_be_written_is_named_as_the_cause(start_broker, tmp_path):
    (tmp_path / "file").touch()
    topic = start_broker("--tier", f"file://{tmp_path}/file/tier").topic("orders")
    topic.publish(b"a")
    assert "Not a directory" in complaint_of("admin", "topics", "offload", *topic.words, "-w")
    assert "expected s3://" in complaint_of("standalone", "--tier", "ftp://elsewhere")
