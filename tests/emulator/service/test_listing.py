"""Order, cursors and filters under each profile and setting."""

import pytest

from foundry_emulator import Clock, Emulator, Profile
from tests.emulator.client import Client, ok, refusal

KEYS = [f"k{number:02}" for number in range(30)]
EXACT_PROFILES = ["hosted", "sdk-files", "insertion"]


def under(*profiles):
    return pytest.mark.parametrize(
        "profile", [pytest.param(name, marks=pytest.mark.foundry(profile=name)) for name in profiles]
    )


def with_settings(**settings):
    return pytest.mark.foundry(profile=Profile().but(**settings))


async def fill(client, clock=None):
    """KEYS, a second apart if a clock is given and else all in one second."""
    for number, key in enumerate(KEYS):
        ok(await client.put(key, tags={"two": str(number % 2), "three": str(number % 3)}))
        if clock:
            clock.advance(1)


@under(*EXACT_PROFILES, "hostile")
async def test_pages_cover_every_item_once_in_a_stable_order(backend_client, client, profile):
    await fill(client)
    order = await backend_client.keys(limit=100)
    assert sorted(order) == KEYS
    await client.put(order[3], {"replaced": True})
    for limit in (1, 7, 30):
        assert await backend_client.keys(limit=limit) == order
        assert await backend_client.keys("desc", limit=limit) == order[::-1]


@under(*EXACT_PROFILES)
async def test_the_default_page_is_the_twenty_newest(client, emulator, profile):
    await fill(client, emulator.clock)
    assert await client.page() == KEYS[:9:-1]
    assert [len(page["data"]) for page in await client.pages(limit=15)] == [15, 15]
    emulator.clock.advance(-1000)
    await client.put("earlier")
    assert await client.keys() == ["earlier", *KEYS]


@under("hosted", "sdk-files")
async def test_ties_fall_by_id(client, profile):
    await fill(client)
    ids = [entry["id"] for entry in ok(await client.list(order="asc", limit=100))["data"]]
    assert ids == sorted(ids)
    assert await client.keys() != KEYS


@under("insertion")
async def test_ties_fall_by_arrival(client, profile):
    for key in "bca":
        await client.put(key)
    assert await client.keys(limit=1) == list("bca")


@pytest.mark.parametrize("profile", ["hosted", "hostile"])
async def test_ids_and_order_follow_from_the_seed(profile):
    async def listing(seed, keys):
        async with Emulator(profile=profile, seed=seed, clock=Clock.manual()) as emulator:
            client = Client.of(emulator)
            await client.create_store()
            for key in keys:
                await client.put(key)
            return [(entry["key"], entry["id"]) for page in await client.pages() for entry in page["data"]]

    first = await listing(1, KEYS)
    assert first == await listing(1, KEYS[::-1])
    assert [key for key, _ in first] != [key for key, _ in await listing(2, KEYS)]


@under(*EXACT_PROFILES)
async def test_filters_are_exact_and_combine(client, emulator, profile):
    await fill(client, emulator.clock)
    await client.put("empty", tags={"two": ""})
    assert await client.keys(tags={"two": "1"}, limit=4) == KEYS[1::2]
    assert await client.keys("desc", tags={"two": "0", "three": "0"}, limit=2) == KEYS[::6][::-1]
    assert await client.keys(tags={"two": ""}) == ["empty"]
    assert await client.keys(tags={"two": "0", "absent": "0"}) == await client.keys(tags={"TWO": "0"}) == []


@under("hostile")
async def test_hostile_listings_ignore_time_come_short_and_match_too_much(client, emulator, profile):
    await fill(client, emulator.clock)
    assert await client.keys() not in (KEYS, KEYS[::-1])
    assert min(len(page["data"]) for page in (await client.pages(limit=10))[:-1]) < 10
    assert set(await client.keys(tags={"two": "0", "three": "0"}, limit=3)) > set(KEYS[::6])


@under("hosted", "insertion", "hostile")
async def test_a_cursor_is_a_key_and_an_error_once_it_vanishes(client, profile):
    await fill(client)
    page = ok(await client.list(limit=3))
    assert (page["first_id"], page["last_id"]) == (page["data"][0]["key"], page["data"][-1]["key"])
    await client.delete(page["last_id"])
    for side in ("after", "before"):
        assert refusal(await client.list(**{side: page["last_id"]})) == (400, side)


@under("sdk-files")
async def test_a_cursor_is_an_id_and_ends_the_listing_once_it_vanishes(client, profile):
    await fill(client)
    page = ok(await client.list(limit=3))
    assert page["last_id"] == page["data"][-1]["id"]
    await client.delete(page["data"][-1]["key"])
    rest = ok(await client.list(after=page["last_id"]))
    assert (rest["data"], rest["has_more"]) == ([], False)


async def test_before_gives_the_adjacent_page(client, emulator):
    await fill(client, emulator.clock)
    assert await client.page(order="asc", before="k10", limit=3) == KEYS[7:10]
    assert await client.page(order="desc", before="k10", limit=3) == KEYS[13:10:-1]
    assert not ok(await client.list(order="asc", before="k03", limit=3))["has_more"]


@with_settings(before="first")
async def test_before_can_give_the_first_page(client, emulator):
    await fill(client, emulator.clock)
    assert await client.page(order="asc", before="k10", limit=3) == KEYS[:3]
    assert await client.page(order="desc", before="k27") == ["k29", "k28"]


@with_settings(max_page_size=12)
async def test_page_size_can_be_capped(client):
    await fill(client)
    assert [len(page["data"]) for page in await client.pages(limit=100)] == [12, 12, 6]


@with_settings(replace_moves=True)
async def test_replacing_can_move_an_item(client, emulator):
    await fill(client, emulator.clock)
    await client.put("k00", tags={"two": "0"})
    assert await client.keys() == [*KEYS[1:], "k00"]
    assert await client.keys(tags={"two": "0"}) == [*KEYS[2::2], "k00"]


@with_settings(listing_lag_seconds=5)
async def test_a_listing_can_lag(client, emulator):
    await client.put("k")
    emulator.clock.advance(4)
    assert ok(await client.get("k")) and await client.keys() == []
    emulator.clock.advance(1)
    assert await client.keys() == ["k"]


@with_settings(empty_tag_filter="ignored")
async def test_an_empty_filter_value_can_be_ignored(client):
    await client.put("k", tags={"a": "1"})
    assert await client.keys(tags={"a": ""}) == ["k"]


@with_settings(listed_tags="null")
async def test_a_listing_can_have_null_tags_and_still_filter(client, emulator):
    await fill(client, emulator.clock)
    assert [entry["tags"] for entry in ok(await client.list())["data"]] == [None] * 20
    assert await client.keys(tags={"two": "1"}) == KEYS[1::2]
    assert ok(await client.get("k05"))["tags"] == {"two": "1", "three": "2"}


@with_settings(listed_tags="partial")
async def test_a_listing_can_show_only_some_tags_and_still_filter(client, emulator):
    await fill(client, emulator.clock)
    entries = ok(await client.list(limit=100))["data"]
    assert entries == ok(await client.list(limit=100))["data"]
    assert {len(entry["tags"] or {}) for entry in entries} == {0, 1, 2}
    for entry in entries:
        whole = ok(await client.get(entry["key"]))["tags"]
        assert len(whole) == 2 and (entry["tags"] or {}).items() <= whole.items()
    assert await client.keys(tags={"two": "1"}) == KEYS[1::2]


@with_settings(absent_store_listing=400)
async def test_listing_an_absent_store_can_be_a_bad_request(client):
    assert (await client.list("absent")).status_code == 400
    assert (await client.get("k", "absent")).status_code == 404


@pytest.mark.foundry(profile=Profile().relaxed())
async def test_limits_can_be_relaxed(backend_client):
    key, value, tags = "é" * 4096, {"v": "x" * 7_000_000}, {f"t{n}": "v" * 300 for n in range(20)}
    ok(await backend_client.put(key, value, tags=tags))
    assert ok(await backend_client.get(key))["value"] == value
    assert await backend_client.keys(tags=tags) == [key]
