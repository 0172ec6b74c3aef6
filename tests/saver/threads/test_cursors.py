"""Remembered and stored page cursors change the speed of a listing, and never its result."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foundry_emulator import Profile
from foundry_saver import acting_as
from foundry_saver.client.paging import pages
from foundry_saver.client.prefetch import Cursors, Prefetch
from foundry_saver.format import cursors
from foundry_saver.format.entries import Kind
from foundry_saver.format.items import Item
from foundry_saver.testing.checks.series import Series
from tests.saver.waves import Conversation

SMALL = Profile(max_page_size=5)
PROFILES = [
    SMALL,
    SMALL.but(cursor="id", vanished_cursor="empty"),
    SMALL.but(order="scrambled", short_pages=True),
]
pytestmark = pytest.mark.foundry(profile=SMALL)
each_profile = pytest.mark.parametrize(
    "_", [pytest.param(None, marks=pytest.mark.foundry(profile=profile)) for profile in PROFILES]
)


@pytest.fixture
def thread(emulator):
    return Conversation(emulator, "plain")


async def listed_once(thread, emulator, steps=range(0, 60, 2)):
    """A series whose cursors are remembered and stored."""
    series = Series(thread.saver, thread.config)
    for step in steps:
        emulator.clock.advance(1)
        await series.latest()
        await series.put(step)
        await thread.settle()
    assert (await thread.listing()).of_kind(Kind.CURSORS)
    return series


async def assert_all_agree(thread, series, steps):
    for reader in (series, series.through(thread.new_saver())):
        assert await reader.latest() == max(steps)
        assert await reader.history() == sorted(steps, reverse=True)


@each_profile
async def test_a_backdated_checkpoint_is_found_in_any_page(thread, emulator, _):
    start, steps = int(emulator.clock.now()), list(range(0, 60, 2))
    series = await listed_once(thread, emulator)
    for second in range(0, 32, 3):
        with emulator.fault("backfill", created_at=start + second, tags={"kind": "checkpoint"}):
            await series.through(thread.new_saver()).put(100 + second)
        await assert_all_agree(thread, series, steps := [*steps, 100 + second])


@each_profile
async def test_cursors_that_vanished_or_were_made_again_skip_nothing(thread, emulator, _):
    series, steps = await listed_once(thread, emulator), set(range(0, 60, 2))
    for entry in sorted((await thread.listing()).checkpoints, key=lambda entry: entry.step)[:-1:2]:
        emulator.clock.advance(1)
        await thread.delete(entry)
        if entry.step % 8:
            steps.remove(entry.step)
        else:
            await series.through(thread.new_saver()).put(entry.step)
        await assert_all_agree(thread, series, steps)


async def test_two_users_on_one_thread_id_keep_their_own_history_and_speed(thread, emulator):
    own = {"alice": range(0, 60, 2), "bob": range(45)}  # so that they share keys
    for user, steps in own.items():
        with acting_as(user_id=user):
            series = await listed_once(thread, emulator, steps)
    for user, steps in [*own.items()] * 2:
        with acting_as(user_id=user):
            assert await thread.waves.count(series.latest()) <= 5
            await assert_all_agree(thread, series, steps)


@pytest.mark.parametrize(
    "value",
    [
        {},
        {"cursors": "x"},
        {"cursors": [1, [], None, "", "x" * 9000, "a\nb", "a"]},
        {"cursors": [[f"/{number}", str(number)] for number in range(5000)]},  # as earlier releases
    ],
)
async def test_a_malformed_item_of_cursors_is_harmless(thread, emulator, value):
    series = await listed_once(thread, emulator)
    await thread.directly(lambda own: own.put(Item(cursors.key(""), value, cursors.tags_of(""))))
    emulator.journal.clear()
    assert await series.through(thread.new_saver()).latest() == 58
    assert len(emulator.journal) < 20


async def test_lost_cursors_are_stored_again_by_the_next_turn(thread, emulator):
    await listed_once(thread, emulator)
    await thread.delete(*(await thread.listing()).of_kind(Kind.CURSORS))
    await thread.restart()
    series = Series(thread.saver, thread.config)
    assert await thread.waves.count(series.latest()) > 6
    await series.put(60)
    await thread.settle()
    assert await thread.waves.count(series.through(thread.new_saver()).latest()) <= 4


async def test_a_failure_to_store_cursors_fails_no_put(thread, emulator, caplog):
    series = Series(thread.saver, thread.config)
    await series.put_each(range(12))
    await series.latest()
    with emulator.fault("status", status=503, operation="put_item", tags={"kind": "cursors"}):
        await series.put(12)
        await thread.settle()
    assert "page cursors failed" in caplog.text
    await assert_all_agree(thread, series, range(13))


async def test_reading_stores_nothing(thread, emulator):
    series = Series(thread.saver, thread.config)
    await series.put_each(range(12))
    emulator.journal.clear()
    await assert_all_agree(thread, series, range(12))
    await thread.settle()
    assert {entry.operation for entry in emulator.journal} == {"get_store", "get_item", "list_keys"}


async def test_copy_leaves_cursors_behind_and_prune_and_delete_remove_them(thread, emulator):
    series = await listed_once(thread, emulator)
    await thread.saver.acopy_thread("t", "copy")
    assert not (await Conversation(emulator, "plain", "copy").listing()).of_kind(Kind.CURSORS)
    before = emulator.snapshot()
    await thread.saver.aprune(["t"])
    assert [entry.step for entry in (await thread.listing()).entries] == [58]
    emulator.restore(before)
    await series.latest()
    await series.put_each(range(60, 66))  # with new cursors still on their way
    await thread.saver.adelete_thread("t")
    assert (await thread.listing()).entries == []


def entry(key, born):
    return {"key": str(key), "id": f"it_{key}", "created_at": born}


@given(st.data(), st.integers(1, 4), st.booleans())
async def test_any_guesses_give_a_whole_listing(data, size, refuses):
    keys = data.draw(st.lists(st.integers(0, 20), unique=True))
    listed = [entry(key, 1) for key in keys]
    guessed = st.lists(st.integers(0, 25).map(str), max_size=12)
    remembered, stored = data.draw(guessed), data.draw(guessed)

    async def fetch(cursor):
        if cursor and int(cursor) not in keys:
            return None if refuses else {"data": [], "has_more": False}
        rest = listed[keys.index(int(cursor)) + 1 :] if cursor else listed
        page = rest[: data.draw(st.integers(1, size))]
        return {"data": page, "has_more": page != rest, "last_id": page[-1]["key"] if page else None}

    async def load():
        return stored

    prefetch = Prefetch(fetch, Cursors(remembered, False) if remembered else None, load)
    assert {each["key"] async for page in pages(prefetch.page) for each in page} == set(map(str, keys))


def pages_of(listed, cursor, size):
    rest = listed[[each["key"] for each in listed].index(cursor) + 1 :] if cursor else listed
    return {"data": rest[:size], "has_more": len(rest) > size, "last_id": rest[:size][-1]["key"]}


async def test_a_page_is_not_used_after_its_first_item_was_made_again_elsewhere():
    """The guessed page is answered while `2` is the oldest but one, and the first page once it is new."""
    old = [entry(key, 1) for key in (5, 4, 3, 2, 1)]
    new = [entry(2, 9), *(entry(key, 1) for key in (5, 4, 3, 1))]
    answers = iter([new, old, new, new])

    async def fetch(cursor):
        return pages_of(next(answers), cursor, 2)

    prefetch = Prefetch(fetch, Cursors(["3"], False), None)
    assert [each["key"] async for page in pages(prefetch.page) for each in page] == list("25431")


@given(st.integers(1, 2000), st.integers(0, 29))
async def test_a_listing_that_has_grown_a_little_needs_only_its_guessed_pages(length, added):
    listed, asked = [entry(key, 1) for key in range(length)], []

    async def fetch(cursor):
        asked.append(cursor)
        return pages_of(listed, cursor, 100)

    async def list_with(remembered):
        prefetch = Prefetch(fetch, remembered, None)
        assert [each async for page in pages(prefetch.page) for each in page] == listed
        return prefetch.cursors()

    left = await list_with(None)
    assert await list_with(left) is left
    listed[:0] = [entry(f"new {key}", 2) for key in range(added)]
    asked.clear()
    await list_with(left)
    assert asked == [None, *left.values]
