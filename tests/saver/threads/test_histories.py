"""A checkpoint carries its delta history, so it needs no ancestor. A read is whole, or raises."""

import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from benchmarks import chat
from foundry_emulator import Clock, Emulator, Profile
from foundry_saver import DamagedThreadError, FoundryCheckpointSaver, acting_as
from foundry_saver.format.delta import DeltaHistory, Stretch
from foundry_saver.format.entries import Kind
from foundry_saver.format.records import Blob, SegmentRecord
from foundry_saver.format.tuning import Tuning
from foundry_saver.progress import UNWATCHED
from foundry_saver.testing.checks import graphs
from foundry_saver.testing.checks.graphs import delta_state, line, log_of, says, transcript
from foundry_saver.testing.checks.harness import SHORT_TTL_SECONDS as TTL
from foundry_saver.tools.inspection.findings import findings_of
from foundry_saver.tools.inspection.inert import InertSerializer
from tests.differential.savers import Forwarding, Stringifying
from tests.saver.stored import format_1_histories
from tests.saver.waves import Conversation

from .graphs import CONFIG, DAY


@pytest.fixture
async def deep(emulator):
    """Far enough for a snapshot, and for several segments."""
    conversation = Conversation(emulator, "deep", item_ttl_seconds=TTL)
    await conversation.talk(19)
    return conversation


async def findings(conversation, emulator, **options):
    saver = conversation.waves.saver(item_ttl_seconds=TTL, **options)
    conversation.saver, own = saver, conversation.saver
    listing = await conversation.listing()
    conversation.saver = own
    found = await findings_of(listing, UNWATCHED, now=emulator.clock.now())
    return {(finding.severity, finding.kind) for finding in found if finding.severity != "warning"}


@pytest.mark.parametrize(
    "_",
    [
        pytest.param(None, marks=pytest.mark.foundry(profile=profile), id=name)
        for name, profile in {"hostile": "hostile", "partial-tags": Profile(listed_tags="partial")}.items()
    ],
)
async def test_every_checkpoint_reads_as_in_memory_before_and_after_a_prune(emulator, _):
    conversation, reference = Conversation(emulator, "deep"), chat.agent(InMemorySaver(), "deep")
    await conversation.talk(9)
    for number in range(1, 10):
        await chat.turn(reference, conversation.config, number)
    expected = [state.values async for state in reference.aget_state_history(conversation.config)]
    assert (await conversation.listing()).histories
    assert [state.values for state in await conversation.history(limit=20)] == expected[:20]
    await conversation.saver.aprune(["t"])
    assert len((await conversation.listing()).checkpoints) == 1
    assert await conversation.state() == conversation.expected


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_checkpoint_needs_no_ancestor(new_saver, durability):
    graph = graphs.chat(saver := new_saver(), snapshot_frequency=7)
    for turn in range(6):
        graph.invoke({"log": [turn]}, CONFIG, durability=durability)
        graph.update_state(CONFIG, None)
        saver.prune(["t"])
        assert len(list(saver.list(CONFIG))) == 1
        assert graphs.chat(new_saver(), 7).get_state(CONFIG).values["log"] == transcript(turn + 1)


async def test_after_a_prune_the_loss_of_any_segment_raises(deep, emulator):
    await deep.saver.aprune(["t"])
    listing, pruned = await deep.listing(), emulator.snapshot()
    assert len(listing.histories) > 1
    assert await findings(deep, emulator) == set()
    for lost in listing.histories:
        emulator.restore(pruned)
        await deep.delete(lost)
        with pytest.raises(DamagedThreadError, match="cannot be rebuilt"):
            await deep.state()
        with pytest.raises(DamagedThreadError, match="cannot be rebuilt"):
            await deep.history()
        with pytest.raises(DamagedThreadError, match="cannot be rebuilt"):
            await deep.saver.arenew(["t"])
        assert await findings(deep, emulator) == {("damage", "broken_delta_chain")}


async def test_a_segment_with_other_content_is_not_believed(deep, emulator):
    await deep.saver.aprune(["t"])
    first, second, *_ = (await deep.listing()).histories
    other = await deep.directly(lambda thread: thread.get(second.key))
    await deep.directly(lambda thread: thread.put(other.retagged({})._replace(key=first.key)))
    with pytest.raises(DamagedThreadError, match="checksum"):
        await deep.state()


async def test_a_segment_in_parts_is_renewed_and_copied(emulator):
    conversation = Conversation(emulator, "deep", item_ttl_seconds=TTL, tuning=Tuning(part_bytes=1500))
    await conversation.talk(8)
    await conversation.saver.aprune(["t"])
    assert (await conversation.listing()).of_kind(Kind.SEGMENT_PART)
    for _ in range(2):
        emulator.clock.advance(0.8 * TTL)
        await conversation.talk(1)
    await conversation.saver.acopy_thread("t", "copy")
    assert await Conversation(emulator, "deep", "copy").state() == conversation.expected


async def test_keep_last_leaves_few_segments(emulator):
    conversation = Conversation(emulator, "delta", keep_last=1)
    await conversation.talk(40)
    assert len((await conversation.listing()).entries) <= 12
    assert await conversation.state() == conversation.expected


async def test_forks_have_their_own_histories(deep):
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


def test_a_copy_of_a_checkpoint_whose_parent_was_pruned_has_its_history(new_saver):
    graph = graphs.chat(saver := new_saver())
    graph.invoke({"log": [0]}, CONFIG)
    saver.prune(["t"])
    graph.update_state(CONFIG, None, as_node="__copy__")
    assert graphs.chat(new_saver()).invoke({"log": [1]}, CONFIG)["log"] == transcript(2)


def test_a_channel_that_becomes_a_delta_channel_keeps_its_value(new_saver):
    line(new_saver(), graphs.Plain, {"reply": says("ok")}).invoke({"log": [0]}, CONFIG)
    graphs.chat(saver := new_saver()).invoke({"log": [1]}, CONFIG)
    saver.prune(["t"])
    assert graphs.chat(new_saver()).get_state(CONFIG).values["log"] == transcript(2)


async def test_a_channel_that_is_not_carried_is_read_from_the_ancestors(deep):
    latest = (await deep.saver.aget_tuple(deep.config)).config
    history = await deep.new_saver().aget_delta_channel_history(
        config=latest, channels=["branch:to:tool", "no"]
    )
    assert "seed" in history["branch:to:tool"]
    assert history["no"] == {"writes": []}


async def test_users_on_one_thread_id_have_their_own_histories(emulator):
    conversation = Conversation(emulator, "delta", tuning=Tuning(max_tail_bytes=100))
    graph = line(conversation.saver, delta_state(), {"reply": says("ok")})
    for user in ["alice", "bob"] * 6:
        with acting_as(user_id=user):
            log = (await graph.ainvoke({"log": [user]}, conversation.config, durability="sync"))["log"]
        assert set(log) == {user, "ok"}
    assert len(log) == 12


async def test_deleting_runs_leaves_later_states_whole_and_takes_the_segments_of_the_last(emulator):
    conversation, segments = Conversation(emulator, "deep"), []
    for run in range(8):
        conversation.config["metadata"] = {"run_id": f"run-{run}"}
        await conversation.talk(1)
        segments.append({entry.key for entry in (await conversation.listing()).histories})
    del conversation.config["metadata"]
    await conversation.saver.adelete_for_runs(["run-2"])
    assert await conversation.state() == conversation.expected
    await conversation.saver.adelete_for_runs(["run-6", "run-7"])
    assert await conversation.state() == chat.state_after(6, "deep")
    left = (await conversation.listing()).histories
    assert len({entry.key for entry in left} - segments[5]) <= 1 < len(segments[7] - segments[5])


class Reversed:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


async def test_an_encrypted_thread_stays_so_in_its_history_and_is_pruned_without_its_key(emulator):
    conversation = Conversation(emulator, "deep", serde=EncryptedSerializer(Reversed()), item_ttl_seconds=TTL)
    await conversation.talk(8)
    await conversation.waves.saver(serde=InertSerializer()).aprune(["t"])
    listing = await conversation.listing()
    assert len(listing.checkpoints) == 1
    assert await conversation.state() == conversation.expected
    assert await findings(conversation, emulator, serde=InertSerializer()) == set()
    cached = [
        record for record in listing.thread.memory.records.values() if isinstance(record, SegmentRecord)
    ]
    assert cached
    assert not any(chat.message(0).encode() in record.history.data for record in cached)


@pytest.mark.parametrize("kind", ["delta", "deep"])
async def test_the_published_saver_reads_a_thread_whole_and_goes_on_with_it(emulator, published, kind):
    conversation = Conversation(emulator, kind, item_ttl_seconds=TTL)
    await conversation.talk(4)
    emulator.clock.advance(0.2 * TTL)  # A renewal takes no ancestor away.
    await conversation.talk(1)
    assert (await conversation.listing()).histories
    await conversation.talk(1, published)
    await conversation.talk(1)
    await conversation.saver.aprune(["t"])
    assert await conversation.state() == conversation.expected


@pytest.mark.parametrize("cut_by", ["prune", "keep_last", "expiry", "copy", "delete_for_runs"])
async def test_the_published_saver_fails_loudly_once_ancestors_are_gone(emulator, published, cut_by):
    conversation = Conversation(emulator, "delta", item_ttl_seconds=TTL)
    for run in range(3):
        conversation.config["metadata"] = {"run_id": str(run)}
        await conversation.talk(1)
    del conversation.config["metadata"]
    if cut_by == "keep_last":
        await conversation.restart(keep_last=8)
        await conversation.talk(1)
    elif cut_by == "expiry":
        emulator.clock.advance(0.5 * TTL)
        await conversation.talk(1)
        emulator.clock.advance(0.6 * TTL)
    elif cut_by == "delete_for_runs":
        await conversation.saver.adelete_for_runs(["1"])
    else:
        await conversation.saver.aprune(["t"])
    if cut_by == "copy":
        await conversation.saver.acopy_thread("t", "copy")
        conversation.config = {"configurable": {"thread_id": "copy"}}
    assert await conversation.state() == conversation.expected
    with pytest.raises(Exception, match="by foundry-statestore"):
        await conversation.state(published)


async def test_the_published_saver_fails_on_a_compressed_thread(emulator, published):
    conversation = Conversation(emulator, "plain", compress=True, item_ttl_seconds=TTL)
    await conversation.talk(2)
    with pytest.raises(Exception, match="packed by foundry-statestore"):
        await conversation.state(published)


@pytest.mark.parametrize(
    "wrap", [lambda saver: saver, Forwarding, Stringifying], ids=["bare", "walks", "str"]
)
def test_a_thread_in_daily_use_shows_the_states_that_are_left(new_saver, emulator, wrap):
    graph = graphs.chat(wrap(new_saver()))
    for day in range(37):
        emulator.clock.advance(DAY * bool(day))
        graph.invoke({"log": [f"{day:600}"]}, CONFIG)
    graph = graphs.chat(wrap(new_saver()))
    assert len(graph.get_state(CONFIG).values["log"]) == 74
    history = graphs.chat(new_saver()).get_state_history(CONFIG)
    lengths = [len(state.values["log"]) for state in history if not state.next]
    assert lengths[:28] == list(range(74, 18, -2))


async def test_reading_each_checkpoint_of_a_stream_changes_nothing_for_its_run(new_saver, emulator):
    emulator.fault("latency", seconds=0.02)
    graph = line(new_saver(), delta_state(), {name: says(name) for name in "abc"})
    async for event in graph.astream({"log": []}, CONFIG, stream_mode="checkpoints"):
        await graph.aget_state(event["config"])
    assert await log_of(graph, CONFIG) == list("abc")


def test_a_config_is_plain_data(new_saver):
    graph = graphs.chat(new_saver())
    graph.invoke({"log": [0]}, CONFIG)
    state = graph.get_state(CONFIG)
    assert yaml.safe_load(yaml.safe_dump([state.config, state.parent_config])) == [
        state.config,
        state.parent_config,
    ]


def test_a_write_that_comes_after_its_child_fails_the_run_and_leaves_no_short_history(new_saver):
    """LangGraph 1.2.11 can hand a step's writes over late."""

    class Late(Forwarding):
        def __init__(self, saver):
            super().__init__(saver)
            self.put_writes, self.held, self._put_writes = self.hold_the_reply, [], self.put_writes

        def hold_the_reply(self, config, writes, task_id, task_path=""):
            if task_path.endswith("reply"):
                self.held.append(lambda: self._put_writes(config, writes, task_id, task_path))
            else:
                self._put_writes(config, writes, task_id, task_path)

    graphs.chat(late := Late(new_saver())).invoke({"log": [0]}, CONFIG, durability="sync")
    with pytest.raises(DamagedThreadError, match="after the checkpoint that should hold it"):
        late.held[0]()
    assert graphs.chat(new_saver()).invoke(None, CONFIG)["log"] == transcript(1)


def test_a_database_with_carried_histories_opens_whole(tmp_path):
    stored = format_1_histories
    database = shutil.copy(Path(stored.__file__).with_suffix(".db"), tmp_path)
    with Emulator(database, clock=Clock.manual()) as emulator:
        stored.check(FoundryCheckpointSaver(transport=emulator.transport()))


@given(st.lists(st.integers(0, 30_000), min_size=1, max_size=60))
def test_sealing_keeps_the_history_in_few_segments_and_rewrites_little(sizes):
    history, rewritten = DeltaHistory(), 0
    for number, size in enumerate(sizes):
        history = history.then({"log": Stretch(((str(number), Blob("bytes", bytes(size))),))})
        if history.tail_bytes > Tuning().max_tail_bytes:
            history, segment = history.sealed("", str(number))
            rewritten += segment.size_bytes
        assert [int(task_id) for task_id, _ in history.of("log").writes] == list(range(number + 1))
        assert len(history.segments) <= 10
    assert rewritten <= 8 * (sum(sizes) + 20 * len(sizes))
