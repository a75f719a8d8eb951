"""Functions on a standalone."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from broker import Broker
from commands import AdminCommands
from components import ONCE, QUICK_RETRIES, SHOUT, Component, deploy_function, form, publish_texts, read_texts
from program import token_for, wait_until

pytestmark = pytest.mark.long


@pytest.fixture
def topics(broker, name):
    """An input, an output and one more."""
    return [broker.topic(f"{name}-{it}") for it in ["in", "out", "other"]]


@pytest.fixture
def deploy(broker, name, topics):
    """Deploys the test's function between its topics, and deletes it afterwards."""
    ends = {"inputs": [topics[0].name], "output": topics[1].name}
    yield lambda code, **config: deploy_function(broker, name, code, **ends | config)
    broker.request("DELETE", Component(broker, "function", name).path)


def texts(topic, count=None):
    return [it["payload"] for it in read_texts(topic, count)]


def test_it_transforms_routes_drops_and_logs_with_its_config_and_the_message_s_metadata(broker, deploy, topics, name):
    (source, output, other), logs = topics, broker.topic(f"{name}-logs")
    code = """export default async (order, { key, properties, topic, config, publish }) => {
      await null;
      console.log("order", order);
      if (order.total > config.limit) publish(config.review, "large", { properties: { total: order.total } });
      if (order.total > 0) return { total: order.total, key, region: properties.region, topic };
    }"""
    config = {"userConfig": {"limit": 100, "review": other.name}, "inputType": "json", "logTopic": logs.name}
    function, producer = deploy(code, retainOrdering=True, **config), source.producer()
    for total in [0, 5, 500]:
        producer.publish(json.dumps({"total": total}).encode(), key="ada", properties={"region": "eu"})
    function.drain(source)

    results = read_texts(output)
    expected = [{"total": it, "key": "ada", "region": "eu", "topic": source.name} for it in [5, 500]]
    assert [json.loads(it["payload"]) for it in results] == expected
    assert {(it["key"], it["properties"]["region"]) for it in results} == {("ada", "eu")}
    assert [(it["payload"], it["key"], it["properties"]) for it in read_texts(other)] == [
        ("large", "ada", {"total": "500"})
    ]
    assert texts(logs) == [f'order {{"total":{it}}}' for it in [0, 5, 500]]
    function.wait_for(lambda it: it["numSuccessfullyProcessed"] == 3)
    assert [it["text"] for it in broker.show(f"/functions/public/default/{name}/logs")] == texts(logs)
    assert function.get("/stats")["oneMin"]["receivedTotal"] == 3


def test_bytes_pass_unchanged_from_the_largest_message_to_the_empty_one(deploy, topics):
    function = deploy("export default (input) => input", inputType="bytes", retainOrdering=True)
    payloads = [bytes(range(256)), b"", os.urandom(5 << 20), os.urandom(5 << 20), b"last"]
    topics[0].publish(*payloads)
    function.drain(topics[0])
    assert topics[1].contents() == payloads


def test_a_pattern_takes_in_topics_that_are_made_later(broker, deploy, topics, name):
    deploy(SHOUT, inputs=[], topicsPattern=f"public/default/{name}-region-.*").wait_until_running()
    broker.topic(f"{name}-region-eu").publish(b"a")
    assert texts(topics[1], 1) == ["A"]


def test_state_outlasts_an_update_and_a_crash_and_goes_with_the_function(start_broker):
    code = """export default (word, context) => {
      context.incrCounter(word);
      const last = context.getState("last");
      word === "forget" ? context.deleteState("last") : context.putState("last", word + "\\0é");
      if (word === "fail") throw new Error("no");
      return `${context.getCounter(word)} after ${last?.[0]}`;
    }"""
    broker = start_broker()
    function = deploy_function(broker, "count", code, inputs=["words"], output="counts", maxMessageRetries=0, **ONCE)
    broker.topic("words").publish(b"a", b"fail", b"b", b"a")
    function.drain(broker.topic("words"))
    assert [function.state(it) for it in ["a", "fail", "last"]] == [(None, 2), (None, None), ("a\0é", None)]
    function.update(parallelism=2)
    assert broker.request("POST", f"{function.path}/state/b", *form({"state": {"numberValue": 40}})).status == 204
    broker.process.kill()
    broker.process.wait()

    function.broker = broker = start_broker()
    assert [function.trigger(it) for it in ["b", "forget", "a"]] == ["41 after a", "1 after b", "3 after undefined"]
    assert texts(broker.topic("counts"), 3) == ["1 after undefined", "1 after a", "2 after b"]
    function.delete()
    assert broker.topic("words").subscriptions() == []
    assert function.create(code, inputs=["words"]).state("a") == (None, None)


def test_a_batch_that_was_published_in_part_is_finished_as_it_was_computed_also_by_other_instances(start_broker):
    code = """export default (input, context) => {
      const luck = Math.random();
      context.incrCounter("calls");
      context.publish("first", luck);
      return luck;
    }"""
    broker = start_broker()
    function = deploy_function(broker, "luck", code, inputs=["in"], output="second", **ONCE)
    function.trigger("opens both producers")
    assert broker.topic("second").call("PUT", "pause", {"writes": True}).status == 204
    publish_texts(broker.topic("in"), [(str(key), "") for key in range(20)])
    function.wait_for(lambda it: it["numRestarts"] > 1)
    assert (broker.topic("first").entries() > 1, broker.topic("second").entries()) == (True, 1)
    function.update(parallelism=3)
    broker.process.kill()
    broker.process.wait()

    function.broker = broker = start_broker()
    assert broker.topic("second").call("DELETE", "pause").status == 204
    function.drain(broker.topic("in"))
    first, second = (sorted(texts(broker.topic(it))) for it in ["first", "second"])
    assert (first, len(first), function.state("calls")) == (second, 21, (None, 21))


def test_a_failing_message_holds_back_only_its_key_and_then_becomes_a_dead_letter(broker, deploy, topics):
    source, output, letters = topics
    code = "export default (input) => {\n  if (input === 'a1') throw new Error('no such customer');\n  return input;\n}"
    config = {"maxMessageRetries": 1, "deadLetterTopic": letters.name, "negativeAckRedeliveryDelayMs": 3_600_000}
    function = deploy(code, retainKeyOrdering=True, **config)
    publish_texts(source, [(it[0], it) for it in ["a1", "b1", "a2", "b2"]])
    assert texts(output, 2) == ["b1", "b2"]
    assert (source.wait_for_backlog(2, function.subscription), output.entries()) == (None, 2)

    function.update(**QUICK_RETRIES)
    function.drain(source)
    (letter,) = read_texts(letters)
    assert (texts(output), letter["payload"], letter["key"]) == (["b1", "b2", "a2"], "a1", "a")
    assert letter["properties"]["geminga.error"].startswith("line 2: Error: no such customer")
    assert (letter["properties"]["REAL_TOPIC"], letter["properties"]["geminga.deliveries"]) == (source.name, "2")

    function.update("export default (input) => input")
    route = f"subscriptions/{function.subscription.replace('/', '%2F')}/replay"
    assert source.call("POST", route, deadLetterTopic=letters.name).json() == {"replayed": 1, "left": 0}
    assert texts(output, 4)[-1] == "a1"


def test_an_output_that_a_policy_refuses_is_not_hidden_by_a_later_one(broker, deploy, topics):
    source, output, _ = topics
    function = deploy("export default (input) => input", **ONCE)
    function.trigger("first")
    broker.write("POST", f"{output.path}/maxMessageSize", 10)
    publish_texts(source, [("", "more than ten bytes"), ("", "short")])
    function.wait_for(lambda it: "maxMessageSize" in it["error"])
    broker.write("DELETE", f"{output.path}/maxMessageSize")
    function.drain(source)
    assert texts(output) == ["first", "more than ten bytes", "short"]


def test_a_dead_letter_leaves_out_the_properties_that_do_not_fit_beside_its_error(deploy, topics):
    source, _, letters = topics
    function = deploy(
        "export default () => { throw 'x'.repeat(2000) }", maxMessageRetries=0, deadLetterTopic=letters.name
    )
    source.producer().publish(b"a", properties={"large": "x" * 64_000, "small": "kept"})
    function.drain(source)
    (properties,) = (it["properties"] for it in read_texts(letters))
    assert ("large" in properties, properties["small"], properties["geminga.propertiesLeftOut"]) == (False, "kept", "1")


def test_at_most_once_finishes_what_it_has_acknowledged_before_it_stops(deploy, topics):
    # Together they take longer than one that is stuck would be given.
    code = "export default (input) => { for (const end = Date.now() + 150; Date.now() < end; ); return input }"
    function = deploy(code, processingGuarantees="ATMOST_ONCE", retainOrdering=True)
    publish_texts(topics[0], [("", str(number)) for number in range(25)])
    function.drain(topics[0])
    function.order("stop")
    assert texts(topics[1], 25) == [str(number) for number in range(25)]


def test_at_most_once_acknowledges_first_and_never_tries_again(deploy, topics):
    code = "export default (input) => { while (input === 'hang'); return input.length > 3 ? null.x : input }"
    function = deploy(code, processingGuarantees="ATMOST_ONCE", retainOrdering=True, timeoutMs=60_000)
    topics[0].publish(b"fails", b"ok")
    assert texts(topics[1], 1) == ["ok"]
    topics[0].publish(b"hang")
    function.drain(topics[0])
    status = function.wait_for(lambda it: it["numReceived"] == 3)
    assert (status["numSuccessfullyProcessed"], status["numUserExceptions"]) == (1, 1)


ABUSES = {
    "for (;;) try { for (;;); } catch {}": "ran for longer than its limit of 1000 ms",
    "const a = new Array(1e6).fill(0); for (;;) a.indexOf(1);": "killed, since it ran for longer",
    "(function again() { Promise.resolve().then(again); })();": "ran for longer",
    "/^(a+)+$/.test('a'.repeat(60) + 'b');": "ran for longer",
    "(function deeper() { return 1 + deeper(); })();": "Maximum call stack size exceeded",
    "JSON.parse('['.repeat(1e6));": "stack",
    "for (globalThis.kept = []; ; ) kept.push(new Uint8Array(1e6));": "out of memory, of which it has 32 MiB",
    "for (let text = 'x'; ; ) [(text += text).indexOf('y')];": "out of memory",
    "for (;;) context.publish('flood', 'x'.repeat(1e5));": "at most 16 MiB of outputs",
    "for (let n = 0; ; n++) context.incrCounter(n);": "the use of 1000 keys",
    "context.publish('nowhere/none/topic', '');": "does not exist",
    "context.publish('far', '', { deliverAfterMs: Infinity });": "finite number",
    "context.publish('wide', '', { properties: { a: 'x'.repeat(7e4) } });": "bytes of keys and properties",
    "return 'x'.repeat(6 << 20);": "has more than 5242880 bytes",
    "return new Promise(() => {});": "awaits what can never happen",
    "return import('fs');": "could not load module",
    "fetch('http://127.0.0.1/');": "fetch is not defined",
}


@pytest.mark.parametrize("abuse", ABUSES)
def test_an_abuse_is_stopped_and_reported_and_harms_nobody(broker, deploy, topics, name, abuse):
    source, output, letters = topics
    neighbour = deploy_function(broker, f"{name}-b", SHOUT, inputs=[f"{name}-b"], output=f"{name}-b-out")
    code = f"export default (input, context) => {{ if (input === 'bad') {{ {abuse} }} return input; }}"
    # On a busy machine, time must not run out before the limit that is meant.
    millis = 1000 if "ran for longer" in ABUSES[abuse] else 20_000
    function = deploy(code, timeoutMs=millis, maxMessageRetries=0, deadLetterTopic=letters.name, retainOrdering=True)
    source.publish(b"before", b"bad", b"after")
    assert neighbour.trigger("well") == "WELL"
    function.drain(source)
    assert (texts(output), texts(letters)) == (["before", "after"], ["bad"])
    (failure,) = wait_until(function.failures, pause=0.05)
    assert ABUSES[abuse] in failure
    assert [it.instances()[0]["numRestarts"] for it in [function, neighbour]] == [0, 0]
    neighbour.delete()


def sandboxes_of(process):
    children = " ".join(it.read_text() for it in Path(f"/proc/{process.pid}/task").glob("*/children"))
    return [Path(f"/proc/{it}") for it in children.split()]


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="it needs Linux's /proc")
def test_a_sandbox_is_confined_is_replaced_when_it_dies_and_ends_with_its_worker(start_broker):
    broker = start_broker(variables={"AWS_SECRET_ACCESS_KEY": "the operator's"})
    code = "export default (input) => { const a = Array(1e6).fill(0); while (input === 'hang') a.indexOf(1); return 1 }"
    function = deploy_function(broker, "f", code, inputs=["in"], output="out", timeoutMs=60_000, **QUICK_RETRIES)
    function.wait_until_running()
    (sandbox,) = sandboxes_of(broker.process)
    assert (sandbox / "environ").read_text() == "TZ=UTC\0"
    assert "Seccomp:\t2" in (sandbox / "status").read_text()
    assert (
        sorted(it.readlink().name.split(":")[0] for it in (sandbox / "fd").iterdir()) == ["null"] * 2 + ["socket"] * 2
    )
    os.kill(int(sandbox.name), signal.SIGKILL)
    assert function.trigger("again") == "1"

    broker.topic("in").publish(b"hang")
    function.wait_for(lambda it: it["numReceived"] == 2)
    (sandbox,) = sandboxes_of(broker.process)
    broker.process.kill()

    def has_ended():
        try:
            return "State:\tZ" in (sandbox / "status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return True

    wait_until(has_ended, pause=0.05)


@pytest.mark.parametrize(
    ("code", "config", "cause"),
    [
        ("\n\nexport default (a) => {\n  let b = ;\n}", {}, "line 4: SyntaxError"),
        ("export const other = 1", {}, "`export default` a function"),
        ("\nnull.x; export default () => {}", {}, "line 2: TypeError"),
        ("import fs from 'fs'; export default () => {}", {}, "could not load module"),
        (("function.jar", b"PK\x03\x04"), {}, "A function is one JavaScript module"),
        (("function.py", b"def process(input): pass"), {}, "A function is one JavaScript module"),
        (None, {"className": "org.example.Shout"}, "Java, Python and Go packages are not supported"),
        (SHOUT, {"runtime": "PYTHON"}, "not supported"),
        (None, {}, "needs its JavaScript module"),
        (b"// \xe9", {}, "neither UTF-8"),
        (SHOUT, {"inputs": []}, "inputs, or one topicsPattern"),
        (SHOUT, {"output": "in"}, "both read and written"),
        (SHOUT, {"inputs": [], "topicsPattern": "public/default/.*", "output": "any"}, "both read and written"),
        (SHOUT, {"windowConfig": {"windowLengthCount": 5}}, '"windowConfig" is not supported'),
        (SHOUT, {"parallelism": "two"}, "parallelism: invalid type"),
        (SHOUT, {"parallelism": 65}, "from 1 to 64"),
        (SHOUT, {"name": "another"}, "differs from that in the path"),
        (SHOUT, ONCE | {"retainOrdering": True, "parallelism": 2}, "use retainKeyOrdering"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_upload_is_refused_with_its_cause(broker, name, code, config, cause):
    function = Component(broker, "function", name)
    answer = function.upload("POST", code, **{"inputs": ["in"]} | config)
    assert (answer.status, cause in answer.reason()) == (400, True), answer
    assert broker.request("GET", function.path).refusal() == 404


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_code_works_as_windows_saves_it(deploy, encoding):
    assert deploy("// é\r\nexport default () => 'é'\r\n".encode(encoding)).trigger("") == "é"


def test_instances_stop_start_and_share_the_keys(deploy, topics):
    source, output, _ = topics
    function = deploy("export default (input, { instance }) => instance", parallelism=2, **ONCE)
    function.order("1/stop")
    wait_until(
        lambda: [(it["running"], it["stopped"]) for it in function.instances()] == [(True, False), (False, True)]
    )
    publish_texts(source, [(str(key), "") for key in range(40)])
    assert texts(output, 5) == ["0"] * 5
    assert source.backlog(function.subscription) > 0
    function.order("start")
    function.drain(source)
    shares = Counter(texts(output))
    assert (shares.total(), min(shares["0"], shares["1"]) > 5) == (40, True)


def test_a_function_has_its_owner_s_rights_as_they_are_now_and_its_tenant_s_limits(start_broker, key):
    broker = start_broker("--token-secret-key", key)
    coder = Broker(None, broker.url)
    broker.token, coder.token = token_for(key, "admin"), token_for(key, "coder")
    broker.write("PUT", "/namespaces/public/private")
    grant = "/namespaces/public/default/permissions/coder"
    broker.write("POST", grant, ["functions", "consume"])
    code = "export default (input, context) => (input === 'ok' ? input : context.publish(input, ''))"
    function = Component(coder, "function", "f")
    assert "produce permission" in function.upload("POST", code, inputs=["in"], output="out").reason()
    assert function.upload("POST", code, inputs=["public/private/in"]).refusal() == 403

    broker.write("POST", grant, ["functions", "consume", "produce"])
    function.create(code, inputs=["in"], output="out", maxMessageRetries=0)
    broker.topic("in").publish(b"public/private/vault")
    assert function.trigger("ok") == "ok"
    assert '"coder" may not do this' in wait_until(function.failures, pause=0.05)[0]
    assert broker.read("/namespaces/public/private/topics") == []
    broker.write("POST", "/namespaces/public/private/permissions/coder", ["produce"])
    broker.topic("letters", "public/private").publish(b"")
    function.update(deadLetterTopic="public/private/letters")
    assert broker.topic("letters", "public/private").subscriptions() == []
    assert "maxFunctionMemoryPerTenantInMB" in function.upload("PUT", parallelism=64).reason()

    broker.write("POST", grant, ["functions"])
    function.wait_for(lambda it: "consume permission" in it["error"])
    broker.write("POST", grant, ["functions", "consume", "produce"])
    function.wait_until_running()
    function.broker = broker
    assert broker.request("POST", "/api/v1/revocations", {"subject": "coder"}).status == 204
    function.wait_for(lambda it: "revoked" in it["error"])
    function.update()
    assert function.trigger("ok") == "ok"
    assert broker.request("PUT", "/api/v1/tenants/public/quota", {"connections": 1}).status == 204
    function.update(parallelism=2)
    wait_until(lambda: any("connections" in it["error"] for it in function.instances()), pause=0.05)


def test_a_namespace_keeps_its_functions_unless_it_is_deleted_by_force(broker, namespace, name):
    function = deploy_function(broker, "f", SHOUT, namespace, inputs=[name])
    assert "functions" in broker.admin("DELETE", f"/namespaces/{namespace}").reason()
    broker.write("DELETE", f"/namespaces/{namespace}?force=true")
    assert broker.request("GET", function.path).refusal() == 404


def test_the_command_line_runs_a_function_from_creation_to_deletion(broker, name, tmp_path):
    admin, own, path = AdminCommands(broker), f"--name {name}", tmp_path / "shout.js"
    path.write_text("\r\n\r\nexport default (", encoding="utf-16")
    create = f"functions create {own} --js {path} -i {name}-in -o {name}-out"
    assert "line 3" in admin.failure(create)[1]
    assert "JavaScript module" in admin.failure(f"functions create {own} --jar shout.jar")[1]
    path.write_text(f"{SHOUT}\n")
    admin.do(create, f"functions update {own} --parallelism 2 --ram 8M", f"functions putstate {own} -k a --counter 7")
    assert admin.text(f"functions trigger {own} --trigger-value hi") == "HI\n"
    assert admin.text(f"functions download {own}") == path.read_text()
    assert admin.json(f"functions get {own}")["resources"] == {"ram": 8 << 20}
    assert admin.json(f"functions querystate {own} -k a") == {"key": "a", "numberValue": 7}
    admin.do(f"functions stop {own} --instance-id 1")
    assert ["stopped", "true"] in admin.rows(f"functions status {own}")
    admin.do(f"functions delete {own}")
    assert name not in admin.json("functions list")


def test_pulsar_s_go_client_manages_a_function(connect_admin, broker, name, tmp_path):
    functions, place = connect_admin("go", broker.url, version=3).functions(), ("public", "default", name)
    (path := tmp_path / "shout.js").write_text(SHOUT)
    config = dict(zip(["tenant", "namespace", "name"], place, strict=True))
    functions.create_func(config | {"inputs": [f"{name}-in"], "output": f"{name}-out"}, str(path))
    functions.update_function(functions.get_function(*place) | {"parallelism": 2}, "", {})
    wait_until(lambda: functions.get_function_status(*place)["numRunning"] == 2, pause=0.05)
    functions.trigger_function(*place, "", "hi", "")
    assert texts(broker.topic(f"{name}-out")) == ["HI"]
    wait_until(lambda: functions.get_function_stats(*place)["processedSuccessfullyTotal"] == 1, pause=0.05)
    functions.put_function_state(*place, {"key": "k", "stringValue": "v"})
    assert functions.get_function_state(*place, "k")["stringValue"] == "v"
    functions.stop_function_with_id(*place, 1)
    assert name in functions.get_functions("public", "default")
    functions.delete_function(*place)
