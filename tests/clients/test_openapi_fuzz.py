"""Schemathesis makes valid and invalid requests from the broker's OpenAPI document, and holds each answer to it.

TEST_FUZZ_EXAMPLES  how many requests of each of the two kinds an operation gets
TEST_FUZZ_SEED      another seed, for other requests
"""

import os
import random
import re
from collections import Counter
from contextlib import ExitStack
from itertools import count

import hypothesis
import pytest
import requests
import schemathesis
from hypothesis.configuration import set_hypothesis_home_dir
from schemathesis import GenerationMode
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from broker import ANY_PORT, quorums, standalone
from components import SHOUT, Component, allow, form
from definitions import ID, posted, record
from messages import numbered
from program import PATIENCE, token_for
from servers import reserved_port
from sockets import place

EXAMPLES = int(os.environ.get("TEST_FUZZ_EXAMPLES", "2"))
SEED = int(os.environ.get("TEST_FUZZ_SEED", "1"))
CHECKS = [status_code_conformance, content_type_conformance, response_schema_conformance]
# Not built, not available, and not in time.
EXPLAINED_FAILURES = {501, 503, 504}
NUMBERS = ["1", "0", "2", "-1", str(2**31), str(2**63 - 1), str(2**64 - 1)]
TENANT, NAMESPACE = "shop", "shop/live"
COMPONENT = re.compile(r"/(?:admin/v3|api/v1)/(function|source|sink)s/.*\{name}")
# Chance hardly ever makes a body that these accept, so their first request has one. By the end of their path.
FIRST_BODIES = {
    "/persistence": quorums(1, 1, 1),
    "/partitions": 2,
    "/tenants/{tenant}": {"allowedClusters": ["standalone"]},
    "/tokens": {"topics": [f"{NAMESPACE}/plain"], "actions": ["produce"]},
    "/revocations": {"subject": "ada"},
} | dict.fromkeys(["/schema", "/compatibility", "/version"], posted(record(ID)))


class World:
    """A broker with something of every kind in it, and the names by which requests reach those."""

    def __init__(self, folder, key, closed_address):
        self.closed_address = closed_address
        self.folders, self.key = (folder / str(number) for number in count()), key
        self.token, self.running = token_for(key, "admin"), ExitStack()

    def restart(self):
        self.running.close()
        flags = ["--data-dir", next(self.folders), "--token-secret-key", self.key, "--log-level", "warn"]
        broker = self.broker = self.running.enter_context(standalone(*ANY_PORT, *flags))
        broker.token = self.token
        assert broker.admin("PUT", "/clusters/other", {}).status == 200
        isolation = {"namespaces": ["nobody/.*"], "primary": ["nowhere"]}
        broker.write("POST", "/clusters/standalone/namespaceIsolationPolicies/apart", isolation)
        self.restore()

    def restore(self):
        broker = self.broker
        assert broker.admin("DELETE", f"/tenants/{TENANT}?force=true").status in {204, 404}
        broker.write("PUT", f"/tenants/{TENANT}", {"allowedClusters": ["standalone"]})
        policies = {
            "bundles": {"numBundles": 1},
            "properties": {"team": "till"},
            "auth_policies": {"namespace_auth": {"ada": ["consume"]}, "subscription_auth_roles": {"work": ["ada"]}},
        }
        broker.write("PUT", f"/namespaces/{NAMESPACE}", policies)
        plain, split = broker.topic("plain", NAMESPACE), broker.topic("split", NAMESPACE)
        broker.write("PUT", f"{split.path}/partitions", 1)
        plain.subscribe()
        split.subscribe()
        ids = plain.publish(*numbered(3))
        broker.post(f"{split.schema_path}/schema", posted(record(ID)))
        nodes = [it["bookieId"] for it in broker.read("/bookies/all")["bookies"]]
        # The first of each is the most likely to be accepted.
        self.names = {
            "tenant": [TENANT],
            "namespace": ["live"],
            "topic": ["plain", "split", "split-partition-0"],
            "subscription": ["work"],
            "cluster": ["standalone", "other"],
            "bundle": ["0x00000000_0xffffffff"],
            "broker": [broker.address],
            "owner": [broker.address],
            "node": nodes,
            "role": ["ada"],
            "policy": ["apart"],
            "key": ["team"],
            "name": ["maxProducersPerTopic", *broker.read("/brokers/configuration")],
            "value": [*NUMBERS, "true", "partitioned"],
            "id": ids,
            "ledger": [str(place(ids[0])["ledgerId"])],
            "version": ["0", *NUMBERS],
            "partition": ["0", *NUMBERS],
            "instance": ["0", *NUMBERS],
        }

    def deploy(self, kind):
        """A component named `own`. A connector finds nothing at its destination."""
        configs = {"url": f"postgres://ada@{self.closed_address}/shop"}
        inputs = {"inputs": [f"{NAMESPACE}/in"]}
        code, config = {
            "function": (SHOUT, inputs),
            "sink": (None, inputs | {"sinkType": "postgres", "configs": configs | {"table": "t"}}),
            "source": (None, {"sourceType": "postgres", "configs": configs | {"slot": "s", "publication": "p"}}),
        }[kind]
        allow(self.broker, self.closed_address)
        config |= {"topicName": f"{NAMESPACE}/out"} if kind == "source" else {}
        component = Component(self.broker, kind, "own", NAMESPACE).create(code, **config)
        if code:
            assert (
                self.broker.request("POST", f"{component.path}/state/team", *form({"state": {"numberValue": 1}})).status
                == 204
            )

    def aim(self, case, chance, is_first):
        """Generated names hardly ever exist, so most are replaced with ones that do."""
        for parameter in case.path_parameters:
            names = (
                ["own"] if parameter == "name" and COMPONENT.match(case.path) else self.names.get(parameter, NUMBERS)
            )
            if is_first:
                needs_partitions = "partition" in case.path or "/schemas/" in case.path
                name = "split" if parameter == "topic" and needs_partitions else names[0]
            elif chance.random() < 0.85:
                name = chance.choice(names)
            else:
                continue
            case.path_parameters[parameter] = requests.utils.quote(name, safe="")
        if is_first and case.method == "PUT" and case.path.endswith(("}", "/partitions")):
            case.path_parameters[case.path.rpartition("{")[2].partition("}")[0]] = "new"
        for ending, body in FIRST_BODIES.items():
            if is_first and case.path.endswith(ending) and "requestBody" in case.operation.definition.raw:
                case.body, case.media_type = body, "application/json"
        if case.path.endswith("/receive"):
            wait = case.query.get("waitMs", "0")
            case.query["waitMs"] = int(wait) % 50 if str(wait).isascii() and str(wait).isdigit() else wait


def can_be_invalid(definition):
    """No request is if all that it takes is any text, and finding that out takes Schemathesis seconds."""
    has_json = "application/json" in definition.get("requestBody", {}).get("content", {})
    return has_json or any(it["schema"] != {"type": "string"} for it in definition.get("parameters", []))


def cases_of(operation, mode):
    cases = []

    @hypothesis.seed(f"{SEED} {operation.label}")
    @hypothesis.settings(
        max_examples=EXAMPLES,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        database=None,
        deadline=None,
    )
    @hypothesis.given(operation.as_strategy(mode))
    def collect(case):
        cases.append(case)

    if mode == GenerationMode.POSITIVE or can_be_invalid(operation.definition.raw):
        collect()
    return cases


class Fuzzer:
    def __init__(self, world, session):
        self.world, self.session = world, session
        self.faults, self.statuses, self.accepted = {}, Counter(), set()

    def send(self, case):
        """Gives whether the request was accepted."""
        broker, label = self.world.broker, case.operation.label
        answer = case.call(broker.url, self.session, broker.credentials(), timeout=PATIENCE, allow_redirects=False)
        status, complaints = answer.status_code, []
        self.statuses[status] += 1
        if status >= 500 and not (status in EXPLAINED_FAILURES and answer.json()["reason"]):
            complaints.append("The broker failed")
        # The document's `default` answer is an error, so it is no excuse for any other.
        if status < 400 and str(status) not in case.operation.definition.raw["responses"]:
            complaints.append("The status is not documented")
        try:
            case.validate_response(answer, checks=CHECKS)
        except FailureGroup as group:
            complaints += [f"{it.title}: {it.message[:300]}" for it in group.exceptions]
        if complaints:
            request = f"{case.method} {answer.request.url} {answer.request.body!r:.300}"
            self.faults.setdefault((label, status), f"{request}\n{status} {answer.content!r:.300}\n{complaints}")
        if status < 400:
            self.accepted.add(label)
        return status < 400

    def exercise(self, operation):
        chance, world = random.Random(f"{SEED} {operation.label}"), self.world
        method, siblings = operation.method.upper(), operation.schema[operation.path]
        undo = world.restore if "{tenant}" in operation.path else world.restart
        # Clearing a policy is much quicker than making the tenant again.
        has_other_ending = operation.path.endswith(("}", "partitions", "schema", "properties"))
        is_policy = "{tenant}" in operation.path and {"get", "delete"} <= set(siblings) and not has_other_ending
        if has_changed := bool(component := COMPONENT.match(operation.path)):
            world.deploy(component[1])
        for index, case in enumerate(case for mode in GenerationMode for case in cases_of(operation, mode)):
            world.aim(case, chance, index == 0)
            if not self.send(case) or method == "GET":
                continue
            has_changed |= not is_policy
            if "get" in list(siblings):
                # What was just stored must come back as documented too.
                self.send(siblings["GET"].Case(path_parameters=case.path_parameters))
            if is_policy and method != "DELETE":
                self.send(siblings["DELETE"].Case(path_parameters=case.path_parameters))
            if method == "DELETE" and operation.path.endswith(("{tenant}", "{namespace}", "{topic}", "{subscription}")):
                undo()
        if has_changed:
            undo()


@pytest.mark.long
def test_no_request_gets_a_500_or_an_answer_that_the_document_lacks(tmp_path, key):
    set_hypothesis_home_dir(tmp_path / "hypothesis")
    with (
        reserved_port() as port,
        (world := World(tmp_path, key, f"127.0.0.1:{port}")).running,
        requests.Session() as session,
    ):
        session.trust_env = False
        world.restart()
        config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
        schema = schemathesis.openapi.from_dict(world.broker.request("GET", "/openapi.json").json(), config=config)
        # A stream of events never ends. The sockets' routes stay in, since they refuse a request that is no upgrade.
        operations = [it.ok() for it in schema.get_all_operations() if not it.ok().path.endswith("/events")]
        fuzzer = Fuzzer(world, session)
        for operation in operations:
            fuzzer.exercise(operation)

    never_accepted = sorted({it.label for it in operations} - fuzzer.accepted)
    print(f"{len(operations)} operations, {fuzzer.statuses.total()} requests: {sorted(fuzzer.statuses.items())}")
    print(f"{len(never_accepted)} never accepted:", *never_accepted, sep="\n")
    if fuzzer.faults:
        pytest.fail("\n\n".join(fuzzer.faults.values()), pytrace=False)
    assert len(never_accepted) < len(operations) / 8, "too few requests get past the checks of names and bodies"
