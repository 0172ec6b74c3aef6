"""A rollup stands for a delta channel's ancestors. With it or without, a read is whole or raises."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from foundry_emulator import Clock, Emulator, Profile
from foundry_saver import DamagedThreadError, FoundryCheckpointSaver, acting_as
from foundry_saver.checks import chat
from foundry_saver.checks.graphs import delta_state, line, log_of, says
from foundry_saver.checks.harness import SHORT_TTL_SECONDS as TTL
from foundry_saver.format import rollups
from foundry_saver.format.entries import Kind
from foundry_saver.format.items import lay_out
from foundry_saver.format.records import NONE, Blob, CheckpointRecord, RollupRecord
from foundry_saver.format.rollups import Rollup, RollupRef, Segment
from foundry_saver.format.tuning import Tuning
from foundry_saver.inspection.findings import findings_of
from foundry_saver.inspection.inert import InertSerializer
from foundry_saver.progress import UNWATCHED
from tests.saver.stored import format_1_rollups
from tests.saver.waves import Conversation


@pytest.fixture
async def deep(emulator):
    """Far enough for a snapshot, and for the last rollup to name an earlier one."""
    conversation = Conversation(emulator, "deep", item_ttl_seconds=TTL)
    await conversation.talk(19)
    return conversation


async def findings(conversation, emulator, **options):
    saver = conversation.waves.saver(item_ttl_seconds=TTL, **options)
    conversation.saver, own = saver, conversation.saver
    listing = await conversation.listing()
    conversation.saver = own
    found = await findings_of(listing, emulator.clock.now(), UNWATCHED)
    return {(each.severity, each.kind) for each in found if each.severity != "warning"}


def oldest_first(entries):
    return sorted(entries, key=lambda entry: entry.checkpoint_id)


@pytest.mark.parametrize(
    "_",
    [
        pytest.param(None, marks=pytest.mark.foundry(profile=profile), id=name)
        for name, profile in {
            "hosted": "hosted",
            "sdk-files": "sdk-files",
            "hostile": "hostile",
            "partial-tags": Profile(listed_tags="partial"),
        }.items()
    ],
)
async def test_every_checkpoint_reads_as_in_memory_before_and_after_a_prune(emulator, _):
    conversation, reference = Conversation(emulator, "deep"), chat.agent(InMemorySaver(), "deep")
    await conversation.talk(9)
    for number in range(1, 10):
        await chat.turn(reference, conversation.config, number)
    expected = [each.values async for each in reference.aget_state_history(conversation.config)]
    assert (await conversation.listing()).rollups
    assert [each.values for each in await conversation.history(limit=20)] == expected[:20]
    await conversation.saver.aprune(["t"])
    assert len((await conversation.listing()).checkpoints) <= 16
    assert await conversation.state() == conversation.expected


async def test_the_ancestors_serve_when_any_rollup_is_lost(deep, emulator):
    listing, whole = await deep.listing(), emulator.snapshot()
    for lost in [*([each] for each in listing.rollups), listing.rollups]:
        emulator.restore(whole)
        await deep.delete(*lost)
        assert await deep.state() == await deep.state(deep.saver) == deep.expected
        await deep.saver.aprune(["t"])  # by the saver that still has the lost ones in its cache
        assert await deep.state() == deep.expected


async def test_after_a_prune_the_loss_of_any_item_is_harmless_or_raises(deep, emulator):
    await deep.saver.aprune(["t"])
    listing, pruned = await deep.listing(), emulator.snapshot()
    assert len(listing.rollups) > 1
    assert await findings(deep, emulator) == set()
    for lost in listing.entries:
        if lost.key == listing.latest[""].key:
            continue
        emulator.restore(pruned)
        await deep.delete(lost)
        try:
            assert await deep.state() == deep.expected
            assert lost.kind != Kind.ROLLUP
        except DamagedThreadError:
            assert ("damage", "broken_delta_chain") in await findings(deep, emulator)


async def test_a_new_rollup_does_not_build_on_one_that_is_lost(deep):
    await deep.delete(*oldest_first((await deep.listing()).rollups)[:-1])
    await deep.talk(3)  # from its cache
    await deep.saver.aprune(["t"])
    assert len((await deep.listing()).checkpoints) <= 16
    assert await deep.state() == deep.expected


@pytest.mark.parametrize("data", [b"", b"\x01", b"\x80", b"\x82\xa5seeds\x90\xa8channels\x81\xa3log\x80"])
async def test_an_unreadable_rollup_is_passed_over_and_reported(deep, emulator, data, caplog):
    listing = await deep.listing()
    last = oldest_first(listing.rollups)[-1]
    parent_id = next(each.parent_id for each in listing.checkpoints if each.ref == last.ref)
    place = {"checkpoint_ns": "", "checkpoint_id": last.checkpoint_id, "parent_checkpoint_id": parent_id}
    (item,) = lay_out(RollupRecord(**place, histories=Blob("rollup", data)), {})
    await deep.directly(lambda thread: thread.put(item))
    assert await deep.state() == deep.expected
    assert "was passed over" in caplog.text
    assert await findings(deep, emulator) == {("damage", "unreadable_item")}


async def test_an_earlier_rollup_that_was_stored_again_with_other_content_is_not_built_on(deep):
    listing = await deep.listing()
    parents = {each.ref: each.parent_id for each in listing.checkpoints}
    for entry in oldest_first(listing.rollups)[:-1]:
        record = CheckpointRecord(
            checkpoint_ns="",
            checkpoint_id=entry.checkpoint_id,
            parent_checkpoint_id=parents[entry.ref],
            checkpoint=NONE,
            metadata=NONE,
        )
        (item,) = lay_out(rollups.roll_up(record, {"log": [], "files": []}, ["log", "files"], ()), {})
        await deep.directly(lambda thread, item=item: thread.put(item))
    await deep.delete(*oldest_first(listing.checkpoints)[:-16])
    with pytest.raises(DamagedThreadError):
        await deep.state()


async def test_a_rollup_in_parts_is_renewed_copied_and_trusted_only_when_whole(emulator):
    conversation = Conversation(emulator, "deep", item_ttl_seconds=TTL, tuning=Tuning(part_bytes=1500))
    await conversation.talk(8)
    listing, whole = await conversation.listing(), emulator.snapshot()
    await conversation.delete(oldest_first(listing.of_kind(Kind.ROLLUP_PART))[-1])
    await conversation.saver.aprune(["t"])
    assert await conversation.state() == conversation.expected

    emulator.restore(whole)
    await conversation.saver.aprune(["t"])
    for _ in range(2):
        emulator.clock.advance(0.8 * TTL)
        await conversation.talk(1)
    await conversation.saver.acopy_thread("t", "copy")
    assert await Conversation(emulator, "deep", "copy").state() == conversation.expected


async def test_a_failure_to_roll_up_fails_no_turn_and_is_made_good(emulator, caplog):
    conversation = Conversation(emulator, "deep")
    with emulator.fault("status", status=503, operation="create_item", tags={"kind": "rollup"}):
        await conversation.talk(9)
    assert "background rollup failed" in caplog.text
    assert max((await conversation.round_trips(3))[1:]) <= 13


async def test_a_long_run_rolls_up_as_it_goes(emulator):
    conversation = Conversation(emulator, "delta")

    def graph(saver):
        return line(saver, delta_state(), {str(number): says(number) for number in range(80)})

    await graph(conversation.saver).ainvoke(
        {"log": []}, conversation.config | {"recursion_limit": 99}, durability="sync"
    )
    await conversation.saver.aprune(["t"])
    assert len((await conversation.listing()).checkpoints) <= 32
    assert await log_of(graph(conversation.new_saver()), conversation.config) == list(range(80))


async def test_forks_do_not_share_a_rollup(deep):
    early = (await deep.history(limit=41))[-1]
    graph, log = chat.agent(deep.saver, "deep"), early.values["log"]
    assert not early.next
    await graph.ainvoke({"log": ["fork"]}, early.config, durability="sync")
    for _ in range(7):
        await graph.ainvoke({"log": ["fork"]}, deep.config, durability="sync")
    await deep.saver.aprune(["t"])
    forked = (await deep.state())["log"]
    assert forked[: len(log)] == log
    assert forked[len(log) :: 4] == ["fork"] * 8


async def test_a_rollup_is_not_used_once_its_checkpoint_has_another_parent(deep):
    listing = await deep.listing()
    rolled_up = {
        "configurable": {"thread_id": "t", "checkpoint_id": oldest_first(listing.rollups)[-1].checkpoint_id}
    }
    found = await deep.saver.aget_tuple(rolled_up)
    second = oldest_first(listing.checkpoints)[1]
    moved = {"configurable": {"thread_id": "t", "checkpoint_id": second.checkpoint_id}}
    await deep.saver.aput(moved, found.checkpoint, found.metadata, {})
    history = await deep.new_saver().aget_delta_channel_history(config=rolled_up, channels=["log"])
    assert [value for _, _, value in history["log"]["writes"]] == [[chat.message(0)], [chat.message(1)]]


async def test_a_channel_that_no_rollup_covers_is_read_from_the_ancestors(deep):
    latest = (await deep.saver.aget_tuple(deep.config)).config
    reader = deep.new_saver()
    await reader.aget_tuple(latest)
    rolled_up = oldest_first((await deep.listing()).rollups)[-1].checkpoint_id
    config = {"configurable": {"thread_id": "t", "checkpoint_id": rolled_up}}
    history = await reader.aget_delta_channel_history(config=config, channels=["branch:to:tool", "never"])
    assert "seed" in history["branch:to:tool"]
    assert history["never"] == {"writes": []}


async def test_users_on_one_thread_id_have_their_own_rollups(emulator):
    conversation = Conversation(emulator, "delta")
    graph = line(conversation.saver, delta_state(), {"reply": says("ok")})
    for user in ["alice", "bob"] * 14:
        with acting_as(user_id=user):
            log = (await graph.ainvoke({"log": [user]}, conversation.config, durability="sync"))["log"]
        assert set(log) == {user, "ok"}
    assert len(log) == 28


async def test_deleting_a_run_takes_the_copies_of_its_writes(emulator):
    conversation = Conversation(emulator, "deep")
    for run in range(8):
        conversation.config["metadata"] = {"run_id": f"run-{run}"}
        await conversation.talk(1)
    del conversation.config["metadata"]
    first, *_ = oldest_first((await conversation.listing()).rollups)
    await conversation.saver.adelete_for_runs(["run-4"])
    assert (await conversation.listing()).rollups == [first]
    with pytest.raises(DamagedThreadError, match="cannot be rebuilt"):
        await conversation.state()


class Reversed:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


async def test_an_encrypted_thread_stays_so_in_rollups_and_is_pruned_without_its_key(emulator):
    conversation = Conversation(emulator, "deep", serde=EncryptedSerializer(Reversed()), item_ttl_seconds=TTL)
    await conversation.talk(8)
    await conversation.waves.saver(serde=InertSerializer()).aprune(["t"])
    listing = await conversation.listing()
    assert len(listing.checkpoints) <= 16
    assert await conversation.state() == conversation.expected
    assert await findings(conversation, emulator, serde=InertSerializer()) == set()
    cached = [each for each in listing.thread.memory.records.values() if isinstance(each, RollupRecord)]
    assert cached
    assert not any(chat.message(0).encode() in each.histories.data for each in cached)


async def test_a_read_that_a_prune_overtakes_goes_on_from_the_new_rollup(emulator):
    conversation = Conversation(emulator, "deep")
    await conversation.talk(3)
    reader, send = Conversation(emulator, "deep"), None

    async def overtaken(request, **options):
        if "/items/" in request.url and reader.waves.requests > 5:  # the first write of the chain
            reader.waves.send = send
            await conversation.talk(1)
            await conversation.saver.aprune(["t"])
        return await send(request, **options)

    latest = (await reader.saver.aget_tuple(reader.config)).config
    send, reader.waves.send, reader.waves.requests = reader.waves.send, overtaken, 5
    history = await reader.saver.aget_delta_channel_history(config=latest, channels=["log"])
    assert reader.waves.send == send
    assert len(history["log"]["writes"]) == 12


@pytest.mark.parametrize("kind", ["delta", "deep"])
async def test_older_savers_read_a_new_thread_whole_and_go_on_with_it(emulator, released, published, kind):
    conversation = Conversation(emulator, kind, item_ttl_seconds=TTL)
    for other in (released, published):
        await conversation.talk(7)
        assert (await conversation.listing()).rollups
        await conversation.talk(1, other)
    await conversation.talk(1)
    await released.aprune(["t"])
    for reader in (released, published, conversation.new_saver()):
        assert await conversation.state(reader) == conversation.expected


@pytest.mark.parametrize("cut_by", ["prune", "keep_last", "expiry", "copy"])
async def test_older_savers_fail_loudly_once_ancestors_are_gone(deep, emulator, released, published, cut_by):
    if cut_by == "keep_last":
        await deep.restart(keep_last=8)
        await deep.talk(1)
    elif cut_by == "expiry":
        emulator.clock.advance(0.5 * TTL)
        await deep.talk(1)
        emulator.clock.advance(0.6 * TTL)
    else:
        await deep.saver.aprune(["t"])
    if cut_by == "copy":
        await deep.saver.acopy_thread("t", "copy")
        deep.config = {"configurable": {"thread_id": "copy"}}
    assert await deep.state() == deep.expected
    with pytest.raises(Exception, match="cannot be rebuilt"):
        await deep.state(released)
    with pytest.raises(Exception, match="rolled up by foundry-statestore"):
        await deep.state(published)


async def test_the_released_saver_reads_a_compressed_thread_and_the_published_one_fails(
    emulator, released, published
):
    conversation = Conversation(emulator, "plain", compress=True, item_ttl_seconds=TTL)
    await conversation.talk(2)
    assert await conversation.state(released) == conversation.expected
    with pytest.raises(Exception, match="packed by foundry-statestore"):
        await conversation.state(published)


def test_a_database_with_rollups_opens_whole(tmp_path):
    stored = format_1_rollups
    with Emulator(
        shutil.copy(Path(stored.__file__).with_suffix(".db"), tmp_path), clock=Clock.manual()
    ) as emulator:
        graph = stored.graph(FoundryCheckpointSaver(transport=emulator.transport()))
        result = graph.invoke({"log": [stored.said(stored.TURNS)]}, stored.THREAD)
    log = [each for turn in range(stored.TURNS + 1) for each in (stored.said(turn), "ok")]
    assert result == {"log": log, "files": stored.FILES}


@given(st.lists(st.integers(0, 30_000), min_size=1, max_size=60))
def test_merging_keeps_the_history_in_few_segments_and_rewrites_little(sizes):
    stored, history, rewritten = {}, [], 0
    for number, size in enumerate(sizes):
        blob = Blob("", b"")
        at = CheckpointRecord(checkpoint_ns="", checkpoint_id=str(number), checkpoint=blob, metadata=blob)
        new = Segment([(str(number), Blob("bytes", bytes(size)))])
        record = rollups.roll_up(at, {"log": [new, *history]}, ["log"], stored)
        rollup = stored[RollupRef(str(number), record.digest)] = Rollup.of(record)
        history = [rollup.segments["log"], *(stored[ref].segments["log"] for ref in rollup.earlier["log"])]
        rewritten += history[0].size_bytes
        written = [int(task_id) for segment in reversed(history) for task_id, _ in segment.writes]
        assert written == list(range(number + 1))
        assert len(history) <= 10
    assert rewritten <= 8 * sum(sizes) + len(sizes) * 2 * Tuning().always_merged_bytes


@pytest.mark.parametrize("steps", [("prune",), ("turn", "prune")])
async def test_rollups_that_the_released_saver_let_age_are_not_all_that_is_left(emulator, released, steps):
    conversation = Conversation(emulator, "deep", item_ttl_seconds=TTL)
    await conversation.talk(4)
    emulator.clock.advance(0.8 * TTL)
    await conversation.talk(1, released)  # renews the ancestors, and says that all is fresh
    await conversation.restart()
    for step in steps:
        await (conversation.talk(1) if step == "turn" else conversation.saver.aprune(["t"]))
    if "turn" in steps:
        assert len((await conversation.listing()).checkpoints) <= 16
    emulator.clock.advance(0.8 * TTL)
    assert await conversation.state() == conversation.expected
