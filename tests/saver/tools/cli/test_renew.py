"""`renew`, for one thread and for many."""

import time

import pytest
from langgraph.types import Command

from foundry_emulator import Clock, Emulator
from foundry_saver import FoundryCheckpointSaver, acting_as
from foundry_saver.testing.checks.graphs import transcript
from foundry_saver.tools.inspection.selection import hosts_name_for
from tests.saver.stored_threads import (
    ENCRYPTED,
    approval,
    chat_log,
    command,
    config,
    entries,
    keep,
    lose,
    overwrite,
    pause,
    report,
    talk,
)
from tests.saver.tools.cli.dates import embedded_at

DAY = 86_400


def on_day(day):
    """The embedded database, as it is so many days from now."""
    return embedded_at(time.time() + day * DAY)


def test_a_renewed_pause_is_answered_after_the_others_have_expired():
    with on_day(-20) as emulator:
        for thread_id in ("t", "forgotten"):
            pause(thread_id, transport=emulator.transport())
    assert "Renewed 't' (the default user) in the embedded database for 30 days." in command("renew", "t")
    with on_day(29) as emulator, FoundryCheckpointSaver(transport=emulator.transport()) as saver:
        assert saver.get_tuple(config("forgotten")) is None
        assert approval(saver).invoke(Command(resume="yes"), config())["log"][-2:] == ["found", "yes"]


@pytest.mark.parametrize("options", [{}, ENCRYPTED], ids=["plain", "encrypted"])
def test_the_history_of_a_delta_channel_is_renewed(options):
    with on_day(-20) as emulator:
        talk(3, transport=emulator.transport(), **options)
    assert report("renew", "t") == {"thread_id": "t", "item_ttl_seconds": 30 * DAY}
    with on_day(29) as emulator:
        assert chat_log(transport=emulator.transport(), **options) == transcript(3)


def test_all_renews_only_the_chosen_threads_of_one_user():
    named = f"{hosts_name_for('ada')}:1"
    with on_day(-20) as emulator:
        for user in ("ada", "bob"):
            with acting_as(user_id=user):
                pause("waits", transport=emulator.transport())
                keep("something", "over", transport=emulator.transport())
        for thread_id in (named, "shared"):
            pause(thread_id, transport=emulator.transport(), user_isolation=False)
    done = report("renew", "--all", "--user", "ada", "--status", "paused")
    assert ([each["thread_id"] for each in done["threads"]], done["shared_threads_left"]) == (
        [named, "waits"],
        1,
    )
    with on_day(29) as emulator, FoundryCheckpointSaver(transport=emulator.transport()) as saver:
        for user, left in (("ada", {"waits"}), ("bob", set())):
            with acting_as(user_id=user):
                assert {each.config["configurable"]["thread_id"] for each in saver.list(None)} == left


def test_a_thread_that_has_expired_is_an_error(tmp_path):
    database = ("--database", str(tmp_path / "agent.db"))
    with Emulator(database[1], clock=Clock.manual(time.time() - 31 * DAY)) as emulator:
        pause(transport=emulator.transport())
    assert "has expired" in command("renew", "t", *database, status=2)
    assert "Renewed 0 threads" in command("renew", "--all", *database)
    keep("something")
    lose(*entries(kind="checkpoint"))
    assert "no checkpoint left" in command("renew", "t", status=2)


@pytest.mark.parametrize(("ttl", "said"), [(-1, "Nothing expires"), (3600, "for 60 minutes")])
def test_it_goes_by_the_ttl_of_the_store(ttl, said):
    keep("something", item_ttl_seconds=ttl)
    assert said in command("renew", "t")


def test_a_damaged_thread_is_no_success_and_does_not_stop_the_rest():
    talk(1, "whole")
    overwrite(*entries(kind="checkpoint", ckpt=talk(2, item_ttl_seconds=DAY)[-1]), checkpoint="not a blob")
    assert "A stored checkpoint" in command("renew", "t", status=2)
    done = report("renew", "--all", status=1)
    assert [[each["thread_id"] for each in done[field]] for field in ("threads", "failed")] == [
        ["whole"],
        ["t"],
    ]


@pytest.mark.parametrize("arguments", [[], ["t", "--all"], ["t", "--status", "paused"]])
def test_an_unclear_choice_is_refused(arguments):
    keep("something")
    assert "THREAD" in command("renew", *arguments, status=2)
