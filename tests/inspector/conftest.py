"""These tests share one tab of Chromium or, with INSPECTOR_BROWSER=firefox, of Firefox."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from foundry_emulator import Emulator, embedded_database, run_blocking
from tests.emulator.client import Client
from tests.inspector.browsing import events

STAY_ON_LOOPBACK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_ON_LOOPBACK = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # This turns off DNS over HTTPS.
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")  # Playwright holds the thread's event loop, which async tests need back
def tab(tmp_path_factory):
    """The tab is 800 px wide. Opening one for each test would double their time."""
    name = os.environ.get("INSPECTOR_BROWSER", "chromium")
    if (program := shutil.which(name)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"The inspector's tests need `{name}` on PATH."
        )
    with sync_playwright() as playwright:
        if name.startswith("firefox"):
            options, downloads = {}, tmp_path_factory.mktemp("downloads")
            saving = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
            browser = playwright.firefox.launch(
                executable_path=program,
                channel="moz-firefox",
                downloads_path=downloads,
                firefox_user_prefs=FIREFOX_ON_LOOPBACK | saving,
            )
        else:
            options = {"permissions": ["clipboard-read", "clipboard-write"]}
            browser = playwright.chromium.launch(
                executable_path=program, args=["--disable-gpu", *STAY_ON_LOOPBACK]
            )
        yield browser.new_page(viewport={"width": 800, "height": 700}, timezone_id="Asia/Tokyo", **options)


@pytest.fixture
def page(tab):
    """Fail the test on a script error, or if the page's own policy blocks a part of it."""
    with events(tab, "pageerror") as errors, events(tab, "console") as lines:
        yield tab
        tab.evaluate("location.protocol === 'http:' && sessionStorage.clear()")
        tab.goto("about:blank")
    assert errors + [line.text for line in lines if "Security Policy" in line.text] == []


@pytest.fixture
def emulator(foundry_emulator):
    return foundry_emulator


@pytest.fixture
def client(emulator):
    """The store "s" is made. Use the client through `run_blocking`."""
    client = Client.of(emulator)
    run_blocking(client.create_store(item_ttl_seconds=3600))
    return client


@pytest.fixture
def url(foundry_server):
    return f"{foundry_server.control_url}/"


@pytest.fixture
def saver(foundry_saver):
    return foundry_saver


@pytest.fixture
def embedded():
    """Serve as `serve --embedded` does."""
    with Emulator(embedded_database()) as emulator, emulator.serve() as server:
        yield server
