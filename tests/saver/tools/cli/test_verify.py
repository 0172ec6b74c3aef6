"""`verify`, on threads with real damage."""

import random
import time

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.format import markers
from foundry_saver.testing.checks.graphs import chat
from tests.saver.stored_threads import (
    ENCRYPTED,
    command,
    config,
    directly,
    entries,
    keep,
    listed,
    lose,
    overwrite,
    publish,
    report,
    talk,
)
from tests.saver.tools.cli.dates import embedded_at

DAY = 86_400


def findings(status):
    found = report("verify", "t", status=status)["findings"]
    return [(each["severity"], each["kind"], each["checkpoint_id"]) for each in found]


@pytest.mark.parametrize("options", [{}, ENCRYPTED], ids=["plain", "encrypted"])
def test_a_thread_is_healthy_before_and_after_the_saver_prunes_it(options):
    ids = talk(3, snapshot_frequency=4, **options)
    assert findings(0) == []
    with FoundryCheckpointSaver(**options) as saver:
        saver.prune(["t"])
    assert len(entries(kind="checkpoint")) < len(ids)
    assert findings(0) == []


def say_much(**options):
    """Take a turn that is sealed into a segment. Return that segment, and the last checkpoint's ID."""
    with FoundryCheckpointSaver(**options) as saver:
        chat(saver).invoke({"log": ["long " * 2000]}, config(), durability="sync")
    [segment] = entries(kind="segment")
    return segment, entries(kind="checkpoint")[-1].checkpoint_id


@pytest.mark.parametrize("options", [{}, ENCRYPTED], ids=["plain", "encrypted"])
def test_a_lost_ancestor_is_no_damage_and_a_lost_segment_is(options):
    ids = talk(1, **options)
    segment, latest_id = say_much(**options)
    lose(*entries(ckpt=ids[1]))
    assert findings(0) == []
    lose(segment)
    assert findings(1) == [("damage", "broken_delta_chain", latest_id)]


def test_a_lost_segment_of_an_abandoned_fork_is_a_warning():
    ids = talk(1)
    segment, abandoned_id = say_much()
    with FoundryCheckpointSaver() as saver:
        chat(saver).invoke({"log": ["again"]}, {"configurable": {"thread_id": "t", "checkpoint_id": ids[2]}})
    lose(segment)
    assert findings(0) == [("warning", "broken_delta_chain", abandoned_id)]


def test_what_encryption_hides_is_not_called_healthy():
    publish(chat, [0, 1], **ENCRYPTED)
    assert findings(2) == [("unchecked", "delta_chain", entries(kind="checkpoint")[-1].checkpoint_id)]


def test_a_broken_chain_of_the_published_saver():
    publish(chat, [0, 1])
    checkpoints = entries(kind="checkpoint")
    lose(checkpoints[1])
    assert findings(1) == [("damage", "broken_delta_chain", checkpoints[-1].checkpoint_id)]


def test_a_missing_part():
    keep(random.Random(0).randbytes(900_000))
    assert findings(0) == []
    latest = entries(kind="checkpoint")[-1]
    lose(entries(kind="part", owner=latest.key)[0])
    assert findings(1) == [("damage", "missing_part", latest.checkpoint_id)]
    assert "missing one of its parts" in command("show", "t", status=2)
    assert "Nothing was copied" in command("copy", "t", "new", status=2)
    assert entries("new") == []


def test_an_unreadable_item():
    ids = talk(1)
    overwrite(*entries(kind="write", ckpt=ids[1]), value="not a blob")
    assert findings(1) == [("damage", "unreadable_item", ids[1])]


def test_an_incomplete_task():
    keep("something")
    first, _ = entries(kind="write", ckpt=entries(kind="checkpoint")[0].checkpoint_id)
    lose(first)
    assert findings(1) == [("damage", "incomplete_task", first.checkpoint_id)]
    assert "1 of its 2 writes" in command("verify", "t", status=1)


def test_a_child_with_an_id_below_its_parents():
    with FoundryCheckpointSaver() as saver:
        parent = saver.put(config(), empty_checkpoint() | {"id": "2"}, {}, {})
        saver.put(parent, empty_checkpoint() | {"id": "1"}, {}, {})
    assert findings(1) == [("damage", "id_below_parent", "1")]


@pytest.mark.parametrize(
    ("age_days", "ttl", "kinds"),
    [(26, 30 * DAY, []), (27.5, 30 * DAY, ["near_expiry", "history_near_expiry"]), (400, -1, [])],
)
def test_items_near_expiry(age_days, ttl, kinds):
    with embedded_at(time.time() - age_days * DAY) as emulator:
        keep("something", transport=emulator.transport(), item_ttl_seconds=ttl)
    assert findings(0) == [("warning", kind, None) for kind in kinds]
    assert ("in 2 days" in " ".join(command("verify", "t").split())) == bool(kinds)


@pytest.mark.parametrize(("operation", "again"), [("delete", ["t"]), ("copy", ["source", "t"])])
def test_an_interrupted_operation_is_reported_until_it_is_run_again(operation, again):
    keep("something", "source")
    command("copy", "source", "t")
    directly(lambda thread: thread.put(markers.unfinished("", operation)))
    assert findings(1) == [("damage", f"interrupted_{operation}", None)]
    assert listed()["t"]["status"] == "damaged"
    for name in ("show", "history", "prune"):
        assert f"Run the {operation} again" in command(name, "t", status=2)
    command(operation, *again, "--yes")
    assert {each["status"] for each in listed().values()} == {"finished"}


def test_the_verdict_counts_the_damaged_threads_among_all():
    keep("sound", "other")
    keep(random.Random(0).randbytes(900_000))
    lose(entries(kind="part")[0])
    assert "Damaged: 1 of 2 threads (" in command("verify", "--all", status=1)


def test_show_says_that_a_thread_has_no_checkpoint_at_all():
    talk(1)
    for checkpoint in entries(kind="checkpoint"):
        lose(checkpoint)
    assert "This thread has no checkpoint. `foundry-saver verify`" in command("show", "t", status=2)
