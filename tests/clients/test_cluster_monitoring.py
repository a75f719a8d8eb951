"""Metrics and logs, and the dashboard and alerts that rest on them."""

import json
import os
import re
import subprocess

import pytest
import yaml

from broker import ANY_PORT, Broker
from cluster import NODES, eventually, status_of
from commands import AdminCommands
from components import SHOUT, deploy_function
from program import ROOT, token_for

ALERTS = ROOT / "deploy/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", [])]


def scrape(broker, headers=None):
    """Each sample's value, by its name and labels."""
    answer = broker.request("GET", "/metrics", headers=headers)
    *lines, last = answer.body.decode().splitlines()
    assert (answer.status, last) == (200, "# EOF")
    samples = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
    assert len(dict(samples)) == len(samples)
    return {name.removeprefix("geminga_"): float(value) for name, value in samples}


def test_a_cluster_exports_what_the_alerts_the_dashboard_and_the_manual_name(cluster):
    nodes = [cluster.launch_node(label, "--http", cluster.address(f"{label}-http")) for label in [*NODES, "spare"]]
    roles = ["topic-owner", "controller", "functions"]
    others = [cluster.launch(role, "--http", cluster.address(f"{role}-http")) for role in roles]
    assert all(role.banner for role in nodes + others)
    gateway = cluster.connect(cluster.launch("gateway", *ANY_PORT))
    eventually(lambda: status_of(gateway.address, "/readyz") == 200)
    topic = gateway.topic("secret-name")
    topic.subscribe()
    topic.publish(b"a", b"b")
    admin = AdminCommands(gateway)
    admin.do(
        f"clusters create away --service-url http://{cluster.address('away')}",
        f"tenants update public -c {cluster.name},away",
        f"namespaces set-clusters public/default -c {cluster.name},away",
    )
    node, owner, controller, worker = (
        Broker(None, f"http://{cluster.address(f'{it}-http')}") for it in [NODES[0], *roles]
    )
    deploy_function(gateway, "shout", SHOUT, inputs=["quiet"])
    eventually(lambda: scrape(worker)['function_instances{state="running"}'] == 1)
    eventually(lambda: scrape(owner).get('namespace_backlog_entries{namespace="public/default"}') == 2)
    eventually(lambda: scrape(controller)['cluster_storage_nodes{health="up"}'] == 4)
    eventually(lambda: scrape(owner).get('replication_failing_topics{remote_cluster="away"}') == 1)
    assert scrape(gateway)['tenant_published_messages_total{tenant="public"}'] == 2
    assert scrape(owner)["owner_write_seconds_count"] > 0

    samples = [sample for role in [node, owner, controller, worker, gateway] for sample in scrape(role)]
    assert not [sample for sample in samples if topic.local in sample]
    exported = {sample.split("{")[0] for sample in samples}
    for query in QUERIES + [rule["expr"] for rule in RULES]:
        names = set(re.findall(r"geminga_(\w+)", query))
        assert names <= exported, query
        own = " ".join(sample for sample in samples if sample.split("{")[0] in names)
        labels = {label for group in re.findall(r"by \((.+?)\)", query) for label in group.split(", ")}
        assert all(f"{label}=" in own for label in labels - {"instance"}), query
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/monitoring.md").read_text()))
    assert {re.sub(r"_(bucket|sum|count)$", "", name) for name in exported} <= documented

    admin.do(f"topics unload {topic.name}", "bookies scrub -w", f"bookies decommission {nodes[0].address} -w")
    assert nodes[0].address not in admin.text("bookies status")
    nodes[1].process.kill()
    eventually(lambda: scrape(controller)['cluster_storage_nodes{health="down"}'] == 1)


def test_prometheus_takes_the_rules_and_the_queries_and_an_alert_fires(tmp_path):
    promtool = os.environ.get("TEST_PROMTOOL") or pytest.skip("there is no promtool")
    records = [{"record": f"panel{n}", "expr": it.replace("$__rate_interval", "1m")} for n, it in enumerate(QUERIES)]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": records}]}))
    series = {
        'geminga_build_info{role="topic-owner"}': "1x20",
        "geminga_controller_acting": "1x5 0x15",
        "geminga_storage_writable": "1x10 0x10",
    }
    firing = 'count(ALERTS{alertstate="firing"}) or vector(0)'
    checks = [{"expr": firing, "eval_time": f"{time}m", "exp_samples": [{"value": n}]} for time, n in [(9, 0), (19, 2)]]
    case = {
        "interval": "1m",
        "input_series": [{"series": k, "values": v} for k, v in series.items()],
        "promql_expr_test": checks,
    }
    (tmp_path / "case.yaml").write_text(json.dumps({"rule_files": [str(ALERTS), "panels.yaml"], "tests": [case]}))
    done = subprocess.run([promtool, "test", "rules", "case.yaml"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_tenant_s_admin_gets_no_metric_of_the_process(guarded_broker, key, name):
    guarded_broker.write("PUT", f"/tenants/{name}", {"adminRoles": [name], "allowedClusters": ["standalone"]})
    own = scrape(guarded_broker, {"Authorization": f"Bearer {token_for(key, name)}"})
    assert {sample.split("{")[1] for sample in own} == {f'tenant="{name}"}}'}
    assert {"storage_writable", "owner_bundles", "catalogue_up"} <= set(scrape(guarded_broker))


def test_namespaces_past_a_hundred_share_a_label(start_broker):
    broker = start_broker()
    for number in range(103):
        broker.write("PUT", f"/namespaces/public/n{number}", {"bundles": {"numBundles": 1}})
        broker.topic("a", f"public/n{number}").producer()

    def topics():
        return {name: count for name, count in scrape(broker).items() if name.startswith("namespace_topics{")}

    eventually(lambda: sum(topics().values()) == 103)
    assert (len(topics()), topics()['namespace_topics{namespace="other"}']) == (101, 3)


def test_the_log_can_be_json(start_broker):
    broker = start_broker("--log-format", "json")
    broker.stop()
    events = [json.loads(line) for line in broker.log().splitlines()]
    assert any(event["level"] == "INFO" and event["message"].startswith("stopping") for event in events)
