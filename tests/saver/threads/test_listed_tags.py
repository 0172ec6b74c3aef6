"""The contract does not promise that a listing carries every tag."""

import json
import random

import pytest

from foundry_emulator import Profile
from foundry_saver import DamagedThreadError, FoundryCheckpointSaver, StoreUnavailableError
from foundry_saver.testing.checks.runner import on_emulator
from foundry_saver.testing.checks.series import Series
from tests.saver.spy import Spy

THREAD = {"configurable": {"thread_id": "t"}}
NOISE = random.Random(0).randbytes(900_000)


@pytest.mark.parametrize("listed_tags", ["null", "partial"])
@pytest.mark.parametrize(
    "name", ["ties", "parallel-delta", "no-partial-task", "weekly-chat", "prune-delta", "interrupted-upkeep"]
)
async def test_scenario_passes(name, listed_tags):
    outcome = await on_emulator(name, Profile(listed_tags=listed_tags))
    assert (outcome.status, outcome.detail) == ("passed", "")


def saver_that_lists_only(emulator, keep):
    def tamper(request, response):
        if "items:keys" in request.url and response.status_code == 200:
            page = response.json()
            for entry in page["data"]:
                entry["tags"] = {name: value for name, value in entry["tags"].items() if keep(name)}
            response.content = json.dumps(page).encode()

    return FoundryCheckpointSaver(transport=Spy(emulator, tamper))


SUBSETS = {
    **{
        f"no-{tag}": tag.__ne__ for tag in ("kind", "ns", "ckpt", "fmt", "set", "task", "parts", "unfinished")
    },
    "as-published": {"kind", "ns", "ckpt"}.__contains__,
    "kind-and-ns": {"kind", "ns"}.__contains__,
}


@pytest.mark.parametrize("subset", SUBSETS)
@pytest.mark.parametrize("ns", ["", "n" * 300], ids=["root", "long"])
async def test_no_one_missing_tag_changes_an_answer(emulator, subset, ns):
    def fresh():
        return Series(saver_that_lists_only(emulator, SUBSETS[subset]), THREAD, ns)

    await fresh().put(0)
    await fresh().put(1, {"noise": NOISE})
    await fresh().write(1, "whole", [("a", 1), ("b", 2)])
    with emulator.fault("status", status=503, tags={"index": "1"}), pytest.raises(StoreUnavailableError):
        await fresh().write(1, "cut", [("a", 3), ("b", 4)])
    assert (await fresh().latest(), await fresh().written(1)) == (1, [1, 2])

    await fresh().saver.aprune(["t"])
    assert await fresh().history() == [1]
    assert (await fresh().get()).checkpoint["channel_values"] == {"noise": NOISE}

    with emulator.fault("status", status=503, operation="delete_item"), pytest.raises(StoreUnavailableError):
        await fresh().saver.adelete_thread("t")
    with pytest.raises(DamagedThreadError, match="delete again"):
        await fresh().latest()
