"""Fixtures for tests in headless Chromium, of which one serves the whole run."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from program import PATIENCE

FOREIGN_HOST = "shop.test"
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    # Gives a loopback server a foreign name, and lets no other name resolve.
    f"--host-resolver-rules=MAP {FOREIGN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def browser():
    chromium = os.environ.get("TEST_CHROMIUM") or shutil.which("chromium")
    assert chromium, "install Chromium, or set TEST_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
