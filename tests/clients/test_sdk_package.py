"""The SDK as npm would publish it, in a fresh project under strict TypeScript, with the samples of docs/sdk.md."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from program import PATIENCE, ROOT

PACKAGES = Path(os.environ.get("TEST_SDK_PACKAGES", ""))
BLOCK = re.compile(r"^```(js|ts|text)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Each of these lines must be an error, or the declarations would be letting anything pass.
MISUSES = """
import { Client, TimeoutError, type ConsumerMessage, type Producer } from "geminga";

export async function misuse(client: Client, producer: Producer, message: ConsumerMessage, error: unknown) {
  // @ts-expect-error
  await client.consumer("orders", "billing", { type: "shared" });
  // @ts-expect-error
  await producer.send("hello", { delay: 5 });
  // @ts-expect-error
  message.json().amount;
  // @ts-expect-error
  for await (const read of await client.reader("orders")) read.ack();
  // @ts-expect-error
  if (error instanceof TimeoutError) error.status;
}
"""


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def blocks(kind):
    return "".join(text for it, text in BLOCK.findall((ROOT / "docs/sdk.md").read_text()) if it == kind)


@pytest.fixture
def project(tmp_path):
    source = shutil.copytree(ROOT / "sdk", tmp_path / "sdk", ignore=shutil.ignore_patterns("node_modules", "types"))
    (source / "node_modules").symlink_to(PACKAGES)
    shutil.copy(ROOT / "LICENSE", tmp_path)
    project = tmp_path / "project"
    project.mkdir()
    (project / "package.json").write_text(json.dumps({"private": True, "type": "module"}))
    run(source, "npm", "pack", "--offline", "--pack-destination", project)
    # From folders, what the registry would give.
    others = [PACKAGES / name for name in ["ws", "@types/node", "undici-types"]]
    flags = ["--offline", "--install-links", "--ignore-scripts", "--no-audit", "--no-fund"]
    run(project, "npm", "install", *flags, *project.glob("geminga-*.tgz"), *others)
    return project


def test_it_installs_and_the_samples_compile_and_print_what_the_page_says(project, start_broker):
    address = start_broker().address
    (project / "samples.js").write_text(blocks("js").replace("127.0.0.1:8080", address))
    (project / "typed.ts").write_text(blocks("ts").replace("127.0.0.1:8080", address))
    (project / "misuses.ts").write_text(MISUSES)
    strict = ["--strict", "--exactOptionalPropertyTypes", "--allowJs", "--checkJs", "--skipLibCheck", "false"]
    # With Node's types and none of a browser's.
    for_node = ["--module", "nodenext", "--target", "es2022", "--lib", "es2022", "--types", "node"]
    files = ["samples.js", "typed.ts", "misuses.ts"]
    run(project, PACKAGES / ".bin/tsc", *strict, *for_node, "--outDir", "built", *files)
    assert run(project, "node", "built/samples.js") + run(project, "node", "built/typed.js") == blocks("text")
    package = project / "node_modules/geminga"
    assert list(json.loads((package / "package.json").read_text())["dependencies"]) == ["ws"]
    assert {path.name for path in package.iterdir()} == {"LICENSE", "README.md", "package.json", "src", "types"}
