"""`threads`, `history` and `show`, on the embedded database."""

import json
import pickle
import sys
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256
from uuid import UUID

import ormsgpack
import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.client.caller import Caller, calling_as
from foundry_saver.format.entries import Filter
from foundry_saver.testing.checks.graphs import Plain, asks, chat, fan, line, says
from foundry_saver.threads import scan
from tests.saver.stored_threads import (
    ENCRYPTED,
    approval,
    command,
    config,
    entries,
    keep,
    listed,
    lose,
    overwrite,
    pause,
    publish,
    report,
    talk,
)


def test_threads_tells_where_each_thread_stands():
    def fails(state):
        raise OSError("no")

    pause("asking")
    talk(1, "shared", user_isolation=False)
    talk(1, "elsewhere", store_name_prefix="other")
    with FoundryCheckpointSaver() as saver:
        approval(saver).invoke({"log": []}, config("answered"))
        approval(saver).invoke(Command(resume="yes"), config("answered"))
        with pytest.raises(OSError, match="no"):
            line(saver, Plain, {"work": fails}).invoke({"log": []}, config("raised"))
        builder = StateGraph(Plain).add_node("a", says("a")).add_node("b", says("b")).add_node("c", says("c"))
        builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
        builder.compile(saver, interrupt_before=["c"]).invoke({"log": []}, config("breakpoint"))
    found = listed()
    assert {name: (each["status"], each["next"], each["checkpoints"]) for name, each in found.items()} == {
        "asking": ("paused", ["research"], 6),
        "answered": ("finished", [], 8),
        "raised": ("failed", ["work"], 2),
        "breakpoint": ("pending", ["c"], 3),
        "shared": ("finished", [], 3),
    }
    assert [name for name, each in found.items() if "paused" in each["statuses"]] == ["asking"]
    last_write = max(entry.updated_at for entry in entries("asking"))
    assert datetime.fromisoformat(found["asking"]["last_activity"]).timestamp() == last_write
    assert "paused at research" in command("threads")
    assert list(listed("--prefix", "other/")) == ["elsewhere"]


def test_each_user_sees_their_own_threads():
    with calling_as(Caller(user_id="alice")):
        keep("hers")
    assert list(listed("--user", "alice")) == ["t"]
    assert "No threads" in command("threads")
    assert "--user" in command("show", "t", "--user", "bob", status=2)
    assert "hers" in command("show", "t", "--user", "alice")


@pytest.mark.parametrize("prefix", ["short", "p" * 100])
def test_hashed_names_are_listed_and_addressable(prefix):
    ours, theirs = "o" * 150, "t" * 150
    our_hash, their_hash = (sha256(f"{prefix}/{each}".encode()).hexdigest() for each in (ours, theirs))
    talk(1, ours, store_name_prefix=prefix)
    publish(chat, [0], theirs, store_name_prefix=prefix)
    assert set(listed("--prefix", prefix)) == {ours, their_hash}
    for name, shown in {ours: ours, our_hash: ours, theirs: theirs, their_hash: their_hash}.items():
        assert report("show", name, "--prefix", prefix)["thread_id"] == shown


@pytest.mark.parametrize("options", [{}, ENCRYPTED], ids=["plain", "encrypted"])
def test_history_hangs_a_subgraph_under_its_caller(options):
    pause(**options)
    nodes = report("history", "t")["checkpoints"]
    outer, inner = nodes[:3], nodes[3:]
    assert [each["step"] for each in nodes] == [-1, 0, 1, -1, 0, 1]
    assert inner[0]["called_from"] == {"ns": "", "checkpoint_id": outer[2]["checkpoint_id"]}
    assert f"├─╮ subgraph {inner[0]['ns']}\n│ ● {inner[0]['checkpoint_id']}" in command("history", "t")
    assert listed()["t"]["status"] == "paused"


def test_history_draws_forks_and_marks_the_listed_order():
    ids = talk(2)
    with FoundryCheckpointSaver() as saver:
        chat(saver).invoke({"log": ["again"]}, {"configurable": {"thread_id": "t", "checkpoint_id": ids[2]}})
        listed = saver._run(lambda threads: scan(threads.named("t"), Filter("checkpoint")))
        stored = [each.checkpoint_id for each in listed][::-1]
    nodes = report("history", "t")["checkpoints"]
    assert [each["checkpoint_id"] for each in sorted(nodes, key=lambda n: n["listed_position"])] == stored
    drawing = command("history", "t")
    rows = {row.split("● ")[1].split()[0]: row for row in drawing.splitlines() if "●" in row}
    assert [name for name, row in rows.items() if row.startswith("│ ●")] == ids[3:]
    for position, name in enumerate(sorted(stored)):
        shifts = [cell for cell in rows[name].split("● ")[1].split()[3:4] if cell[0] in "+-"]
        assert shifts == ([f"{stored.index(name) - position:+}"] if stored[position] != name else [])
    assert (f"would resume from {stored[-1]}" in drawing) == (stored[-1] != max(stored))


@pytest.mark.parametrize("options", [{}, ENCRYPTED], ids=["plain", "encrypted"])
def test_history_can_be_narrowed(options):
    ids = talk(3, **options)
    whole = report("history", "t")["checkpoints"]
    for arguments, expected in [
        (["--limit", "2"], [7, 8]),
        (["--limit", "99"], range(9)),
        (["--before", ids[4][-9:], "--limit", "3"], [1, 2, 3]),
        (["--filter", "source=input"], [0, 3, 6]),
        (["--filter", "source=loop", "--filter", "step=3"], [4]),
        (["--filter", '{"source": "input"}', "--before", ids[6], "--limit", "1"], [3]),
        (["--filter", "source=none"], []),
    ]:
        assert report("history", "t", *arguments)["checkpoints"] == [whole[each] for each in expected]
    drawing = command("history", "t", "--limit", "2")
    assert (drawing.count("●"), "pruned" in drawing) == (2, False)
    assert "2 of 9 checkpoints" in drawing
    assert "0 of 9" in command("history", "t", "--before", ids[0])


def test_history_filters_by_a_runs_own_metadata():
    with FoundryCheckpointSaver() as saver:
        for ticket in (7, "7", 8, 8):
            chat(saver).invoke({"log": [ticket]}, config() | {"metadata": {"ticket": ticket}})

    def steps(*arguments):
        return [each["step"] for each in report("history", "t", "--filter", *arguments)["checkpoints"]]

    assert steps("ticket=7") == [-1, 0, 1, 2, 3, 4]
    assert steps('{"ticket": 7}', "--limit", "2") == [0, 1]
    for bad in ("ticket", "=7", '{"a": "b=c"'):
        assert "NAME=VALUE" in command("history", "t", "--filter", bad, status=2)
    assert "twice" in command("history", "t", "--filter", "a=1", "--filter", "a=2", status=2)
    talk(1, "closed", **ENCRYPTED)
    assert "only its source and step" in command("history", "closed", "--filter", "ticket=7", status=2)


def test_show_gives_what_a_checkpoint_changed():
    keep("new")
    changes = report("show", "t", "--diff")["changes"]
    assert changes == [{"kind": "added", "path": ["log", 0], "before": None, "after": "new"}]
    assert "+ log[0]: 'new'" in command("show", "t", "--diff")
    assert "- __start__: {'log': []}" in command("show", "t", report("show", "t")["parent_id"], "--diff")
    talk(2, "chat")
    assert "+ log: (written) ['ok']" in command("show", "chat", "--diff")
    command("prune", "t", "--yes")
    assert "was pruned or has expired" in command("show", "t", "--diff", status=2)


def test_history_survives_damage_and_a_loop_of_parents():
    ids = talk(1)
    overwrite(*entries(kind="checkpoint", ckpt=ids[0]), parent_checkpoint_id=ids[2])
    overwrite(*entries(kind="checkpoint", ckpt=ids[1]), checkpoint={"type": "msgpack", "data": "wQ=="})
    drawing = command("history", "t")
    assert drawing.count("●") == 3
    assert "not valid msgpack" in drawing


def test_show_gives_state_and_pending_writes_of_any_checkpoint():
    pause()
    state = report("show", "t")
    assert state["values"]["log"] == ["planned"]
    (write,) = state["pending_writes"]
    assert write["value"][0]["$type"] == "langgraph.types.Interrupt"
    assert write["value"][0]["value"]["value"] == "Refund?"
    inner = report("history", "t")["checkpoints"][-1]
    assert report("show", "t", inner["checkpoint_id"][-8:])["values"]["log"] == ["planned", "found"]
    assert report("show", "t", "--ns", inner["ns"])["next"] == ["approve"]
    assert "no checkpoint 'nope'" in command("show", "t", "nope", status=2)
    assert "matches 6 checkpoints" in command("show", "t", inner["checkpoint_id"][:2], status=2)


def test_show_gives_a_delta_channel_as_its_stored_value_and_writes():
    ids = talk(3, snapshot_frequency=4)
    channel = report("show", "t")["delta_channels"]["log"]
    assert (channel["stored_value"], channel["writes_since"]) == ([0, "ok", 1, "ok"], [[2], ["ok"]])
    early = report("show", "t", ids[2])["delta_channels"]["log"]
    assert (early["has_stored_value"], early["writes_since"]) == (False, [[0], ["ok"]])
    assert report("show", "t", ids[5])["delta_channels"]["log"]["stored_value"] == [0, "ok", 1, "ok"]


def test_show_says_that_a_delta_channel_has_lost_its_history():
    publish(chat, [0, 1])
    lose(entries(kind="checkpoint")[1])
    assert "cannot be rebuilt" in command("show", "t", status=1)
    assert "The thread is damaged" in command("history", "t")


def test_the_published_savers_threads_can_be_read():
    publish(chat, [0, 1], "chat")
    publish(lambda saver: fan(saver, Plain, {"ask": asks("Sure?"), "say": says("hi")}), [0], "asking")
    assert {name: each["status"] for name, each in listed().items()} == {
        "chat": "finished",
        "asking": "paused",
    }
    assert report("show", "chat")["delta_channels"]["log"]["writes_since"] == [[0], ["ok"], [1], ["ok"]]
    assert [each["step"] for each in report("history", "chat")["checkpoints"]] == [-1, 0, 1, 2, 3, 4]
    assert report("verify", "chat")["findings"] == []


def test_values_that_json_lacks_are_labelled():
    moment = datetime(2026, 1, 2, tzinfo=UTC)
    keep(
        [moment, b"\xff", float("nan"), {1: "a", "1": "b"}, {(1, 2): UUID(int=1)}, AIMessage("hello", id="1")]
    )
    values = report("show", "t")["values"]["log"][0]
    assert values[:4] == [
        {"$type": "datetime.datetime", "value": moment.isoformat()},
        {"$type": "bytes", "value": "/w=="},
        {"$type": "float", "value": "nan"},
        {"$type": "dict", "value": [[1, "a"], ["1", "b"]]},
    ]
    assert values[4]["value"] == [[[1, 2], {"$type": "uuid.UUID", "value": UUID(int=1).hex}]]
    assert "AIMessage(content='hello', id='1')" in command("show", "t")


def test_nothing_that_stored_data_names_is_imported(tmp_path, monkeypatch):
    (tmp_path / "named_by_data.py").write_text("class Thing: ...")
    monkeypatch.syspath_prepend(tmp_path)
    constructor = {"lc": 2, "type": "constructor", "id": ["named_by_data", "Thing"], "kwargs": {"a": 1}}
    extension = ormsgpack.Ext(2, ormsgpack.packb(["named_by_data", "Thing", {"a": 1}]))
    nested = 0
    for _ in range(500):
        nested = ormsgpack.Ext(0, ormsgpack.packb(["named_by_data", "Thing", nested]))
    pickled = b"cnamed_by_data\nThing\n."
    pause()
    (write,) = entries(kind="write", ns="", channel="__interrupt__")
    for kind, data, shown in [
        ("msgpack", ormsgpack.packb(extension), "Thing(a=1)"),
        ("json", json.dumps(constructor).encode(), "Thing(a=1)"),
        ("pickle", pickled, "<pickled (pickle, 22 bytes)>"),
        ("msgpack+aes", b"secret", "<encrypted (msgpack+aes, 6 bytes)>"),
        ("msgpack", ormsgpack.packb(nested), "<nested more than 100 deep>"),
    ]:
        overwrite(write, value={"type": kind, "data": b64encode(data).decode()})
        assert shown in command("show", "t")
        assert report("show", "t")["pending_writes"]
        command("verify", "t")
    assert "named_by_data" not in sys.modules
    assert pickle.loads(pickled) is sys.modules.pop("named_by_data").Thing  # so it could have been


def test_stored_text_stays_text(tmp_path):
    name, file = "[red]a\x1b[2J\x9b\r\n\u202e:smile:", str(tmp_path / "thread.jsonl")
    shown = r"[red]a\x1b[2J\x9b\r\n\u202e:smile:"
    with FoundryCheckpointSaver() as saver:
        graph = line(saver, Plain, {"say": says(name), "[b]\x1b[2J": asks({name: name})})
        graph.invoke({"log": [name]}, config(name) | {"metadata": {name: name}})
    for arguments, expected, status in [
        (["threads"], shown, 0),
        (["history", name], r"→ [b]\x1b[2J", 0),
        (["show", name], shown, 0),
        (["show", name, "--diff"], shown, 0),
        (["show", name, "--json"], json.dumps(name), 0),
        (["show", name, name], shown, 2),
        (["export", name, file], shown, 0),
        *((each, shown, 1) for each in (["import", file], ["delete", name], ["prune", "--all"])),
    ]:
        output = command(*arguments, input="n\n", status=status)
        assert expected in output
        assert output.replace("\n", "").isprintable(), arguments
        assert "\n:smile:" not in output
    assert list(listed()) == [name]


@pytest.mark.parametrize("name", ["history", "show", "verify", "prune", "delete", "copy"])
def test_a_missing_database_or_thread_is_explained(name, state_root):
    assert "no embedded database yet" in command(name, "t", status=2)
    assert not state_root.exists()
    keep("something", "other")
    assert "no thread 't'" in command(name, "t", status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--endpoint", "localhost:8080"], "https address"),
        (["--endpoint", ""], "must not be empty"),
        (["--user", ""], "must not be empty"),
        (["--user", "a\nb"], "control characters"),
        (["--prefix", "\udcff"], "valid UTF-8"),
    ],
)
def test_bad_options_are_explained(arguments, message):
    assert message in command("threads", *arguments, status=2)


def test_one_bad_thread_does_not_hide_the_others():
    for name in ("t", "fine"):
        keep("something", name)
    head = entries(kind="checkpoint")[-1]
    overwrite(head, checkpoint={"type": "msgpack", "data": b64encode(ormsgpack.packb([1])).decode()})
    assert {name: each["status"] for name, each in listed().items()} == {"t": "damaged", "fine": "finished"}
    assert "does not hold a LangGraph checkpoint" in command("show", "t", status=2)
    overwrite(head, tags={"fmt": "99"})
    assert listed()["t"]["status"] == "newer format"
