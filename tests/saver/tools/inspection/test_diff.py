"""A change is shown even where the value cannot be decoded."""

from types import SimpleNamespace

import ormsgpack
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from foundry_saver import FoundryCheckpointSaver
from tests.inspector.threads import save
from tests.saver.stored_threads import report


def test_two_unknown_values_of_one_length_differ():
    serde = SimpleNamespace(
        dumps_typed=lambda value: ("msgpack", ormsgpack.packb(value)),
        loads_typed=JsonPlusSerializer().loads_typed,
    )
    with FoundryCheckpointSaver(serde=serde) as saver:
        for step, data in enumerate([b"yes", b"not"]):
            save(saver, step, verdict=ormsgpack.Ext(99, data), order=ormsgpack.Ext(99, b"one"))
    changes = report("show", "t", "--diff")["changes"]
    assert [(each["kind"], each["path"]) for each in changes] == [("changed", ["verdict"])]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("abc", "bcd", [("removed", 0), ("added", 2)]),
        ("abc", "axc", [("changed", 1)]),
        ("a" * 20_000, "a" * 20_000 + "b", [("added", 20_000)]),
    ],
    ids=["a window", "an edit", "many alike"],
)
def test_only_the_members_of_a_list_that_differ_are_shown(before, after, expected):
    with FoundryCheckpointSaver() as saver:
        for step, letters in enumerate([before, after]):
            save(saver, step, letters=list(letters))
    changes = report("show", "t", "--diff")["changes"]
    assert [(change["kind"], change["path"][1]) for change in changes] == expected
