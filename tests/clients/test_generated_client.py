"""A client that openapi-python-client generates from openapi/geminga.json."""

import re
import subprocess
import sys
from importlib import import_module
from io import BytesIO

import pytest

from program import PATIENCE, ROOT

PACKAGE = "generated_client"


@pytest.fixture(scope="module")
def generation(tmp_path_factory):
    """Puts the package on the path, and gives what the generator printed."""
    folder = tmp_path_factory.mktemp("generated")
    # The hooks would only format it.
    (folder / "config.yaml").write_text("post_hooks: []")
    flags = ["--path", ROOT / "openapi/geminga.json", "--config", "config.yaml", "--output-path", PACKAGE]
    words = [sys.executable, "-m", "openapi_python_client", "generate", "--meta", "none", *flags]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=4 * PATIENCE)
    assert done.returncode == 0, done.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield done.stdout + done.stderr


def generated(module):
    return import_module(f"{PACKAGE}.{module}")


def test_the_generator_leaves_out_only_the_metrics(generation):
    """It does not know the media type of OpenMetrics."""
    assert re.findall(r"WARNING (.*)", generation) == ["parsing GET /metrics within brokers."]


@pytest.mark.usefixtures("generation")
def test_it_creates_a_tenant_publishes_and_receives(guarded_broker, name):
    models, place = generated("models"), (name, "shop", "orders")
    with generated("client").AuthenticatedClient(guarded_broker.url, guarded_broker.token) as client:

        def call(operation, *names, **parameters):
            answer = generated(f"api.{operation}").sync_detailed(*names, client=client, **parameters)
            return answer.status_code, answer.parsed

        tenant = models.CreateATenantBody(admin_roles=["ada"], allowed_clusters=["standalone"])
        assert call("tenants.create_a_tenant", name, body=tenant) == (204, None)
        assert guarded_broker.read(f"/tenants/{name}") == tenant.to_dict()
        status, refusal = call("tenants.create_a_tenant", name, body=tenant)
        assert (status, "exists" in refusal.reason) == (409, True)
        assert call("namespaces.create_a_namespace", name, "shop") == (204, None)

        body = generated("types").File(BytesIO(b"hello"))
        _, receipt = call("plain_http.publish_a_message", *place, body=body, key="user-7")
        _, received = call("plain_http.receive_messages", *place, "billing", payload_encoding="text")
    (message,) = received.to_dict()["messages"]
    assert (message["messageId"], message["key"], message["payload"]) == (receipt.message_id, "user-7", "hello")
