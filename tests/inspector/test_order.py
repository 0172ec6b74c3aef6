"""The latest by ID beside the first in the listing, and why they differ."""

import pytest
from playwright.sync_api import expect

from foundry_emulator import Profile
from foundry_emulator.clock import MANUAL_START
from foundry_saver import FoundryCheckpointSaver
from tests.inspector.browsing import follow, held, keys
from tests.inspector.threads import address, save


def explained(page, server, cause, *, latest, first):
    page.goto(address(server))
    expect(page.locator(".card .name")).to_have_text([f"c{latest:04}", f"c{first:04}"])
    expect(page.locator(".why .badge")).to_have_text(cause)


@pytest.mark.foundry(profile="insertion")
def test_a_listing_in_order_and_then_a_tie(page, foundry_server, saver):
    save(saver, 0, 2)
    page.goto(address(foundry_server))
    expect(page.locator(".why")).to_have_text("They are the same.")
    save(saver, 1)
    explained(page, foundry_server, "tie", latest=2, first=1)
    follow(page, "See the requests")
    assert keys(page) == ["/c0001", "/c0002"]


@pytest.mark.foundry(profile="insertion")
@pytest.mark.parametrize("seconds_held", [0, 5])
def test_a_late_arrival_links_to_its_held_write(page, foundry_server, emulator, saver, seconds_held):
    save(saver, 0)
    with (
        held(emulator, lambda: save(saver, 1)),
        FoundryCheckpointSaver(transport=emulator.transport()) as other,
    ):
        save(other, 2, 3)
        emulator.clock.advance(seconds_held)
        page.goto(address(foundry_server))
        expect(page.locator("#findings")).to_contain_text("1 request to this thread is waiting")
    explained(page, foundry_server, "late arrival", latest=3, first=1)
    expect(page.locator(".card.bad h3")).to_have_text("First in the listing, 2 behind")
    expect(page.locator("#tree tr", has_text="c0001")).to_contain_text("listed first late arrival")
    follow(page, "See the requests")
    assert (keys(page), keys(page, "tr.faulted")) == (["/c0001", "/c0003", "/c0002"], ["/c0001"])


def test_an_old_checkpoint_stored_later_is_a_backfill_as_far_as_the_journal_tells(
    page, foundry_server, emulator, saver
):
    save(saver, 1)
    emulator.clock.advance(7)
    save(saver, 0)
    explained(page, foundry_server, "backfill", latest=1, first=0)
    expect(page.locator(".why")).to_contain_text("sent only after the latest had been stored")
    emulator.journal.clear()
    explained(page, foundry_server, "late arrival or backfill", latest=1, first=0)
    expect(page.locator(".why")).to_contain_text("not in this server's journal")


def test_a_backdated_latest_is_a_backfill(page, foundry_server, emulator, saver):
    save(saver, 0)
    with emulator.fault("backfill", created_at=MANUAL_START - 60):
        save(saver, 1)
    explained(page, foundry_server, "backfill", latest=1, first=0)
    follow(page, "See the requests")
    assert keys(page, "tr.faulted") == ["/c0001"]


@pytest.mark.foundry(profile=Profile(replace_moves=True))
def test_a_rewrite_is_not_taken_for_a_backfill(page, foundry_server, emulator, saver):
    for step in (0, 1, 0):
        emulator.clock.advance(1)
        save(saver, step)
    explained(page, foundry_server, "rewrite", latest=1, first=0)


@pytest.mark.foundry(profile="hostile")
def test_a_scrambled_listing_is_named(page, foundry_server, emulator, saver):
    for step in range(12):
        emulator.clock.advance(1)
        save(saver, step)
    page.goto(address(foundry_server))
    expect(page.locator(".card .name").first).to_have_text("c0011")
    expect(page.locator(".why .badge")).to_have_text("scrambled")


def test_a_subgraph_in_progress_and_a_lagging_listing_are_explained(page, foundry_server, emulator, saver):
    save(saver, 0)
    for step in (2, 1):
        emulator.clock.advance(1)
        save(saver, step, ns="inner:1")
    with emulator.fault("lag", seconds=30):
        save(saver, 3)
    page.goto(address(foundry_server))
    expect(page.locator(".order", has_text="inner:1").locator(".why .badge")).to_have_text("backfill")
    expect(page.locator("#findings")).to_contain_text("no saver finds these stored checkpoints yet: step 3.")
