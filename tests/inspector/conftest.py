"""One Chromium for all of these tests."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from foundry_emulator.storage.database import blocking
from tests.emulator.client import Client

STAY_ON_LOOPBACK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")  # Playwright holds the thread's event loop, which async tests need back
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "The inspector's tests need `chromium` on PATH."
        )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *STAY_ON_LOOPBACK])


@pytest.fixture
def page(browser):
    """800 px wide. Fails the test on a script error, or if the page's own policy blocks a part of it."""
    problems = []
    with browser.new_context(
        viewport={"width": 800, "height": 700},
        timezone_id="Asia/Tokyo",
        permissions=["clipboard-read", "clipboard-write"],
    ) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
        yield page
    assert problems == []


@pytest.fixture
def emulator(foundry_emulator):
    return foundry_emulator


@pytest.fixture
def client(emulator):
    """With the store "s" made. Use it through `blocking`."""
    client = Client.of(emulator)
    blocking(client.create_store(item_ttl_seconds=3600))
    return client


@pytest.fixture
def url(foundry_server):
    return f"{foundry_server.control_url}/"
