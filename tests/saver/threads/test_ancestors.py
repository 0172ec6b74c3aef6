"""A thread of another saver, or of an earlier release, carries no history. It is read whole, and goes on."""

import shutil
import sys
from pathlib import Path

import pytest

from foundry_emulator import Clock, Emulator
from foundry_saver import DamagedThreadError, FoundryCheckpointSaver
from foundry_saver.format.entries import Kind
from foundry_saver.format.items import lay_out
from foundry_saver.format.records import Blob, RollupRecord
from foundry_saver.testing.checks.graphs import chat, transcript
from foundry_saver.testing.checks.harness import SHORT_TTL_SECONDS as TTL
from foundry_saver.threads import Listing
from tests.differential.savers import Forwarding
from tests.releases import released_saver
from tests.saver.stored import format_1_rollups
from tests.saver.waves import Conversation

from .graphs import CONFIG


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return released_saver("d5e4bc7", tmp_path_factory.mktemp("release"))


@pytest.fixture
def old_saver(release, emulator):
    options = {"store_name_prefix": "test", "item_ttl_seconds": TTL}
    with release.FoundryCheckpointSaver(
        emulator.credential, transport=emulator.transport(), **options
    ) as saver:
        yield saver


@pytest.fixture
async def deep(emulator, old_saver):
    """Far enough for a snapshot, and for the last rollup to name an earlier one."""
    conversation = Conversation(emulator, "deep", item_ttl_seconds=TTL)
    for _ in range(19):
        await conversation.talk(1, old_saver)
        await old_saver.aclose()
    assert len((await conversation.listing()).histories) > 1
    return conversation


async def test_rollups_serve_through_a_prune_and_a_renewal_until_a_turn_replaces_them(deep, emulator):
    await deep.saver.aprune(["t"])
    assert len((await deep.listing()).checkpoints) <= 16
    for _ in range(2):
        emulator.clock.advance(0.8 * TTL)
        assert await deep.saver.arenew(["t"]) == ["t"]
    assert await deep.state() == await deep.state(Forwarding(deep.new_saver())) == deep.expected
    await deep.talk(1)
    await deep.saver.aprune(["t"])
    listing = await deep.listing()
    assert (len(listing.checkpoints), listing.of_kind(Kind.ROLLUP)) == (1, [])
    assert await deep.state() == deep.expected


async def test_a_rollup_that_is_lost_or_unreadable_is_passed_over_while_the_ancestors_serve(
    deep, emulator, caplog
):
    listing, whole = await deep.listing(), emulator.snapshot()
    for lost in listing.histories:
        emulator.restore(whole)
        await deep.delete(lost)
        assert await deep.state() == deep.expected
    emulator.restore(whole)
    last = max(listing.histories, key=lambda entry: entry.checkpoint_id)
    place = {"checkpoint_ns": "", "checkpoint_id": last.checkpoint_id, "parent_checkpoint_id": ""}
    (item,) = lay_out(RollupRecord(**place, histories=Blob("rollup", b"\x01")), {})
    await deep.directly(lambda thread: thread.put(item))
    assert await deep.state() == deep.expected
    assert "was passed over" in caplog.text

    emulator.restore(whole)
    await deep.saver.aprune(["t"])
    await deep.delete((await deep.listing()).histories[0])
    with pytest.raises(DamagedThreadError, match="cannot be rebuilt"):
        await deep.state()


async def test_history_ends_where_expiry_has_cut_it_off(deep, emulator, old_saver):
    emulator.clock.advance(0.6 * TTL)
    await deep.talk(1, old_saver)
    await old_saver.aclose()
    emulator.clock.advance(0.6 * TTL)
    history = await deep.history()
    assert history[0].values == await deep.state(Forwarding(deep.new_saver())) == deep.expected
    assert 5 <= len(history) < 40
    assert all(state.values["log"] == deep.expected["log"][: len(state.values["log"])] for state in history)


@pytest.mark.parametrize("wrap", [lambda saver: saver, Forwarding], ids=["bare", "wrapped"])
@pytest.mark.parametrize("copied", [False, True], ids=["original", "copy"])
@pytest.mark.parametrize("lost", ["checkpoint", "write"])
def test_a_gap_raises(old_saver, new_saver, lost, copied, wrap):
    source = {"configurable": {"thread_id": "source" if copied else "t"}}
    for turn in range(2):
        chat(old_saver).invoke({"log": [turn]}, source)
    saver = new_saver(store_name_prefix="test")
    saver.copy_thread(source["configurable"]["thread_id"], "t")
    first_reply = list(saver.list(CONFIG))[4]
    own_id, task_id = first_reply.checkpoint["id"], first_reply.pending_writes[0][0]
    key = f"/{own_id}" if lost == "checkpoint" else f"/writes/{own_id}/{task_id}/0"
    saver._run(lambda threads: threads.named("t").delete(key))
    graph = chat(wrap(new_saver(store_name_prefix="test")))
    for read in (graph.get_state, lambda config: graph.invoke({"log": [2]}, config)):
        with pytest.raises(DamagedThreadError, match="cannot be rebuilt"):
            read(CONFIG)


def test_langgraphs_server_gives_an_old_thread_its_history_on_its_next_turn(
    old_saver, new_saver, monkeypatch
):
    monkeypatch.setitem(
        sys.modules, "langgraph_api.server", None
    )  # Its versions are text, and these are not.
    chat(old_saver).invoke({"log": [0]}, CONFIG)
    saver = new_saver(store_name_prefix="test")
    chat(Forwarding(saver)).invoke({"log": [1]}, CONFIG)
    saver.prune(["t"])
    assert len(saver._run(lambda threads: Listing.of(threads.named("t"))).checkpoints) == 1
    assert chat(new_saver(store_name_prefix="test")).get_state(CONFIG).values["log"] == transcript(2)


def test_a_database_with_rollups_opens_whole(tmp_path):
    stored = format_1_rollups
    database = shutil.copy(Path(stored.__file__).with_suffix(".db"), tmp_path)
    with Emulator(database, clock=Clock.manual()) as emulator:
        graph = stored.graph(FoundryCheckpointSaver(transport=emulator.transport()))
        result = graph.invoke({"log": [stored.said(stored.TURNS)]}, stored.THREAD)
        assert graph.get_state(stored.THREAD).values == result
    log = [entry for turn in range(stored.TURNS + 1) for entry in (stored.said(turn), "ok")]
    assert result == {"log": log, "files": stored.FILES}
