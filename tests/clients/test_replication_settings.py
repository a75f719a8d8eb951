"""A replicated namespace is configured once."""

from itertools import count

import pytest

from cluster import eventually
from program import token_for
from regions import NAMESPACE, shown, topic_in, wait_for

POLICIES = f"/namespaces/{NAMESPACE}"
TTL, LIMIT = f"{POLICIES}/messageTTL", f"{POLICIES}/maxProducersPerTopic"
LIMITS = count(100)


@pytest.fixture
def guarded(regions, key):
    return regions("east", "west", flags=["--token-secret-key", key], token=token_for(key, "admin"))


def tell(source, target, namespace=POLICIES):
    source.broker.write("POST", f"{namespace}/maxProducersPerTopic", limit := next(LIMITS))
    wait_for(target, f"{namespace}/maxProducersPerTopic", limit)


def go_to_and_fro(east, west, namespace=POLICIES):
    """By then, each has acted on what the other had done before."""
    for source, target in [(east, west), (west, east)] * 2:
        tell(source, target, namespace)


def test_the_tenant_grants_policies_and_revocations_reach_the_other_cluster(guarded, key):
    east, west = guarded
    here, topic = east.broker, topic_in(east)
    here.write("PUT", topic.path)
    changes = [
        ("POST", "/tenants/shop", {"adminRoles": ["boss"], "allowedClusters": ["east", "west"]}),
        ("POST", f"{POLICIES}/permissions/till", ["produce"]),
        ("POST", f"{POLICIES}/permissions/subscription/work", ["clerk"]),
        ("POST", f"{topic.path}/permissions/clerk", ["consume"]),
        ("POST", f"{topic.path}/maxConsumers", 3),
        ("PUT", f"{POLICIES}/properties", {"team": "a"}),
        ("PUT", f"{POLICIES}/offloadThreshold", 5),
        ("POST", TTL, 60),
    ]
    for change in changes:
        here.write(*change)
    assert here.request("PUT", "/api/v1/tenants/shop/quota", {"topics": 9}).status == 204
    paths = [
        "/tenants/shop",
        "/api/v1/tenants/shop/quota",
        TTL,
        f"{topic.path}/permissions",
        f"{topic.path}/maxConsumers",
    ]
    for path in [*paths, f"{POLICIES}/properties", f"{POLICIES}/permissions/subscription"]:
        wait_for(west, path, shown(east, path))
    assert shown(west, f"{POLICIES}/offloadThreshold") == -1

    till = {"Authorization": f"Bearer {token_for(key, 'till')}"}
    socket = west.broker.socket(f"/producer{topic.path}", till)
    socket.publish(b"a")
    assert here.request("POST", "/api/v1/revocations", {"subject": "till"}).status == 204
    assert socket.closing_code() == 1008
    west.broker.write("DELETE", f"{POLICIES}/permissions/till")
    west.broker.write("DELETE", TTL)
    wait_for(east, f"{POLICIES}/permissions", {})
    wait_for(east, TTL, None)
    assert shown(west, "/tenants/public")["allowedClusters"] == ["west"]


def test_changes_that_cross_settle_on_the_latest_of_each_everywhere(world, regions):
    east, west, north = regions("east", "west", "north")
    world.cut_off(west)
    west.broker.write("POST", TTL, 1000)
    west.broker.write("POST", f"{POLICIES}/deduplication", True)
    east.broker.write("POST", LIMIT, 1)
    wait_for(north, LIMIT, 1)
    # By the time that this has gone to and fro, west has noted its own changes.
    for source, target, seconds in [(north, east, 1500), (east, north, 2000), (north, east, 2500), (east, north, 3000)]:
        source.broker.write("POST", TTL, seconds)
        wait_for(target, TTL, seconds)
    west.broker.write("POST", LIMIT, 2)
    east.kill()
    east.start()
    world.mend()
    for region in (east, west, north):
        for path, value in [(TTL, 3000), (LIMIT, 2), (f"{POLICIES}/deduplication", True)]:
            wait_for(region, path, value)


def test_deleting_a_topic_or_a_namespace_takes_nothing_from_the_others(regions):
    east, west, north = regions("east", "west", "north")
    retention, kept = f"{topic_in(east).path}/retention", {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
    topic_in(east).publish(b"a")
    east.broker.write("POST", retention, kept)
    east.broker.write("POST", TTL, 600)
    for region in (west, north):
        wait_for(region, retention, kept)
        eventually(lambda it=region: topic_in(it).entries() == 1)
    east.broker.write("DELETE", f"{topic_in(east).path}?force=true")
    east.broker.write("POST", LIMIT, 5)
    wait_for(west, LIMIT, 5)
    assert shown(east, f"/persistent/{NAMESPACE}") == []

    east.broker.write("DELETE", POLICIES)
    for region in (west, north):
        wait_for(region, f"{POLICIES}/replication", ["north", "west"])
        assert (shown(region, retention), shown(region, TTL), topic_in(region).contents()) == (kept, 600, [b"a"])
    assert shown(east, "/namespaces/shop") == []

    west.broker.write("POST", f"{POLICIES}/replication", ["east", "north", "west"])
    wait_for(east, TTL, 600)


def test_a_topic_s_settings_last_until_every_cluster_has_deleted_it(guarded):
    east, west = guarded
    path = topic_in(east).path
    grants, granted = f"{path}/permissions", {"clerk": ["consume"]}
    east.broker.write("PUT", f"{path}/partitions", 4)
    east.broker.write("POST", f"{grants}/clerk", ["consume"])
    wait_for(west, grants, granted)
    east.broker.write("DELETE", f"{path}/partitions")
    east.broker.write("PUT", f"{path}/partitions", 4)
    go_to_and_fro(east, west)
    assert shown(east, grants) == shown(west, grants) == granted

    for region in (east, west):
        region.broker.write("DELETE", f"{path}/partitions")
    go_to_and_fro(east, west)
    east.broker.write("PUT", f"{path}/partitions", 2)
    go_to_and_fro(east, west)
    for region in (east, west):
        assert (shown(region, grants), shown(region, f"{path}/partitions")["partitions"]) == ({}, 2)
        # Each change of policy has loaded the partitions just for a look, with subscriptions that were not yet saved.
        assert "did not close cleanly" not in region.broker.log()


def test_a_deleted_tenant_stays_so_and_a_new_namespace_inherits_nothing(guarded):
    east, west = guarded
    both = ["east", "west"]
    east.broker.write("PUT", "/tenants/old", {"allowedClusters": both})
    east.broker.write("PUT", "/namespaces/old/space")
    east.broker.write("PUT", "/persistent/old/space/topic")
    east.broker.write("POST", "/persistent/old/space/topic/replication", both)
    wait_for(west, "/persistent/old/space/topic/replication", both)
    for path in ["/persistent/old/space/topic?force=true", "/namespaces/old/space", "/tenants/old"]:
        east.broker.write("DELETE", path)
    other = "/namespaces/shop/other"
    east.broker.write("PUT", other, {"replication_clusters": both})
    east.broker.write("POST", f"{other}/permissions/clerk", ["consume"])
    wait_for(west, f"{other}/permissions", {"clerk": ["consume"]})
    wait_for(west, f"{other}/replication", both)
    for region in (east, west):
        region.broker.write("DELETE", other)
    go_to_and_fro(east, west)
    assert shown(east, "/tenants/old") is None
    east.broker.write("PUT", "/tenants/old", new := {"adminRoles": ["heir"], "allowedClusters": ["east"]})

    east.broker.write("PUT", other, {"replication_clusters": both})
    go_to_and_fro(east, west)
    for region in (east, west):
        assert (shown(region, f"{other}/replication"), shown(region, f"{other}/permissions")) == (both, {})
    assert (shown(east, "/tenants/old"), shown(west, "/tenants/old")["adminRoles"]) == (new, [])


def test_a_setting_that_arrives_after_its_namespace_was_deleted_is_not_inherited(world, regions):
    east, west = regions("east", "west")
    other, both = "/namespaces/shop/other", ["east", "west"]
    east.broker.write("PUT", other, {"replication_clusters": both})
    wait_for(west, f"{other}/replication", both)
    world.links["east", "west"].cut()
    east.broker.write("DELETE", other)
    tell(west, east)
    west.broker.write("POST", f"{other}/messageTTL", 1)
    tell(west, east)
    west.broker.write("DELETE", other)
    world.mend()
    go_to_and_fro(east, west)

    east.broker.write("PUT", other, {"replication_clusters": both})
    go_to_and_fro(east, west)
    for region in (east, west):
        assert (shown(region, f"{other}/replication"), shown(region, f"{other}/messageTTL")) == (both, None)


@pytest.mark.parametrize("clusters", [["east"], ["east", "west"]], ids=["alone", "replicated"])
def test_a_namespace_that_is_made_anew_at_once_takes_nothing_from_the_others(regions, clusters):
    east, west = regions("east", "west")
    other, both = "/namespaces/shop/other", ["east", "west"]
    east.broker.write("PUT", other, {"replication_clusters": both})
    east.broker.write("POST", f"{other}/messageTTL", 600)
    wait_for(west, f"{other}/messageTTL", 600)
    go_to_and_fro(east, west)
    # The controller pauses after the round that this starts, and so misses the moment without the namespace.
    tell(west, east)
    east.broker.write("DELETE", other)
    east.broker.write("PUT", other, {"replication_clusters": both} if clusters == both else None)
    go_to_and_fro(east, west)
    settings = [(shown(it, f"{other}/replication"), shown(it, f"{other}/messageTTL")) for it in (east, west)]
    assert settings == ([(both, 600)] * 2 if clusters == both else [(["east"], None), (["west"], 600)])


def test_settings_that_fill_many_pages_all_arrive_before_their_list(world, guarded):
    east, west = guarded
    other, names = "/namespaces/shop/other", [f"work-{number}" for number in range(5)]
    east.broker.write("PUT", other)
    roles = {name: [f"{number:0200}" for number in range(400)] for name in names}
    for name in names:
        east.broker.write("POST", f"{other}/permissions/subscription/{name}", roles[name])
    # So that the west compares between the pages.
    world.links["east", "west"].delay = 0.1
    east.broker.write("POST", f"{other}/replication", ["east", "west"])
    wait_for(west, f"{other}/replication", ["east", "west"])
    assert shown(west, f"{other}/permissions/subscription") == roles


def test_the_later_change_wins_between_clusters_that_were_apart(guarded):
    east, west = guarded
    other = "/namespaces/shop/other"
    east.broker.write("PUT", other, {"replication_clusters": ["east", "west"]})
    east.broker.write("POST", f"{other}/permissions/clerk", ["consume"])
    wait_for(west, f"{other}/permissions", {"clerk": ["consume"]})
    east.broker.write("POST", f"{other}/replication", ["east"])
    wait_for(west, f"{other}/replication", ["east"])
    west.broker.write("POST", f"{other}/permissions/clerk", ["produce"])
    go_to_and_fro(east, west)
    east.broker.write("DELETE", f"{other}/permissions/clerk")
    go_to_and_fro(east, west)
    assert shown(west, f"{other}/permissions") == {"clerk": ["produce"]}
    west.broker.write("POST", f"{other}/replication", ["east", "west"])
    wait_for(west, f"{other}/permissions", {})
    go_to_and_fro(east, west, other)
    assert shown(east, f"{other}/permissions") == {}


def test_a_tenant_of_the_same_name_is_left_alone_until_it_allows_the_other_cluster(guarded):
    east, west = guarded
    west.broker.write("PUT", "/tenants/acme", own := {"adminRoles": ["westerner"], "allowedClusters": ["west"]})
    east.broker.write("PUT", "/tenants/acme", shared := {"adminRoles": ["boss"], "allowedClusters": ["east", "west"]})
    east.broker.write("PUT", "/namespaces/acme/live", {"replication_clusters": ["east", "west"]})
    go_to_and_fro(east, west)
    assert (shown(west, "/tenants/acme"), shown(west, "/namespaces/acme")) == (own, [])
    eventually(lambda: "does not allow this cluster" in east.broker.log())
    west.broker.write("POST", "/tenants/acme", own | {"allowedClusters": ["east", "west"]})
    wait_for(west, "/namespaces/acme", ["acme/live"])
    wait_for(west, "/tenants/acme", shared)
