"""Stores, items and their values."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from foundry_emulator import run_blocking
from foundry_emulator.clock import MANUAL_START
from foundry_emulator.server.inspector.text import BLOCK_CHARACTERS, blocks
from tests.emulator.client import Client
from tests.inspector.browsing import answer, download, follow, held, keys, press, put, search, strike


@pytest.fixture
def users(emulator):
    """Make the isolated store "s", and clients for "ada" and "bob"."""
    client = Client.of(emulator)
    run_blocking(client.create_store(user_isolation=True))
    return [client.sending({"x-ms-user-id": user}) for user in ("ada", "bob")]


@pytest.mark.parametrize(
    "profile", [pytest.param(name, marks=pytest.mark.foundry(profile=name)) for name in ("hosted", "hostile")]
)
def test_items_are_in_listing_order_with_ties_and_backfills_marked(page, url, emulator, client, profile):
    put(client, "first")
    emulator.clock.advance(5)
    put(client, "tie-1", "tie-2", "tie-3")
    emulator.clock.advance(5)
    put(client, "last", "first")
    emulator.backfill("s", "old-1", {}, created_at=MANUAL_START + 1)
    emulator.backfill("s", "old-2", {}, created_at=MANUAL_START + 2)

    page.goto(url)
    follow(page, "s")
    expect(page.locator("header")).to_contain_text(f"profile {profile}")
    assert keys(page) == run_blocking(client.keys("desc"))
    assert sorted(keys(page, "tr.tied")) == ["tie-1", "tie-2", "tie-3"]
    expect(page.locator("tr .tie").first).to_have_text("tie of 3")
    assert sorted(keys(page, "tr:has(.backfill)")) == ["old-1", "old-2"]
    assert keys(page, "tr:has(.late)") == []
    follow(page, "Created ↓")
    assert keys(page) == run_blocking(client.keys("asc"))


def test_a_held_write_is_seen_waiting_and_then_marked_late(page, url, emulator, client):
    page.goto(f"{url}rules")
    page.get_by_label("Rule as JSON").fill('{"effect": "hold", "nth": 1}')
    press(page, "Arm")
    expect(page.locator(".rule")).to_have_count(1)
    with ThreadPoolExecutor(1) as thread, emulator.rules[0] as rule:
        thread.submit(put, client, "held")
        rule.wait(60)
        put(client, "second", "third")
        emulator.clock.advance(1)
        page.goto(f"{url}?store=s")
        follow(page, "1 request")
        assert keys(page, "tr.waiting") == ["held"]
        follow(page, "Fault rules", exact=False)
        press(page, "Disarm and release")
        expect(page.locator("tr.faulted")).to_contain_text("201")  # The page was not reloaded.

    page.goto(f"{url}?store=s")
    assert keys(page)[:1] == keys(page, "tr:has(.late)") == ["held"]
    follow(page, "late arrival")
    assert keys(page) == ["held", "third", "second"]


def test_a_create_that_was_held_past_its_retry_is_marked_and_its_page_follows(page, url, emulator, client):
    with held(emulator, lambda: run_blocking(client.create("twice"))):
        run_blocking(client.create("twice"))
        page.goto(f"{url}?store=s&key=twice")
        expect(page.locator("tr.waiting")).to_have_count(1)
    expect(page.locator("tr.waiting")).to_have_count(0)
    expect(page.locator("#item .late")).to_be_visible()


def test_a_retry_is_late_only_if_it_was_overtaken(page, url, emulator, client):
    emulator.fault("status", status=503, first=2)
    put(client, "overtaken", "retried-at-once", "retried-at-once", "overtaken")
    page.goto(f"{url}?store=s")
    assert keys(page, "tr:has(.late)") == ["overtaken"]


def test_expiry_and_lag_are_visible_and_looking_changes_nothing(page, url, emulator, client):
    put(client, "old")
    emulator.clock.advance(3000)
    with emulator.fault("lag", seconds=30):
        put(client, "new")
    outage, requests = emulator.fault("status", status=503, required=False), len(emulator.journal)
    old, new = (page.locator("#items tr", has_text=key) for key in ("old", "new"))

    page.goto(f"{url}?store=s")
    expect(old).to_contain_text("in 10 min")
    expect(new).to_contain_text("unlisted for 30 s")
    answer(page, "+1 h", accept=True)
    expect(old).to_contain_text("expired")
    expect(new).not_to_contain_text("unlisted")

    assert (outage.fired, len(emulator.journal)) == (0, requests)
    outage.disarm()
    emulator.clock.advance(-3600)
    assert run_blocking(client.get("old")).status_code == 200


def test_an_items_value_is_read_copied_and_downloaded(page, url, client):
    value = {"messages": ["Grüße", {"n": 2**70}]}
    put(client, "a", value=value, tags={"kind": "checkpoint"})
    page.goto(f"{url}?store=s")
    follow(page, "a")
    expect(page.locator("#item pre")).to_be_in_viewport()
    assert page.locator("#item pre").bounding_box()["width"] > 700
    expect(page.locator("#item")).to_contain_text("kind=checkpoint")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert json.loads(page.locator("#item pre").text_content()) == json.loads(copied) == value
    assert json.loads(download(page)) == value

    run_blocking(client.delete("a"))
    page.reload()
    expect(page.locator("#item")).to_contain_text("does not exist")
    run_blocking(client.store("DELETE"))
    page.reload()
    expect(page.locator("h1")).to_have_text("There is no store s")


@pytest.mark.parametrize("lines", [3000, 1])
def test_a_megabyte_of_japanese_is_shown_whole_and_laid_out_only_where_it_is_seen(page, url, client, lines):
    value = {"messages": ["こんにちは、世界。注文を確認してください🙂🎉" * (13_500 // lines)] * lines}
    put(client, "a", value=value)
    page.goto(f"{url}?store=s&key=a")
    assert json.loads(page.locator("#item pre").text_content()) == value
    laid_out = page.locator("#item pre > span").evaluate_all(
        """blocks => blocks.filter(block => getComputedStyle(block).contentVisibility === "visible")
                           .reduce((sum, block) => sum + block.textContent.length, 0)"""
    )
    assert 0 < laid_out < 10_000


@given(st.lists(st.integers(0, 3 * BLOCK_CHARACTERS), max_size=6))
def test_blocks_are_short_and_lose_nothing(line_lengths):
    text = "\n".join("x" * length for length in line_lengths)
    assert "".join(blocks(text)) == text
    assert all(len(block) <= BLOCK_CHARACTERS + 1 for block in blocks(text))


def test_a_value_of_many_megabytes_is_cut_and_downloads_whole(page, url, emulator, client):
    put(client, "a")
    huge = json.dumps({"v": "v" * 3_000_000})
    with emulator._database.borrowed() as connection:
        connection.execute("UPDATE items SET value = ?", [huge])
    page.goto(f"{url}?store=s&key=a")
    expect(page.locator("#item figcaption")).to_contain_text("the first 2,000,000 of 3,000,009 characters")
    assert page.locator("#item pre").text_content() == huge[:2_000_000]
    assert download(page) == huge


def test_users_text_stays_text(page, url, emulator):
    text = "</pre>\"'><script>window.ran=1</script><img src=x>&amp;#?{{7*7}} %41+"
    client = Client.of(emulator).sending({"x-ms-user-id": text})
    emulator.fault("latency", seconds=0, key=text)
    run_blocking(client.create_store(text, user_isolation=True, description=text))
    put(client, text, store=text, value={text: text}, tags={"t": text})

    def is_text():
        expect(page.locator("main")).to_contain_text("<img src=x>&amp;")
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)

    page.goto(url)
    search(page, "Name", text)
    is_text()
    follow(page, text)
    search(page, "Key or tag", text)
    search(page, "User", text)
    assert keys(page) == [text]
    is_text()
    follow(page, text, "#items")
    assert json.loads(page.locator("#item pre").text_content()) == {text: text}
    is_text()
    for path in ("requests", "rules", "rules?edit=1"):
        page.goto(url + path)
        is_text()


def test_items_are_found_by_key_and_tag_as_people_type_them(page, url, users):
    ada, bob = users
    put(ada, "Order-7", tags={"step": "3", "title": "Große Reise"})
    put(ada, "other", tags={"step": "30"})
    put(bob, "Ärger", tags={"step": "3"})
    for typed, expected in {
        " order-7 ": ["Order-7"],
        "äRGER": ["Ärger"],
        "step=3": ["Order-7", "Ärger"],
        "Step = 30 ": ["other"],
        "step=3 order": ["Order-7"],
        "title=GROSSE reise": ["Order-7"],
        "title": ["Order-7"],
        "step=4": [],
        "%": [],
    }.items():
        page.goto(f"{url}?store=s&keys_like={typed.replace('%', '%25').replace(' ', '%20')}")
        assert sorted(keys(page)) == expected, typed


def test_a_search_tells_of_other_users_items(page, url, users):
    put(users[0], "hers")
    put(users[1], "his")
    page.goto(f"{url}?store=s")
    search(page, "User", "Ada ")
    assert keys(page) == ["hers"]
    search(page, "Key or tag", "his")
    follow(page, "Other users have 1")
    assert keys(page) == ["his"]


def test_an_items_address_keeps_its_user(page, url, users):
    ada, bob = users
    put(bob, "k", value={"of": "bob"})
    page.goto(f"{url}?store=s")
    follow(page, "k")
    put(ada, "k", value={"of": "ada"})
    page.reload()
    assert json.loads(page.locator("#item pre").text_content()) == {"of": "bob"}
    strike(page, "Escape")
    assert keys(page) == ["k", "k"]
    page.goto(f"{url}?store=s&key=k")
    assert sorted(page.locator("td.user").all_text_contents()) == ["ada", "bob"]


def test_back_shows_the_filter_of_the_items_shown(page, url, users):
    put(users[0], "hers")
    put(users[1], "his")
    page.goto(f"{url}?store=s&user=ada")
    search(page, "User", "bob")
    page.go_back()
    expect(page.get_by_label("User")).to_have_value("ada")
    assert keys(page) == ["hers"]


def test_the_keyboard_opens_an_item_and_comes_back_to_it(page, url, client):
    put(client, *(f"k{number}" for number in range(120)))
    page.goto(f"{url}?store=s&items_page=2")
    listed = keys(page)
    expect(page.locator("main")).to_be_focused()
    for _ in range(10):
        page.keyboard.press("Tab")
        if page.locator(".key:focus").count():
            break
    for _ in range(40):
        page.keyboard.press("ArrowDown")
    strike(page, "Enter")
    expect(page.locator("h1")).to_have_text(listed[40])
    strike(page, "Escape")
    expect(page.locator(":focus")).to_have_text(listed[40])
    expect(page.locator(":focus")).to_be_in_viewport()
    page.keyboard.press("/")
    expect(page.get_by_label("Key or tag")).to_be_focused()


def test_stores_are_paged_and_found_under_their_whole_names(page, url, emulator, client):
    put(client, "a", "b")
    for number in range(60):
        emulator.clock.advance(1)
        run_blocking(client.create_store(f"Threads/客户/{number}"))
    page.goto(url)
    follow(page, "Next")
    follow(page, "s")
    assert sorted(keys(page)) == ["a", "b"]
    strike(page, "Escape")
    expect(page.locator(":focus")).to_have_text("s")
    search(page, "Name", "threads/客户/42 ")
    assert page.locator("#stores .name").all_inner_texts() == ["Threads/客户/42"]


def test_a_store_of_100_000_items_is_shown_a_page_at_a_time(page, url, emulator, client):
    fill = """
        WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 99998)
        INSERT INTO items (store, owner, key, id, position, version, created_at, updated_at, listed_at,
                           terms, tags, value)
        SELECT 1, '', 'key-' || n, n, printf('%012d', 1 + n / 1000), 1, 1 + n / 1000, ?, 0, '[]', 'null', '{}'
        FROM numbers"""
    with emulator._database.borrowed() as connection:
        connection.execute(fill, [emulator.clock.now()])
    emulator.backfill("s", "backfilled", {}, created_at=0)

    assert len(page.goto(f"{url}?store=s").body()) < 100_000
    assert keys(page) == run_blocking(client.page(limit=50))
    follow(page, "Last")
    expect(page.locator(".tools nav")).to_contain_text("99,951\N{EN DASH}100,000 of 100,000")
    expect(page.locator("tr .tie")).to_have_text("tie of 1,000")
    assert keys(page, "tr:has(.backfill)") == ["backfilled"]
    search(page, "Key or tag", "key-54321")
    assert keys(page) == ["key-54321"]
