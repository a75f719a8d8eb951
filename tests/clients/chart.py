"""Renders the Helm chart, and does a kubelet's part for its pods with local processes. No Kubernetes is involved."""

import json
import os
import re
import subprocess
from dataclasses import dataclass

import yaml

from cluster import status_of
from containers import ENTRYPOINT, Containers
from program import PATIENCE, ROOT

CHART = ROOT / "deploy/helm/geminga"
NAMESPACE = "messaging"
ZONE = "topology.kubernetes.io/zone"
# Turns on every part of the templates that is off by default.
EVERYTHING = {
    "image": {"pullSecrets": ["registry"]},
    "tier": {"url": "s3://bucket/ledgers", "region": "us-east-1", "credentialsSecret": "s3"},
    "gateway": {"tlsSecret": "tls", "service": {"type": "LoadBalancer", "annotations": {"team": "a"}}},
    "owner": {"flags": ["--ledger-size=64MiB"], "podAnnotations": {"team": "a"}},
    "controller": {"env": [{"name": "TZ", "value": "UTC"}], "priorityClassName": "high"},
    "storage": {
        "journal": {"size": "10Gi", "storageClass": "fast"},
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "storage", "operator": "Exists"}],
    },
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}


def helm(*words, values=None):
    words = [os.environ["TEST_HELM"], *words, CHART, "--namespace", NAMESPACE, "--values", "-"]
    # Whatever cluster the developer has is none of the tests' business.
    options = {"env": os.environ | {"KUBECONFIG": os.devnull}, "capture_output": True, "text": True}
    return subprocess.run(words, input=json.dumps(values or {}), timeout=PATIENCE, **options)


def render(values=None):
    done = helm("template", "geminga", values=values)
    assert done.returncode == 0, done.stderr
    return [it for it in yaml.safe_load_all(done.stdout) if it]


def notes():
    """What an install prints at its end."""
    done = helm("install", "--dry-run=client", "geminga")
    assert done.returncode == 0, done.stderr
    return done.stdout.partition("NOTES:")[2]


def of_kind(resources, *kinds):
    return {it["metadata"]["name"]: it for it in resources if it["kind"] in kinds}


def workloads(resources):
    return of_kind(resources, "Deployment", "StatefulSet")


def selects(selector, metadata):
    return selector.items() <= metadata["labels"].items()


@dataclass
class Pod:
    metadata: dict
    spec: dict

    @property
    def container(self):
        (container,) = self.spec["containers"]
        return container

    @property
    def ports(self):
        return {it["name"]: it["containerPort"] for it in self.container["ports"]}


class Pods(Containers):
    """Replica N of each workload is in zone-N. `secrets` has each Secret's keys and their text."""

    def __init__(self, folder, resources, secrets):
        super().__init__(folder)
        self.resources, self.secrets, self.pods = resources, secrets, {}
        for prefix, workload in workloads(resources).items():
            for index in range(workload["spec"]["replicas"]):
                self.schedule(f"{prefix}-{index}", workload["spec"], f"zone-{index}")
        for name, service in of_kind(resources, "Service").items():
            if "clusterIP" not in service["spec"]:
                chosen = (it for it, pod in self.pods.items() if selects(service["spec"]["selector"], pod.metadata))
                self.hosts[name] = next(chosen)

    def schedule(self, name, workload, zone):
        template = workload["template"]
        pod = self.pods[name] = Pod(template["metadata"], template["spec"])
        # Its name stands in for its IP.
        self.hosts[name] = name
        if service := workload.get("serviceName"):
            headless = of_kind(self.resources, "Service")[service]["spec"]
            assert (headless["clusterIP"], selects(headless["selector"], pod.metadata)) == ("None", True)
            self.hosts[f"{name}.{service}.{NAMESPACE}.svc"] = name

        volumes = {it["name"]: it for it in pod.spec["volumes"]}
        volumes |= {it["metadata"]["name"]: it for it in workload.get("volumeClaimTemplates", [])}
        for mount in pod.container["volumeMounts"]:
            folder = self.mount(name, f"{mount['name']}-{name}", mount["mountPath"])
            if secret := volumes[mount["name"]].get("secret"):
                self.write_secret(folder, secret)

        fields = {"metadata.name": name, "status.podIP": name, f"metadata.labels['{ZONE}']": zone}
        self.variables[name] = {it["name"]: self.value_of(it, fields) for it in pod.container["env"]}

    def write_secret(self, folder, volume):
        keys = self.secrets[volume["secretName"]]
        for item in volume.get("items", [{"key": key, "path": key} for key in keys]):
            (folder / item["path"]).write_text(keys[item["key"]])
            (folder / item["path"]).chmod(volume["defaultMode"])

    def value_of(self, variable, fields):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                return self.secrets[secret][key]
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                return fields[path]
        return variable["value"]

    def localize(self, name, text):
        text = super().localize(name, re.sub(r"\$\((\w+)\)", lambda match: self.variables[name][match[1]], text))
        assert ".svc" not in text, "no Service gives a pod that name"
        return text

    def of_role(self, role):
        return [name for name, pod in self.pods.items() if pod.container["name"] == role]

    def start(self, name):
        self.launch(name, ENTRYPOINT + self.pods[name].container["args"])

    def replace(self, name):
        """The new pod has the same volumes, and other addresses."""
        assert self.terminate(name) == 0
        self.ports = {key: port for key, port in self.ports.items() if key[0] != name}
        self.start(name)

    def address(self, name, port_name):
        return f"127.0.0.1:{self.port(name, self.pods[name].ports[port_name])}"

    def passes(self, name, probe):
        assert self.processes[name].poll() is None, f"{name} has ended"
        request = self.pods[name].container[probe]["httpGet"]
        return status_of(self.address(name, request["port"]), request["path"]) == 200

    def failing_probes(self):
        probes = [(name, key) for name, pod in self.pods.items() for key in pod.container if key.endswith("Probe")]
        return [probe for probe in probes if not self.passes(*probe)]
