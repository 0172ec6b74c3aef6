"""What is said of a run is what a real run then does on the same data."""

import time

import pytest
from langgraph.types import Command

from foundry_emulator import embedded_database
from foundry_saver import DamagedThreadError, FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import Plain, asks, chat, delta_state, line, says
from tests.saver.stored_threads import (
    approval,
    command,
    config,
    entries,
    listed,
    lose,
    overwrite,
    pause,
    publish,
    report,
)
from tests.saver.tools.cli.dates import embedded_at

DAY = 86_400
YES = Command(resume="yes")
NOT_MSGPACK = {"type": "msgpack", "data": "wQ=="}


def run(build, given):
    with FoundryCheckpointSaver() as saver:
        return build(saver).invoke(given, config(), durability="sync")


def long_approval(saver):
    inner = line(None, delta_state(), {"search": says("found"), "approve": asks("Refund?")})
    return line(saver, delta_state(), {"plan": says("long " * 2000), "check": says("ok"), "research": inner})


def paused_with_a_segment():
    run(long_approval, {"log": []})
    assert entries(kind="segment")
    return long_approval, YES


def published_chat():
    publish(chat, [0, 1])
    return chat, {"log": [2]}


def corrupt(entry):
    field = {"checkpoint": "checkpoint", "write": "value", "segment": "history"}[entry.kind]
    overwrite(entry, **{field: NOT_MSGPACK})


@pytest.mark.parametrize("harm", [lose, corrupt])
@pytest.mark.parametrize("make", [paused_with_a_segment, published_chat])
def test_a_thread_is_damaged_exactly_when_a_run_fails_whichever_item_is_harmed(make, harm):
    build, given = make()
    whole, said, happened = embedded_database().read_bytes(), {}, {}
    for entry in [*entries(kind="checkpoint"), *entries(kind="write"), *entries(kind="segment")]:
        harm(entry)
        thread = listed()["t"]
        findings = report("verify", "t", status=None)["findings"]
        said[entry.key] = thread["status"] == "damaged"
        assert (
            any(finding["stops_a_run"] for finding in findings) == said[entry.key] == bool(thread["refusal"])
        )
        try:
            run(build, given)
            happened[entry.key] = False
        except DamagedThreadError:
            happened[entry.key] = True
        embedded_database().write_bytes(whole)
    assert said == happened
    assert set(said.values()) == {True, False}


def test_an_answer_to_a_subgraph_whose_items_are_gone_finds_no_state():
    searches = []

    def counting(saver):
        inner = line(None, Plain, {"search": lambda _: searches.append(1), "approve": asks("Refund?")})
        return line(saver, Plain, {"research": inner})

    run(counting, {"log": []})
    assert (listed()["t"]["finds_no_state"], report("verify", "t")["findings"]) == (False, [])
    lose(*(entry for entry in entries() if entry.ns))
    assert [finding["kind"] for finding in report("verify", "t", status=2)["findings"]] == [
        "missing_subgraph"
    ]
    shown = command("show", "t")
    assert ("finds no state" in shown, "It waits for an answer" in shown) == (True, False)
    run(counting, YES)
    assert len(searches) == 2


def test_an_update_of_an_expired_pause_is_not_said_to_go_on():
    with embedded_at(time.time() - 31 * DAY) as emulator:
        pause(transport=emulator.transport(), item_ttl_seconds=30 * DAY)
    with FoundryCheckpointSaver() as saver:
        approval(saver).update_state(config(), {"log": ["approved"]}, "plan")
    assert listed()["t"]["status"] == "expired"
    assert "An answer to its last question fails" in command("show", "t")
    with pytest.raises(DamagedThreadError):
        run(approval, None)
