"""What Helm makes of the chart. test_cluster_helm.py runs the commands in it."""

import re

import pytest
import yaml
from kubernetes_validate import validate

from chart import CHART, EVERYTHING, ZONE, helm, of_kind, render, selects, workloads
from containers import DOCKERFILE
from program import output_of

LEAST = {"clusterTls": False, "secrets": {"redis": None, "tokenKey": None}, "storage": {"strictSpread": False}}


@pytest.fixture(scope="module")
def resources():
    return render(EVERYTHING)


def pod_specs(resources):
    specs = [it["spec"]["template"]["spec"] for it in workloads(resources).values()]
    return {spec["containers"][0]["name"]: spec for spec in specs}


@pytest.mark.parametrize("values", [{}, EVERYTHING, LEAST], ids=["defaults", "everything", "least"])
def test_it_lints_and_fits_the_schemas_of_kubernetes(values):
    linted = helm("lint", "--strict", values=values)
    assert linted.returncode == 0, linted.stdout
    for resource in render(values):
        # The Prometheus Operator's schemas are not at hand.
        if resource["kind"] != "ServiceMonitor":
            validate(resource, "1.35", strict=True)


def test_its_versions_are_the_programs():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == output_of("--version").decode().split()[1]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"storage": {"replicas": 2}}, "at least 3"),
        ({"gateway": {"replica": 3}}, "replica"),
        ({"owner": {"memory": "1Gi"}}, "memory"),
        ({"secrets": {"metadata": None}}, "metadata"),
        ({"secrets": {"redis": "redis://cache"}}, "redis"),
        ({"tier": {"url": "file:///tier"}}, "url"),
    ],
    ids=str,
)
def test_bad_values_are_refused_by_name(values, cause):
    done = helm("template", "geminga", values=values)
    assert done.returncode == 1
    assert cause in done.stderr


def test_each_role_has_a_budget_of_one_pod(resources):
    budgets = [it["spec"] for it in of_kind(resources, "PodDisruptionBudget").values()]
    assert len(budgets) == len(workloads(resources)) == 5
    for workload in workloads(resources).values():
        pod = workload["spec"]["template"]["metadata"]
        assert [it["maxUnavailable"] for it in budgets if selects(it["selector"]["matchLabels"], pod)] == [1]


def test_storage_nodes_must_spread_over_zones_and_machines_unless_told_otherwise(resources):
    def demands(spec):
        apart = spec.get("affinity", {}).get("podAntiAffinity", {})
        rules = [it for it in spec["topologySpreadConstraints"] if it["whenUnsatisfiable"] == "DoNotSchedule"]
        return [it["topologyKey"] for it in rules + apart.get("requiredDuringSchedulingIgnoredDuringExecution", [])]

    assert demands(pod_specs(resources)["storage-node"]) == [ZONE, "kubernetes.io/hostname"]
    assert demands(pod_specs(render(LEAST))["storage-node"]) == []


def test_each_role_is_given_only_the_secrets_that_it_needs(resources):
    def secrets(spec):
        references = [it.get("valueFrom", {}).get("secretKeyRef") for it in spec["containers"][0]["env"]]
        for volume in (it["secret"] for it in spec["volumes"] if "secret" in it):
            references += volume.get("items", [{"key": f"all of {volume['secretName']}"}])
        return {it["key"] for it in references if it} - {"metadata", "cluster-secret"}

    assert {role: secrets(spec) for role, spec in pod_specs(resources).items()} == {
        "gateway": {"redis", "token-key", "all of tls"},
        "topic-owner": {"redis", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"},
        "controller": {"redis"},
        "functions": set(),
        "storage-node": set(),
    }


def test_with_a_certificate_the_service_has_no_plain_port(resources):
    def ports(resources):
        return [it["name"] for it in of_kind(resources, "Service")["geminga-gateway"]["spec"]["ports"]]

    assert (ports(render()), ports(resources)) == (["http", "pulsar"], ["https", "pulsar-tls"])


def test_pods_run_as_the_images_user_and_get_no_variables_of_services(resources):
    user = re.search(r"^USER (.*)", DOCKERFILE, re.MULTILINE)[1]
    for spec in pod_specs(resources).values():
        assert "{runAsUser}:{fsGroup}".format(**spec["securityContext"]) == user
        assert spec["enableServiceLinks"] is False
