"""The web console's view of a cluster."""

from playwright.sync_api import expect

from cluster import NODES
from console import watched


def test_the_console_shows_the_members_moves_a_bundle_and_names_a_lost_node(page, cluster):
    broker = cluster.start()
    broker.topic("orders").publish(b"first")
    with watched(page) as console:
        console.open(broker, "/bundles")
        [first] = [owner for owner in broker.show("/owners") if owner["bundles"]]
        [second] = [owner for owner in broker.show("/owners") if owner["id"] != first["id"]]
        expect(console.column("Owner")).to_have_text([first["address"]])
        console.choose("Move", menu=f"Actions for {first['bundles'][0]['name']}")
        console.submit("Move")
        expect(console.column("Owner")).to_have_text([second["address"]])

        console.open(broker, "/cluster")
        expect(console.main.get_by_text("Healthy")).to_be_visible()
        expect(console.figure("Topic owners")).to_have_text("2")
        assert sorted(console.column("Rack").all_inner_texts()) == [f"rack-of-{node}" for node in NODES]
        cluster.running("storage-node")[0].stop()
        expect(console.main).to_contain_text(f"Storage node {cluster.address(NODES[0])} takes no messages")
        expect(console.figure("Storage nodes")).to_have_text("2 of 3")
        expect(console.main.get_by_text("Needs attention")).to_be_visible()
