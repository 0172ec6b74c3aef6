"""The page in a real browser."""

import json
import os
import shutil
from contextlib import contextmanager
from typing import get_args

import pytest
from playwright.sync_api import expect, sync_playwright

from foundry_emulator.clock import MANUAL_START
from foundry_emulator.faults.spec import Effect
from foundry_emulator.server.app import Server
from foundry_emulator.storage.database import blocking
from tests.commands import serving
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


@pytest.fixture(scope="module")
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
    """Fails the test on a script error, or if the page's own policy blocks a part of it."""
    problems = []
    with browser.new_context(viewport={"width": 1440, "height": 900}, timezone_id="Asia/Tokyo") as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
        yield page
    assert problems == []


@pytest.fixture
def client(emulator):
    """Use it through `blocking`: Playwright holds this thread's event loop."""
    client = Client.of(emulator)
    blocking(client.create_store(item_ttl_seconds=3600))
    return client


@pytest.fixture
def url(foundry_server):
    return f"{foundry_server.control_url}/"


def put(client, *keys, **fields):
    for key in keys:
        blocking(client.put(key, **fields))


def follow(page, name, within="body", role="link"):
    with page.expect_navigation():
        page.locator(within).get_by_role(role, name=name, exact=True).click()


def press(page, name):
    follow(page, name, role="button")


@contextmanager
def submitting(page):
    with page.expect_navigation():
        yield
        page.keyboard.press("Enter")


def keys(page, row="tr"):
    return page.locator(f"#items {row} .key").all_text_contents()


def test_serve_has_a_page_that_needs_nothing_else(page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with serving() as (_, announced):
        page.goto(announced["control_url"])
    expect(page.locator("#stores")).to_contain_text("No stores yet")
    assert requested == [announced["control_url"]]
    page.get_by_role("button", name="Freeze").click()
    expect(page.get_by_role("alert")).to_have_text("The emulator does not answer.")


@pytest.mark.parametrize(
    "profile", [pytest.param(name, marks=pytest.mark.foundry(profile=name)) for name in ("hosted", "hostile")]
)
def test_items_are_in_listing_order_with_ties_and_late_arrivals_marked(page, url, emulator, client, profile):
    put(client, "first")
    emulator.clock.advance(5)
    put(client, "tie-1", "tie-2", "tie-3")
    emulator.clock.advance(5)
    put(client, "last", "first")
    emulator.backfill("s", "late-1", {}, created_at=MANUAL_START + 1)
    emulator.backfill("s", "late-2", {}, created_at=MANUAL_START + 2)

    page.goto(url)
    expect(page.locator("header")).to_contain_text(f"profile {profile}")
    assert keys(page) == blocking(client.keys("desc"))
    assert sorted(keys(page, "tr.tied")) == ["tie-1", "tie-2", "tie-3"]
    expect(page.locator("tr .tie").first).to_have_text("tie of 3")
    assert sorted(keys(page, "tr:has(.late)")) == ["late-1", "late-2"]
    follow(page, "Created ↓")
    assert keys(page) == blocking(client.keys("asc"))


def test_expiry_and_lag_are_visible_and_looking_changes_nothing(page, url, emulator, client):
    put(client, "old")
    emulator.clock.advance(3000)
    with emulator.fault("lag", seconds=30):
        put(client, "new")
    outage, requests = emulator.fault("status", status=503, required=False), len(emulator.journal)
    old, new = (page.locator("#items tr", has_text=key) for key in ("old", "new"))

    page.goto(url)
    expect(old).to_contain_text("in 10 min")
    expect(new).to_contain_text("unlisted for 30 s")
    press(page, "+1 h")
    expect(old).to_contain_text("expired")
    expect(new).not_to_contain_text("unlisted")

    assert (outage.fired, len(emulator.journal)) == (0, requests)
    outage.disarm()
    emulator.clock.advance(-3600)
    assert blocking(client.get("old")).status_code == 200


def test_an_items_value(page, url, client):
    value = {"messages": ["Grüße", {"n": 2**70}]}
    put(client, "a", value=value, tags={"kind": "checkpoint"})
    page.goto(url)
    follow(page, "a", "#items")
    assert json.loads(page.locator("#item pre").text_content()) == value
    expect(page.locator("#item")).to_contain_text("kind=checkpoint")
    blocking(client.delete("a"))
    page.reload()
    expect(page.locator("#item")).to_contain_text("does not exist")
    blocking(client.store("DELETE"))
    page.reload()
    expect(page.locator("#items")).to_contain_text("There is no store s.")


def test_a_value_past_the_hosted_limit_is_cut(page, url, emulator, client):
    put(client, "a")
    huge = json.dumps({"v": "v" * 2**21})
    blocking(
        emulator._database.call(lambda connection: connection.execute("UPDATE items SET value = ?", [huge]))
    )
    page.goto(f"{url}?key=a")
    expect(page.locator("#item")).to_contain_text("Only the first 1,048,576 characters")
    assert page.locator("#item pre").text_content() == huge[: 2**20]


def test_users_text_stays_text(page, url, emulator):
    text = "</pre>\"'><script>window.ran=1</script><img src=x>&amp;#?{{7*7}} %41+"
    client = Client.of(emulator).sending({"x-ms-user-id": text})
    emulator.fault("latency", seconds=0, key=text)
    blocking(client.create_store(text, user_isolation=True, description=text))
    put(client, text, store=text, value={text: text}, tags={"t": text})

    page.goto(url)
    for field in ("Name contains", "Key contains"):
        with submitting(page):
            page.get_by_label(field).fill(text)
    follow(page, text, "#items")

    assert keys(page) == [text]
    assert json.loads(page.locator("#item pre").text_content()) == {text: text}
    expect(page.get_by_label("User")).to_have_value(text)
    for panel in ("#stores", "#faults", "#journal"):
        expect(page.locator(panel)).to_contain_text("<img src=x>&amp;")
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)


def test_each_user_of_an_isolated_store_is_shown_apart(page, url, emulator):
    client = Client.of(emulator)
    blocking(client.create_store(user_isolation=True))
    put(client.sending({"x-ms-user-id": "ada"}), "hers")
    put(client, "mine")
    page.goto(url)
    assert keys(page) == ["mine"]
    with submitting(page):
        page.get_by_label("User").fill("ada")
    assert keys(page) == ["hers"]


def test_stores_are_paged_and_found(page, url, emulator, client):
    put(client, "a", "b")
    for number in range(60):
        emulator.clock.advance(1)
        blocking(client.create_store(f"thread/{number}"))
    page.goto(url)
    expect(page.locator("#items h2")).to_have_text("thread/59")
    follow(page, "Next", "#stores")
    follow(page, "s 2", "#stores")
    assert sorted(keys(page)) == ["a", "b"]
    with submitting(page):
        page.get_by_label("Name contains").fill("/42")
    assert page.locator(".store .text").all_text_contents() == ["thread/42"]


def test_a_store_of_100_000_items_is_shown_a_page_at_a_time(page, url, emulator, client):
    fill = """
        WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 99998)
        INSERT INTO items (store, owner, key, id, position, version, created_at, updated_at, listed_at,
                           terms, tags, value)
        SELECT 1, '', 'key-' || n, n, printf('%012d', 1 + n / 1000), 1, 1 + n / 1000, 0, 0, '[]', 'null', '{}'
        FROM numbers"""
    blocking(emulator._database.call(lambda connection: connection.execute(fill)))
    emulator.backfill("s", "backfilled", {}, created_at=0)

    assert len(page.goto(url).body()) < 100_000
    assert keys(page) == blocking(client.page(limit=50))
    follow(page, "Last", "#items")
    expect(page.locator("#items nav")).to_contain_text("99,951\N{EN DASH}100,000 of 100,000")
    expect(page.locator("tr .tie")).to_have_text("tie of 1,000")
    assert keys(page, "tr:has(.late)") == ["backfilled"]
    with submitting(page):
        page.get_by_label("Key contains").fill("key-54321")
    assert keys(page) == ["key-54321"]


def test_the_timeline_marks_faults(page, url, emulator, client):
    emulator.fault("lose_reply", key="unlucky")
    with pytest.raises(Exception, match="reset"):
        put(client, "lucky", "unlucky")
    blocking(client.get("absent"))
    put(client, "k" * 129)

    page.goto(url)
    marks = page.locator(".timeline i").evaluate_all("marks => marks.map(mark => mark.className)")
    assert marks == ["ok", "ok", "fault", "error", "error"]
    expect(page.locator("#journal tbody tr").first).to_contain_text("key: must have 1 to 128")
    follow(page, "Faults only")
    expect(page.locator("#journal tbody tr")).to_contain_text("lose_reply")
    follow(page, "s unlucky", "#journal")
    expect(page.locator("#item h3")).to_have_text("unlucky")


def test_the_clocks_controls(page, url, emulator):
    page.goto(url)
    press(page, "+1 d")
    assert emulator.clock.now() == MANUAL_START + 86_400
    page.get_by_label("Time in UTC").fill("2026-01-01T00:00:07")
    press(page, "Set")
    assert emulator.clock.now() == MANUAL_START + 7
    expect(page.locator("#clock time")).to_have_text("2026-01-01 00:00:07 UTC")
    press(page, "Resume")
    assert not emulator.clock.frozen
    press(page, "Freeze")
    assert emulator.clock.frozen


def test_a_rule_is_armed_corrected_and_disarmed(page, url, emulator, client):
    page.goto(url)
    page.get_by_label("Rule as JSON").fill('{"effect": "status"}')
    page.get_by_role("button", name="Arm").click()
    expect(page.get_by_role("alert")).to_contain_text("status: is required")
    page.get_by_label("Rule as JSON").fill('{"effect": "status", "status": 429}')
    press(page, "Arm")
    assert blocking(client.put("a")).status_code == 429
    press(page, "Disarm")
    assert blocking(client.put("a")).status_code == 201
    expect(page.locator(".rule")).to_contain_text("fired 1")


def test_each_effect_has_an_example_that_can_be_armed(page, url, emulator):
    page.goto(url)
    for effect in get_args(Effect):
        page.get_by_label("Example rule").select_option(label=effect)
        press(page, "Arm")
    assert tuple(rule.fault.effect for rule in emulator.rules) == get_args(Effect)
    emulator.reset()


def test_reset_asks_first(page, url, client):
    page.goto(f"{url}?store=s")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Reset").click()
    press(page, "+1 s")
    assert blocking(client.store("GET")).status_code == 200
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Reset")
    assert blocking(client.store("GET")).status_code == 404
    assert "store=" not in page.url


def test_the_token_is_needed_and_follows_links_forms_and_buttons(page, emulator, client):
    put(client, "a")
    with Server(emulator, control_token="se&cret") as server:
        assert page.goto(f"{server.control_url}/").status == 401
        page.goto(f"{server.control_url}/?token=se%26cret")
        with submitting(page):
            page.get_by_label("Key contains").fill("a")
        follow(page, "a", "#items")
        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Reset")
        expect(page.locator("#stores")).to_contain_text("No stores yet")


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.test"}, {"Origin": "http://other.test"}, {"Sec-Fetch-Site": "cross-site"}],
    ids=str,
)
def test_the_page_is_behind_the_guard(page, url, headers):
    assert "frame-ancestors 'none'" in page.request.get(url).headers["content-security-policy"]
    assert page.request.get(url, headers=headers).status == 403


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("items_page=x", 400),
        ("order=up", 400),
        (f"items_page={10**30}", 200),
        ("store=%ff%00&key=%ed%a0%80", 200),
    ],
)
def test_a_mistyped_address(page, url, client, query, status):
    assert page.request.get(f"{url}?{query}").status == status
